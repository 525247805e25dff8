"""Running a planner over recorded steps: to resume a run, to fork it, or to replay it as a test."""

from dataclasses import replace
from typing import Any

from kgagent.agent import single
from kgagent.agent.agent import Agent, agent_names, capabilities_with_agents, find_agent
from kgagent.agent.budget import Budget
from kgagent.agent.execution import EndOfRecord, Execution, Kit
from kgagent.agent.halts import Stop
from kgagent.agent.launch import Launch, checked_limits
from kgagent.agent.lifecycle import call_planner, recorded_result
from kgagent.agent.planner import find_planner
from kgagent.agent.result import PlanResult
from kgagent.agent.run import Run
from kgagent.agent.session import Session
from kgagent.agent.workspace import Workspace
from kgagent.capability import output
from kgagent.capability.base import ever_registered
from kgagent.errors import BadInput, Diverged, KGAgentError, NotFound, Refused
from kgagent.history import runs
from kgagent.history.forks import describe_fork
from kgagent.history.journal import Journal, steps_of
from kgagent.history.pruning import PRUNED
from kgagent.history.records import Completion, Invocation, Limits, RunRecord, Status, Task
from kgagent.history.traced import require_native
from kgagent.store.base import Commit


def kit_for(workspace: Workspace, record: RunRecord, **given: Any) -> Kit:
    """Today's code for a run that has started: by name from the graph, unless this process remembers it."""
    task = _task_of(record)
    agent = _agent_of(workspace, task) or Agent.anonymous("react")
    remembered = workspace.kits.get(record.iri)
    llm, tools = (
        given.pop("llm", None) or (remembered.llm if remembered else agent.llm),
        given.pop("tools", None),
    )
    known = capabilities_with_agents(workspace, [tool.id for tool in task.tools])
    own = (agent.offer(workspace, task) if agent.tools else {}) | dict(
        remembered.capabilities if remembered else {}
    )
    known |= {id: one for id, one in own.items() if id not in known or one not in ever_registered}
    known |= agent.offer(workspace, task, tools) if tools else {}
    if missing := [tool.id for tool in task.tools if tool.id not in known]:
        raise NotFound(
            f"The run <{record.iri}> was offered {', '.join(missing)}, which this process does not have; "
            "load the same capabilities, or pass them as tools=."
        )
    if task.planner == single.INVOKE:
        function: Any = single.finish_invoke
    else:
        planner = find_planner(task.planner)
        planner.check(given)
        function = planner.function
    session = Session(iri=record.session).attach(workspace) if record.session and not record.fork_of else None
    client = workspace.models(llm) if isinstance(llm, str) else llm
    options = {**(remembered.options if remembered else {}), **given}
    return Kit(function, client, {tool.id: known[tool.id] for tool in task.tools}, options, session)


def _whole_kit(workspace: Workspace, record: RunRecord, given: dict[str, Any]) -> Kit:
    kit = kit_for(workspace, record, **given)
    if missing := [name for name in _task_of(record).unstored if name not in kit.options]:
        raise BadInput(
            f"The run <{record.iri}> had {missing[0]}=, which the history cannot hold; pass it again."
        )
    return kit


def _agent_of(workspace: Workspace, task: Task) -> Agent | None:
    return find_agent(workspace, task.agent) if task.agent and task.agent in agent_names(workspace) else None


def resume(workspace: Workspace, run: str, **given: Any) -> Launch:
    """Go on with a run that waits, was stopped or whose process died. Given limits replace its own."""
    record = runs.root_of(workspace.store, run)
    if record.status is Status.FAILED:
        for step in steps_of(workspace.store, record).values():
            if isinstance(step, Completion) and step.error == record.error:
                raise Refused(
                    f"The provider rejected step {step.index} of <{record.iri}>, and that is on record; "
                    f"to ask again, fork the run at {step.index} or retry its goal."
                )
    limits = _limits(_task_of(record).limits, given)
    budget = Budget(limits)
    budget.needs_price &= not record.goal
    budget.is_servers = bool(record.goal)
    return Launch(workspace, record, _whole_kit(workspace, record, given), budget, is_stored=True)


