"""Why a declared capability is not on offer, or a trigger is not firing."""

from collections.abc import Mapping

from kgagent.history.rdf import describe, digest, in_history, select, term, unset
from kgagent.store.base import Commit, Store
from kgagent.terms import IRI


def report(store: Store, kind: str, errors: Mapping[IRI, str]) -> None:
    """Make `errors`, by declaration, the only problems that the history has for trails:`kind`."""
    pattern = in_history("?problem trails:problemKind ?kind ; trails:error ?error")
    stored = dict(select(store, f"SELECT ?problem ?error {{ {pattern} }}", kind=term(kind)))
    facts = ""
    for iri, error in errors.items():
        problem = "urn:kgagent:problem:" + digest(kind, iri, error)
        if stored.pop(problem, None) is None:
            facts += describe(
                problem, a=term("Problem"), problemKind=term(kind), problemWith=iri, error=error
            )
    stale = tuple(pair for iri in stored for pair in unset(iri, "a", "problemKind", "problemWith", "error"))
    if facts or stale:
        store.commit(Commit(facts, stale))
