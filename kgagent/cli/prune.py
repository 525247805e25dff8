"""Taking runs out of the history."""

from typing import Annotated

from typer import Option

from kgagent.cli import terminal, wording
from kgagent.cli.app import command, existing_folder, folder_only, opened
from kgagent.runtime.settings import Settings
lazy from kgagent.runtime import pruning
lazy from kgagent.store import folder


@command("memory_mb")
def prune(
    settings: Settings,
    older_than: Annotated[
        str | None, Option(metavar="AGE", help="Runs that ended longer ago than this: 90d, 12h, 4w.")
    ] = None,
    principal: Annotated[
        str | None, Option(metavar="NAME", help="The runs of this token's name or principal's IRI.")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Say what would go, and change nothing.")] = False,
    compact: Annotated[
        bool, Option("--compact", help="Then rewrite the files, to free their texts. Stop the server first.")
    ] = False,
) -> None:
    """Remove old runs, or a principal's, from the history."""
    if compact:
        folder_only(settings, "Compacting")
    if older_than is not None or principal is not None or not compact:
        before = None if older_than is None else wording.ago(older_than)
        with opened(settings) as kg:
            done = pruning.prune(kg.store, before=before, principal=principal, dry_run=dry_run)
        runs, messages = terminal.count(done.runs, "run"), terminal.count(done.messages, "session message")
        terminal.say(f"{'Would prune' if dry_run else 'Pruned'} {runs} and {messages}.")
        for reason, count in done.kept.items():
            terminal.say(f"Kept {terminal.count(count, 'run')} {reason}.")
        if (done.runs or done.messages) and not (dry_run or compact or settings.store):
            terminal.say("Their texts stay in the folder's files until `kgagent prune --compact`.")
    if compact and not dry_run:
        folder.compact(existing_folder(settings))
        terminal.say(f"Compacted {settings.data}.")
