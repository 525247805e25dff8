"""Taking goals' runs from the queue and running them, on a bounded number of threads."""

import contextvars
import threading
from collections.abc import Collection
from dataclasses import replace

from kgagent.agent.again import kit_for
from kgagent.agent.budget import Budget
from kgagent.agent.halts import Cancel, Pause
from kgagent.agent.lifecycle import execute, settle
from kgagent.agent.workspace import Workspace, log
from kgagent.capability.threads import POLL_S, Job
from kgagent.errors import BadInput, KGAgentError, ModelUnavailable, NotFound, StoreUnavailable
from kgagent.history import goals as stored_goals
from kgagent.history import runs
from kgagent.history.rdf import Resource
from kgagent.history.records import Limits, RunRecord, Status, Task
from kgagent.llm import LLMClient
from kgagent.runtime import goals
from kgagent.runtime.caps import BatchCap, Caps
from kgagent.runtime.intake import Intake
from kgagent.runtime.outages import Outages
from kgagent.runtime.queue import Queue, Ticket
from kgagent.runtime.settings import Settings
from kgagent.runtime.triggers import Triggers

GRACE_S = 10  # for the steps under way when the server stops
_STEERABLE = (Status.QUEUED, Status.WAITING, Status.STOPPED)


class _Parked(Exception):
    """The run cannot go on yet; the text says why."""


