"""From a user's write to its effect on runs: new goals, approvals, cancellations and changed limits.

This runs before the write is acknowledged, so a goal's run can be queried as soon as its INSERT returns.
It never starts work; that is for `workers`.
"""

import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import batched

from kgagent.agent.halts import Cancel
from kgagent.agent.lifecycle import cancel_idle, settle
from kgagent.agent.workspace import Workspace
from kgagent.errors import BadInput
from kgagent.history import authors, goals, retries, runs
from kgagent.history.rdf import Resource, now, term
from kgagent.history.records import Decision, RunRecord, Status
from kgagent.history.steps import describe_decision
from kgagent.runtime import outside
from kgagent.runtime.goals import iri_at, is_cancelled, limits_now, own_limits
from kgagent.runtime.settings import Settings
from kgagent.store.base import Change, Commit, Until
from kgagent.terms import from_term
from kgagent.vocabulary import UNKNOWN_PRINCIPAL

MAX_LOOKUPS = 1000  # past this many subjects, one scan is quicker
ENDING_S = 2  # how long a worker may still hold a run that has ended
_RUNS_PER_COMMIT = _MOST_FRESH = 1000
_COMPLETING = {term("a"), term("goalText"), term("plan")}
_DEFINING = set(map(term, (*authors.DEFINING, *authors.OF_PLANS)))
_DECIDING = {term("approved")}
_RETRYING = {term("retry")}
_STEERING = {term("cancel"), *map(term, runs.LIMITS)}
_LIMIT_OF = {
    "MaxSteps": "max_steps",
    "MaxTokens": "max_tokens",
    "MaxCost": "max_cost_usd",
    "MaxWallTime": "max_wall_time_s",
}


@dataclass(frozen=True)
class Fresh:
    """A run and its goal as they were just queued, which a worker that starts at once need not read back."""

    record: RunRecord
    goal: Resource
    is_current: Callable[[], bool]


