"""Taking goals' runs from the queue and running them: on a bounded number of threads, or through Temporal."""

import contextvars
import threading
from collections.abc import Collection
from functools import partial

from kgagent.agent.result import PlanResult
from kgagent.agent.workspace import Workspace, log
from kgagent.capability.threads import POLL_S, Job
from kgagent.errors import BadInput, KGAgentError
from kgagent.history import goals, runs
from kgagent.history.records import RunRecord, Status
from kgagent.runtime import temporal
from kgagent.runtime.attempts import attempting, is_due
from kgagent.runtime.caps import Caps
from kgagent.runtime.intake import Fresh, Intake
from kgagent.runtime.outages import Outages
from kgagent.runtime.queue import Queue, Ticket
from kgagent.runtime.settings import Settings
from kgagent.runtime.triggers import Triggers
from kgagent.runtime.waiters import Waiters


class Workers:
    def __init__(
        self,
        workspace: Workspace,
        settings: Settings,
        intake: Intake,
        waiters: Waiters,
        only: Collection[str] | None,
    ) -> None:
        """With `only`, just those goals are run, and any that they come after."""
        self._workspace, self._store, self._intake, self._only = workspace, workspace.store, intake, only
        self._waiters = waiters
        self.caps = Caps(self._store, settings, is_shared=bool(settings.temporal))
        self._dispatcher = temporal.dispatcher(workspace, settings) if settings.temporal else None
        self._queue = Queue(temporal.IN_FLIGHT if self._dispatcher else settings.workers, self._start)
        self._outages = Outages()
        self._closed = threading.Event()
        self._triggers = Triggers(workspace, settings) if only is None else None
        intake.on_runs = self._add
        self._add(None)
        threading.Thread(target=self._retry, name="kgagent-retry", daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        if self._triggers:
            self._triggers.close()
        if self._dispatcher:
            self._dispatcher.close()
        self.caps.wind_down(self._queue.close)

    def _add(self, records: list[RunRecord] | None) -> None:
        if records is None:
            tickets = [Ticket(*row) for row in goals.open_runs(self._store)]
        else:
            tickets = list(map(_ticket, records))
        self._queue.add(*(one for one in tickets if self._only is None or one.goal in self._only))

    def _start(self, ticket: Ticket) -> None:
        work = partial(self._work, ticket, self._intake.fresh.pop(ticket.run, None))
        contextvars.Context().run(Job, work)  # not inside whichever run made the write

    def _retry(self) -> None:
        def got_through(probe: Ticket) -> bool:
            budget = self._workspace.live.get(probe.run)
            return bool(budget.replies) if budget else probe.state == "parked"

        while not self._closed.wait(POLL_S):
            self._queue.wake(*self._outages.due(got_through))

    def _work(self, ticket: Ticket, fresh: Fresh | None) -> None:
        status, result = Status.QUEUED, None
        try:
            with self._workspace.claims.holding(ticket.run) as is_ours:
                if not is_ours:
                    return self._outages.report(ticket, "Another process has this run.", ticket)
                record = (
                    fresh.record if fresh and fresh.is_current() else runs.read_run(self._store, ticket.run)
                )
                if is_due(record):
                    result = self._attempt(ticket, record, fresh)
                status = record.status
            if status in (Status.WAITING, Status.STOPPED) and (moved := self._intake.review(ticket.run)):
                self._add([moved])  # its user wrote while it was coming to rest
            elif not is_due(record):
                self._waiters.tell((ticket.run, ticket.goal), result)
        except Exception as error:
            if not self._closed.is_set():
                is_ours = isinstance(error, KGAgentError)
                log.error("The run <%s> is held up: %s", ticket.run, error, exc_info=not is_ours)
            self._outages.report(self._store, str(error), ticket)
        finally:
            self._queue.release(ticket, has_ended=status.is_final)

    def _attempt(self, ticket: Ticket, record: RunRecord, fresh: Fresh | None) -> PlanResult | None:
        wait_for = partial(self._put_behind, ticket)
        with attempting(self._workspace, self.caps, record) as attempt:
            goal = self._intake.steer(record.iri, fresh=fresh)
            if not self._dispatcher:
                attempt.execute(goal, wait_for, lambda cause: self._outages.holds(cause, ticket))
            else:
                if not record.task:
                    attempt.earlier(goal, wait_for)
                self._dispatcher.run(attempt)
        if record.status is Status.QUEUED and attempt.budget.paused_by:
            self._outages.report(attempt.budget.paused_by, record.reason or "", ticket)
        return attempt.result

    def _put_behind(self, ticket: Ticket, before: RunRecord) -> None:
        if cycle := self._queue.put_behind(ticket, _ticket(before)):
            names = " -> ".join(f"<{one.goal}>" for one in [ticket, *cycle])
            raise BadInput(f"These goals come after each other in a cycle: {names}.")


def _ticket(record: RunRecord) -> Ticket:
    assert record.goal
    return Ticket(record.iri, record.goal, record.session, record.batch)
