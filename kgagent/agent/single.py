"""A call made with no planner. Outside a run it gets a run of its own, so that every step has one."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from kgagent.agent import invoking, scoping
from kgagent.agent.context import Context, context
from kgagent.agent.execution import Execution, Kit, Position
from kgagent.agent.halts import Pause
from kgagent.agent.launch import graphs, launch
from kgagent.agent.result import PlanResult
from kgagent.agent.run import Run
from kgagent.capability import Capability, output
from kgagent.errors import ApprovalNeeded, BadInput, CapabilityError, KGAgentError, ModelUnavailable, Refused
from kgagent.history.records import Invocation, Task
from kgagent.llm import LLMClient
from kgagent.messages import Reply, Request, ToolCall
from kgagent.terms import principal_iri

INVOKE, COMPLETE = "invoke", "complete"  # stand where a planner's name does


@dataclass(frozen=True)
class Envelope:
    result: Any  # as it was recorded, so JSON-ready
    iri: str  # the invocation
    run: str


def invoke(
    id: str | Callable[..., Any],
    args: Mapping[str, Any] | None = None,
    *,
    principal: str | None = None,
    source_graphs: str | Iterable[str] | None = None,
    target_graph: str | None = None,
    ctx: Context | None = None,
) -> Envelope:
    """Check, run and record one call of a capability. A failure is recorded, then raised."""
    ctx = context(ctx)
    (found,) = scoping.select(ctx.workspace.capabilities(), [id], None, has_target=True).values()
    try:
        call = ToolCall(
            found.id, output.to_json({name: _revealed(value) for name, value in (args or {}).items()})
        )
    except CapabilityError:
        raise BadInput(f"The arguments for {found.id} must be JSON-ready values.") from None
    if position := ctx.live_position():
        task = position.execution.task
        asked = principal and principal_iri(principal), graphs(source_graphs), graphs(target_graph)
        own = ctx.principal, task.source_graphs, graphs(task.target_graph)
        if any(one and one != other for one, other in zip(asked, own, strict=True)):
            raise Refused("Inside a run or a trace, a call has that one's principal and graphs.")
        return _envelope(_invoke_at(position, found, call))
    target = next(iter(graphs(target_graph)), None)
    task = Task(
        f"Call {found.id}",
        INVOKE,
        tools=(found.tool,),
        source_graphs=graphs(source_graphs),
        target_graph=target,
    )
    ctx = Context(ctx.workspace, principal or ctx.principal)
    envelope, result = _alone(ctx, task, {found.id: found}, lambda at: _envelope(_invoke_at(at, found, call)))
    if result.pending:
        raise ApprovalNeeded(result.pending[0], result.iri)
    return _required(envelope, result)


def _revealed(value: Any) -> Any:
    return value.get_secret_value() if hasattr(value, "get_secret_value") else value


def finish_invoke(run: Run) -> Any:
    """The planner that goes on with an `invoke` that had to wait."""
    assert run.ctx.position
    step = run.ctx.position.execution.journal.steps.get("1/0")
    if not isinstance(step, Invocation):
        raise Refused("The call was never recorded, so there is nothing to go on with; invoke it again.")
    return _answer(_envelope(run.invoke([step.call])[0]))


def complete_alone(ctx: Context, llm: LLMClient, request: Request) -> Reply:
    task = Task(f"Ask {llm.model}", COMPLETE)
    return _required(*_alone(ctx, task, {}, lambda at: Context.at(at).record_completion(llm, request)))


def _invoke_at(position: Position, found: Capability, call: ToolCall) -> Invocation:
    execution: Execution = position.execution
    steps = invoking.record_calls(
        position, [call], lambda key, _: invoking.new_invocation(execution, key, call, found)
    )
    invoking.run_all(position, steps, Context.at)
    return steps[0]


def _envelope(step: Invocation) -> Envelope:
    if step.error is None:
        return Envelope(step.result, step.iri, step.run)
    kind = (
        type(step.raised) if isinstance(step.raised, BadInput | Refused | TimeoutError) else CapabilityError
    )
    kind = kind if issubclass(kind, KGAgentError) else CapabilityError
    raise kind(f"{step.call.name} failed: {step.error}") from step.raised


def _answer(value: Envelope | Reply) -> Any:
    return value.text if isinstance(value, Reply) else value.result


def _alone[T](
    ctx: Context, task: Task, capabilities: Mapping[str, Capability], act: Callable[[Position], T]
) -> tuple[T | None, PlanResult]:
    """What `act` gave in a run of its own. Its errors reach the caller, as they would with no run."""
    outcome: list[Any] = [None]

    def planner(run: Run) -> Any:
        assert run.ctx.position
        try:
            outcome[0] = act(run.ctx.position)
        except (KGAgentError, Pause) as error:
            outcome[0] = ModelUnavailable(error.reason) if isinstance(error, Pause) else error
            raise
        return _answer(outcome[0])

    result = launch(ctx, task, Kit(planner, None, capabilities)).go(quietly=True)
    if isinstance(outcome[0], Exception):
        raise outcome[0]
    return outcome[0], result


def _required[T](value: T | None, result: PlanResult) -> T:
    if value is None:
        raise CapabilityError(f"The run <{result.iri}> did not finish: {result.error or result.stopped}.")
    return value
