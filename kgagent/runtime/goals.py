"""A goal's triples as a task for an agent."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from kgagent.agent.agent import Agent, find_agent
from kgagent.agent.execution import Kit
from kgagent.agent.launch import checked_limits, checked_text, graphs
from kgagent.agent.scoping import suggestion
from kgagent.agent.session import Session
from kgagent.agent.workspace import Workspace
from kgagent.errors import BadInput, Refused
from kgagent.history import goals
from kgagent.history.authors import DEFINING, other_author
from kgagent.history.declarations import single
from kgagent.history.plans import plan_steps
from kgagent.history.rdf import Resource, local_name, term
from kgagent.history.records import DEFAULT_GRAPH, Limits, PlanStep, RunRecord, Task
from kgagent.history.runs import LIMITS
from kgagent.runtime.settings import Settings
from kgagent.terms import IRI
from kgagent.vocabulary import TRAILS

_PLANNER_OPTIONS = {
    "maxReplans": ("max_replans", int),
    "maxOuterIterations": ("max_outer_iterations", int),
    "criticModel": ("critic", str),
}
PROPERTIES = (*DEFINING, *LIMITS, "cancel", "retry")


def own_limits(goal: Resource) -> Limits:
    return checked_limits({f"trails:{name}": single(goal, name) for name in LIMITS})


def limits_of(goal: Resource, settings: Settings) -> Limits:
    usual = Limits(settings.max_steps, None, settings.max_cost_usd, settings.max_wall_time)
    return replace(
        usual, **{name: limit for name, limit in vars(own_limits(goal)).items() if limit is not None}
    )


def limits_now(goal: Resource, settings: Settings, so_far: Limits) -> Limits:
    """For a run under way, which a slip must not end: of several values the smallest holds."""
    tidy = Resource(goal.iri)
    try:
        for name in filter(goal.all, LIMITS):
            tidy.values[term(name)] = [min(goal.all(name), key=float)]
        return limits_of(tidy, settings)
    except ValueError:
        return so_far


def is_cancelled(subject: Resource) -> bool:
    return any(map(goals.yes_or_no, subject.all("cancel")))


def resources_at(goal: Resource, name: str) -> list[str]:
    for value in goal.all(name):
        if not isinstance(value, IRI):
            raise BadInput(f"trails:{name} takes an IRI in angle brackets, not the literal {value!r}.")
    return sorted(goal.all(name), key=goals.natural)


def iri_at(goal: Resource, name: str) -> str | None:
    resources_at(goal, name)
    value: str | None = single(goal, name)
    if value and value.startswith("_:"):
        raise BadInput(f"trails:{name} takes an IRI, not a blank node.")
    return value


def prepare(workspace: Workspace, run: RunRecord, goal: Resource, task: Task) -> tuple[Task, Kit]:
    """Complete `task`, which has its limits and earlier answers. Raises BadInput if the goal is wrong."""
    _check_names(goal, "A goal", PROPERTIES)
    own_limits(goal)
    plan = _plan(workspace, goal)
    text = single(goal, "goalText")
    if isinstance(text, IRI):
        raise BadInput("trails:goalText takes text in quotes, not an IRI.")
    task = replace(
        task,
        text=checked_text("Run the plan." if text is None and plan else text and str(text)),
        about=tuple(sorted(resources_at(goal, "about"))),
        source_graphs=graphs(resources_at(goal, "sourceGraph")),
        target_graph=next(iter(graphs(iri_at(goal, "targetGraph"))), None),
        review=single(goal, "review", bool) or False,
        plan=plan,
    )
    if not task.earlier:  # an earlier goal may have left a graph empty
        _check_sources(workspace, task)
    name, planner = single(goal, "agent", str), single(goal, "planner", str)
    agent = find_agent(workspace, name) if name else Agent.anonymous("react")
    if plan and planner not in (None, "plan_and_execute"):
        raise BadInput(f"A goal with a trails:plan runs with the planner plan_and_execute, not {planner!r}.")
    if plan or planner:
        agent = replace(agent, planner=planner or "plan_and_execute", register=False)
    options: dict[str, Any] = {
        option: single(goal, name, kind)
        for name, (option, kind) in _PLANNER_OPTIONS.items()
        if goal.all(name)
    }
    if other := other_author(workspace.store, run, goal):
        raise Refused(
            f"The goal changed after it was queued, maybe by <{other}>; retry it to run it as it now is."
        )
    session = iri_at(goal, "session")
    return agent.equip(
        workspace,
        task,
        session=Session(iri=session).attach(workspace, run.principal) if session else None,
        temperature=single(goal, "temperature", float),
        tools=sorted(map(str, goal.all("tool") or {step.tool for step in plan})) or None,
        tool_filter=[str(word) for word in goal.all("toolKeyword")] or None,
        **options,
    )


def _check_sources(workspace: Workspace, task: Task) -> None:
    """A misspelt graph would give the answer that nothing is there."""
    for graph in set(task.source_graphs) - {task.target_graph, DEFAULT_GRAPH}:
        if not goals.has_triples(workspace.store, graph):
            raise BadInput(f"The trails:sourceGraph <{graph}> has no triples; check its IRI.")


def _plan(workspace: Workspace, goal: Resource) -> tuple[PlanStep, ...]:
    if not resources_at(goal, "plan"):
        return ()
    steps = resources_at(goals.read(workspace.store, single(goal, "plan")), "step")
    if not steps:
        raise BadInput("The goal's trails:plan has no trails:step.")
    found = {iri: goals.read(workspace.store, iri) for iri in steps}
    for step in found.values():
        _check_names(step, "A plan's step", ("tool", "input", "name", "after", "position", "description"))
    return tuple(replace(step, iri="") for step in plan_steps(found))


def _check_names(one: Resource, what: str, known: Sequence[str]) -> None:
    for name in (local_name(predicate) for predicate in one.values if predicate.startswith(TRAILS)):
        if name not in known:
            raise BadInput(f"{what} has no property trails:{name}; {suggestion(name, known, 'properties')}")
