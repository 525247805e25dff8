"""`trace` and `span`: recording a loop that the user wrote, as it runs."""

import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from contextvars import Token, copy_context
from dataclasses import replace
from functools import wraps
from typing import Any, Self

from kgagent import current
from kgagent.agent.context import Context, context
from kgagent.agent.execution import Position
from kgagent.agent.halts import Halt, Pause
from kgagent.agent.launch import graphs
from kgagent.capability import output
from kgagent.errors import BadInput, ModelUnavailable
from kgagent.history.rdf import now
from kgagent.history.records import Invocation, RunRecord, Task
from kgagent.history.runs import run_iri
from kgagent.history.traced import TRACED, Kind
from kgagent.llm import LLMClient
from kgagent.messages import Reply, Request, ToolCall
from kgagent.terms import principal_iri
from kgagent.tracing import conventions, recording
from kgagent.tracing.values import as_json, as_name, as_text, parsed

_LIMIT = output.MAX_OUTPUT_CHARS
_SHORT_NAMES = {
    "model": "gen_ai.request.model",
    "input_tokens": "gen_ai.usage.input_tokens",
    "output_tokens": "gen_ai.usage.output_tokens",
    "cost_usd": conventions.COST,
}


def trace(
    name: str,
    principal: str | None = None,
    *,
    source_graphs: str | Iterable[str] | None = None,
    target_graph: str | None = None,
    ctx: Context | None = None,
) -> Span:
    """Record a `with` block as a run. The graphs are those that capabilities and agents in it may use."""
    target = next(iter(graphs(target_graph)), None)
    task = Task(
        as_name(name), TRACED, as_name(name), source_graphs=graphs(source_graphs), target_graph=target
    )
    return Span(task, Kind.AGENT, principal, ctx)


def span(name: str, kind: str = "plain", *, call_id: str = "") -> Span:
    """Record a `with` block as a step of the run around it. `call_id` is the model's id for a tool call."""
    if kind not in tuple(Kind):
        raise BadInput(f"A span's kind is one of {', '.join(Kind)}, not {kind!r}.")
    return Span(Task(as_name(name), TRACED, as_name(name)), Kind(kind), call_id=call_id)


def open_position(ctx: Context) -> Position | None:
    """Where a step that no replay will take may go: not among a planner's own, whose order is its state."""
    try:
        position = ctx.live_position()
    except Halt:  # the capability has timed out
        return None
    return position if position and (position.inside or recording.is_traced(position)) else None


