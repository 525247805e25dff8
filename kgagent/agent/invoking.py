"""Tool calls: the recorded results where the graph holds them, else real calls, each started at most once."""

import inspect
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from kgagent import current
from kgagent.agent import events
from kgagent.agent.execution import Execution, Position
from kgagent.agent.halts import Halt, Wait, gravest
from kgagent.capability import Capability, output
from kgagent.capability.base import HIDDEN, Arguments
from kgagent.capability.threads import Job, Overdue, await_
from kgagent.errors import BadInput, CapabilityError, Diverged, KGAgentError, StoreUnavailable, TimedOut
from kgagent.history.records import Completion, Invocation
from kgagent.messages import Tool, ToolCall
from kgagent.store.base import Until
from kgagent.terms import IRI, storable

MAX_PARALLEL = 16
FIRST_RETRY_S = 0.1
UNKNOWN = "so its outcome is unknown: it may or may not have taken effect. Check before repeating it."

#: Makes the `ctx` for one attempt at a call.
MakeContext = Callable[[Position], Any]


def requested(
    execution: Execution, key: str, call: ToolCall, offered: Sequence[Tool] | None = None
) -> Invocation:
    """The record of a call that has not started. Only a capability that was on offer is attached to it."""
    found = execution.kit.capabilities.get(call.name)
    if (
        offered is not None
        and offered is not execution.task.tools
        and all(tool.id != call.name for tool in offered)
    ):
        found = None
    return new_invocation(execution, key, call, found)


def new_invocation(execution: Execution, key: str, call: ToolCall, found: Capability | None) -> Invocation:
    arguments = storable(call.arguments)
    shown = found.redact(arguments)[0] if found else arguments
    if shown != call.arguments or not call.name.isascii():
        call = replace(call, name=storable(call.name), arguments=shown)
    iri = execution.workspace.catalogue.ensure(*found.version) if found else None
    step = Invocation(execution.record.iri, key, 0, call=call, capability=iri)
    if found:
        execution.bound[key] = found, arguments
        if found.is_gated(review=execution.task.review):
            with suppress(BadInput):  # nobody is asked to approve a call that cannot run
                found.arguments(arguments)
                step.needs_approval = True
    return step


def record_calls(
    position: Position, calls: Sequence[ToolCall], make: Callable[[str, int], Invocation]
) -> list[Invocation]:
    """The steps for calls that a planner or a capability makes itself. `make` gives a new one."""
    journal = position.execution.journal

    def differs(key: str, n: int) -> bool:
        recorded = journal.steps.get(f"{key}/{n}")
        if not isinstance(recorded, Invocation):
            return False
        is_same = n < len(calls) and recorded.call == replace(make(recorded.key, n).call, id=recorded.call.id)
        return not is_same

    def is_match(key: str) -> bool:
        return key not in journal.steps and not any(differs(key, n) for n in range(len(calls) + 1))

    key = position.next_key(is_match)
    if not is_match(key):
        was = [
            step.call
            for step in journal.steps.values()
            if isinstance(step, Invocation) and step.key.startswith(key + "/")
        ]
        did = "called a model" if key in journal.steps else f"ran {_shown(was)}"
        raise Diverged(
            f"At step {key} the planner runs {_shown(calls)}, but <{journal.run.iri}> {did} there."
        )
    if new := [make(f"{key}/{n}", n) for n in range(len(calls)) if f"{key}/{n}" not in journal.steps]:
        position.go_live()
        journal.add(new[0], new[1:], position.informed_by)
        position.execution.announce(events.of_request, *new)
    return [step for n in range(len(calls)) if isinstance(step := journal.steps[f"{key}/{n}"], Invocation)]


def _shown(calls: Sequence[ToolCall]) -> str:
    return ", ".join(f"{call.name} {call.arguments[:100]}" for call in calls)


def run_all(position: Position, steps: Sequence[Invocation], make_context: MakeContext) -> None:
    """Give each step its result, side by side. Those that need approval wait; the others go ahead."""
    todo = deque(step for step in steps if not step.ended)
    errors: list[BaseException] = []

    def work() -> None:
        with suppress(IndexError):
            while step := todo.popleft():
                try:
                    _run(position, step, make_context)
                except BaseException as error:
                    errors.append(error)
                    if isinstance(error, KeyboardInterrupt):
                        position.execution.interrupt()

    if todo:
        position.go_live()
        others = [Job(work) for _ in range(min(len(todo), MAX_PARALLEL) - 1)]
        work()
        for job in others:
            try:
                job.result()
            except KeyboardInterrupt as error:
                errors.append(error)
                position.execution.interrupt()
                job.result()
    if errors:
        raise gravest(errors)
    position.informed_by = [IRI(step.iri) for step in steps]
    for step in steps:
        position.execution.journal.name(step.message, step.key)


