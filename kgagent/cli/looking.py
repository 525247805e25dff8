"""Commands that read the history: runs, trace, prompt and audit."""

from dataclasses import asdict
from datetime import datetime
from typing import Annotated

from typer import Argument, Option

from kgagent.cli import terminal, wording
from kgagent.cli.app import AsJson, Batch, command, opened
from kgagent.errors import BadInput, NotFound
from kgagent.history.records import Completion, Status
from kgagent.money import dollars
from kgagent.runtime.settings import Settings
lazy from kgagent.cli import traces
lazy from kgagent.history.finding import Filters, newest_runs
lazy from kgagent.history.listing import short_id, status_named, step_iri
lazy from kgagent.history.rdf import now
lazy from kgagent.history.summaries import Summary
lazy from kgagent.runtime.batches import existing
lazy from kgagent.runtime.graph import KnowledgeGraph
lazy from kgagent.runtime.plugins import load_plugins

_FIXED_WIDTH = 69  # of the columns beside the goal's


@command()
def runs(
    settings: Settings,
    batch: Batch = None,
    status: Annotated[str | None, Option(help=f"Only those that are {', '.join(Status)}.")] = None,
    text: Annotated[str | None, Option(help="Only those with this in the goal, answer or error.")] = None,
    agent: Annotated[str | None, Option(help="Only those of this agent or planner.")] = None,
    user: Annotated[str | None, Option(help="Only those of this principal.")] = None,
    session: Annotated[str | None, Option(metavar="IRI", help="Only those of this session.")] = None,
    limit: Annotated[int, Option("--limit", "-n", min=1, max=100_000, help="How many to list.")] = 20,
    as_json: AsJson = False,
) -> None:
    """List runs, newest first.

    A run's tokens, cost and triples take in those of the runs that it delegated to, which `trace` shows.
    """
    wanted = status_named(status)
    with opened(settings) as kg:
        batch = None if batch is None else existing(kg.store, batch)
        filters = Filters(session, batch, text, wanted, agent, user)
        listed = newest_runs(kg.store, limit, filters)
    if as_json:
        terminal.say_json(list(map(traces.as_node, listed)))
    elif listed:
        _show_runs(listed)
    elif text or agent or user or session:
        terminal.note("No run matches.")
    else:
        terminal.note(f"There are no {status.lower()} runs." if status else "There are no runs yet.")


def _show_runs(listed: list[Summary]) -> None:
    room = min(max(terminal.console().width - _FIXED_WIDTH, 10), 200)
    rows = (
        (
            short_id(run.iri),
            (f"{run.status}, retried", "dim") if run.retried_by else wording.status(run.status),
            wording.age((now() - (run.queued or run.started or now())).total_seconds()),
            f"{run.input_tokens + run.output_tokens:,}",
            dollars(run.cost_usd),
            f"+{run.triples_added:,} -{run.triples_removed:,}",
            terminal.brief(run.text, room),
        )
        for run in listed
    )
    columns = ("run", "status", "age", "tokens", "cost", "triples", "goal")
    terminal.table(columns, rows, numbers=columns[2:6], whole=columns[:2])
    for reason in dict.fromkeys(run.reason for run in listed if run.status is Status.QUEUED and run.reason):
        terminal.note(f"Queued: {reason}")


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
    with opened(settings) as kg:
        if not (run := run or next((newest.iri for newest in newest_runs(kg.store, 1)), None)):
            raise NotFound("There are no runs yet; `kgagent run` starts one.")
        traced = traces.trace(kg.store, kg.run(run))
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
    load_plugins()  # the provider lays out the request
    with opened(settings) as kg:
        completion = step_iri(name) if step is None else None
        terminal.say_json(kg.prompt(completion or _completion(kg, name, step)))


def _completion(kg: KnowledgeGraph, run: str, index: int | None) -> str:
    calls = {step.index: step.iri for step in kg.result(run).records if isinstance(step, Completion)}
    if not calls:
        raise NotFound(f"The run {run} has made no model call.")
    if index is not None and index not in calls:
        numbers = terminal.brief(", ".join(map(str, calls)), 100)
        raise NotFound(f"Step {index} of that run is not a model call; these are: {numbers}.")
    return calls[max(calls) if index is None else index]


@command("query_timeout")
def audit(
    settings: Settings,
    resource: Annotated[str, Argument(metavar="IRI", help="In full, or with one of the data's prefixes.")],
    since: Annotated[
        str | None, Option(metavar="AGE|DATE", help="Only what happened since: 7d, 12h or 2027-01-31.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show every run that read or changed a resource, who started it and what it cost."""
    start = None if since is None else _time(since)
    with opened(settings) as kg:
        found = kg.audit(resource, start)
    if as_json:
        return terminal.say_json([asdict(one) for one in found])
    if not found:
        return terminal.note(f"No run has read or changed {resource}{' in that time' if since else ''}.")
    for one in found:
        time = one.time.astimezone().strftime("%Y-%m-%d %H:%M:%S %Z")
        terminal.say((short_id(one.run), "bold"), f" {', '.join(one.how)} · ", (time, "dim"))
        terminal.say("  ", wording.status(one.status), f" · {one.principal} · {wording.cost(one.cost_usd)}")
        terminal.say(f"  {terminal.brief(one.goal_text)}")
        if one.prompts:  # the last, which holds the conversation before it
            terminal.say((f"  {wording.command_line(settings, 'prompt', short_id(one.prompts[-1]))}", "dim"))
    return None


def _time(text: str) -> datetime:
    if "-" not in text:
        return wording.ago(text)
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        raise BadInput(
            f"{text!r} is not a date; write 2027-01-31, 2027-01-31T09:30Z or an age such as 7d."
        ) from None