class Intake:
    def __init__(self, workspace: Workspace, settings: Settings) -> None:
        self._workspace, self._store, self._settings = workspace, workspace.store, settings
        self._examined = -1
        self._marked: str | None = None
        self._lock = threading.RLock()
        #: Told of goals' runs whose status has changed; None if another process may have changed any.
        self.on_runs: Callable[[list[RunRecord] | None], None] = lambda _: None
        self.fresh: dict[str, Fresh] = {}  # only during `on_runs`: later, another process may have had them

    def open(self, *, others_write: bool, blank_goals: bool = True) -> None:
        """Watch the store, and catch up on a write that a crash left unexamined."""
        self._others_write, self._blank_goals = others_write, blank_goals
        self._store.watch(self._examine)
        with self._lock:
            if self._store.is_holder and self._examined < 0:
                last = self._store.last_change()
                self._examined = last.number
                if not others_write and goals.examined_change(self._store) != last.number:
                    self._examine(Change(last.number, last.principal))
        if others_write:
            outside.catch_up(self._store, blank_goals=blank_goals)

    def close(self) -> None:
        with self._lock:
            if self._store.is_holder and self._examined > 0:
                self._store.commit(goals.mark_examined(self._examined))

    def _examine(self, change: Change) -> None:
        with self._lock:
            if not self._store.is_holder:
                self._steer_live(change)
                if _touched(change, _COMPLETING | _DECIDING | _RETRYING | _STEERING) != set():
                    self.on_runs(None)
                return
            if change.number != self._examined + 1:  # one was missed, so look at everything
                change = Change(change.number, change.principal)
            to_review = self._decide(change) | self._steered(change)
            new, fresh = self._new_runs(change)
            if _touched(change, _DEFINING) != set():
                self._mark(change.principal)
            for some in batched(new, _RUNS_PER_COMMIT):
                self._store.commit(Commit("".join(map(runs.describe_new, some))), Until.SENT)
            new = self._retry(change) + new
            self._steer_live(change)
            moved = list(filter(None, (self.review(run, change.principal) for run in to_review)))
            self.fresh = fresh
            try:
                self.on_runs(new + moved)
            finally:
                self.fresh = {}
            if change.principal == UNKNOWN_PRINCIPAL and change.predicates is None:
                self.on_runs(None)  # perhaps another process's write, whose runs that process has made
            self._examined = change.number

    def _mark(self, principal: str) -> None:
        """A mark only has to be later than everybody else's runs."""
        if principal != self._marked or self._others_write:
            self._store.commit(authors.wrote_goals(principal), Until.SENT)
            self._marked = principal

    def _new_runs(self, change: Change) -> tuple[list[RunRecord], dict[str, Fresh]]:
        new, fresh = [], dict[str, Fresh]()
        for goal in goals.without_run(self._store, _touched(change, _COMPLETING), blank=self._blank_goals):
            run = RunRecord(runs.run_iri(goal.iri), principal=change.principal, goal=goal.iri, queued=now())
            new.append(self._queued(goal, run))
            if len(fresh) < _MOST_FRESH:
                fresh[run.iri] = Fresh(run, goal, lambda: self._store.last_change().number == change.number)
        return new, fresh

    def _queued(self, goal: Resource, run: RunRecord) -> RunRecord:
        if run.principal != self._marked:
            self._marked = None
        run.definition = authors.definition(self._store, goal)
        with suppress(BadInput):  # it is reported when the run starts
            run.session, run.batch = iri_at(goal, "session"), iri_at(goal, "batch")
        return run

    def _retry(self, change: Change) -> list[RunRecord]:
        started = []
        for old, requests in retries.new_requests(self._store, _touched(change, _RETRYING)):
            with self._workspace.claims.holding(old.iri, ENDING_S * old.status.is_final) as is_ours:
                new = None
                if is_ours and old.goal and old.status.is_final:
                    new = self._queued(
                        goals.read(self._store, old.goal), retries.successor(old, change.principal)
                    )
                    started.append(new)
                self._store.commit(retries.answer(old, requests, new), Until.SENT)
        return started

    def _decide(self, change: Change) -> set[str]:
        """Copy each answer into the history, with its author. Gives the runs that may now go on."""
        roots = set()
        for call, run in goals.answered_calls(self._store, _touched(change, _DECIDING)):
            said = goals.read(self._store, call)
            answers = set(map(goals.yes_or_no, said.all("approved"))) - {None}
            if not answers:
                continue
            reason = said.get("reason") or said.get("rdfs_comment")
            decision = Decision(all(answers), change.principal, None if reason is None else str(reason))
            self._store.commit(Commit(describe_decision(run, call, decision)))
            roots.add(runs.root_of(self._store, run).iri)
        return roots

    def _steered(self, change: Change) -> set[str]:
        return goals.steered_runs(self._store, _touched(change, _STEERING))

    def _steer_live(self, change: Change) -> None:
        subjects = _touched(change, _STEERING)
        for run, budget in list(self._workspace.live.items()) if subjects != set() else ():
            if subjects is None or run in subjects or budget.goal in subjects:
                self.steer(run, change.principal)

    def steer(self, run: str, principal: str | None = None, fresh: Fresh | None = None) -> Resource:
        """Bring a live run's budget in line with the user's triples. Gives its goal."""
        budget = self._workspace.live.get(run)
        if not budget:
            return Resource()
        with budget.steering:
            if fresh and fresh.is_current():
                goal, is_to_cancel = fresh.goal, is_cancelled(fresh.goal)
            else:
                goal, is_to_cancel = self._wishes(run, budget.goal)
            if is_to_cancel:
                budget.halt = Cancel(_cancelled_by(principal), budget)
            elif goal.values:  # a goal that is deleted keeps the limits that it had
                budget.limits = limits_now(goal, self._settings, budget.limits)
                budget.needs_price = bool(goal.all("maxCostUsd"))
            return goal

    def review(self, run: str, principal: str | None = None) -> RunRecord | None:
        """Move an idle run on, if the user's triples now call for it. Gives it if it is a goal's."""
        store = self._store
        record = runs.read_run(store, run)
        goal, is_to_cancel = self._wishes(run, record.goal)
        if is_to_cancel:
            cancel_idle(self._workspace, run, _cancelled_by(principal))
            if record.parent:  # its parent may have been waiting for it
                return self.review(runs.root_of(store, run).iri, principal)
            return record if record.goal else None
        return self._requeue(run, goal) if record.goal else None

    def _wishes(self, run: str, goal: str | None) -> tuple[Resource, bool]:
        """A run's goal as it now stands, and whether either is cancelled."""
        said = goals.read_each(self._store, [run, goal] if goal else [run])
        return said[1] if goal else Resource(), any(map(is_cancelled, said))

    def _requeue(self, run: str, goal: Resource) -> RunRecord | None:
        with self._workspace.claims.holding(run) as is_ours:  # whoever has it reviews it afterwards
            record = runs.read_run(self._store, run)
            try:
                if not (is_ours and record.goal and self._can_go_on(record, goal)):
                    return None
            except BadInput as error:
                record.reason = f"It cannot go on: {error}"
                settle(self._workspace, record, Until.APPLIED)
                return None
            record.status = Status.QUEUED
            record.answer = record.reason = record.terminated_by = None
            settle(self._workspace, record, Until.APPLIED)
            return record

    def _can_go_on(self, record: RunRecord, goal: Resource) -> bool:
        if record.status is Status.WAITING:
            return goals.can_stop_waiting(self._store, record)
        if record.task and (name := _LIMIT_OF.get(record.terminated_by or "")):
            had, has = getattr(record.task.limits, name), getattr(own_limits(goal), name)
            return had is not None and has is not None and has > had + 1e-9
        return False


def _cancelled_by(principal: str | None) -> str:
    return f"Cancelled by <{principal}>." if principal else "Cancelled."


def _touched(change: Change, predicates: Iterable[str]) -> set[str] | None:
    """The subjects whose `predicates` the write may have changed; None for any."""
    wanted = set(predicates)
    if change.quads is None:
        return set() if change.predicates is not None and wanted.isdisjoint(change.predicates) else None
    subjects = {
        from_term(quad.subject)
        for quad in change.quads
        if quad.predicate.value in wanted
        and (quad.predicate.value != term("a") or from_term(quad.object) == term("Goal"))
    }
    return subjects if len(subjects) <= MAX_LOOKUPS else None
