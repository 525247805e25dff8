"""Taking a run from Running to its next status. New, resumed and forked runs all take this one path."""

import logging
from collections.abc import Iterable
from contextlib import ExitStack
from copy import copy
from dataclasses import replace

from kgagent import current
from kgagent.agent.budget import Budget, Spent
from kgagent.agent.execution import Execution, Kit, Position
from kgagent.agent.halts import Halt, Pause, Stop, Wait
from kgagent.agent.result import PlanResult, result_of, totals
from kgagent.agent.run import Run
from kgagent.agent.workspace import Workspace
from kgagent.capability import output
from kgagent.errors import KGAgentError, StoreUnavailable
from kgagent.history import runs
from kgagent.history.changes import describe_counts
from kgagent.history.journal import Journal, steps_of
from kgagent.history.rdf import now
from kgagent.history.records import Completion, Invocation, RunRecord, Status, Step
from kgagent.history.steps import read_steps
from kgagent.messages import Message
from kgagent.store.base import Store, Until
from kgagent.terms import storable
from kgagent.tools.citations import cited

log = logging.getLogger("kgagent")

MAX_KITS = 1000


def execute(
    workspace: Workspace,
    record: RunRecord,
    kit: Kit,
    budget: Budget,
    *,
    parent: Position | None = None,
    is_stored: bool = True,
) -> PlanResult:
    """Run the planner over the recorded steps and on from there. The caller holds the run's claim."""
    with ExitStack() as stack:
        workspace.live[record.iri] = budget
        stack.callback(workspace.live.pop, record.iri, None)
        if kit.session and not parent:
            stack.enter_context(kit.session.turn(budget))
        journal = Journal(workspace.store, record, is_new=record.started is None)
        lineage = (record.iri, *(parent.execution.lineage if parent else ()))
        execution = Execution(workspace, record, kit, journal, budget, lineage, not parent or parent.can_wait)
        if parent:
            parent.execution.children[record.iri] = execution
        if record.started:
            _begin_again(execution)
        else:
            _begin(execution, is_stored)
        halt = _plan(execution)
        _end(execution, Until.SENT if parent else Until.SYNCED)
    if halt and (not isinstance(halt, Halt) or (parent and halt.owner is not budget)):
        raise halt
    return result_of(record, journal.steps.values(), _steps_below(execution))


def _steps_below(execution: Execution) -> list[Step]:
    children = list(execution.children.values())
    if None in children:
        return steps_below(execution.workspace.store, execution.record.iri)
    return [
        step
        for child in filter(None, children)
        for step in (*child.journal.steps.copy().values(), *_steps_below(child))
    ]


def steps_below(store: Store, run: str) -> list[Step]:
    return [step for child in runs.tree(store, run)[1:] for step in read_steps(store, child).values()]


def recorded_result(store: Store, record: RunRecord) -> PlanResult:
    return result_of(record, steps_of(store, record).values(), steps_below(store, record.iri))


def spent_on(steps: Iterable[Step]) -> Spent:
    by_iri = {step.iri: step for step in steps}
    spent = Spent()
    for iri, step in by_iri.items():
        if isinstance(step, Completion):
            spent.add(step.reply.usage.total_tokens, step.reply.cost_usd)
            spent.steps += 1
        elif step.started and not step.is_nested and iri.rpartition("/")[0] not in by_iri:
            spent.steps += 1  # a call that the planner made without asking a model
    return spent


def _begin(execution: Execution, is_stored: bool) -> None:
    record, session, workspace = execution.record, execution.kit.session, execution.workspace
    record.status, record.started = Status.RUNNING, now()
    facts = ""
    if execution.task.about:
        record.task = replace(
            execution.task, introduction=workspace.view(record).introduce(execution.task.about)
        )
    if session:
        record.task = replace(execution.task, window=session.window())
        facts = session.enter(f"{record.iri}/goal", Message("user", execution.task.text), record.iri)
    for capability in execution.kit.capabilities.values():
        workspace.catalogue.ensure(*capability.version)
    commit = runs.started(record, workspace.catalogue.toolset(execution.task.tools), is_stored)
    execution.journal.write(replace(commit, insert=commit.insert + facts))
    execution.budget.start_clock(0)


def _begin_again(execution: Execution) -> None:
    record, store = execution.record, execution.workspace.store
    below = steps_below(store, record.iri)
    steps = [*(step for step in execution.journal.steps.values() if step.run == record.iri), *below]
    if record.status is Status.RUNNING:  # its process died, so count the time up to its last sign of life
        since = record.resumed or record.started
        assert since
        last = max((time for step in steps if (time := step.ended or step.started)), default=since)
        record.wall_time_s += max(0, (last - since).total_seconds())
    record.status, record.resumed = Status.RUNNING, now()
    record.answer = record.error = record.reason = record.terminated_by = record.ended = None
    execution.children = dict.fromkeys(runs.children(store, record.iri) if below else ())
    execution.budget.spent = spent_on(steps)
    execution.budget.start_clock(record.wall_time_s)
    execution.journal.write(runs.running_again(record))


