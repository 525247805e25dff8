"""Commands on what runs changed or proposed: why, undo, accept, reject and export."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from kgagent.cli import terminal
from kgagent.cli.app import AsJson, Batch, DryRun, Runs, WithStatus, command, opened
from kgagent.runtime.settings import Settings
lazy from kgagent.cli.results import stream
lazy from kgagent.history.changes import Statement, graph_iri
lazy from kgagent.runtime.batches import batch_iri
lazy from kgagent.runtime.export import FORMATS, rdf_format
lazy from kgagent.runtime.graph import KnowledgeGraph
lazy from kgagent.store.base import Answer
lazy from kgagent.tools.writing.view import shown

SHOWN = 20  # lines of each kind

Proposals = Annotated[
    list[str] | None,
    Argument(metavar="[PROPOSAL|CALL|RUN]...", help="Proposals, or the calls or runs that made them."),
]


@command()
def why(
    settings: Settings,
    subject: Annotated[str, Argument(help="An IRI, in full or with one of the data's prefixes.")],
    predicate: Annotated[str, Argument(help="Likewise.")],
    value: Annotated[str, Argument(metavar="OBJECT", help="An IRI, text, or a literal as in Turtle.")],
    as_json: AsJson = False,
) -> None:
    """Show the step, model, goal and principal behind a triple."""
    with opened(settings) as kg:
        found = kg.why(subject, predicate, value)
    return terminal.say_json(asdict(found)) if as_json else terminal.say(str(found))


@command()
def undo(
    settings: Settings,
    runs: Runs = None,
    batch: Batch = None,
    status: WithStatus = None,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Take back what runs and their children changed."""
    with opened(settings) as kg:
        done = kg.undo(runs or (), batch=_iri(batch), status=status, dry_run=dry_run)
        lists = {
            "removed": _rows(kg, done.removed),
            "restored": _rows(kg, done.restored),
            "kept": [_rows(kg, [quad])[0] | {"reason": reason} for quad, reason in done.kept],
            "dangling": _rows(kg, done.dangling),
        }
    if as_json:
        return terminal.say_json({"undo": done.iri, "runs": done.runs, "withdrawn": done.withdrawn, **lists})
    if not (done.iri or done.withdrawn or any(lists.values())):
        return terminal.say("There is nothing to undo.")
    _show(lists)
    counts = [f"{terminal.count(len(done.removed), 'triple')} removed", f"{len(done.restored):,} restored"]
    counts += [f"{len(done.kept):,} kept"] * bool(done.kept)
    counts += [f"{terminal.count(len(done.withdrawn), 'proposal')} withdrawn"] * bool(done.withdrawn)
    counts += [f"{terminal.count(len(done.dangling), 'link')} left dangling"] * bool(done.dangling)
    verb = "Would undo" if dry_run else "Undid"
    return terminal.say(f"{verb} {terminal.count(len(done.runs), 'run')}: {', '.join(counts)}.")


@command("query_timeout")
def accept(
    settings: Settings,
    names: Proposals = None,
    batch: Batch = None,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> int:
    """Apply proposed changes that still fit the graph and its shapes."""
    with opened(settings) as kg:
        done = kg.accept(names or (), batch=_iri(batch), dry_run=dry_run)
        lists = {"accepted": _proposals(kg, done.accepted), "refused": _proposals(kg, done.refused)}
    summary = f"{terminal.count(len(done.accepted), 'proposal')}; {len(done.refused):,} refused."
    _report(lists, f"{'Would accept' if dry_run else 'Accepted'} {summary}", as_json)
    return int(bool(done.refused))


@command()
def reject(
    settings: Settings,
    names: Proposals = None,
    batch: Batch = None,
    reason: Annotated[str | None, Option(help="Why, for the history.")] = None,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Turn down proposed changes."""
    with opened(settings) as kg:
        done = kg.reject(names or (), batch=_iri(batch), reason=reason, dry_run=dry_run)
        lists = {"rejected": _proposals(kg, done.rejected)}
    verb = "Would reject" if dry_run else "Rejected"
    _report(lists, f"{verb} {terminal.count(len(done.rejected), 'proposal')}.", as_json)


@command()
def export(
    settings: Settings,
    run: Annotated[list[str] | None, Option(metavar="RUN", help="A run, or its goal. Repeatable.")] = None,
    batch: Batch = None,
    history: Annotated[bool, Option("--history", help="The whole dataset with its history.")] = False,
    format: Annotated[
        str | None, Option("--format", "-f", help="trig, jsonld or nq. Default: the file's, or trig.")
    ] = None,
    output: Annotated[Path | None, Option("--output", "-o", metavar="FILE", help="Default: stdout.")] = None,
) -> None:
    """Write out runs' output with its provenance, or the whole dataset."""
    suffix = output.suffix[1:].lower() if output else ""
    format = format or (suffix if suffix in FORMATS else "trig")
    with opened(settings) as kg:
        chunks = kg.export_chunks(run or None, _iri(batch), format, history)
        if output is None:
            return stream(Answer("graph", rdf_format(format).media_type, chunks))
        return _save(chunks, output)


def _save(chunks: Iterable[bytes], output: Path) -> None:
    """A failure must not cost an earlier export, so a file is replaced only once the new one is whole."""
    if output.exists() and not output.is_file():  # a device or a pipe
        with output.open("wb") as file:
            return file.writelines(chunks)
    output = output.resolve()  # a link stays a link
    partial = output.with_name(f"{output.name}.partial")
    try:
        with partial.open("wb") as file:
            file.writelines(chunks)
        partial.replace(output)
    finally:
        partial.unlink(missing_ok=True)
    return None


def _iri(batch: str | None) -> str | None:
    """An empty name, as from an unset variable, is refused; an export would take it for the whole dataset."""
    return None if batch is None else batch_iri(batch)


def _rows(kg: KnowledgeGraph, quads: Sequence[Any]) -> list[dict[str, Any]]:
    view = kg.workspace.view()
    return [{"triple": shown(view, quad.triple), "graph": graph_iri(quad.graph_name)} for quad in quads]


def _proposals(kg: KnowledgeGraph, statements: Sequence[Statement]) -> list[dict[str, Any]]:
    return [
        {"proposal": one.iri, "change": "add" if one.adds else "remove", **row, "reason": one.reason}
        for one, row in zip(statements, _rows(kg, [one.quad for one in statements]), strict=True)
    ]


def _report(lists: dict[str, list[dict[str, Any]]], summary: str, as_json: bool) -> None:
    if as_json:
        return terminal.say_json(lists)
    _show(lists)
    return terminal.say(summary if any(lists.values()) else "No open proposal is among those.")


def _show(lists: dict[str, list[dict[str, Any]]]) -> None:
    for kind, rows in lists.items():
        for row in rows[:SHOWN]:
            change = f"{row['change']} " if "change" in row else ""
            reason = f"  ({terminal.brief(row['reason'], 400)})" if row.get("reason") else ""
            terminal.say(f"{kind:<9} {change}{terminal.brief(row['triple'])}{reason}")
        if len(rows) > SHOWN:
            terminal.say(f"{kind:<9} and {len(rows) - SHOWN:,} more; --json lists them all")
