"""Commands that read the history: runs, trace and prompt."""

from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from kgagent.cli import terminal, wording
from kgagent.cli.app import AsJson, command, opened
from kgagent.errors import BadInput, NotFound
from kgagent.history.records import Completion, Status
from kgagent.runtime.settings import Settings

if TYPE_CHECKING:
    from kgagent.runtime.graph import KnowledgeGraph

_FIXED_WIDTH = 58  # of the columns beside the goal's


@command()
def runs(
    settings: Settings,
    status: Annotated[str | None, Option(help=f"Only those that are {', '.join(Status)}.")] = None,
    limit: Annotated[int, Option("--limit", "-n", min=1, max=100_000, help="How many to list.")] = 20,
    as_json: AsJson = False,
) -> None:
    """List runs, newest first.

    A run's tokens and cost take in those of the runs that it delegated to, which `trace` shows.
    """
    from kgagent.cli.traces import summary
    from kgagent.history.listing import newest_runs

    if status and status.capitalize() not in list(Status):
        raise BadInput(f"There is no status {status!r}; the statuses are {', '.join(Status)}.")
    with opened(settings) as kg:
        found = newest_runs(kg.store, limit, Status(status.capitalize()) if status else None)
        listed = [summary(kg.store, run) for run in found]
    if as_json:
        terminal.say_json(listed)
    elif listed:
        _show_runs(listed)
    else:
        terminal.note(f"There are no {status.lower()} runs." if status else "There are no runs yet.")


def _show_runs(listed: list[dict[str, Any]]) -> None:
    from kgagent.history.rdf import now

    room = min(max(terminal.console().width - _FIXED_WIDTH, 10), 200)
    rows = (
        (
            run["id"],
            wording.status(run["status"]),
            wording.age((now() - (run["queued"] or run["started"])).total_seconds()),
            f"{run['input_tokens'] + run['output_tokens']:,}",
            wording.dollars(run["cost_usd"]),
            terminal.brief(run["text"], room),
        )
        for run in listed
    )
    columns = ("run", "status", "age", "tokens", "cost", "goal")
    terminal.table(columns, rows, numbers=columns[2:5], whole=columns[:2])


@command()
def trace(
    settings: Settings,
    run: Annotated[
        str | None,
        Argument(metavar="[RUN]", help="A run's id or IRI, or its goal's IRI. Default: the newest."),
    ] = None,
    full: Annotated[bool, Option("--full", help="Do not shorten texts.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show a run's steps as a tree, with times, tokens and cost."""
    from kgagent.cli import traces
    from kgagent.history.listing import newest_runs

    with opened(settings) as kg:
        found = [kg.run(run)] if run else newest_runs(kg.store, 1)
        if not found:
            raise NotFound("There are no runs yet; `kgagent run` starts one.")
        traced = traces.trace(kg.store, found[0])
    if as_json:
        terminal.say_json(traced)
    else:
        traces.show(traced, full=full)


@command()
def prompt(
    settings: Settings,
    name: Annotated[str, Argument(metavar="RUN|IRI", help="A run, or a model call's own IRI.")],
    step: Annotated[
        int | None, Argument(metavar="[STEP]", help="As `trace` numbers it. Default: the last model call.")
    ] = None,
) -> None:
    """Print the exact request that a model call sent, as JSON."""
    from kgagent.history.listing import step_iri

    with opened(settings) as kg:
        completion = step_iri(name) if step is None else None
        terminal.say_json(kg.prompt(completion or _completion(kg, name, step)))


def _completion(kg: "KnowledgeGraph", run: str, index: int | None) -> str:
    calls = {step.index: step.iri for step in kg.result(run).records if isinstance(step, Completion)}
    if not calls:
        raise NotFound(f"The run {run} has made no model call.")
    if index is not None and index not in calls:
        numbers = terminal.brief(", ".join(map(str, calls)), 100)
        raise NotFound(f"Step {index} of that run is not a model call; these are: {numbers}.")
    return calls[max(calls) if index is None else index]
