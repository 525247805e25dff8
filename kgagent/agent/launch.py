"""Runs on the caller's own thread: new ones, children of a running one, and those that go on."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from kgagent.agent.budget import Budget
from kgagent.agent.context import Context
from kgagent.agent.execution import Kit, Position
from kgagent.agent.halts import Cancel
from kgagent.agent.lifecycle import execute, recorded_result
from kgagent.agent.result import PlanResult
from kgagent.agent.workspace import Workspace, log
from kgagent.errors import BadInput, Refused
from kgagent.history import runs
from kgagent.history.records import DEFAULT_GRAPH, Limits, RunRecord, Status, Task
from kgagent.terms import node, principal_iri
from kgagent.vocabulary import HISTORY

DEFAULT_MAX_STEPS = 10
MAX_DEPTH = 5
MAX_GOAL_CHARS = 1_000_000
CLAIM_WAIT_S = 2  # another thread may be looking at the run for a moment


@dataclass
class Launch:
    """A run that is ready to go, so that its IRI can be listened to and its budget halted."""

    workspace: Workspace
    record: RunRecord
    kit: Kit
    budget: Budget
    parent: Position | None = None
    is_stored: bool = False

    def go(self, quietly: bool = False) -> PlanResult:
        store, iri = self.workspace.store, self.record.iri
        with self.workspace.claims.holding(iri, CLAIM_WAIT_S) as is_ours:
            if not is_ours:
                raise Refused(f"The run <{iri}> is running now; wait for it, or cancel it.")
            if self._may_be_stored() and (stored := runs.find_run(store, iri)):
                if self._is_settled(stored):
                    return recorded_result(store, stored)
                assert stored.task and self.record.task
                self.record = replace(stored, task=replace(stored.task, limits=self.budget.limits))
            if self.parent:
                self.parent.go_live()
                self.record.fence = self.parent.execution.record.fence
            try:
                result = execute(
                    self.workspace, self.record, self.kit, self.budget, parent=self.parent, is_stored=False
                )
            except Cancel as cancel:
                if self.parent:
                    raise
                raise Refused(
                    f"The run was given up while it waited for its session. {cancel.reason}"
                ) from None
        if result.error and not (self.parent or quietly):
            log.warning("The run <%s> failed: %s", iri, result.error)
        return result

    def _may_be_stored(self) -> bool:
        if not self.parent:
            return self.is_stored
        above = self.parent.execution
        return bool(above.children.setdefault(self.record.iri, None)) or not above.journal.is_new

    def _is_settled(self, stored: RunRecord) -> bool:
        """A replay or a fork takes a child as it ended; only its own parent gives it another try."""
        above = self.parent and self.parent.execution
        if above and (above.journal.read_only or stored.parent != above.record.iri):
            return stored.status.is_final
        return stored.status in (Status.SUCCEEDED, Status.CANCELLED)

    def cancel(self) -> None:
        self.budget.halt = Cancel("The caller gave up on the run.", self.budget)


def launch(ctx: Context, task: Task, kit: Kit) -> Launch:
    """A new run; inside a planner or a capability, a child of its run and under its budget."""
    parent = ctx.live_position()
    session = kit.session and kit.session.attach(ctx.workspace, ctx.principal)
    principal = ctx.principal or (session.principal if session else principal_iri(None))
    record = RunRecord(runs.run_iri(), task, principal=principal, session=session.iri if session else None)
    if not parent:
        return Launch(ctx.workspace, record, kit, Budget(task.limits))
    above = parent.execution
    if len(above.lineage) > MAX_DEPTH:
        raise Refused(f"Delegation is already {MAX_DEPTH} levels deep; do this task without delegating.")
    record.iri, record.parent, record.batch = (
        parent.child_iri(task.text),
        above.record.iri,
        above.record.batch,
    )
    record.started_by = parent.inside.iri if parent.inside else None
    record.task = _within(task, above.task)
    budget = Budget(task.limits, above.budget)
    budget.is_orphan = lambda: ctx.is_over
    return Launch(ctx.workspace, record, kit, budget, parent)


def _within(task: Task, above: Task) -> Task:
    """A child reads and writes no more than its parent may."""
    readable = {*above.source_graphs, above.target_graph}
    if task.target_graph not in (None, above.target_graph) or (
        above.source_graphs and not readable.issuperset(task.source_graphs)
    ):
        raise Refused("A sub-agent cannot use a graph that the run above it was not given.")
    sources = task.source_graphs or above.source_graphs
    return replace(task, source_graphs=sources, target_graph=above.target_graph, review=above.review)


def checked_text(goal: Any) -> str:
    if not isinstance(goal, str) or not goal.strip():
        raise BadInput("A goal needs text that says what to do.")
    if len(goal) > MAX_GOAL_CHARS:
        raise BadInput(
            f"A goal's text may have {MAX_GOAL_CHARS:,} characters; put long material in the graph."
        )
    return str(goal)


def checked_limits(given: Mapping[str, Any]) -> Limits:
    """From the limits in the order of `Limits`' fields, each under the name by which the user knows it."""
    values: list[Any] = []
    for (name, value), kind in zip(given.items(), (int, int, float, float), strict=True):
        if value is not None:
            try:
                number = math.nan if isinstance(value, bool) else float(value)
            except TypeError, ValueError:
                number = math.nan
            if not (0 <= number < 1e15 and kind(number) == number):
                what = "a whole number" if kind is int else "a number"
                raise BadInput(f"{name} must be {what} that is not negative, not {value!r}.")
            value = kind(number)
        values.append(value)
    return Limits(*values)


def iris(given: str | Iterable[str] | None) -> tuple[str, ...]:
    many = [given] if isinstance(given, str) else given or ()
    return tuple(sorted({str(iri) for iri in many if node(str(iri))}))


def graphs(given: str | Iterable[str] | None) -> tuple[str, ...]:
    """IRIs of the user's graphs; "default" is the default graph."""
    many = [given] if isinstance(given, str) else given or ()
    names = iris(DEFAULT_GRAPH if name in ("default", "trails:DefaultGraph") else name for name in many)
    if HISTORY in names or any(name.startswith("_:") for name in names):
        raise BadInput(
            "A source or target graph must be one of your own graphs, named by an IRI; not the history."
        )
    return names
