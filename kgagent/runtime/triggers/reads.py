"""Which predicates a query's solutions can depend on, as far as its text proves."""

from kgagent.history.rdf import term
from kgagent.store.sparql.names import Scope, names_in
from kgagent.store.sparql.tokens import Place, Tokens
from kgagent.vocabulary import PREFIXES

_BEFORE_SUBJECT = ("{", ".", "}")
_AFTER_OBJECT = (".", ";", ",", "]", "}", "{", "OPTIONAL", "FILTER", "BIND", "MINUS", "VALUES")
_ANY_PREDICATE = ("!", "*", "?", "GRAPH", "<<", "{|", "~")  # a path of length zero matches every node
_IMPLIED = {"A": [term("a")], "(": [term("rdf_first"), term("rdf_rest")]}


def predicates_read(tokens: Tokens) -> frozenset[str] | None:
    """Too many, never too few. None if a triple with any predicate may matter."""
    start = tokens.after_prologue()
    body = range(start, len(tokens.kinds))
    found: set[str] = set()
    for index in body:
        kind = tokens.kinds[index]
        if tokens.frames[index].place is Place.PATTERN:
            if kind in _ANY_PREDICATE or (kind == "variable" and _may_be_predicate(tokens, index)):
                return None
            found.update(_IMPLIED.get(kind, ()))
    scope = Scope(tokens.render(range(start)), PREFIXES, None)
    return frozenset(found | {iri.value for iri in scope.resolve(tokens, names_in(tokens, body)).values()})


def _may_be_predicate(tokens: Tokens, index: int) -> bool:
    return tokens.kind(index - 1) not in _BEFORE_SUBJECT and tokens.kind(index + 1) not in _AFTER_OBJECT
