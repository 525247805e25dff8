"""The tools with which an MCP client starts a goal, and follows a goal or a call that waits."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Annotated, Any

from pydantic import Field

from kgagent.agent.single import INVOKE
from kgagent.capability import Capability
from kgagent.capability.decorator import build
from kgagent.errors import CapabilityError, NotFound, Refused
from kgagent.history.goals import can_stop_waiting
from kgagent.history.listing import short_id
from kgagent.history.records import Invocation, RunRecord, Status
from kgagent.history.sessions import new_iri
from kgagent.runtime.graph import KnowledgeGraph
from kgagent.server.access import Caller

USUAL_WAIT_S = 25  # clients commonly give up on a call after a minute
Seconds = Annotated[float, Field(ge=0, le=55)]


class OwnGoals:
    """Runs a stdio client's goals, and no others, while no server takes goals from the folder."""

    def __init__(self, kg: KnowledgeGraph) -> None:
        self._kg, self._lock = kg, threading.Lock()
        self._goals: set[str] = set()

    def take(self, goal: str, needs_model: bool) -> None:
        kg = self._kg
        with self._lock:
            if goal in self._goals or kg.opened.is_served:
                return
            if needs_model:
                kg.workspace.models(None)  # raises, so that no goal is left behind to spend money later
            if not self._goals:
                kg.serve_goals(only=self._goals)
            self._goals.add(goal)
            kg.wake_goals()


@dataclass(frozen=True)
class Runs:
    """One caller's runs."""

    kg: KnowledgeGraph
    caller: Caller
    closing: threading.Event = field(default_factory=threading.Event)
    take: Callable[[str, bool], None] = lambda goal, needs_model: None  # a server takes every goal anyway

    def own(self, name: str) -> RunRecord:
        with suppress(NotFound):
            if (run := self.kg.run(name)).principal == self.caller.principal:
                return run
        raise NotFound(f"You have no run or goal {name}; give the run that an earlier call returned.")

    def follow(self, name: str, wait_s: float, *, is_new: bool = False) -> dict[str, Any]:
        """Until the run ends or needs approval. What holds up a new one is told at once."""
        deadline, pause = time.monotonic() + wait_s, 0.005
        while (run := self.own(name)).status in (Status.QUEUED, Status.RUNNING):
            pause = min(pause * 1.5, 0.25, deadline - time.monotonic())
            if pause <= 0 or (is_new and run.reason) or self.closing.wait(pause):
                break
        return self.report(run)

    def report(self, run: RunRecord) -> dict[str, Any]:
        """Where a run stands. Raises with its error if it has failed."""
        if run.status is Status.FAILED:
            raise CapabilityError(f"The run <{run.iri}> failed: {run.error}")
        result = self.kg.result(run.iri)
        said: dict[str, Any] = {"status": run.status, "run": run.iri, "reason": run.reason}
        if not _is_call(run):
            said |= {"goal": run.goal, "answer": run.answer, "cites": run.cites or None}
            said |= {"tokens": result.total_tokens, "cost_usd": result.total_cost_usd}
        elif run.status is Status.SUCCEEDED:
            said["result"] = next(step.result for step in result.records if isinstance(step, Invocation))
        if run.status is Status.STOPPED:
            said["reason"] = f"It was stopped by {result.stopped}, so its answer may be incomplete."
        elif result.pending:
            said["pending"] = result.pending
            said["next"] = (
                "Nothing here can approve it, and repeating it only asks again. Ask a person to run "
                f"`kgagent approve {short_id(run.iri)}` on this graph's data folder, or to insert "
                f"<{result.pending[0]}> trails:approved true. Then call run_result with run={run.iri}."
            )
        elif not run.status.is_final:
            said["next"] = f"It has not ended; call run_result with run={run.iri}."
        return {name: value for name, value in said.items() if value is not None}


def _is_call(run: RunRecord) -> bool:
    return bool(run.task and run.task.planner == INVOKE)


def run_goal(
    ctx: Runs,
    text: str,
    target_graph: str | None = None,
    review: bool = False,
    about: tuple[str, ...] = (),
    source_graphs: tuple[str, ...] = (),
    tools: tuple[str, ...] = (),
    agent: str | None = None,
    planner: str | None = None,
    session: str | None = None,
    max_steps: int | None = None,
    max_cost_usd: float | None = None,
    wait_s: Seconds = USUAL_WAIT_S,
) -> dict[str, Any]:
    """Have an agent work on a goal with the knowledge graph and its tools. This can cost money.

    Gives the run's status, and its answer once it has one. If it has not ended, follow it with run_result.

    Args:
        text: What to do or find out, in full.
        target_graph: The IRI of the graph that it may change, or "default". Without it, it only reads.
        review: Make its changes proposals, for a person to accept.
        about: IRIs of resources that the goal is about.
        source_graphs: IRIs of the only graphs that it may read.
        tools: The only capabilities that it may use, by id (a tool's title here).
        agent: The name of the agent that takes the goal.
        planner: react, plan_and_execute, reflexion, supervisor or another registered name.
        session: An IRI for a conversation to start or continue.
        max_steps: The most steps that it may take.
        max_cost_usd: The most dollars that it may spend.
        wait_s: How many seconds to wait for the answer.
    """
    goal = new_iri("goal")
    ctx.take(goal, not (agent or planner))  # these may bring a model of their own, or need none
    ctx.kg.submit(
        text,
        iri=goal,
        principal=ctx.caller.principal,
        target_graph=target_graph,
        review=review,
        about=about,
        source_graphs=source_graphs,
        tools=tools,
        agent=agent,
        planner=planner,
        session=session,
        max_steps=max_steps,
        max_cost_usd=max_cost_usd,
    )
    return ctx.follow(goal, wait_s, is_new=True)


def run_result(ctx: Runs, run: str, wait_s: Seconds = USUAL_WAIT_S) -> dict[str, Any]:
    """Get the status and result of a goal, or of a call that needed approval. An approved call runs now.

    Args:
        run: The run that an earlier call returned.
        wait_s: How many seconds to wait, if it is still working.
    """
    record = ctx.own(run)
    if record.goal and not record.status.is_final:
        ctx.take(record.goal, False)
    elif _is_call(record) and (
        record.status is Status.RUNNING  # its process may have died
        or can_stop_waiting(ctx.kg.store, record)
    ):
        with suppress(Refused):  # somebody else is running it
            ctx.kg.resume(record.iri)
    return ctx.follow(record.iri, wait_s)


def cancel_run(ctx: Runs, run: str) -> dict[str, Any]:
    """Stop a goal, or withdraw a call that waits for approval.

    Args:
        run: The run that an earlier call returned.
    """
    ctx.kg.cancel(ctx.own(run).iri, ctx.caller.principal)
    return ctx.follow(run, USUAL_WAIT_S)


@cache
def run_tools() -> dict[str, Capability]:
    """Capabilities only for their schemas and checks: their `ctx` is a Runs, and no agent gets them."""
    made = (build(run_goal), build(run_result, idempotent=True), build(cancel_run, idempotent=True))
    return {one.id: one for one in made}
