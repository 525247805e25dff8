"""The capabilities and triggers that a store's graphs declare, kept current, with who wrote each.

Only a store's watchers learn who made a write and which prefixes it declared, so both go into the history
before the write is acknowledged.
"""

import json
import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace

from kgagent.errors import BadInput
from kgagent.history.rdf import (
    Resource,
    compact_json,
    describe,
    digest,
    in_data,
    resource,
    resources,
    select,
    term,
    unset,
)
from kgagent.store.base import Change, Commit, Query, Store, Term, View
from kgagent.store.results import solutions
from kgagent.terms import IRI, from_term
from kgagent.vocabulary import PREFIXES, TRAILS

NEWS_PATIENCE_S = 5

_KINDS = (term("Capability"), term("Trigger"))
_LIST = (term("rdf_first"), term("rdf_rest"))
_PARTS = (term("sh_parameter"), term("sh_in"), term("rdf_rest"))
_RECORD = ("a", "declares", "version", "prov_wasAttributedTo", "prefixes")

_TYPED = " UNION ".join(in_data(f"?s a <{kind}> BIND(<{kind}> AS ?kind)") for kind in _KINDS)
_FACTS = " UNION ".join(
    in_data(f"{pattern} . ?s ?p ?o")
    for pattern in (
        "?s a trails:Trigger",
        "?s a trails:Capability",
        "?c a trails:Capability ; sh:parameter ?s",
        "?c a trails:Capability ; sh:parameter ?one . ?one sh:in ?list . ?list rdf:rest* ?s",
    )
)

Facts = dict[str, dict[str, list[Term]]]  # by subject, then by predicate


@dataclass(frozen=True)
class Declaration:
    iri: IRI
    kind: str  # "Capability" or "Trigger"
    facts: Facts  # about it, its parameters and their lists
    version: str
    author: str  # who last changed it
    prefixes: Mapping[str, str] = field(default_factory=dict)  # of the file or update that wrote its query

    def terms(self, name: str, part: str | None = None) -> list[Term]:
        return self.facts.get(part or self.iri, {}).get(term(name), [])

    def said(self, part: str | None = None) -> Resource:
        found = Resource(part or self.iri)
        for predicate, values in self.facts.get(found.iri, {}).items():
            found.values[predicate] = list(map(from_term, values))
        return found

    def members(self, head: str) -> list[Term]:
        """The members of the RDF list at `head`."""
        members: list[Term] = []
        while head != term("rdf_nil"):
            first, rest = self.terms("rdf_first", head), self.terms("rdf_rest", head)
            if len(first) != 1 or len(rest) != 1 or len(members) > len(self.facts):
                raise BadInput('sh:in takes a list in round brackets, such as ("a" "b").')
            members += first
            head = from_term(rest[0])
        return members

    @property
    def record(self) -> str:
        return "urn:kgagent:declaration:" + digest(self.kind, self.iri)


