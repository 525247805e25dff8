"""One try at a goal's run: from its triples to its next status."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from kgagent.agent.again import kit_for
from kgagent.agent.budget import Budget
from kgagent.agent.halts import Cancel, Pause
from kgagent.agent.lifecycle import execute, settle
from kgagent.agent.result import PlanResult
from kgagent.agent.workspace import Workspace, log
from kgagent.capability.output import to_error
from kgagent.errors import BadInput, KGAgentError, ModelUnavailable, NotFound, StoreUnavailable
from kgagent.history import runs
from kgagent.history.pruning import PRUNED
from kgagent.history.rdf import Resource
from kgagent.history.records import Limits, RunRecord, Status, Task
from kgagent.runtime import goals
from kgagent.runtime.caps import BatchCap, Caps


@dataclass
class Attempt:
    workspace: Workspace
    record: RunRecord
    budget: Budget
    result: PlanResult | None = None

    def earlier(self, goal: Resource, wait_for: Callable[[RunRecord], None]) -> tuple[tuple[str, str], ...]:
        """The text and answer of each goal that this one comes after. Raises unless it can start."""
        if self.budget.halt or not goal.values:
            raise self.budget.halt or Cancel("Its goal was deleted before it started.")
        answers = []
        for iri in goals.resources_at(goal, "after"):
            before = runs.run_of_goal(self.workspace.store, iri)
            if before is None:
                raise BadInput(f"This goal is after <{iri}>, which is not a goal; insert that one first.")
            if not before.status.is_final:
                wait_for(before)
                raise Pause(f"It comes after <{iri}>, which has not ended.")
            if before.reason == PRUNED:
                raise BadInput(
                    f"This goal is after <{iri}>, whose answer has been pruned; retry that one first."
                )
            if before.status is not Status.SUCCEEDED or not before.task:
                outcome = f"{before.status} ({before.error[:300]})" if before.error else before.status
                raise BadInput(f"This goal is after <{iri}>, which did not succeed: it is {outcome}.")
            answers.append((before.task.text, before.answer or ""))
        return tuple(answers)

    def execute(
        self,
        goal: Resource,
        wait_for: Callable[[RunRecord], None] = lambda _: None,
        outage_of: Callable[[object], str | None] = lambda _: None,
    ) -> None:
        """`outage_of` says why a model or a batch is known to be of no use now, which saves trying."""
        workspace, record, budget = self.workspace, self.record, self.budget
        if record.task:
            task = replace(record.task, limits=budget.limits)
            try:
                kit = kit_for(workspace, record)
            except (NotFound, BadInput) as missing:  # paid-for work waits for a server that has its code
                raise Pause(str(missing)) from None
        else:
            blank = Task("", limits=budget.limits, earlier=self.earlier(goal, wait_for))
            task, kit = goals.prepare(workspace, record, goal, blank)
        if not task.plan and not budget.halt:
            cap = budget.chain[1]
            if isinstance(cap, BatchCap):
                cap.refresh()
            for cause in (cap, kit.llm or workspace.models(None)):
                if reason := outage_of(cause):
                    raise Pause(reason, cause)
        record.task, record.session = task, kit.session.iri if kit.session else None
        self.result = execute(workspace, record, kit, budget)
        if record.status is Status.QUEUED:
            log.warning("The run <%s> is paused: %s", record.iri, record.reason)


@contextmanager
def attempting(workspace: Workspace, caps: Caps, record: RunRecord) -> Iterator[Attempt]:
    """Whatever keeps the run from starting becomes its status. The caller holds its claim."""
    budget = Budget(record.task.limits if record.task else Limits(), caps.above(record.batch))
    budget.goal, budget.needs_price = record.goal, False
    workspace.live[record.iri] = budget  # before the goal is read, so that no steering is missed
    before = record.status, record.reason
    try:
        yield Attempt(workspace, record, budget)
        return
    except StoreUnavailable:
        raise
    except (Pause, ModelUnavailable) as pause:
        record.status, record.reason = Status.QUEUED, str(pause)
        budget.paused_by = getattr(pause, "cause", None)
    except Exception as error:
        if not isinstance(error, KGAgentError):
            log.exception("The run <%s> met an unexpected error.", record.iri)
        record.status, record.error, record.reason = Status.FAILED, to_error(error), None
    except Cancel as cancel:
        record.status, record.reason = Status.CANCELLED, cancel.reason
    finally:
        workspace.live.pop(record.iri, None)
    if (record.status, record.reason) != before:
        settle(workspace, record)


def is_due(record: RunRecord) -> bool:
    return record.status in (Status.QUEUED, Status.RUNNING)
