"""The SPARQL in a declaration."""

from collections.abc import Mapping

from kgagent.history.register import Declaration
from kgagent.store.base import Query, Term, View
from kgagent.store.network import check_services
from kgagent.store.sparql.names import Scope
from kgagent.store.sparql.tokens import Tokens, tokenize
from kgagent.tools.knowledge import Knowledge
from kgagent.vocabulary import PREFIXES

CHECK_TIMEOUT_S = 5


def with_prefixes(text: str, one: Declaration, knowledge: Knowledge) -> str:
    """Declares those of the file's and the data's prefixes that it may use, and moves no line."""
    prefixes = {**knowledge.prefixes.get().table, **one.prefixes}
    used = sorted(name for name, iri in prefixes.items() if f"{name}:" in text and PREFIXES.get(name) != iri)
    return "".join(f"PREFIX {name}: <{prefixes[name]}> " for name in used) + text


def form_of(text: str, knowledge: Knowledge, bindings: Mapping[str, Term]) -> str:
    """SELECT, ASK, CONSTRUCT or DESCRIBE. Raises as a call would, but reads no graph and no other host."""
    tokens = tokenize(text, PREFIXES)
    start = tokens.after_prologue()
    trial = Query(
        _without_services(tokens) if "SERVICE" in tokens.kinds and tokens.well_formed else text,
        View.MERGED,
        bindings,
        default_graphs=(),
        max_rows=1,
        timeout_s=CHECK_TIMEOUT_S,
    )
    for _ in knowledge.store.query(trial).chunks:
        pass
    scope = Scope(tokens.render(range(start)), PREFIXES, None)
    check_services(tokens, range(start, len(tokens.kinds)), scope, knowledge.options.allowed_hosts)
    return tokens.kind(start)


def _without_services(tokens: Tokens) -> str:
    edits = dict.fromkeys(tokens.find("SERVICE"), "GRAPH") | dict.fromkeys(tokens.find("SILENT"), "")
    return tokens.render(edits=edits)