def _run(position: Position, step: Invocation, make_context: MakeContext) -> None:
    execution = position.execution
    journal = execution.journal
    bound = execution.bound.pop(step.key, None)
    found, text = bound or _bind_again(execution, step)
    try:
        arguments = _admit(position, step, found, text)
    except (BadInput, CapabilityError) as refusal:
        step.error, step.raised = output.to_error(refusal), refusal
        journal.finish(step)
        return execution.announce(events.of_result, step)
    assert found
    is_asked = isinstance(journal.steps.get(step.key.rpartition("/")[0]), Completion)
    execution.budget.begin(counts=not (is_asked or step.started or step.is_nested))
    inner = Position(execution, step, can_wait=position.can_wait and found.idempotent)
    journal.start(step, Until.SENT if found.idempotent else Until.SYNCED)
    try:
        ctx = _attempts(inner, step, found, arguments, make_context)
    except Halt, KeyboardInterrupt:
        if not found.idempotent:  # it will not be entered again, so say now what became of it
            step.error = f"the run was interrupted while this call was running, {UNKNOWN}"
            journal.finish(step)
            execution.announce(events.of_result, step)
        raise
    for secret in found.redact(text)[1]:
        step.output = step.output and step.output.replace(output.to_json(secret)[1:-1], HIDDEN)
        step.error = step.error and step.error.replace(secret, HIDDEN)
    ctx.finish(step)
    return execution.announce(events.of_result, step)


def _bind_again(execution: Execution, step: Invocation) -> tuple[Capability | None, str]:
    """Today's capability for a call that was requested before a wait or a restart."""
    found = execution.kit.capabilities.get(step.call.name) if step.capability else None
    if step.capability and not found and step.is_nested:
        found = execution.workspace.capabilities().get(step.call.name)
    if found and found.version[0] != step.capability and not step.started:
        version = execution.workspace.catalogue.ensure(*found.version)
        execution.journal.rebind(step, version, found.is_gated(review=execution.task.review))
    return found, step.call.arguments


def _admit(position: Position, step: Invocation, found: Capability | None, text: str) -> Arguments:
    """The call's checked arguments. Raises with the reason, for the model, why it cannot run."""
    if step.started and not (found and found.idempotent):
        raise CapabilityError(f"the process stopped while this call was running, {UNKNOWN}")
    if not found:
        tools = ", ".join(position.execution.kit.capabilities) or "none"
        raise BadInput(f"there is no tool {step.call.name!r} here; the tools are: {tools}.")
    if step.decision and not step.decision.approved:
        why = f": {step.decision.reason}" if step.decision.reason else "."
        raise CapabilityError(f"a person rejected this call, so it did not run{why}")
    arguments = found.arguments(text)
    if found.is_gated(review=position.execution.task.review) and not step.needs_approval:
        raise CapabilityError("these arguments were not valid when the call was made; make it again.")
    if step.is_pending:
        if not position.can_wait:
            raise CapabilityError(
                f"{found.id} needs approval, which only an idempotent capability can wait for."
            )
        raise Wait(f"The call <{step.iri}> of {found.id} needs approval.", step.iri)
    return arguments


def _attempts(
    inner: Position, step: Invocation, found: Capability, arguments: Arguments, make_context: MakeContext
) -> Any:
    """Sets the step's output or error. Gives the last attempt's `ctx`, which holds what it changed."""
    budget = inner.execution.budget
    while True:
        ctx = make_context(inner)
        try:
            step.output = output.to_json(_attempt(found, ctx, arguments, budget.check))
        except Halt, KeyboardInterrupt, Diverged, StoreUnavailable:
            raise
        except BaseException as error:
            is_passing = isinstance(error, TimedOut) or not isinstance(error, KGAgentError)
            if is_passing and found.idempotent and step.attempts < found.attempts:
                time.sleep(max(0, min(FIRST_RETRY_S * 2 ** (step.attempts - 1), 2, budget.seconds_left())))
                budget.check()
                step.attempts += 1
                inner = inner.next_attempt()
                continue
            step.error, step.raised = output.to_error(error), error
        finally:
            ctx.is_over = ctx.position.is_abandoned = True
        return ctx


def _attempt(found: Capability, ctx: Any, arguments: Arguments, check: Callable[[], None]) -> Any:
    def call() -> Any:
        token = current.running.set(ctx)
        try:
            result = found.function(ctx, arguments)
            return await_(result, lambda: ctx.is_over) if inspect.isawaitable(result) else result
        finally:
            current.running.reset(token)

    if found.timeout_s is None:
        return call()
    try:
        return Job(call).result(check, min(found.timeout_s, ctx.seconds_left))
    except Overdue:
        check()
        end = "." if found.idempotent else f", {UNKNOWN}"
        raise TimedOut(f"{found.id} timed out after {found.timeout_s:g} s{end}") from None
