"""Commands that make an agent work: run, resume, fork and replay."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

from typer import Argument, Option

from kgagent.cli import terminal
from kgagent.cli.app import MODEL, TOOLS, DryRun, RunName, command, opened
from kgagent.errors import BadInput, ModelUnavailable, Refused
from kgagent.history.records import Limits, RunRecord, Status
from kgagent.runtime.settings import Settings
lazy from kgagent.agent import again
lazy from kgagent.agent.launch import Launch
lazy from kgagent.cli import batches, data, following, goals
lazy from kgagent.history.runs import root_of
lazy from kgagent.history.steering import new_limits
lazy from kgagent.runtime.graph import KnowledgeGraph
lazy from kgagent.runtime.opening import has_server

MaxSteps = Annotated[int | None, Option(min=1, help="The most steps that it may take.")]
MaxTokens = Annotated[int | None, Option(min=1, help="The most tokens that it may use.")]
MaxCost = Annotated[float | None, Option(min=0, help="The most dollars that it may spend.")]
MaxWallTime = Annotated[float | None, Option(min=0, help="The most seconds that it may work.")]

_MODEL_PLANNERS = ("react", "plan_and_execute", "reflexion", "supervisor")  # a user's own may need no model
_NO_MODEL = "No model is set; give --model PROVIDER:NAME, or start `kgagent serve` with one."


def _many(flag: str, metavar: str, help: str) -> Any:
    return Option(flag, metavar=metavar, help=f"{help} Repeatable.")


@command(*MODEL, *TOOLS, "workers", "daily_cost_usd", "daily_tokens")
def run(
    settings: Settings,
    given: list[str],
    text: Annotated[
        str | None, Argument(metavar="[TEXT]", help="What the agent should do or find out.")
    ] = None,
    for_each: Annotated[
        str | None,
        Option(
            metavar="QUERY", help="A SELECT or its file: one goal for each solution, with its {variables}."
        ),
    ] = None,
    batch: Annotated[
        str | None, Option(metavar="IRI", help="The goals' batch. With no text, go on with that batch.")
    ] = None,
    batch_max_cost_usd: Annotated[
        float | None, Option(min=0, help="The most dollars that the whole batch may spend.")
    ] = None,
    batch_max_tokens: Annotated[
        int | None, Option(min=1, help="The most tokens that the whole batch may use.")
    ] = None,
    dry_run: DryRun = False,
    planner: Annotated[
        str | None, Option(metavar="NAME", help="react, plan_and_execute, reflexion, supervisor or your own.")
    ] = None,
    agent: Annotated[str | None, Option(metavar="NAME", help="The agent that takes the goal.")] = None,
    tools: Annotated[list[str] | None, _many("--tool", "ID", "Offer only this capability.")] = None,
    session: Annotated[
        str | None, Option(metavar="IRI", help="The conversation to start or continue.")
    ] = None,
    about: Annotated[list[str] | None, _many("--about", "IRI", "A resource that the goal is about.")] = None,
    sources: Annotated[list[str] | None, _many("--source-graph", "IRI", "Read only this graph.")] = None,
    target_graph: Annotated[
        str | None, Option(metavar="IRI", help='The graph that it may change, or "default".')
    ] = None,
    review: Annotated[bool, Option("--review", help="Have it propose changes, not make them.")] = False,
    max_steps: MaxSteps = None,
    max_tokens: MaxTokens = None,
    max_cost_usd: MaxCost = None,
    max_wall_time: MaxWallTime = None,
) -> int:
    """Insert a goal and show its steps and its answer, or a batch of goals and show its progress.

    A server that is running on the data folder takes the goals, with its own model and capabilities.
    Otherwise this command runs them, and no others. Ctrl-C cancels a goal, but leaves a batch queued.
    """
    options = {"planner": planner, "agent": agent, "tools": tools, "session": session, "about": about}
    options |= {"source_graphs": sources, "target_graph": target_graph}
    shared = _limits(max_steps, max_tokens, max_cost_usd, max_wall_time)
    shared |= {
        name: value for name, value in {**options, "review": review or None}.items() if value is not None
    }
    whole: dict[str, Any] = {"max_cost_usd": batch_max_cost_usd, "max_tokens": batch_max_tokens}
    if text is not None and review and target_graph is None:
        raise BadInput("With no --target-graph a goal proposes nothing; add it, or leave out --review.")
    if text is not None and for_each is not None:
        query = data.sparql_text(for_each, "check the path.")
        if dry_run:
            with opened(settings) as kg:
                batches.show_drafts(kg, query, text, batch, _expanded(kg, shared))
            return 0
        with _taking_goals(settings, given, shared) as (kg, run_here):
            limits = {f"batch_{name}": limit for name, limit in whole.items()}
            made = kg.for_each(query, text, batch=batch, **limits, **_expanded(kg, shared))
            return batches.see_through(kg, made, run_here=run_here)
    if text is None and (batch is None or for_each is not None):
        raise BadInput("Give the goal's text, or --batch alone to go on with a batch.")
    if dry_run or (text is not None and any(limit is not None for limit in whole.values())):
        raise BadInput("--dry-run and the limits for a whole batch go with --for-each; add a query.")
    if text is not None:
        with _taking_goals(settings, given, shared, create=True) as (kg, run_here):
            goal = kg.submit(text, batch=batch, **_expanded(kg, shared))
            return goals.see_through(kg, goal, run_here=run_here)
    if shared:
        raise BadInput("The batch's goals exist already, so leave out the flags for new goals.")
    with _taking_goals(settings, given, None) as (kg, run_here):
        found = kg.batch(batch or "")
        if run_here and not (settings.model or settings.capabilities or found.progress().is_at_rest):
            raise ModelUnavailable(_NO_MODEL)
        found.limit(**whole)
        return batches.see_through(kg, found, run_here=run_here)


def _expanded(kg: KnowledgeGraph, options: dict[str, Any]) -> dict[str, Any]:
    """With the data's prefixes written out: `ex:a` is also a valid IRI, but not the one that was meant."""
    view = kg.workspace.view()

    def full(name: str) -> str:
        return view.expand(name) if ":" in name and not name.startswith("_:") else name

    expanded = dict(options)
    for name in options.keys() & {"about", "source_graphs"}:
        expanded[name] = list(map(full, options[name]))
    if "target_graph" in options:
        expanded["target_graph"] = full(options["target_graph"])
    return expanded