class Workers:
    def __init__(
        self, workspace: Workspace, settings: Settings, intake: Intake, only: Collection[str] | None
    ):
        """With `only`, just those goals are run, and any that they come after."""
        self._workspace, self._store, self._intake, self._only = workspace, workspace.store, intake, only
        self.caps = Caps(self._store, settings)
        self._queue = Queue(settings.workers, self._start)
        self._outages = Outages()
        self._closed = threading.Event()
        self._triggers = Triggers(workspace, settings) if only is None else None
        intake.on_runs = self._add
        self._add(None)
        threading.Thread(target=self._retry, name="kgagent-retry", daemon=True).start()

    def close(self) -> None:
        """Let the steps under way finish, for a while. Their runs go on at the next start."""
        self._closed.set()
        if self._triggers:
            self._triggers.close()
        pause = Pause("The server stopped; the run goes on when it starts again.")
        self.caps.daily.halt_after_step = pause
        if not self._queue.close(GRACE_S):
            self.caps.daily.halt = pause
            self._queue.close(GRACE_S)

    def _add(self, records: list[RunRecord] | None) -> None:
        if records is None:
            tickets = [Ticket(*row) for row in stored_goals.open_runs(self._store)]
        else:
            tickets = list(map(_ticket, records))
        self._queue.add(*(one for one in tickets if self._only is None or one.goal in self._only))

    def _start(self, ticket: Ticket) -> None:
        contextvars.Context().run(Job, lambda: self._work(ticket))  # not inside whichever run made the write

    def _retry(self) -> None:
        def got_through(probe: Ticket) -> bool:
            budget = self._workspace.live.get(probe.run)
            return bool(budget.replies) if budget else probe.state == "parked"

        while not self._closed.wait(POLL_S):
            self._queue.wake(*self._outages.due(got_through))

    def _work(self, ticket: Ticket) -> None:
        status = Status.QUEUED
        try:
            with self._workspace.claims.holding(ticket.run) as is_ours:
                if not is_ours:
                    return self._outages.report(ticket, "Another process has this run.", ticket)
                status = self._advance(ticket)
            if status in _STEERABLE and (moved := self._intake.review(ticket.run)):
                self._add([moved])  # its user wrote while it was coming to rest
        except Exception as error:
            log.error(
                "The run <%s> is held up: %s", ticket.run, error, exc_info=not isinstance(error, KGAgentError)
            )
            self._outages.report(self._store, str(error), ticket)
        finally:
            self._queue.release(ticket, has_ended=status.is_final)

    def _advance(self, ticket: Ticket) -> Status:
        record = runs.read_run(self._store, ticket.run)
        if record.status not in (Status.QUEUED, Status.RUNNING):
            return record.status
        budget = Budget(record.task.limits if record.task else Limits(), self.caps.above(record.batch))
        budget.goal, budget.needs_price = ticket.goal, False
        self._workspace.live[record.iri] = budget  # before the goal is read, so that no steering is missed
        try:
            self._run(ticket, record, budget)
        except StoreUnavailable:
            raise
        except (_Parked, ModelUnavailable) as cause:
            if (record.status, record.reason) != (Status.QUEUED, str(cause)):
                record.status, record.reason = Status.QUEUED, str(cause)
                settle(self._workspace, record)
        except KGAgentError as error:
            record.status, record.error, record.reason = Status.FAILED, str(error), None
            settle(self._workspace, record)
        except Cancel as cancel:
            record.status, record.reason = Status.CANCELLED, cancel.reason
            settle(self._workspace, record)
        finally:
            self._workspace.live.pop(record.iri, None)
        return record.status

    def _run(self, ticket: Ticket, record: RunRecord, budget: Budget) -> None:
        workspace = self._workspace
        goal = self._intake.steer(record.iri)
        if record.task:
            task = replace(record.task, limits=budget.limits)
            try:
                kit = kit_for(workspace, record)
            except (NotFound, BadInput) as missing:  # paid-for work waits for a server that has its code
                raise _Parked(missing) from None
        elif budget.halt or not goal.values:
            raise budget.halt or Cancel("Its goal was deleted before it started.")
        else:
            earlier = self._earlier(ticket, goal)
            task, kit = goals.prepare(
                workspace, record, goal, Task("", limits=budget.limits, earlier=earlier)
            )
        if not task.plan and not budget.halt:
            self._check_open(ticket, kit.llm or workspace.models(None), budget.chain[1])
        record.task, record.session = task, kit.session.iri if kit.session else None
        execute(workspace, record, kit, budget)
        if record.status is Status.QUEUED:
            log.warning("The run <%s> is paused: %s", record.iri, record.reason)
            self._outages.report(budget.paused_by, record.reason or "", ticket)

    def _check_open(self, ticket: Ticket, llm: LLMClient, cap: Budget) -> None:
        """Park the run without a try if its model is known to be out, or its batch to be spent."""
        if isinstance(cap, BatchCap):
            try:
                cap.refresh()
            except BadInput as error:
                self._outages.report(cap, f"The batch <{ticket.batch}> has a wrong limit: {error}", ticket)
        if reason := self._outages.holds(cap, ticket) or self._outages.holds(llm, ticket):
            raise _Parked(reason)

    def _earlier(self, ticket: Ticket, goal: Resource) -> tuple[tuple[str, str], ...]:
        """The text and answer of each goal that this one comes after."""
        answers = []
        for iri in goals.resources_at(goal, "after"):
            before = runs.run_of_goal(self._store, iri)
            if before is None:
                raise BadInput(f"This goal is after <{iri}>, which is not a goal; insert that one first.")
            if not before.status.is_final:
                if cycle := self._queue.put_behind(ticket, _ticket(before)):
                    names = " -> ".join(f"<{one.goal}>" for one in [ticket, *cycle])
                    raise BadInput(f"These goals come after each other in a cycle: {names}.")
                raise _Parked(f"It comes after <{iri}>, which has not ended.")
            if before.status is not Status.SUCCEEDED or not before.task:
                cause = f" ({before.error[:300]})" if before.error else ""
                raise BadInput(
                    f"This goal is after <{iri}>, which did not succeed: it is {before.status}{cause}."
                )
            answers.append((before.task.text, before.answer or ""))
        return tuple(answers)


def _ticket(record: RunRecord) -> Ticket:
    assert record.goal
    return Ticket(record.iri, record.goal, record.session, record.batch)
