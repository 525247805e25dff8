"""What every command shares: its settings' flags, and opening the data folder."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import fields, replace
from pathlib import Path
from types import GenericAlias
from typing import Annotated, Any, get_args, get_origin
lazy from importlib.metadata import version

import typer

import kgagent
from kgagent.errors import BadInput, NotFound
from kgagent.runtime.settings import Settings, read_settings
lazy from kgagent.runtime.graph import KnowledgeGraph
lazy from kgagent.store.process.layout import FORMAT

Command = Callable[..., int | None]
RunName = Annotated[str, typer.Argument(metavar="RUN", help="A run's id or IRI, or its goal's IRI.")]
Runs = Annotated[list[str] | None, typer.Argument(metavar="[RUN]...", help="Runs, or their goals.")]
Batch = Annotated[str | None, typer.Option(metavar="IRI", help="The runs of this batch.")]
WithStatus = Annotated[str | None, typer.Option(help="Only the runs with this status, such as Failed.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show what would happen, and change nothing.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, with every text whole.")]

_FIELDS = {setting.name: setting for setting in fields(Settings)}

ALL = tuple(_FIELDS)
WHERE = ("data", "store", "store_update", "store_token")
STORE = ("query_timeout", "memory_mb", "union", "allow_hosts")
MODEL = tuple(name for name in ALL if name.startswith("model") or name == "native_tools")
TOOLS = (
    "capabilities",
    "mcp_servers",
    "query_timeout",
    "allow_hosts",
    "endpoints",
    "base_iri",
    "approve_removals",
)
LIMITS = ("max_steps", "max_cost_usd", "max_wall_time", "daily_cost_usd", "daily_tokens")

app = typer.Typer(
    help="A SPARQL server in which agents live: goals go in as triples, every step comes out as RDF.",
    add_completion=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["--help", "-h"], "max_content_width": 110},
)


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=lambda on: on and _show_version())
    ] = False,
) -> None:
    pass


def _show_version() -> None:
    print("kgagent", version("kgagent"))
    raise typer.Exit


def command(
    *settings: str, group: typer.Typer = app, helps: Mapping[str, str] | None = None
) -> Callable[[Command], Command]:
    """Add a command that has a flag for WHERE and for each of `settings`. It may return its exit status.

    Its parameter `settings` gets the Settings, and `given`, if it has one, the names of those set by flags.
    """
    names = list(dict.fromkeys((*WHERE, *settings)))

    def register(function: Command) -> Command:
        own = inspect.signature(function).parameters

        def call(**values: Any) -> int | None:
            flags = {name: value for name in names if (value := values.pop(name)) is not None}
            given = {"given": list(flags)} if "given" in own else {}
            return function(settings=read_settings(flags), **given, **values)

        parameters = [one for name, one in own.items() if name not in ("settings", "given")]
        parameters += (_parameter(name, (helps or {}).get(name)) for name in names)
        call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        group.command(function.__name__.rstrip("_"), help=inspect.getdoc(function))(call)
        return function

    return register


def flag(setting: str) -> str:
    """A flag that is repeated for each value is in the singular."""
    is_repeated = get_origin(_FIELDS[setting].type) is tuple
    return "--" + (setting.removesuffix("s") if is_repeated else setting).replace("_", "-")


def _parameter(name: str, own_help: str | None) -> inspect.Parameter:
    """Its default is None, so that variables and kgagent.toml count when the flag is left out."""
    setting = _FIELDS[name]
    kind: Any = setting.type
    spelling, help, metavar = flag(name), setting.metadata["help"], None
    if get_origin(kind) is tuple:
        item = get_args(kind)[0]
        kind, help, metavar = GenericAlias(list, item), f"{help} Repeatable.", f"<{item.__name__.lower()}>"
    elif kind is bool:
        spelling += f"/--no-{spelling[2:]}"
        help += f" Default: {'on' if setting.default else 'off'}."
    elif setting.default is not None:
        help += f" Default: {setting.default}."
    option = typer.Option(spelling, help=own_help or help, metavar=metavar, show_default=False)
    hint = Annotated[kind | None, option]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=hint)


def existing_folder(settings: Settings) -> Path:
    folder = settings.data.expanduser()
    if not (folder / FORMAT).exists():
        raise NotFound(f"There is no data folder at {folder}; name one with --data.")
    return folder


def folder_only(settings: Settings, what: str) -> None:
    if settings.store:
        raise BadInput(f"{what} works on a data folder; for a store at a URL, use that store's own tools.")


def opened(settings: Settings, *, create: bool = False, with_code: bool = False) -> KnowledgeGraph:
    """The data folder. Only `with_code` imports the user's capabilities, which may be slow or broken."""
    folder = None if settings.store else settings.data if create else existing_folder(settings)
    if with_code:
        return kgagent.open(folder, **vars(settings))
    return KnowledgeGraph(folder, replace(settings, capabilities=None))
