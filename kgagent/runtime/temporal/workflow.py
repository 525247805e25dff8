"""What the server and the workers agree on."""

from dataclasses import dataclass
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

ACTIVITY = "kgagent.attempt"


@dataclass(frozen=True)
class Order:
    """All that enters Temporal: a run's IRI, and the server's settings that hold for its workers."""

    run: str
    heartbeat_s: float
    daily_cost_usd: float
    daily_tokens: int


@workflow.defn(name="kgagent.run", sandboxed=False)
class RunWorkflow:
    """One activity, tried until a worker brings the run to rest. Each try goes on from the graph."""

    @workflow.run
    async def run(self, order: Order) -> None:
        await workflow.execute_activity(
            ACTIVITY,
            order,
            start_to_close_timeout=timedelta(days=365),  # the run's own budget limits its time
            heartbeat_timeout=timedelta(seconds=order.heartbeat_s),
            retry_policy=RetryPolicy(timedelta(seconds=0.2), maximum_interval=timedelta(seconds=15)),
        )
