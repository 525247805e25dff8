"""One principal's part of the history."""

from collections.abc import Iterator

from kgagent.history.rdf import in_history, select
from kgagent.store.base import Query, Store, View
from kgagent.terms import IRI

#: How each resource `?s` hangs from a run. Nothing here may reach what another principal wrote.
_PARTS = (
    "BIND(?run AS ?s)",
    "?s trails:run ?run .",
    "?s trails:inRun ?run .",
    "?plan trails:inRun ?run ; trails:step ?s .",
)


def runs_of(store: Store, principal: str, limit: int) -> list[str]:
    """The newest first."""
    pattern = in_history("?run prov:wasAssociatedWith ?who ; a trails:Run ; prov:startedAtTime ?time")
    text = f"SELECT ?run {{ {pattern} }} ORDER BY DESC(?time) LIMIT {limit}"
    return [run for (run,) in select(store, text, who=IRI(principal))]


def triples_of(store: Store, runs: list[str]) -> Iterator[bytes]:
    """N-Triples of the runs with their steps, plans and critiques, and the ids of the tools they called."""
    chosen = f"VALUES ?run {{ {' '.join(f'<{run}>' for run in runs)} }}"
    patterns = [f"{chosen} {part} ?s ?p ?o FILTER(?p != trails:details)" for part in _PARTS]
    patterns.append(
        f"{chosen} ?step trails:run ?run ; trails:capability ?s . ?s ?p ?o FILTER(?p = trails:id)"
    )
    for pattern in patterns:
        yield from store.query(
            Query(f"CONSTRUCT {{ ?s ?p ?o }} {{ {in_history(pattern)} }}", View.OWN)
        ).chunks