def call_planner(run: Run, kit: Kit) -> str:
    token = current.running.set(run.ctx)
    try:
        answer = kit.planner(run, **{**run.task.options, **kit.options})
    finally:
        current.running.reset(token)
    assert run.ctx.position
    run.ctx.position.check_none_skipped()
    return storable(answer) if isinstance(answer, str) else output.to_json(answer)


def _plan(execution: Execution) -> BaseException | None:
    """Sets the record's status. Gives what must go on to the caller, if anything."""
    record, run = execution.record, Run(execution)
    raised: BaseException | None = None
    try:
        record.answer, record.status = call_planner(run, execution.kit), Status.SUCCEEDED
    except Halt as halt:
        raised, record.status = halt, halt.status
        if isinstance(halt, Stop):
            record.terminated_by = halt.reason
            if halt.owner is execution.budget and halt.limits:
                execution.budget = copy(execution.budget)  # out of reach of a limit that is raised just now
                execution.budget.limits = halt.limits
        elif isinstance(halt, Pause) and not execution.will_be_resumed:
            record.status, record.error = Status.FAILED, halt.reason
        else:
            record.reason, record.waits_for = halt.reason, halt.calls if isinstance(halt, Wait) else ()
    except (KeyboardInterrupt, SystemExit) as interruption:
        execution.interrupt()
        raised, record.status, record.reason = (
            interruption,
            Status.CANCELLED,
            "The caller interrupted the run.",
        )
    except StoreUnavailable:
        raise  # nothing can be recorded; the run stays Running, to be resumed
    except Exception as error:
        record.status, record.error = Status.FAILED, output.to_error(error)
        if not isinstance(error, KGAgentError):
            log.exception("The planner of <%s> raised an exception.", record.iri)
    if record.status in (Status.STOPPED, Status.CANCELLED):
        record.answer = run.best or _best_answer(execution.journal.steps.values())
    record.wall_time_s = execution.budget.elapsed_s
    if isinstance(raised, Pause):
        record.wall_time_s -= raised.lost_s
        execution.budget.paused_by = raised.cause
    return raised


def _best_answer(steps: Iterable[Step]) -> str | None:
    """The model's last answer, else the last thing that a tool found, else the model's last thought."""
    newest = [step for step in reversed(list(steps)) if not step.is_nested and step.error is None]
    answers = (step.reply.text for step in newest if isinstance(step, Completion) and step.is_answer)
    findings = (step.observation for step in newest if isinstance(step, Invocation) and step.ended)
    thoughts = (step.reply.text for step in newest if isinstance(step, Completion) and step.reply.calls)
    return next((text for texts in (answers, findings, thoughts) for text in texts if text), None)


def _end(execution: Execution, until: Until) -> None:
    record, workspace, session = execution.record, execution.workspace, execution.kit.session
    steps = execution.journal.steps.values()
    record.input_tokens, record.output_tokens, record.cost_usd = totals(
        s for s in steps if s.run == record.iri
    )
    record.ended = now() if record.status.is_final else None
    record.cites = cited(workspace.view(record), record, steps)
    facts = _counts(workspace, record)
    if record.status is Status.SUCCEEDED and session and not record.fork_of:
        facts += session.enter(f"{record.iri}/answer", Message("assistant", record.answer or ""), record.iri)
    steered = execution.budget.limits if execution.budget.limits != execution.task.limits else None
    execution.journal.write(runs.outcome(record, facts, steered, was_running=not record.fence), until)
    workspace.kits.pop(record.iri, None)
    if record.status is Status.CANCELLED and execution.children:
        for child in runs.children(workspace.store, record.iri):
            cancel_idle(workspace, child, record.reason or "")
    elif record.status is not Status.SUCCEEDED and not record.goal:
        workspace.kits[record.iri] = execution.kit
        if len(workspace.kits) > MAX_KITS:
            workspace.kits.pop(next(iter(workspace.kits)), None)
    workspace.events.publish_outcome(execution.lineage, record)


def _counts(workspace: Workspace, record: RunRecord) -> str:
    return describe_counts(workspace.store, record.iri) if record.task and record.task.target_graph else ""


def settle(workspace: Workspace, record: RunRecord, until: Until = Until.SENT) -> None:
    """Store the new status of a run that is on no thread. The caller holds its claim."""
    record.ended = now() if record.status.is_final else None
    if record.started:
        steps = read_steps(workspace.store, record.iri).values()
        record.input_tokens, record.output_tokens, record.cost_usd = totals(steps)
        if record.status is Status.CANCELLED:
            record.answer = _best_answer(steps)
    workspace.store.commit(runs.outcome(record, _counts(workspace, record)), until)
    workspace.events.publish_outcome((record.iri,), record)


def cancel_idle(workspace: Workspace, run: str, reason: str) -> bool:
    """Cancel a run that nobody is working on, and its children. False if somebody is."""
    with workspace.claims.holding(run) as is_ours:
        if is_ours and not (record := runs.read_run(workspace.store, run)).status.is_final:
            for child in runs.children(workspace.store, run):
                cancel_idle(workspace, child, reason)
            record.status, record.reason = Status.CANCELLED, reason
            settle(workspace, record, Until.APPLIED)
        return is_ours
