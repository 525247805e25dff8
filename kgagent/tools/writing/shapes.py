"""The user's SHACL shapes, read from all of their graphs and kept until a write touches them."""

import threading
from collections.abc import Callable
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import pyoxigraph as ox

from kgagent.history.changes import Changes
from kgagent.store.base import Change, Store
from kgagent.tools.knowledge import Knowledge
from kgagent.tools.writing.data import Draft, Stored
from kgagent.vocabulary import PREFIXES, RDF, RDFS
lazy from kgagent.tools.writing.validation import Validator

SH = PREFIXES["sh"]
TYPE = ox.NamedNode(RDF + "type")
SUBCLASS = ox.NamedNode(RDFS + "subClassOf")
LIST = (ox.NamedNode(RDF + "first"), ox.NamedNode(RDF + "rest"))

_TARGETS = ("targetClass", "targetNode", "targetSubjectsOf", "targetObjectsOf")
_KINDS = ("NodeShape", "PropertyShape", "ConstraintComponent")
_DATA_VALUES = (SH + "targetNode", SH + "hasValue")


class Shapes:
    def __init__(self, store: Store, timeout_s: float) -> None:
        data, self._timeout_s = Stored(store), timeout_s
        self.triples = _definitions(data)
        self.terms: set[Any] = {part for triple in self.triples for part in triple}
        self.subjects: set[Any] = {triple.subject for triple in self.triples}
        named = {t.object for t in self.triples if t.predicate.value in (SH + "class", SH + "targetClass")}
        named |= {one for one in self.subjects if isinstance(one, ox.NamedNode)}  # a class as a shape
        #: Each class that a shape may name, and each below those, with its direct subclasses.
        self.classes: dict[Any, set[Any]] = {}
        while named := named.difference(self.classes):
            data.fetch((None, SUBCLASS, one) for one in named)
            self.classes |= {one: {q.subject for q in data.match(None, SUBCLASS, one)} for one in named}
            named = {below for one in named for below in self.classes[one]}

    def violations(self, data: Draft, changes: Changes, compact: Callable[[str], str]) -> list[str]:
        """What `changes` would break in `data` that is not broken now. `compact` shortens an IRI."""
        return self._validator.new_violations(data, changes, compact) if self.triples else []

    def read_ahead(self, data: Stored, changes: Changes) -> None:
        """Fetch in bulk what checking `changes`, at once or in parts, is most likely to read."""
        patterns: list[Any] = [(quad.subject, quad.predicate, quad.object) for quad in changes]
        if self.triples:
            patterns += [
                (quad.subject, quad.predicate, None) for quad in changes if quad.predicate in self.terms
            ]
            patterns += [(part, TYPE, None) for quad in changes for part in (quad.subject, quad.object)]
        data.fetch(patterns)

    @cached_property
    def _validator(self) -> Validator:
        return Validator(self.triples, self.classes, self._timeout_s)


class Writing:
    """What the writers to one store share in this process."""

    def __init__(self, store: Store, timeout_s: float) -> None:
        self.lock = threading.Lock()
        self.others_write = False  # without the store's hearing of it, so that nothing can be kept
        self._store, self._timeout_s = store, timeout_s
        self._kept: tuple[Shapes, int] | None = None  # and the number of the last change that they reflect
        store.watch(self._note)

    def shapes(self) -> Shapes:
        kept, number = self._kept, self._store.last_change().number
        if kept is None or kept[1] < number or self.others_write:
            kept = self._kept = Shapes(self._store, self._timeout_s), number
        return kept[0]

    def _note(self, change: Change) -> None:
        if (kept := self._kept) and kept[1] == change.number - 1 and not _may_alter(change, kept[0]):
            self._kept = kept[0], change.number


_shared: WeakKeyDictionary[Knowledge, Writing] = WeakKeyDictionary()
_sharing = threading.Lock()


def writing(knowledge: Knowledge) -> Writing:
    with _sharing:
        if knowledge not in _shared:
            _shared[knowledge] = Writing(knowledge.store, knowledge.options.timeout_s)
        return _shared[knowledge]


def _may_alter(change: Change, shapes: Shapes) -> bool:
    if change.quads is None:
        return True
    return any(
        quad.predicate.value.startswith(SH)
        or (isinstance(quad.object, ox.NamedNode) and quad.object.value.startswith(SH))
        or quad.subject in shapes.terms
        or quad.predicate == SUBCLASS
        for quad in change.quads
    )


def _definitions(data: Stored) -> list[ox.Triple]:
    """The triples of each shape that can have a target, and of all that those lead to."""
    starts: list[Any] = [(None, ox.NamedNode(SH + name), None) for name in _TARGETS]
    starts += [(None, TYPE, ox.NamedNode(SH + name)) for name in _KINDS]
    data.fetch(starts)
    level: set[Any] = {quad.subject for pattern in starts for quad in data.match(*pattern)}
    seen, triples = set(level), set()
    while level:
        data.fetch((node, None, None) for node in level)
        described = [data.match(node, None, None) for node in level]
        quads = [quad for some in described if any(map(_is_shacl, some)) for quad in some]
        triples |= {quad.triple for quad in quads if not isinstance(quad.object, ox.Triple)}
        links = (
            quad for quad in quads if quad.predicate != TYPE and quad.predicate.value not in _DATA_VALUES
        )
        level = {quad.object for quad in links if not isinstance(quad.object, ox.Literal | ox.Triple)} - seen
        seen |= level
    return list(triples)


def _is_shacl(quad: ox.Quad) -> bool:
    named: Any = quad.object if quad.predicate == TYPE else quad.predicate
    return quad.predicate in LIST or (isinstance(named, ox.NamedNode) and named.value.startswith(SH))
