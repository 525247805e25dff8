"""What the history holds, as Python values."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from functools import cached_property
from typing import Any

from kgagent.messages import Message, Reply, Tool, ToolCall
from kgagent.vocabulary import LOCAL_PRINCIPAL, TRAILS

#: Names the user's default graph where a graph's IRI is wanted.
DEFAULT_GRAPH = TRAILS + "DefaultGraph"


class Status(StrEnum):
    QUEUED = "Queued"
    RUNNING = "Running"
    WAITING = "Waiting"
    SUCCEEDED = "Succeeded"
    STOPPED = "Stopped"
    FAILED = "Failed"
    CANCELLED = "Cancelled"

    @property
    def is_final(self) -> bool:
        return self not in (Status.QUEUED, Status.RUNNING, Status.WAITING)


@dataclass(frozen=True)
class Limits:
    """None is no limit."""

    max_steps: int | None = None
    max_tokens: int | None = None
    max_cost_usd: float | None = None
    max_wall_time_s: float | None = None


@dataclass(frozen=True)
class PlanStep:
    name: str
    tool: str
    input: str = "{}"  # JSON text, in which {{name.path}} stands for part of an earlier step's output
    after: tuple[str, ...] = ()  # names
    description: str = ""
    iri: str = ""


@dataclass(frozen=True)
class Window:
    """How much of the conversation a model is shown."""

    max_tokens: int = 32_000
    pin_head: int = 1  # how many of the session's first messages always stay
    session_length: int = 0  # how many messages the session had when the run began


@dataclass(frozen=True)
class Task:
    """What a run was asked to do: with its steps, all that is needed to go on with it."""

    text: str
    planner: str = "react"
    agent: str | None = None
    system_prompt: str | None = None
    tools: tuple[Tool, ...] = ()
    limits: Limits = Limits()
    temperature: float | None = None
    max_output_tokens: int | None = None
    about: tuple[str, ...] = ()
    introduction: str = ""  # what the graph said of those resources when the run began
    source_graphs: tuple[str, ...] = ()  # none: all of the user's
    target_graph: str | None = None
    review: bool = False
    plan: tuple[PlanStep, ...] = ()  # the user's own
    earlier: tuple[tuple[str, str], ...] = ()  # the text and answer of each goal that this one is after
    options: Mapping[str, Any] = field(default_factory=dict)  # the planner's own, JSON-ready
    unstored: tuple[str, ...] = ()  # the names of its options that are not
    window: Window = Window()


@dataclass
class RunRecord:
    iri: str
    task: Task | None = None  # None until it first starts
    status: Status = Status.QUEUED
    principal: str = LOCAL_PRINCIPAL
    goal: str | None = None
    definition: str | None = None  # a digest of the goal as it was queued
    session: str | None = None
    batch: str | None = None
    parent: str | None = None
    started_by: str | None = None  # the parent's invocation
    retry_of: str | None = None
    fork_of: str | None = None
    forked_at: str | None = None  # a step's key
    queued: datetime | None = None
    started: datetime | None = None
    resumed: datetime | None = None
    ended: datetime | None = None
    answer: str | None = None
    cites: tuple[str, ...] = ()
    error: str | None = None
    reason: str | None = None  # why it is queued or waiting
    waits_for: tuple[str, ...] = ()  # the calls, its own or its children's, that made it wait
    terminated_by: str | None = None  # a local name, such as MaxSteps
    wall_time_s: float = 0.0  # spent working, until it last waited or ended
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = 0.0
    fence: tuple[str, str, str] | None = None  # the condition on a Temporal worker's writes; not stored


@dataclass(frozen=True)
class Prompt:
    """How to rebuild a request; see `prompts`."""

    base: str | None
    parts: list[Any]
    toolset: str | None
    model: Mapping[str, Any]
    max_tokens: int
    temperature: float | None


@dataclass(eq=False)
class Step:
    """`key` is a path: completions sit at `3`, the calls of a turn at `3/0`, what a call does at `3/0/1`."""

    run: str
    key: str
    index: int
    started: datetime | None = None
    ended: datetime | None = None
    error: str | None = None

    @property
    def iri(self) -> str:
        return f"{self.run}/{self.key}"

    @property
    def is_nested(self) -> bool:
        """Whether a capability took this step, not the planner."""
        return self.key.count("/") > 1


@dataclass(eq=False, kw_only=True)
class Completion(Step):
    prompt: Prompt
    reply: Reply

    @property
    def is_answer(self) -> bool:
        """Whether the model could have called tools, and answered instead."""
        return bool(self.prompt.toolset) and not self.reply.calls and self.error is None


@dataclass(frozen=True)
class Decision:
    approved: bool
    principal: str
    reason: str | None = None


@dataclass(eq=False, kw_only=True)
class Invocation(Step):
    call: ToolCall
    capability: str | None  # None for a tool that was not on offer
    needs_approval: bool = False
    decision: Decision | None = None
    output: str | None = None  # JSON text
    used: tuple[str, ...] = ()
    used_cut: bool = False  # it touched more than `used` names
    attempts: int = 1
    plan_step: str | None = None
    raised: BaseException | None = field(default=None, repr=False)  # behind `error`; not stored

    @property
    def is_pending(self) -> bool:
        """Whether it waits for somebody's decision."""
        return self.needs_approval and not self.decision and not self.ended

    @property
    def result(self) -> Any:
        return None if self.output is None else json.loads(self.output)

    @property
    def observation(self) -> str:
        """What a model is shown. Stored prompts are rebuilt with this, so it is part of the format."""
        if self.error is not None:
            return f"error: {self.error}"
        return str(self.result) if self.output and self.output[0] == '"' else self.output or ""

    @cached_property
    def message(self) -> Message:
        """The finished call as the next message of the conversation."""
        return Message("tool", self.observation, answers=self.call, is_error=self.error is not None)
