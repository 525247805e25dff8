"""What a planner's `run` gives back: a view of the run's records."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from kgagent.history.records import Completion, Invocation, RunRecord, Status, Step

_STOPPED = {Status.SUCCEEDED: "goal_achieved", Status.FAILED: "error"}


@dataclass(frozen=True)
class PlanResultStep:
    """One call that the planner made or, with the action "finish", an answer that the model gave."""

    thought: str
    action: str
    action_input: Any
    observation: str | None  # None for a call that has not run
    iri: str


@dataclass(frozen=True)
class PlanResult:
    """The totals are the run's own and those of the runs that it delegated to."""

    iri: str
    answer: str | None
    stopped: str  # goal_achieved, error, waiting, cancelled, or a limit such as max_steps
    error: str | None
    total_input_tokens: int
    total_output_tokens: int
    total_cost_usd: float | None  # None when no price is known
    cites: tuple[str, ...]
    pending: tuple[str, ...]  # the calls that wait for approval
    records: tuple[Step, ...] = field(repr=False)

    @property
    def total_tokens(self) -> int:
        return self.total_input_tokens + self.total_output_tokens

    @cached_property
    def steps(self) -> list[PlanResultStep]:
        replies = {step.key: step.reply for step in self.records if isinstance(step, Completion)}
        found = []
        for step in self.records:
            if step.is_nested:
                continue
            if isinstance(step, Invocation):
                asker = replies.get(step.key.partition("/")[0])
                observation = step.observation if step.ended else None
                arguments = _parsed(step.call.arguments)
                found.append(
                    PlanResultStep(
                        asker.text if asker else "", step.call.name, arguments, observation, step.iri
                    )
                )
            elif isinstance(step, Completion) and step.is_answer:
                found.append(PlanResultStep("", "finish", {}, step.reply.text, step.iri))
        return found


def result_of(run: RunRecord, steps: Iterable[Step], below: Iterable[Step] = ()) -> PlanResult:
    """`below` are the steps of the runs that `run` delegated to."""
    records = tuple(steps)
    everything = [*(step for step in records if step.run == run.iri), *below]
    pending = (step.iri for step in everything if isinstance(step, Invocation) and step.is_pending)
    limit = run.terminated_by and re.sub(r"(?<=.)(?=[A-Z])", "_", run.terminated_by).lower()
    stopped = limit or _STOPPED.get(run.status) or run.status.lower()
    waiting = tuple(iri for iri in pending if iri in run.waits_for) if run.status is Status.WAITING else ()
    return PlanResult(
        run.iri, run.answer, stopped, run.error, *totals(everything), run.cites, waiting, records
    )


def totals(steps: Iterable[Step]) -> tuple[int, int, float | None]:
    """Input tokens, output tokens and cost. The cost is None if there are calls but none has a price."""
    replies = [step.reply for step in steps if isinstance(step, Completion)]
    costs = [round(reply.cost_usd, 10) for reply in replies if reply.cost_usd is not None]
    return (
        sum(reply.usage.prompt_tokens for reply in replies),
        sum(reply.usage.completion_tokens for reply in replies),
        round(float(sum(costs)), 10) if costs or not replies else None,
    )


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError, RecursionError:
        return text
