"""A worker's side: take runs from Temporal, and write to each only until another worker takes it over."""

import asyncio
from concurrent.futures import Future, wait
from datetime import timedelta

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.worker import Worker

from kgagent.agent.claims import Claims
from kgagent.agent.workspace import Workspace, log
from kgagent.capability.threads import off_loop
from kgagent.errors import KGAgentError, NotFound
from kgagent.history import runs
from kgagent.history.records import Limits
from kgagent.runtime.attempts import attempting, is_due
from kgagent.runtime.caps import GRACE_S, Caps
from kgagent.runtime.intake import Intake
from kgagent.runtime.settings import Settings
from kgagent.runtime.temporal.connection import connect, start
from kgagent.runtime.temporal.workflow import ACTIVITY, Order, RunWorkflow


class TemporalWorker:
    def __init__(self, workspace: Workspace, settings: Settings, intake: Intake) -> None:
        self._workspace, self._settings, self._intake = workspace, settings, intake
        workspace.claims = Claims(None)  # a frozen process would keep its locks; Temporal says who has a run
        self.caps = Caps(workspace.store, settings, is_shared=True)
        self._worker = start(self._make_worker()).result()
        self.done: Future[None] = start(self._worker.run())

    def close(self) -> None:
        start(self._worker.shutdown())
        self.caps.wind_down(lambda wait_s: bool(wait([self.done], wait_s).done))

    async def _make_worker(self) -> Worker:
        return Worker(
            await connect(self._settings.temporal),
            task_queue=self._settings.temporal_queue,
            workflows=[RunWorkflow],
            activities=[self._activity],
            max_concurrent_activities=self._settings.workers,
            max_cached_workflows=0,  # so that no workflow waits for a worker that has gone
            disable_eager_activity_execution=True,
            max_heartbeat_throttle_interval=timedelta(0),  # `_activity` sets the pace
            graceful_shutdown_timeout=timedelta(seconds=2 * GRACE_S),
        )

    @activity.defn(name=ACTIVITY)
    async def _activity(self, order: Order) -> None:
        self.caps.daily.limits = Limits(
            max_tokens=min(order.daily_tokens, self._settings.daily_tokens),
            max_cost_usd=min(order.daily_cost_usd, self._settings.daily_cost_usd),
        )
        # Async capabilities must not run on this loop, or one that blocks it would stop the heartbeats.
        work = asyncio.ensure_future(off_loop(lambda: self._attempt(order.run), lend_loop=False))
        while not work.done():
            activity.heartbeat()
            await asyncio.wait([work], timeout=order.heartbeat_s / 4)
        if failure := work.result():
            raise ApplicationError(failure, category=ApplicationErrorCategory.BENIGN)  # it has been logged

    def _attempt(self, run: str) -> str | None:
        """Gives the kind of error that cut it off. The error's text stays here, as it may quote a prompt."""
        workspace = self._workspace
        try:
            with workspace.claims.holding(run) as is_ours:
                if not is_ours:
                    return "StillRunning"  # this worker was taken for dead, and has not noticed yet
                if not runs.find_run(workspace.store, run):
                    raise NotFound(
                        f"It is not in {self._settings.store_name}; give this worker its server's store, "
                        "and each store its own temporal_queue."
                    )
                fence = runs.take_over(workspace.store, run)  # first, so that what is read next is complete
                record = runs.read_run(workspace.store, run)
                record.fence = fence
                if is_due(record):
                    with attempting(workspace, self.caps, record) as attempt:
                        attempt.execute(self._intake.steer(run))
        except Exception as error:
            log.warning(
                "The run <%s> was cut off: %s", run, error, exc_info=not isinstance(error, KGAgentError)
            )
            return type(error).__name__
        return None