def fork(
    workspace: Workspace, run: str, at: int, principal: str, observation: Any = None, **given: Any
) -> Launch:
    """A new run that shares the steps before index `at` and takes that one anew, or with `observation`."""
    source = runs.read_run(workspace.store, run)
    steps = steps_of(workspace.store, source)
    step = next((step for step in steps.values() if step.index == at), None)
    if step is None:
        raise NotFound(f"The run <{run}> has no step {at}; `kgagent trace` shows its steps' numbers.")
    if step.is_nested:
        outer = steps["/".join(step.key.split("/")[:2])]
        raise BadInput(f"Step {at} was taken inside a capability; fork at that call, step {outer.index}.")
    if observation is not None and not isinstance(step, Invocation):
        raise BadInput(f"Step {at} is a model call, which has no observation; fork at a tool call.")
    if source.session and source.principal != principal:
        raise Refused(f"The run <{run}> is in a session of <{source.principal}>, so only they can fork it.")
    task = replace(_task_of(source), limits=_limits(_task_of(source).limits, given))
    kit = replace(_whole_kit(workspace, source, given), session=None)
    record = RunRecord(
        runs.run_iri(),
        task,
        Status.RUNNING,
        principal,
        session=source.session,
        fork_of=run,
        forked_at=step.key,
    )
    edited = None if observation is None else output.to_json(observation)
    workspace.store.commit(
        Commit(describe_fork(record, workspace.catalogue.toolset(task.tools), steps, edited))
    )
    budget = Budget(task.limits)
    budget.needs_price &= not source.goal
    return Launch(workspace, record, kit, budget, is_stored=True)


def replay(workspace: Workspace, run: str, **given: Any) -> PlanResult:
    """Run today's planner over a run's steps, with no model, no tool and no write. Raises Diverged."""
    record = runs.read_run(workspace.store, run)
    kit = kit_for(workspace, replace(record, session=None), **given)
    task = _task_of(record)
    if agent := _agent_of(workspace, task):
        task = replace(task, system_prompt=agent.system_prompt)
    journal = Journal(workspace.store, record, read_only=True)
    _check_arguments(journal, kit)
    handle = Run(Execution(workspace, replace(record, task=task), kit, journal, Budget(Limits()), (run,)))
    try:
        answer = call_planner(handle, kit)
    except (EndOfRecord, Stop) as halt:
        if record.status is Status.SUCCEEDED:
            raise Diverged(
                f"<{run}> had its answer by now, but the planner goes on to {halt.reason}."
            ) from None
    except KGAgentError as error:
        if isinstance(error, Diverged) or output.to_error(error) != record.error:
            raise
    else:
        if answer != record.answer or record.status is not Status.SUCCEEDED:
            raise Diverged(f"<{run}> answered {record.answer!r}, but the planner now answers {answer!r}.")
    for child in runs.children(workspace.store, run):
        if _agent_of(workspace, _task_of(runs.read_run(workspace.store, child))):
            replay(workspace, child)
    return recorded_result(workspace.store, record)


def _check_arguments(journal: Journal, kit: Kit) -> None:
    for step in journal.steps.values():
        if isinstance(step, Invocation) and step.output and (found := kit.capabilities.get(step.call.name)):
            try:
                found.secrets or found.arguments(step.call.arguments)
            except BadInput as error:
                raise Diverged(
                    f"At step {step.key}, {found.id} no longer takes its recorded call: {error}"
                ) from None


def _task_of(record: RunRecord) -> Task:
    require_native(record)
    if record.reason == PRUNED:
        raise Refused(f"The steps of <{record.iri}> have been pruned; retry its goal instead.")
    if record.task is None:
        raise Refused(f"The run <{record.iri}> has not started; only a server starts goals.")
    return record.task


def _limits(old: Limits, given: dict[str, Any]) -> Limits:
    """Takes the limits out of `given`."""
    return checked_limits({name: given.pop(name, value) for name, value in vars(old).items()})
