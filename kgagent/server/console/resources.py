"""A page for any IRI."""

from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import pyoxigraph as ox
from flask import Response

from kgagent.errors import BadInput
from kgagent.history import changes
from kgagent.history.changes import Statement
from kgagent.server.console.visit import Row, Visit, named, url
from kgagent.terms import from_term, node
from kgagent.vocabulary import HISTORY, RDFS

LINKS = 500  # in each direction, as the query has it
NEIGHBOURS = 7  # on each side of the picture
TOUCHES = 50


@dataclass(frozen=True)
class Link:
    property: Any
    other: Any
    graph: str | None
    origin: Statement | None  # the run's statement that put the triple there, if one did


Links = dict[str, list[Link]]  # by direction


def page(visit: Visit) -> Response:
    iri = visit.iri("iri")
    if not iri:
        raise BadInput("Give the IRI of the resource as iri.")
    centre: Any = node(iri)
    rows = visit.solutions(named("links", resource=iri))

    def quad(row: Row) -> ox.Quad:
        ends = (centre, row["other"]) if row["direction"].value == "from" else (row["other"], centre)
        return ox.Quad(ends[0], row["property"], ends[1], row["graph"])

    chains = changes.chains(visit.kg.store, [quad(row) for row in rows if from_term(row["graph"]) != HISTORY])
    data: Links = {"from": [], "to": []}
    history: Links = {"from": [], "to": []}
    for row in rows:
        link = Link(
            row["property"], row["other"], from_term(row["graph"]), _origin(chains.get(quad(row), []))
        )
        (history if link.graph == HISTORY else data)[row["direction"].value].append(link)
    links = data if any(data.values()) else history
    labels = (link.other for link in links["from"] if link.property.value == RDFS + "label")
    as_property = f"{{ ?s {centre} ?o }} UNION {{ GRAPH ?g {{ ?s {centre} ?o }} }}"
    return visit.render(
        "resource",
        iri=iri,
        label=next((one.value for one in labels if isinstance(one, ox.Literal)), None),
        links=links,
        also=history if links is data else {},
        most=LINKS,
        elsewhere=f"SELECT * {{ {as_property} UNION {{ GRAPH {centre} {{ ?s ?p ?o }} }} }}",
        neighbours={direction: _neighbours(some) for direction, some in links.items()},
        touches=visit.rows(named("touched", resource=iri), max_rows=TOUCHES),
        sparql=url("sparql", name="links", resource=iri),
    )


def _origin(chain: list[Statement]) -> Statement | None:
    return next((one for one in reversed(chain) if one.adds and not (one.was_there or one.undone_by)), None)


def _neighbours(links: list[Link]) -> list[Link]:
    """One for each property before a second for any."""
    by_property: dict[Any, list[Link]] = {}
    for link in links:
        if isinstance(link.other, ox.NamedNode | ox.BlankNode):
            by_property.setdefault(link.property, []).append(link)
    return [link for turn in zip_longest(*by_property.values()) for link in turn if link][:NEIGHBOURS]
