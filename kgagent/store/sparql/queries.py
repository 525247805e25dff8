"""Check a query's text, bind its variables and read its FROM clauses."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

import pyoxigraph as ox

from kgagent.store import limits
from kgagent.store.base import Query
from kgagent.store.network import check_services
from kgagent.store.sparql.bindings import Functions, bind
from kgagent.store.sparql.names import Scope
from kgagent.store.sparql.tokens import Tokens, tokenize

_CACHED_CHARACTERS = 8_000
_tokenize_cached = lru_cache(maxsize=256)(tokenize)


@dataclass(frozen=True)
class Scanned:
    text: str  # for the engine
    functions: Functions
    from_graphs: tuple[ox.NamedNode, ...]
    from_named: tuple[ox.NamedNode, ...]
    uses_graph: bool
    uses_service: bool


def scan(query: Query, prefixes: Mapping[str, str], allowed_hosts: tuple[str, ...]) -> Scanned:
    """Raises SyntaxError, for `syntax.explain`, as well as our own errors."""
    limits.check_length(query.text, limits.QUERY_CHARACTERS)
    is_short = len(query.text) <= _CACHED_CHARACTERS
    tokens = (_tokenize_cached if is_short else tokenize)(query.text, tuple(prefixes))
    if not tokens.well_formed:
        raise SyntaxError
    form = tokens.after_prologue()
    scope = Scope(tokens.render(range(form)), prefixes, query.base_iri)
    body = range(form, len(tokens.kinds))
    uses_service = "SERVICE" in tokens.kinds
    if uses_service:
        check_services(tokens, body, scope, allowed_hosts)
    bound = bind(tokens, query.bindings)
    edits = scope.in_full(tokens, (i for i in tokens.could_hide_keyword() if i >= form)) | bound.edits
    from_graphs, from_named = _dataset(tokens, scope) if "FROM" in tokens.kinds else ((), ())
    text = tokens.render(edits=edits)
    return Scanned(text, bound.functions, from_graphs, from_named, "GRAPH" in tokens.kinds, uses_service)


def _dataset(tokens: Tokens, scope: Scope) -> tuple[tuple[ox.NamedNode, ...], tuple[ox.NamedNode, ...]]:
    names = [index + (2 if tokens.kind(index + 1) == "NAMED" else 1) for index in tokens.find("FROM")]
    iris = scope.resolve(tokens, names)
    return (
        tuple(iri for index, iri in iris.items() if tokens.kinds[index - 1] == "FROM"),
        tuple(iri for index, iri in iris.items() if tokens.kinds[index - 1] == "NAMED"),
    )
