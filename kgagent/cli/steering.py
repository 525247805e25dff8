"""Commands that steer runs, named or chosen by batch and status: approve, cancel and retry."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Annotated

from typer import Argument, Option

from kgagent.cli import terminal, wording
from kgagent.cli.app import AsJson, Batch, DryRun, Runs, WithStatus, command, opened
from kgagent.errors import BadInput, NotFound
from kgagent.history.records import RunRecord, Status
from kgagent.runtime.settings import Settings
lazy from kgagent.cli import goals
lazy from kgagent.cli.batches import go_on_line
lazy from kgagent.cli.following import show_waiting, waiting_in
lazy from kgagent.cli.traces import as_node
lazy from kgagent.history.listing import WaitingCall, short_id, step_iri, waiting_calls
lazy from kgagent.history.runs import root_of
lazy from kgagent.history.summaries import Summary, summaries
lazy from kgagent.runtime import batches, requests
lazy from kgagent.runtime.graph import KnowledgeGraph

SHOWN = 20


@command()
def approve(
    settings: Settings,
    name: Annotated[
        str | None, Argument(metavar="[CALL|RUN]", help="One call, or a run for all of its calls that wait.")
    ] = None,
    batch: Batch = None,
    status: WithStatus = None,
    reject: Annotated[bool, Option("--reject", help="Refuse it; the model is told so.")] = False,
    reason: Annotated[str | None, Option(help="Why, for the history and, on a rejection, the model.")] = None,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Approve or reject calls that wait, or list them."""
    is_listing = name is None and batch is None and status is None
    if is_listing and (reject or reason):
        raise BadInput("Name the call, run or batch to answer; `kgagent approve` alone lists what waits.")
    is_named = not is_listing and _is_named(name, batch, status)
    with opened(settings) as kg:
        if is_listing:
            calls = waiting_calls(kg.store)
        else:
            calls = _calls(kg, name or "") if is_named else batches.to_approve(kg.store, batch, status)
        if not (is_listing or dry_run):
            requests.approve(kg.store, [call.iri for call in calls], not reject, reason)
        if as_json:
            terminal.say_json([{"id": short_id(call.iri), **asdict(call)} for call in calls])
        elif not calls:
            terminal.note("No call waits for approval.")
        elif is_listing or dry_run:
            show_waiting(calls, stderr=False)
            if not is_listing:
                terminal.say(
                    f"Would {'reject' if reject else 'approve'} {terminal.count(len(calls), 'call')}."
                )
        else:
            verb = "Rejected" if reject else "Approved"
            for call in calls:
                terminal.say(f"{verb} {short_id(call.iri)}  {call.tool}  {terminal.brief(call.input)}")
            _advise(kg, [call.run for call in calls])


def _calls(kg: KnowledgeGraph, name: str) -> list[WaitingCall]:
    if iri := step_iri(name):
        calls = [call for call in waiting_calls(kg.store) if call.iri == iri]
    else:
        calls = waiting_in(kg, kg.run(name).iri)
    if not calls:
        raise NotFound(f"Nothing waits for approval at {name}; `kgagent approve` lists what does.")
    return calls


@command()
def cancel(
    settings: Settings,
    names: Runs = None,
    batch: Batch = None,
    status: WithStatus = None,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Stop runs and the runs that they delegated to."""
    is_named = _is_named(names, batch, status)
    with opened(settings) as kg:
        found = _named(kg, names) if is_named else batches.to_cancel(kg.store, batch, status)
        if len(found) == 1 and not (dry_run or as_json):
            return _cancel_one(kg, found[0])
        found = [run for run in found if not run.status.is_final]
        as_chosen = summaries(kg.store, [run.iri for run in found])
        if not dry_run:
            requests.cancel(kg.store, found)
        return _report(as_chosen, "Would cancel" if dry_run else "Cancelled", as_json)


def _cancel_one(kg: KnowledgeGraph, record: RunRecord) -> None:
    status = goals.cancel(kg, record.iri)
    name = f"The run {short_id(record.iri)}"
    if status is Status.CANCELLED and not record.status.is_final:
        terminal.say(f"{name} is cancelled.")
    elif status.is_final:
        terminal.say(f"{name} had already ended: {status}.")
    else:
        terminal.say(f"{name} is told to stop, and will once its process answers.")


@command()
def retry(
    settings: Settings,
    names: Runs = None,
    batch: Batch = None,
    status: Annotated[str | None, Option(help="Only the runs with this status. Default: Failed.")] = None,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Queue a new run of goals that have ended, as they now stand."""
    is_named = _is_named(names, batch, status)
    with opened(settings) as kg:
        found = _named(kg, names) if is_named else batches.to_retry(kg.store, batch, status)
        new = requests.retry(kg.store, found, dry_run=dry_run)
        retried = summaries(kg.store, [run.iri for run in found])
        _report(retried, "Would retry" if dry_run else "Queued a retry of", as_json)
        if new and not (dry_run or as_json):
            _advise(kg, new)


def _is_named(names: Sequence[str] | None, batch: str | None, status: str | None) -> bool:
    if bool(names) == (batch is not None or status is not None):
        raise BadInput("Either name what to act on, or choose it with --batch and --status.")
    return bool(names)


def _named(kg: KnowledgeGraph, names: list[str] | None) -> list[RunRecord]:
    return list({run.iri: run for run in map(kg.run, names or ())}.values())


def _report(found: list[Summary], verb: str, as_json: bool) -> None:
    if as_json:
        return terminal.say_json(list(map(as_node, found)))
    for run in found[:SHOWN]:
        terminal.say(f"{short_id(run.iri)}  {run.status}  {terminal.brief(run.text, 100)}")
    if len(found) > SHOWN:
        terminal.say(f"and {len(found) - SHOWN:,} more; --json lists them all")
    return terminal.say(f"{verb} {terminal.count(len(found), 'run')}.")


def _advise(kg: KnowledgeGraph, runs: list[str]) -> None:
    """Who goes on with runs that are ready to."""
    roots = {root.iri: root for root in (root_of(kg.store, run) for run in runs)}.values()
    idle = [root for root in roots if not (root.goal and kg.is_served)]
    if len(idle) < len(roots):
        terminal.note(f"The server goes on with the run{'s' * (len(roots) > 1)}.")
    lines = {
        go_on_line(kg.settings, root.batch, run_here=True)
        if root.batch
        else wording.command_line(kg.settings, "resume", short_id(root.iri)): root.goal
        for root in idle
    }
    for line, goal in list(lines.items())[:SHOWN]:
        terminal.note(f"To go on{' now, not when a server next starts' if goal else ''}: {line}")