class Span:
    def __init__(
        self,
        task: Task,
        kind: Kind,
        principal: str | None = None,
        ctx: Context | None = None,
        call_id: str = "",
    ) -> None:
        self._task, self._kind, self._call_id = task, kind, call_id
        self._principal, self._ctx = principal, ctx
        self._input: str | None = None  # as JSON, taken at once since the caller may change the value later
        self._output: str | None = None
        self._attributes: dict[str, Any] = {}
        self._own_run: Position | None = None  # at the top of the run that this span is
        self._place: Position | None = None  # where its step goes, if it is one
        self._step: Invocation | None = None
        self._inner: Position | None = None
        self._inside: Context | None = None
        self._token: Token[Any] | None = None
        self._started = now()
        self._lock = threading.Lock()

    @property
    def iri(self) -> str | None:
        """Its run, if it has one of its own; else its step, once it has one."""
        if self._own_run:
            return self._own_run.execution.record.iri
        return self._step.iri if self._step else None

    def set_input(self, value: Any) -> None:
        self._input = as_json(value, _LIMIT)
        if self._place and self._kind is Kind.TOOL:
            self._position()

    def set_output(self, value: Any) -> None:
        self._output = as_json(value, _LIMIT)

    def set_attribute(self, key: str, value: Any) -> None:
        self._attributes[as_name(key)] = parsed(as_json(value))

    def carry[**P, T](self, function: Callable[P, T]) -> Callable[P, T]:
        """`function`, made to run inside this span on whichever thread calls it."""

        def inside(*args: P.args, **kwargs: P.kwargs) -> T:
            current.running.set(self._inside)
            return function(*args, **kwargs)

        @wraps(function)
        def carried(*args: P.args, **kwargs: P.kwargs) -> T:
            return copy_context().run(inside, *args, **kwargs)

        return carried

    def __enter__(self) -> Self:
        if self._inside:
            raise BadInput("A span can be entered once; call kgagent.span or kgagent.trace again.")
        outer = self._inside = context(self._ctx)
        self._started, above = now(), open_position(outer)
        if outer.position and not above:  # in a planner, or a capability that has timed out
            return self
        if not above or (self._kind is Kind.AGENT and recording.is_traced(above)):
            principal = principal_iri(self._principal or outer.principal)
            record = RunRecord(run_iri(), self._task_below(above), principal=principal)
            self._own_run = above = recording.begin_run(outer.workspace, record, above)
        if self._own_run and self._kind in (Kind.AGENT, Kind.PLAIN):
            self._inner = above
        else:
            self._place = above
            awaits_input = self._kind is Kind.TOOL and recording.is_ambiguous(
                above, self._task.text, self._call_id
            )
            if not awaits_input and self._kind is not Kind.LLM:
                self._position()
        self._inside = _Inside(outer, above, self._position)
        self._inside.replaces = current.running.get()
        self._token = current.running.set(self._inside)
        return self

    def __exit__(self, _: object, raised: BaseException | None, __: object) -> None:
        if not self._token:
            return
        # A generator may be closed in another context than its own, or after the span around it has ended.
        if _is_current(self._inside):
            with suppress(ValueError):
                current.running.reset(self._token)
        error = None if raised is None or _is_orderly(raised) else _error(raised)
        attributes = as_json(self._attributes) if self._attributes else None
        if self._place and isinstance(raised, Halt) and not recording.is_traced(self._place):
            return  # like the capability around it, it has no result until it is entered again
        if self._place and self._kind is Kind.LLM and not self._step:
            self._complete(self._place, error)
        elif self._place:
            execution = self._position().execution
            assert self._step
            recording.end_step(execution, self._step, self._input, self._output or "null", error, attributes)
        if self._own_run:
            text, answer = (text and as_text(parsed(text), _LIMIT) for text in (self._input, self._output))
            recording.end_run(self._own_run, text, answer or "", error, attributes)
            if isinstance(raised, Pause):  # from an agent that was run inside the trace
                raise ModelUnavailable(raised.reason) from None

    def _task_below(self, above: Position | None) -> Task:
        task = self._task
        if above and not (task.source_graphs or task.target_graph):
            outer = above.execution.task
            return replace(task, source_graphs=outer.source_graphs, target_graph=outer.target_graph)
        return task

    def _position(self) -> Position:
        """The position inside it. An llm span with recorded calls inside thus becomes a plain one."""
        with self._lock:
            if not self._inner:
                assert self._place
                call = ToolCall(self._task.text, self._input or "{}", self._call_id)
                self._step, self._inner = recording.begin_step(
                    self._place, call, self._started, is_tool=self._kind is Kind.TOOL
                )
            return self._inner

    def _complete(self, place: Position, error: str | None) -> None:
        said = {_SHORT_NAMES.get(key, key): value for key, value in self._attributes.items()}
        said |= {"input.value": parsed(self._input), "output.value": parsed(self._output)}
        with recording.harmless(place.execution.workspace):
            exchange = conventions.exchange_of(said, self._task.text)
            recording.record_completion(
                place, exchange, self._started, error, as_json(said) if said else None
            )


class _Inside(Context):
    """The `ctx` through which kgagent's own calls land in a span."""

    replaces: current.Recorder | None = None  # what was running when the span was entered

    def __init__(self, outer: Context, place: Position, position: Callable[[], Position]) -> None:
        self.workspace, self.principal = outer.workspace, place.execution.record.principal
        self.is_over = False
        self._outer, self._position = outer, position

    @property
    def position(self) -> Position:  # type: ignore[override]
        return self._position()

    def live_position(self) -> Position:
        self._outer.live_position()  # raises if the capability around the span is over
        return self.position

    def record_completion(self, llm: LLMClient, request: Request) -> Reply:
        try:
            return super().record_completion(llm, request)
        except Pause as pause:
            if not recording.is_traced(self.position):
                raise
            raise ModelUnavailable(pause.reason) from None
        finally:
            recording.catch_up(self.position)


def _is_current(inside: Context | None) -> bool:
    """Also if a span that was entered in it is still open."""
    running = current.running.get()
    while running is not inside and isinstance(running, _Inside):
        running = running.replaces
    return running is inside


def _is_orderly(raised: BaseException) -> bool:
    return isinstance(raised, GeneratorExit) or (isinstance(raised, SystemExit) and not raised.code)


def _error(raised: BaseException) -> str:
    return output.to_error(raised).removesuffix(": ") or type(raised).__name__
