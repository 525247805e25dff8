"""What the server and the workers agree on."""

from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

ACTIVITY = "kgagent.attempt"


@workflow.defn(name="kgagent.run", sandboxed=False)
class RunWorkflow:
    """One activity, tried until a worker brings the run to rest. Each try goes on from the graph."""

    @workflow.run
    async def run(self, run: str, heartbeat_s: float) -> None:
        await workflow.execute_activity(
            ACTIVITY,
            run,
            start_to_close_timeout=timedelta(days=365),  # the run's own budget limits its time
            heartbeat_timeout=timedelta(seconds=heartbeat_s),
            retry_policy=RetryPolicy(timedelta(seconds=0.2), maximum_interval=timedelta(seconds=15)),
        )
