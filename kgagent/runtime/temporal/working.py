"""A worker's side: take runs from Temporal, and write to each only until another worker takes it over."""

import asyncio
import threading
from concurrent.futures import Future, wait
from datetime import timedelta

from temporalio import activity
from temporalio.exceptions import ApplicationError
from temporalio.worker import Worker

from kgagent.agent.claims import Claims
from kgagent.agent.workspace import Workspace, log
from kgagent.capability.threads import off_loop
from kgagent.errors import Superseded
from kgagent.history import runs
from kgagent.runtime.attempts import attempting, is_due
from kgagent.runtime.caps import GRACE_S, Caps
from kgagent.runtime.intake import Intake
from kgagent.runtime.settings import Settings
from kgagent.runtime.temporal.workflow import ACTIVITY, RunWorkflow, connect


class TemporalWorker:
    def __init__(self, workspace: Workspace, settings: Settings, intake: Intake) -> None:
        self._workspace, self._settings, self._intake = workspace, settings, intake
        workspace.claims = Claims(None)  # a frozen process would keep its locks; Temporal says who has a run
        self.caps = Caps(workspace.store, settings, is_shared=True)
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name="kgagent-temporal", daemon=True).start()
        self._worker = asyncio.run_coroutine_threadsafe(self._make_worker(), self._loop).result()
        self.done: Future[None] = asyncio.run_coroutine_threadsafe(self._worker.run(), self._loop)

    def close(self) -> None:
        asyncio.run_coroutine_threadsafe(self._worker.shutdown(), self._loop)
        self.caps.wind_down(lambda wait_s: bool(wait([self.done], wait_s).done))

    async def _make_worker(self) -> Worker:
        beat = timedelta(seconds=self._settings.temporal_heartbeat / 4)
        return Worker(
            await connect(self._settings),
            task_queue=self._settings.temporal_queue,
            workflows=[RunWorkflow],
            activities=[self._activity],
            max_concurrent_activities=self._settings.workers,
            max_cached_workflows=0,  # so that no workflow waits for a worker that has gone
            disable_eager_activity_execution=True,
            max_heartbeat_throttle_interval=beat,
            graceful_shutdown_timeout=timedelta(seconds=2 * GRACE_S),
        )

    @activity.defn(name=ACTIVITY)
    async def _activity(self, run: str) -> None:
        # Async capabilities must not run on this loop, or one that blocks it would stop the heartbeats.
        work = asyncio.ensure_future(off_loop(lambda: self._attempt(run), lend_loop=False))
        while not work.done():
            activity.heartbeat()
            await asyncio.wait([work], timeout=self._settings.temporal_heartbeat / 4)
        if failure := work.result():
            raise ApplicationError(failure)

    def _attempt(self, run: str) -> str | None:
        """Gives the kind of error that cut it off. The error's text stays here, as it may quote a prompt."""
        workspace = self._workspace
        try:
            with workspace.claims.holding(run) as is_ours:
                if not is_ours:
                    return "StillRunning"  # this worker was taken for dead, and has not noticed yet
                fence = runs.take_over(workspace.store, run)  # first, so that what is read next is complete
                record = runs.read_run(workspace.store, run)
                record.fence = fence
                if is_due(record):
                    with attempting(workspace, self.caps, record) as attempt:
                        attempt.execute(self._intake.steer(run))
        except Exception as error:
            log.warning(
                "The run <%s> was cut off: %s", run, error, exc_info=not isinstance(error, Superseded)
            )
            return type(error).__name__
        return None
