"""The handle through which a planner acts.

Each method gives what the graph already holds at this point of the run. Only where it holds nothing is the
budget checked, the work done and recorded. So running a planner again is all there is to resuming, going on
after an approval, forking and replaying, provided that the planner reads nothing else that can change.
"""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from kgagent.agent import invoking
from kgagent.agent.completing import complete
from kgagent.agent.context import Context
from kgagent.agent.conversation import Conversation
from kgagent.agent.execution import Execution, Position
from kgagent.agent.halts import Stop
from kgagent.errors import BadInput
from kgagent.history import plans, sessions
from kgagent.history.records import Completion, Invocation, PlanStep
from kgagent.llm import LLMClient
from kgagent.llm.client import Messages, as_messages
from kgagent.messages import Message, Reply, Request, Tool, ToolCall
from kgagent.store.base import Commit

_REASONS = ("GaveUp", "MaxOuterIterations", "MaxOutputTokens", "MaxReplans", "Repetition")


class Run:
    def __init__(self, execution: Execution) -> None:
        self._execution = execution
        self._journal = execution.journal
        self._position = Position(execution)
        self._last: Completion | None = None
        self._plans: list[str] = []
        self.ctx = Context.at(self._position)
        self.iri = execution.record.iri
        self.task = execution.task
        self.goal = self.task.text
        self.tools = self.task.tools
        self.best: str | None = None  # the answer to give if the run is stopped early

    def complete(
        self,
        messages: Messages | Conversation,
        tools: Sequence[Tool] | None = None,
        *,
        llm: LLMClient | str | None = None,
    ) -> Reply:
        """Ask the run's model, or `llm`. With `tools`, the reply may have calls to pass to `invoke`."""
        max_tokens = self.task.max_output_tokens or Request.max_tokens
        given = messages.messages if isinstance(messages, Conversation) else as_messages(messages)
        request = Request(given, tools, max_tokens, self.task.temperature)
        self._last = complete(self._position, llm, request)
        return self._last.reply

    def invoke(self, calls: Sequence[ToolCall], plan_steps: Sequence[PlanStep] = ()) -> list[Invocation]:
        """Run a reply's calls, or the planner's own, side by side. A failure is a result with an `error`."""
        steps = self._asked_for(calls) or self._record(calls, plan_steps)
        invoking.run_all(self._position, steps, Context.at)
        return steps

    def remember[T](self, name: str, read: Callable[[], T]) -> T:
        """A JSON value that could change, such as the time or a query's rows: read once, then recorded."""
        key = f"{self._position.turn}/{name}"
        if key not in self._journal.notes:
            self._position.go_live()
            self._journal.note(key, read())
        return self._journal.notes[key]  # type: ignore[no-any-return]

    def conversation(self, instructions: str = "") -> Conversation:
        """The system prompt, the session so far and the goal, in a window that the planner adds to."""
        window = self.task.window
        system = "\n\n".join(filter(None, (self.task.system_prompt, instructions)))
        past = self._session_so_far()
        head = [Message("system", system)] if system else []
        goal = Message("user", self.briefing)
        return Conversation(head + past[: window.pin_head], past[window.pin_head :], goal, window.max_tokens)

    @property
    def briefing(self) -> str:
        """The goal's text, with the resources that it is about and the answers that it comes after."""
        parts = [self.goal]
        if self.task.about:
            parts.append(f"This is about:\n{self.task.introduction}")
        parts += [f"An earlier goal: {text}\nIts answer: {answer}" for text, answer in self.task.earlier]
        return "\n\n".join(parts)

    def adopt(self, steps: Sequence[PlanStep]) -> list[PlanStep]:
        """Store a plan, as a revision of the one before it. Gives its steps with their IRIs."""
        owner = self._last.run if self._last else self.iri  # a fork shares the plans of its shared steps
        self._plans.append(f"{owner}/plan/{len(self._plans) + 1}")
        iri, revises = self._plans[-1], self._plans[-2:-1]
        placed = plans.placed(iri, steps)
        if owner == self.iri and not self._journal.read_only:
            facts = plans.describe_plan(iri, owner, placed, self._last.iri if self._last else owner, revises)
            self._journal.write(Commit(facts))
        return placed

    def critique(self, text: str, *, accepted: bool) -> None:
        """Record the last reply as a verdict on the work before it."""
        if not self._last:
            raise BadInput("A critique is a model's verdict, so call run.complete first.")
        if self._last.run == self.iri and not self._journal.read_only:
            self._journal.write(Commit(plans.describe_critique(self._last, text, accepted)))

    def stop(self, reason: str = "GaveUp") -> NoReturn:
        """End as Stopped, with the best answer so far."""
        if reason not in _REASONS:
            raise BadInput(f"{reason!r} is no reason to stop; use one of {', '.join(_REASONS)}.")
        raise Stop(reason, self._execution.budget)

    def _asked_for(self, calls: Sequence[ToolCall]) -> list[Invocation]:
        """The records that the last reply left for `calls`, if that is where they come from."""
        last = self._last
        if not last or last.key != str(self._position.turn):
            return []
        places = {id(call): n for n, call in enumerate(last.reply.calls)}
        steps: list[Any] = [self._journal.steps.get(f"{last.key}/{places.get(id(call))}") for call in calls]
        return steps if all(steps) else []

    def _record(self, calls: Sequence[ToolCall], plan_steps: Sequence[PlanStep]) -> list[Invocation]:
        def make(key: str, n: int) -> Invocation:
            step = invoking.requested(self._execution, key, calls[n])
            step.plan_step = plan_steps[n].iri if plan_steps else None
            return step

        return invoking.record_calls(self._position, calls, make) if calls else []

    def _session_so_far(self) -> list[Message]:
        session, length = self._execution.record.session, self.task.window.session_length
        if not (session and length):
            return []
        entries = list(sessions.read_entries(self._journal.store, session).items())[:length]
        for iri, message in entries:
            self._journal.name(message, iri)
        return [message for _, message in entries]
