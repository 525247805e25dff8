"""A run's output with its provenance, or the whole dataset, for another store."""

from collections.abc import Collection, Iterator

import pyoxigraph as ox

from kgagent.errors import BadInput
from kgagent.history import changes
from kgagent.history.rdf import in_history, term
from kgagent.store.base import Store, View
from kgagent.tools.writing.data import Stored
from kgagent.vocabulary import PREFIXES

FORMATS = {"trig": ox.RdfFormat.TRIG, "jsonld": ox.RdfFormat.JSON_LD, "nq": ox.RdfFormat.N_QUADS}
PROVENANCE = ox.NamedNode("urn:kgagent:provenance")

_PARTS = (
    "?to trails:run ?from",
    "?to trails:inRun ?from",
    "?to trails:undoes ?from",
    "?from prov:wasAssociatedWith ?to",
    "?step trails:run ?from LATERAL { ?step trails:capability ?to }",
)
#: What only serves to list a run, to resume it or to rebuild its prompts.
_INTERNAL = {
    term(name) for name in ("details", "note", "message", "toolset", "parameter", "tripleKey", "listedIn")
}
#: In a user's graph, these classes would declare something to the store that loads it.
_DECLARING = {ox.NamedNode(term(name)) for name in ("Capability", "Agent", "Goal", "Trigger")}


def rdf_format(name: str) -> ox.RdfFormat:
    known = {"json-ld": "jsonld", "nquads": "nq"}.get(name.lower(), name.lower())
    if known not in FORMATS:
        raise BadInput(f"An export cannot be {name!r}; the formats are {', '.join(FORMATS)}.")
    return FORMATS[known]


def dataset(store: Store, format: str, *, history: bool) -> Iterator[bytes]:
    return store.dump(rdf_format(format).media_type, None, View.ALL if history else View.DATA).chunks


def of_runs(store: Store, roots: Collection[str], format: str) -> Iterator[bytes]:
    """What the runs added and the graph still has, in its own graph; their history in a graph beside it."""
    wanted = rdf_format(format)
    runs = changes.with_children(store, roots)
    statements = changes.of_runs(store, runs)
    added = [one.quad for one in statements if one.adds and one.position and not one.undone_by]
    quads = sorted(Stored(store).present(added), key=str)
    subjects = {*runs, *(part for pattern in _PARTS for _, part in changes.follow(store, pattern, runs))}
    subjects |= {step for one in statements for step in (*one.found_in, one.completion) if step}  # a fork's
    nodes = [(ox.NamedNode(iri),) for iri in sorted(subjects)]
    for row in changes.select_each(store, "?s ?p ?o", in_history("?s ?p ?o"), "?s", nodes):
        predicate = row[1].value
        if predicate not in _INTERNAL and not (predicate == term("a") and row[2] in _DECLARING):
            quads.append(ox.Quad(row[0], row[1], row[2], PROVENANCE))
    prefixes = PREFIXES if wanted == ox.RdfFormat.TRIG else None
    return iter([ox.serialize(quads, format=wanted, prefixes=prefixes) or b""])
