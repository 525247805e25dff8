"""The server's side: hand a run to Temporal, and watch the graph until it is back."""

import time
from concurrent.futures import wait

from temporalio.common import Priority, WorkflowIDConflictPolicy
from temporalio.exceptions import TemporalError

from kgagent.agent import events
from kgagent.agent.halts import Pause
from kgagent.agent.workspace import Workspace
from kgagent.capability.threads import POLL_S
from kgagent.errors import StoreUnavailable
from kgagent.history import runs
from kgagent.history.rdf import digest
from kgagent.history.records import RunRecord, Status
from kgagent.runtime.attempts import Attempt
from kgagent.runtime.settings import Settings
from kgagent.runtime.temporal.connection import connect, start
from kgagent.runtime.temporal.workflow import Order, RunWorkflow

CANCEL_WAIT_S = 2  # for a worker to end the run itself


class Dispatcher:
    def __init__(self, workspace: Workspace, settings: Settings) -> None:
        self._workspace, self._settings = workspace, settings
        self._is_closed = False
        self._client = start(connect(settings.temporal)).result()

    def close(self) -> None:
        """The workers go on with what they have, and the next server joins those workflows."""
        self._is_closed = True

    def run(self, attempt: Attempt) -> None:
        """Returns when the run has come to rest, with the attempt's record as the worker left it."""
        record, budget = attempt.record, attempt.budget
        future = start(self._execute(record))
        told: set[str] = set()
        uncancelled = time.monotonic()
        try:
            while not wait([future], POLL_S).done:
                self._announce(record.iri, told)
                if self._is_closed:
                    raise StoreUnavailable("The server is stopping.")
                if not budget.halt:
                    uncancelled = time.monotonic()
                elif time.monotonic() - uncancelled > CANCEL_WAIT_S:
                    self._refresh(record)
                    if not record.status.is_final:
                        raise budget.halt
                    return
            future.result()
        except TemporalError as error:
            self._refresh(record)
            if record.status is Status.QUEUED:
                raise Pause(f"Temporal did not take the run ({error}).", self) from None
            raise StoreUnavailable(f"Temporal has lost track of the run ({error}).") from None
        finally:
            future.cancel()
        self._refresh(record)
        self._announce(record.iri, told, is_at_rest=True)
        self._workspace.events.publish_outcome((record.iri,), record)
        budget.paused_by = record.reason or self

    async def _execute(self, record: RunRecord) -> None:
        settings = self._settings
        batch = (
            Priority(priority_key=4, fairness_key=digest(record.batch)) if record.batch else Priority.default
        )
        await self._client.execute_workflow(
            RunWorkflow.run,
            Order(
                str(record.iri), settings.temporal_heartbeat, settings.daily_cost_usd, settings.daily_tokens
            ),
            id=record.iri,
            task_queue=settings.temporal_queue,
            id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
            priority=batch,
        )

    def _refresh(self, record: RunRecord) -> None:
        vars(record).update(vars(runs.read_run(self._workspace.store, record.iri)))

    def _announce(self, run: str, told: set[str], *, is_at_rest: bool = False) -> None:
        """Give this server's listeners the steps that a worker has recorded."""
        bus, store = self._workspace.events, self._workspace.store
        if bus.audience((run,)) and (is_at_rest or runs.status_of(store, run) is Status.RUNNING):
            recorded = events.recorded(store, runs.read_run(store, run))
            new = [event for event in recorded if event.id not in told and event.step != run]
            told.update(event.id for event in new)
            bus.publish((run,), new)
