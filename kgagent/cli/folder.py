"""Commands on the data folder itself: token and backup."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from kgagent.cli import terminal
from kgagent.cli.app import AsJson, app, command, existing_folder, folder_only
from kgagent.runtime.settings import Settings
lazy from kgagent.server.tokens import create_token, list_tokens, revoke_token
lazy from kgagent.store.folder import FolderStore

token = Typer(help="Create, list and revoke the server's access tokens.", rich_markup_mode=None)
app.add_typer(token, name="token")

Name = Annotated[str, Argument(metavar="NAME", help="Its name, which the history gives as the principal.")]


@command(group=token)
def create(
    settings: Settings,
    name: Name,
    role: Annotated[str, Option(help="read, write or admin.")] = "read",
    data_only: Annotated[bool, Option("--data-only", help="Hide the history from a read token.")] = False,
) -> None:
    """Print a new token's secret, once."""
    terminal.say(create_token(settings.data, name, role, data_only))
    terminal.note(
        f"This {role} token is not shown again. Every HTTP request to {settings.data} now needs a token."
    )


@command(group=token)
def list_(settings: Settings, as_json: AsJson = False) -> None:
    """List the tokens, without their secrets."""
    tokens = list_tokens(existing_folder(settings))
    rows = [(one.name, one.role + ", data only" * one.data_only, one.created) for one in tokens]
    if as_json:
        terminal.say_json(list(map(vars, tokens)))
    elif rows:
        terminal.table(("name", "role", "created"), rows)
    else:
        terminal.note("There are no tokens.")


@command(group=token)
def revoke(settings: Settings, name: Name) -> None:
    """End a token, on a running server too."""
    revoke_token(existing_folder(settings), name)
    terminal.say(f"Revoked {name}.")


@command()
def backup(
    settings: Settings, target: Annotated[Path, Argument(metavar="DIR", help="A new or empty folder.")]
) -> None:
    """Copy the data folder, even while it is in use."""
    folder_only(settings, "A backup")
    with closing(FolderStore(existing_folder(settings))) as store:
        store.backup(target.expanduser())
    terminal.say(f"Backed up {settings.data} to {target}; to restore, use that as --data.")
