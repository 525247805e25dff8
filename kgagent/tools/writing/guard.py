"""What no run may write: anything that steers kgagent, poses as its history or weakens the shapes."""

from collections.abc import Iterator
from typing import Any

import pyoxigraph as ox

from kgagent.errors import Refused
from kgagent.history.changes import Changes, select_each
from kgagent.history.rdf import in_data
from kgagent.store.base import Store
from kgagent.tools.writing.data import Stored
from kgagent.tools.writing.shapes import LIST, SH, SUBCLASS, Shapes
from kgagent.vocabulary import RDF, TRAILS

_OURS = "urn:kgagent:"
_NEW = _OURS + "new:"
_PRINCIPAL = _OURS + "principal:"
_NIL = ox.NamedNode(RDF + "nil")
_STEERS = "goals, plans, agents, triggers, capabilities and approvals are for people to write"
_CHECKS = "a run cannot change the shapes that check it"
_PART_OF_SHAPE = "{} is part of a SHACL shape, and " + _CHECKS


def check_allowed(store: Store, changes: Changes, shapes: Shapes) -> None:
    """Each triple is judged alone or by what people wrote, so no series of calls gets past this."""
    if reason := next(_reasons(store, changes, shapes), None):
        raise Refused(f"Nothing was changed: {reason}.")


def _reasons(store: Store, changes: Changes, shapes: Shapes) -> Iterator[str]:
    for quad in changes:
        for place, part in enumerate(quad.triple):
            iri = part.value if isinstance(part, ox.NamedNode) else ""
            if iri.startswith(TRAILS):
                yield f"{part} is a term of kgagent's own, and {_STEERS}"
            elif iri.startswith(SH):
                yield f"{part} is a SHACL term, and {_CHECKS}"
            elif iri.startswith(_OURS) and not iri.startswith((_NEW, _PRINCIPAL) if place == 2 else _NEW):
                yield f"{part} belongs to kgagent's history, which only kgagent writes"
        if quad.predicate == SUBCLASS and quad.object in shapes.classes:
            yield f"the shapes rely on which classes are under {quad.object}, and {_CHECKS}"
    subjects = {quad.subject for quad in changes}
    if _NIL in subjects:
        yield "rdf:nil ends every list, and cannot be described"
    for node in subjects & shapes.subjects:
        yield _PART_OF_SHAPE.format(node)
    cells = {quad.subject for quad in changes if quad.predicate in LIST}
    for node, term in _marked(store, subjects) + _owners(Stored(store), cells):
        if term.startswith(SH):
            yield _PART_OF_SHAPE.format(node)
        else:
            yield f"{node} is part of what steers kgagent, and {_STEERS}"


def _marked(store: Store, subjects: set[Any]) -> list[tuple[Any, str]]:
    """The subjects that have a trails: or sh: property or class, each with one such term."""
    found = (
        f"{in_data('?s ?p ?o')} BIND(STR(IF(?p = rdf:type, ?o, ?p)) AS ?term) "
        f'FILTER(STRSTARTS(?term, "{TRAILS}") || STRSTARTS(?term, "{SH}"))'
    )
    rows = select_each(store, "?s ?term", found, "?s", [(subject,) for subject in subjects], at_most=1)
    return [(row[0], row[1].value) for row in rows]


def _owners(data: Stored, cells: set[Any]) -> list[tuple[Any, str]]:
    """The list cells, or those before them, that a trails: or sh: property points to."""
    found, seen = [], set(cells)
    while cells:
        data.fetch((None, None, cell) for cell in cells)
        links = [quad for cell in cells for quad in data.match(None, None, cell)]
        found += [(q.object, q.predicate.value) for q in links if q.predicate.value.startswith((TRAILS, SH))]
        cells = {quad.subject for quad in links if quad.predicate in LIST} - seen
        seen |= cells
    return found
