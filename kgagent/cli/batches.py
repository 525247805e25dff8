"""Seeing a batch through: a progress bar, what holds it up, and what to do next."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

lazy from rich import progress as bars

from kgagent.cli import goals, terminal, wording
from kgagent.cli.following import STATUS
from kgagent.history.records import Status
from kgagent.money import dollars
from kgagent.runtime.settings import Settings
lazy from kgagent.history.listing import Progress, current_runs, goals_in, short_id
lazy from kgagent.runtime import batches, requests
lazy from kgagent.runtime.graph import KnowledgeGraph
lazy from kgagent.store.base import Query

SHOWN = 10  # goals of a dry run
LINE_S = 10  # between lines of progress, where there is no terminal

#: What the goals that did not succeed call for, by which comes first in the exit status.
_NEXT = {
    Status.WAITING: ("To see what waits", "approve", "--dry-run"),
    Status.FAILED: ("To retry the failed", "retry"),
    Status.CANCELLED: ("To retry the cancelled", "retry", "--status", "Cancelled"),
    Status.STOPPED: ("To list the stopped", "runs", "--status", "Stopped"),
}


def show_drafts(
    kg: KnowledgeGraph, query: str, text: str, batch: str | None, options: dict[str, Any]
) -> None:
    """With all the checks that inserting them would make."""
    batches.unused_iri(kg.store, batch)
    requests.goal_properties(**options)
    wanted = batches.drafts(kg.store, Query(query), text)
    for one in wanted[:SHOWN]:
        terminal.say(terminal.brief(one.text, 300))
    rest = f", the first {SHOWN} of which are above" if len(wanted) > SHOWN else ""
    terminal.say(f"Would insert {terminal.count(len(wanted), 'goal')}{rest}.")


def see_through(kg: KnowledgeGraph, batch: batches.Batch, *, run_here: bool) -> int:
    """Nothing that breaks this off cancels a goal, since a batch is too much work to lose by accident."""
    terminal.note(("Batch ", "dim"), batch.iri)
    try:
        with goals.interruptible(), _bar() as show:
            if run_here:
                kg.serve_goals(only=goals_in(kg.store, batch.iri))
            said = None
            for progress in batch.watch():
                if progress.reason and said != (progress.reason, progress.ended):
                    said = progress.reason, progress.ended
                    terminal.note((f"Waiting: {terminal.brief(progress.reason, 500)}", "yellow"))
                show(progress)
    except KeyboardInterrupt:
        fate = "stay queued, for this command or the next server" if run_here else "are left to the server"
        terminal.note(f"\nThe goals that have not ended {fate}.")
        terminal.note(f"To go on: {go_on_line(kg.settings, batch.iri, run_here=run_here)}")
        terminal.note(f"To cancel: {wording.command_line(kg.settings, 'cancel', '--batch', batch.iri)}")
        raise
    _show_a_failure(kg, batch.iri)
    return _report(kg.settings, batch.iri, progress)


def go_on_line(settings: Settings, batch: str, *, run_here: bool) -> str:
    flags = "  (with the model's flags, and any --capabilities)" if run_here else ""
    return wording.command_line(settings, "run", "--batch", batch) + flags


def _show_a_failure(kg: KnowledgeGraph, batch: str) -> None:
    """A slip in the command fails every goal in the same way, and a retry would not help."""
    for run in current_runs(kg.store, batch, Status.FAILED)[:1]:
        terminal.note(f"The run {short_id(run)} failed: {terminal.brief(kg.run(run).error or '', 500)}")


def _report(settings: Settings, batch: str, progress: Progress) -> int:
    counts = ", ".join(f"{count:,} {status}" for status, count in progress.counts.items() if count)
    terminal.say(f"{terminal.count(progress.goals, 'goal')}: {counts} · {wording.cost(progress.cost_usd)}")
    unfinished = [status for status in _NEXT if progress.counts[status]]
    for advice, name, *flags in (_NEXT[status] for status in unfinished):
        terminal.note(f"{advice}: {wording.command_line(settings, name, '--batch', batch, *flags)}")
    return STATUS.get(unfinished[0], 1) if unfinished else 0


@contextmanager
def _bar() -> Iterator[Callable[[Progress], None]]:
    console, began = terminal.console(stderr=True), time.monotonic()
    columns = bars.BarColumn(bar_width=20), bars.TextColumn("{task.description}", markup=False)
    at_start, line_at = None, began + LINE_S

    def show(progress: Progress) -> None:
        nonlocal at_start, line_at
        now, at_start = time.monotonic(), progress.ended if at_start is None else at_start
        text = describe(progress, (progress.ended - at_start) / (now - began))
        bar.update(task, completed=progress.ended, total=progress.goals, description=text)
        if not console.is_terminal and now > line_at:
            terminal.note(text)
            line_at = now + LINE_S

    with bars.Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("", total=None)
        yield show


def describe(progress: Progress, goals_per_s: float) -> str:
    counts, estimate = progress.counts, progress.estimated_cost_usd
    left = counts[Status.QUEUED] + counts[Status.RUNNING]
    parts = (
        f"{progress.ended:,}/{progress.goals:,}",
        counts[Status.FAILED] and f"{counts[Status.FAILED]:,} failed",
        wording.cost(progress.cost_usd) + (f" of about {dollars(estimate)}" if estimate else ""),
        goals_per_s > 0 and not progress.reason and f"{wording.age(left / goals_per_s)} left",
    )
    return " · ".join(part for part in parts if part)
