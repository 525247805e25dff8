"""Every setting, defined once: each is a flag, a KGAGENT_* variable and a kgagent.toml key."""

import difflib
import os
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Annotated, Any, get_origin

lazy from pydantic import Field, TypeAdapter, ValidationError

from kgagent.errors import BadInput

FILE = Path("kgagent.toml")


def _setting(default: Any, help: str, **bounds: float) -> Any:
    return field(default=default, metadata={"help": help, **bounds})


def _secret(help: str, default: Any = None) -> Any:
    """One that may hold a credential, so that no message repeats its value."""
    return field(default=default, repr=False, metadata={"help": help})


@dataclass(frozen=True)
class Settings:
    data: Path = _setting(Path("kgagent-data"), "The data folder.")
    store: str | None = _secret("The URL of a SPARQL endpoint or a kgagent, to use in place of the folder.")
    store_update: str | None = _secret("That store's URL for updates, if it has one of its own.")
    store_token: str | None = _secret("A bearer token for that store.")
    host: str = _setting("127.0.0.1", "The address to listen on.")
    port: int = _setting(8000, "The port to listen on.", ge=0, le=65535)
    model: str | None = _setting(None, "The model for goals, as PROVIDER:NAME.")
    model_url: str | None = _secret("The model server's URL; for openai it ends in /v1.")
    model_price: str | None = _setting(None, "Dollars per million tokens as INPUT,OUTPUT, such as 3,15.")
    model_timeout: float = _setting(120, "Seconds that one model call may take.", gt=0)
    model_concurrency: int | None = _setting(None, "Calls in flight per model (16; Ollama 4).", ge=1)
    native_tools: bool = _setting(True, "Use the provider's tool calling; off asks for JSON in text.")
    capabilities: Path | None = _setting(None, "A folder of capabilities, agents and planners.")
    load: tuple[Path, ...] = _setting((), "An RDF file to load when the server starts, once.")
    query_timeout: float = _setting(30, "Seconds that a query or update may take.", gt=0)
    memory_mb: int = _setting(4096, "Megabytes that each of the store's processes may use.", ge=128)
    union: bool = _setting(False, "Merge all named graphs into the default graph of /sparql.")
    allow_hosts: tuple[str, ...] = _setting((), "A host that SERVICE, LOAD and lookups may fetch from.")
    allow_origins: tuple[str, ...] = _setting((), "A web origin that may use the server (CORS).")
    endpoints: tuple[str, ...] = _secret("A remote SPARQL endpoint that agents may read, as NAME=URL.", ())
    mcp_servers: tuple[str, ...] = _secret(
        "An MCP server whose tools to offer, as NAME=URL or NAME=COMMAND.", ()
    )
    otlp_endpoint: str | None = _secret("An OTLP/HTTP collector to send each finished run to.")
    base_iri: str = _setting("urn:kgagent:new:", "The IRI under which agents create resources.")
    approve_removals: bool = _setting(True, "Make an agent's removals wait for approval.")
    workers: int = _setting(16, "How many goals run at once.", ge=1)
    temporal: str | None = _setting(None, "Run goals on workers, through Temporal at HOST:PORT[/NAMESPACE].")
    temporal_queue: str = _setting("kgagent", "Temporal's task queue; each store needs its own.")
    temporal_heartbeat: float = _setting(20, "Seconds of silence after which a worker loses its runs.", ge=1)
    max_steps: int = _setting(20, "A goal's step limit, unless it has its own.", ge=1)
    max_cost_usd: float = _setting(1.0, "A goal's cost limit, unless it has its own.", gt=0)
    max_wall_time: float = _setting(600.0, "A goal's limit in seconds, unless it has its own.", gt=0)
    daily_cost_usd: float = _setting(10, "What all goals together may spend in a UTC day.", ge=0)
    daily_tokens: int = _setting(5_000_000, "The same in tokens, for models with no known price.", ge=0)

    @property
    def store_name(self) -> str:
        """The store or the data folder, as messages name it: never with credentials."""
        return re.sub(r"(?<=//).*@|[?#].*", "", self.store) if self.store else str(self.data)


def read_settings(given: Mapping[str, Any]) -> Settings:
    """`given` wins over variables, which win over the file. None counts as not given."""
    values = _from_file() | _from_environment() | {k: v for k, v in given.items() if v is not None}
    return Settings(**{name: _checked(name, value) for name, value in values.items()})


def _from_file() -> dict[str, Any]:
    if not FILE.is_file():
        return {}
    try:
        table = tomllib.loads(FILE.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise BadInput(f"{FILE} is not valid TOML in UTF-8: {error}.") from None
    return {key.replace("-", "_"): value for key, value in table.items()}


def _from_environment() -> dict[str, Any]:
    found: dict[str, Any] = {}
    for setting in fields(Settings):
        if text := os.environ.get(f"KGAGENT_{setting.name.upper()}"):
            many = get_origin(setting.type) is tuple
            found[setting.name] = [part.strip() for part in text.split(",")] if many else text
    return found


def _checked(name: str, value: Any) -> Any:
    settings = {setting.name: setting for setting in fields(Settings)}
    if name not in settings:
        near = difflib.get_close_matches(name, settings, n=1)
        fix = f"did you mean {near[0]!r}?" if near else f"the settings are {', '.join(settings)}."
        raise BadInput(f"There is no setting {name!r}; {fix}")
    setting = settings[name]
    if get_origin(setting.type) is tuple and isinstance(value, str | Path):
        value = [value]
    bounds = {key: bound for key, bound in setting.metadata.items() if key != "help"}
    hint: Any = Annotated[setting.type, Field(**bounds)]
    try:
        return TypeAdapter(hint).validate_python(value)
    except ValidationError as error:
        shown = repr(value) if setting.repr else f"of the type {type(value).__name__}"
        raise BadInput(f"The setting {name} cannot be {shown}: {error.errors()[0]['msg']}.") from None
