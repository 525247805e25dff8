"""What users' writes mean for runs' statements: answers to proposals, and triples that they take over.

A watcher may only write to the history. So it records each answer, with its author, before the write is
acknowledged, and the approved proposals are applied just afterwards, or when the store is next opened.
"""

import logging
import threading
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import pyoxigraph as ox

from kgagent.agent.context import sole_writer
from kgagent.agent.workspace import Workspace
from kgagent.errors import StoreUnavailable
from kgagent.history import changes, proposals
from kgagent.history.changes import Statement
from kgagent.history.rdf import term
from kgagent.runtime import acceptance
from kgagent.store.base import Change, Commit, Until
from kgagent.tools.writing.shapes import writing
from kgagent.vocabulary import TRAILS

log = logging.getLogger("kgagent")

RETRY_S = 1
_GOAL = ox.NamedNode(term("Goal"))  # no run can write one


@dataclass(frozen=True)
class Reviewed:
    accepted: tuple[Statement, ...] = ()
    refused: tuple[Statement, ...] = ()  # each has its `reason`
    rejected: tuple[Statement, ...] = ()


class Reviews:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._store = workspace, workspace.store
        self._lock = threading.Lock()
        self._is_due = False
        self._thread: threading.Thread | None = None
        self._closing = threading.Event()

    def open(self, *, others_write: bool) -> None:
        """Watch the store, and finish what a crash cut short."""
        writing(self._workspace.knowledge).others_write = others_write
        self._store.watch(self._hear)
        if self._store.is_holder:
            self._record_answers(None, self._store.last_change().principal)
            self._apply_approved()

    def close(self) -> None:
        with self._lock:
            self._closing.set()
            thread = self._thread
        if thread:
            thread.join()
        self._apply_approved()

    def settle(self, change: Change) -> None:
        """Return once the proposals that `change` approved have been applied."""
        if _may_answer(change):
            self._apply_approved()

    def accept(self, iris: Collection[str], principal: str, *, dry_run: bool) -> Reviewed:
        with sole_writer(self._workspace):
            chosen = self._open_among(iris)
            judged = acceptance.judge(self._workspace.knowledge, self._with_refused(chosen))
            if judged and not dry_run:
                decision = proposals.decided((one.iri for one in chosen), principal)
                outcome = acceptance.outcome(self._store, judged)
                self._store.commit(changes.combined([decision, outcome], changes.REVIEW), Until.SYNCED)
        accepted = tuple(one for one in judged if one.review_status == proposals.ACCEPTED)
        return Reviewed(accepted, tuple(one for one in judged if one.review_status == proposals.REFUSED))

    def reject(self, iris: Collection[str], principal: str, reason: str | None, *, dry_run: bool) -> Reviewed:
        with sole_writer(self._workspace):
            chosen = self._open_among(iris)
            if chosen and not dry_run:
                names = [one.iri for one in chosen]
                self._store.commit(_decision(names, proposals.REJECTED, principal, reason), Until.SYNCED)
        return Reviewed(rejected=tuple(replace(one, review_status=proposals.REJECTED) for one in chosen))

    def _open_among(self, iris: Collection[str]) -> list[Statement]:
        return [
            one for one in changes.read_statements(self._store, iris) if one.review_status in proposals.OPEN
        ]

    def _with_refused(self, chosen: Sequence[Statement]) -> list[Statement]:
        """A goal's refused proposals are tried again beside its new ones, which they may have lacked."""
        iris = {one.iri for one in chosen}
        roots = set(changes.roots_of(self._store, {one.run for one in chosen}).values())
        return [
            one
            for one in changes.of_runs(self._store, changes.with_children(self._store, roots))
            if (one.iri in iris or one.review_status == proposals.REFUSED) and not one.undone_by
        ]

    def _apply_approved(self) -> None:
        if not proposals.with_status(self._store, proposals.APPROVED):
            return
        with sole_writer(self._workspace):
            chosen = changes.read_statements(
                self._store, proposals.with_status(self._store, proposals.APPROVED)
            )
            if judged := acceptance.judge(self._workspace.knowledge, self._with_refused(chosen)):
                self._store.commit(acceptance.outcome(self._store, judged), Until.SYNCED)

    def _hear(self, change: Change) -> None:
        if change.quads is not None and change.principal.startswith(changes.ACTIVITIES):
            return
        if not self._store.is_holder:
            if _may_answer(change):  # the holder may end before it has applied them
                self._wake()
            return
        self._supersede(change)
        if _may_answer(change) and self._record_answers(_answered(change), change.principal):
            self._wake()

    def _supersede(self, change: Change) -> None:
        """A triple that a user writes is theirs from then on, whatever a run did to it before."""
        if change.quads is None:
            theirs = change.predicates and {iri for iri in change.predicates if not iri.startswith(TRAILS)}
            found = changes.contradicted(self._store, theirs)
        else:
            quads = [
                q for q in change.quads if not q.predicate.value.startswith(TRAILS) and q.object != _GOAL
            ]
            found = [one for chain in changes.chains(self._store, quads).values() for one in chain]
        if facts := changes.supersede(found):
            self._store.commit(Commit(facts))

    def _record_answers(self, named: Collection[str] | None, principal: str) -> bool:
        answers = proposals.answers(self._store, named)
        reasons = proposals.reasons_against(self._store, (iri for iri in answers if not answers[iri]))
        decisions = [
            _decision(
                [iri], proposals.APPROVED if is_yes else proposals.REJECTED, principal, reasons.get(iri)
            )
            for iri, is_yes in answers.items()
        ]
        if decisions:
            self._store.commit(changes.combined(decisions, changes.REVIEW))
        return any(answers.values())

    def _wake(self) -> None:
        with self._lock:
            self._is_due = True
            if not (self._thread or self._closing.is_set()):
                self._thread = threading.Thread(target=self._work, name="kgagent-review", daemon=True)
                self._thread.start()

    def _work(self) -> None:
        while self._take_due():
            try:
                self._apply_approved()
            except StoreUnavailable:
                self._is_due |= not self._closing.wait(RETRY_S)
            except Exception:
                log.exception("Approved proposals could not be applied.")

    def _take_due(self) -> bool:
        with self._lock:
            was_due, self._is_due = self._is_due, False
            if not was_due:
                self._thread = None
            return was_due


def _decision(iris: Sequence[str], status: str, principal: str, reason: str | None = None) -> Commit:
    parts = [proposals.moved(iris, status, reason), proposals.decided(iris, principal)]
    return changes.combined(parts, changes.REVIEW)


def _may_answer(change: Change) -> bool:
    return change.predicates is None or term("approved") in change.predicates


def _answered(change: Change) -> set[str] | None:
    if change.quads is None:
        return None
    subjects = (quad.subject for quad in change.quads if quad.predicate.value == term("approved"))
    return {subject.value for subject in subjects if isinstance(subject, ox.NamedNode)}