@contextmanager
def _taking_goals(
    settings: Settings, given: list[str], goal: dict[str, Any] | None, *, create: bool = False
) -> Iterator[tuple[KnowledgeGraph, bool]]:
    """The store, and whether this process must do the work. `goal` has the options of the goals to come."""
    run_here = not has_server(settings)
    if not run_here:
        goals.refuse_ignored(settings, given)
    elif goal is not None and not (
        settings.model or "agent" in goal or goal.get("planner", "react") not in _MODEL_PLANNERS
    ):
        raise ModelUnavailable(_NO_MODEL)
    with opened(settings, create=create, with_code=run_here) as kg:
        if not run_here:
            terminal.note((f"The server on {settings.store_name} does the work, with its own model.", "dim"))
        elif settings.model:
            kg.workspace.models(None)  # so that a misspelt name leaves no goal behind
        yield kg, run_here


@command(*MODEL, *TOOLS)
def resume(
    settings: Settings,
    given: list[str],
    run: RunName,
    max_steps: MaxSteps = None,
    max_tokens: MaxTokens = None,
    max_cost_usd: MaxCost = None,
    max_wall_time: MaxWallTime = None,
) -> int:
    """Go on with a run that waited, stopped or was cut off.

    Recorded steps are not taken or paid for again. Limits are for the whole run, those steps included.
    """
    limits = _limits(max_steps, max_tokens, max_cost_usd, max_wall_time)
    with opened(settings) as kg:
        record = root_of(kg.store, kg.run(run).iri)
        if record.status is Status.CANCELLED:
            raise Refused("A cancelled run cannot go on; `kgagent fork` starts a new one from its steps.")
        if record.status is Status.SUCCEEDED:
            return following.report(kg, record.iri)
        if record.goal and kg.is_served and record.status is not Status.FAILED:
            goals.refuse_ignored(settings, given)
            return _resume_on_server(kg, record, limits)
    with opened(settings, with_code=True) as kg:
        if record.goal and record.status is Status.QUEUED and not record.task:  # such as a retry
            if change := new_limits(record.goal, Limits(**limits)):
                kg.store.update(change)
            return goals.see_through(kg, record.goal, run_here=True)
        _require_model(kg, record)
        return _go(kg, again.resume(kg.workspace, record.iri, **limits))


def _resume_on_server(kg: KnowledgeGraph, record: RunRecord, limits: dict[str, Any]) -> int:
    assert record.goal
    with goals.attended(kg, record.iri), following.showing(kg, record.iri, from_now=True):
        if change := new_limits(record.goal, Limits(**limits)):
            kg.store.update(change)
        goals.wait(kg, record.iri)
    return following.report(kg, record.iri)


@command(*MODEL, *TOOLS)
def fork(
    settings: Settings,
    given: list[str],
    run: RunName,
    at: Annotated[int, Option(metavar="N", help="The step to take anew, as `kgagent trace` numbers it.")],
    observation: Annotated[
        str | None, Option(help="JSON or text to stand as the result of that tool call, which is not run.")
    ] = None,
    max_steps: MaxSteps = None,
    max_tokens: MaxTokens = None,
    max_cost_usd: MaxCost = None,
    max_wall_time: MaxWallTime = None,
) -> int:
    """Branch a run at a step, with another model or observation.

    The new run shares the earlier steps, and runs in this process even if a server is up.
    """
    options = _limits(max_steps, max_tokens, max_cost_usd, max_wall_time)
    with opened(settings, with_code=True) as kg:
        source = kg.run(run)
        _require_model(kg, source)
        if "model" in given:
            options["llm"] = settings.model  # over the agent's own
        edited = None if observation is None else _json_or_text(observation)
        return _go(kg, again.fork(kg.workspace, source.iri, at, source.principal, edited, **options))


@command("capabilities")
def replay(settings: Settings, run: RunName) -> None:
    """Check that today's code takes a run's recorded steps.

    It calls no model and no tool, and writes no step.
    """
    with opened(settings, with_code=True) as kg:
        steps = kg.replay(run).records
    terminal.say(f"Today's code takes the same {terminal.count(len(steps), 'step')}.")


def _go(kg: KnowledgeGraph, launch: Launch) -> int:
    with goals.interruptible(), following.showing(kg, launch.record.iri, from_now=True):
        launch.go(quietly=True)
    return following.report(kg, launch.record.iri)


def _require_model(kg: KnowledgeGraph, record: RunRecord) -> None:
    """The history has the model's name but not its URL, so to reuse the name could send prompts elsewhere."""
    task = record.task
    if task and task.planner in _MODEL_PLANNERS and not (task.agent or task.plan):
        if not kg.settings.model:
            raise ModelUnavailable(
                "No model is set; give --model PROVIDER:NAME, and --model-url if it has one."
            )
        kg.workspace.models(None)


def _limits(*values: Any) -> dict[str, Any]:
    return {name: value for name, value in vars(Limits(*values)).items() if value is not None}


def _json_or_text(text: str) -> Any:
    try:
        value = json.loads(text)
    except ValueError, RecursionError:
        return text
    return text if value is None else value  # None would mean no observation at all