class Register:
    def __init__(self, store: Store) -> None:
        self.found: tuple[Declaration, ...] = ()  # another tuple exactly when one has changed
        self.listeners: list[Callable[[Change], None]] = []  # told of each change, once `found` has it
        self._store = store
        self._heard = 0
        self._unread: Change | None = None
        self._subjects: set[str] = set()
        self._news = threading.Condition()
        with self._news:
            store.watch(self._hear)
            last = store.last_change()  # the only one that a crash can have left unrecorded
            self._heard = last.number
            self._read(last)

    def catch_up(self) -> None:
        """Wait for news of every write so far; a process that is not the holder hears a little later."""
        number = self._store.last_change().number
        with self._news:
            self._news.wait_for(lambda: self._heard >= number, NEWS_PATIENCE_S)

    def author_of(self, one: Declaration) -> str | None:
        """Who wrote this version, as the history has it; None until the store's holder has recorded that."""
        record = resource(self._store, one.record)
        if record.get("version") == one.version:
            return str(record.get("prov_wasAttributedTo"))
        with self._news:
            if self._store.is_holder and one in self.found:  # the last holder died before it could
                self._record([one], ())
                return one.author
        return None

    def _hear(self, change: Change) -> None:
        with self._news:
            try:
                if self._may_matter(change):
                    self._unread = change
                if self._unread:  # it stays if the store fails, so that the next write is not blamed
                    self._read(self._unread)
                    self._unread = None
                for listener in list(self.listeners):
                    listener(change)
            finally:
                self._heard = max(self._heard, change.number)
                self._news.notify_all()

    def _may_matter(self, change: Change) -> bool:
        if change.quads is not None:
            return any(
                from_term(quad.object) in _KINDS
                if quad.predicate.value == term("a")
                else _is_meant(quad.predicate.value) and from_term(quad.subject) in self._subjects
                for quad in change.quads
            )
        if change.predicates is None or (self.found and any(map(_is_meant, change.predicates))):
            return True
        known = {(one.iri, one.kind) for one in self.found}
        return term("a") in change.predicates and self._typed() != known

    def _typed(self) -> set[tuple[IRI, str]]:
        rows = select(self._store, f"SELECT ?s ?kind {{ {_TYPED} }}")
        return {(iri, kind.removeprefix(TRAILS)) for iri, kind in rows}

    def _read(self, change: Change) -> None:
        typed = sorted(self._typed())
        if not typed and not self.found:
            return
        facts = _facts(self._store)
        before = {(one.iri, one.kind): one for one in self.found}
        records = resources(self._store, "?s a trails:Declaration .")
        found, unrecorded = [], []
        for iri, kind in typed:
            own = _reachable(facts, iri)
            lines = sorted(f"{s} {p} {o}" for s in own for p in own[s] for o in own[s][p])
            one = Declaration(iri, kind, own, digest(*lines), change.principal, change.prefixes)
            record, earlier = records.pop(one.record, Resource()), before.get((iri, kind))
            kept = json.loads(record.get("prefixes", "{}"))
            if earlier and earlier.version == one.version:
                one = earlier
            elif record.get("version") == one.version:
                one = replace(one, author=record.get("prov_wasAttributedTo"), prefixes=kept)
            elif earlier and earlier.terms("query") == one.terms("query"):
                one = replace(one, prefixes=earlier.prefixes)
            else:
                one = replace(one, prefixes=kept | dict(change.prefixes))
            found.append(one)
            if record.get("version") != one.version:
                unrecorded.append(one)
        if self._store.is_holder and (unrecorded or records):
            self._record(unrecorded, records)
        if tuple(found) != self.found:
            self.found = tuple(found)
            self._subjects = {subject for one in found for subject in one.facts}

    def _record(self, changed: list[Declaration], gone: Collection[str]) -> None:
        facts = "".join(
            describe(
                one.record,
                a=term("Declaration"),
                declares=one.iri,
                version=one.version,
                prov_wasAttributedTo=IRI(one.author),
                prefixes=compact_json(dict(one.prefixes)),
            )
            for one in changed
        )
        stale = [*gone, *(one.record for one in changed)]
        self._store.commit(Commit(facts, tuple(pair for iri in stale for pair in unset(iri, *_RECORD))))


def _is_meant(predicate: str) -> bool:
    """Labels and other remarks are no part of a declaration, so adding one does not make you its author."""
    return predicate.startswith((TRAILS, PREFIXES["sh"])) or predicate in _LIST


def _facts(store: Store) -> Facts:
    facts: Facts = defaultdict(lambda: defaultdict(list))
    _, rows = solutions(store.query(Query(f"SELECT DISTINCT ?s ?p ?o {{ {_FACTS} }}", View.OWN)))
    for subject, predicate, value in sorted(map(tuple, rows), key=lambda row: str(row[2])):
        if _is_meant(predicate.value):
            facts[from_term(subject)][predicate.value].append(value)
    return facts


def _reachable(facts: Facts, iri: str) -> Facts:
    found: Facts = {}
    todo = [iri]
    while todo:
        if (subject := todo.pop()) not in found:
            said = found[subject] = dict(facts.get(subject, {}))
            linked = (from_term(value) for name in _PARTS for value in said.get(name, ()))
            todo += [part for part in linked if isinstance(part, IRI)]
    return found
