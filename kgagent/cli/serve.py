"""The server."""

from kgagent.cli.app import ALL, command
from kgagent.cli.terminal import logging_to_stderr, say
from kgagent.runtime.settings import Settings
lazy from kgagent.server.serve import serving

NO_MODEL = "none, so goals that need one stay Queued; give --model PROVIDER:NAME"


@command(*ALL)
def serve(settings: Settings) -> None:
    """Serve the SPARQL endpoint and work on goals."""
    with logging_to_stderr(as_server=True), serving(settings) as server:
        announce(server.url, settings, _model(settings, server.kg.opened.is_kgagent))
        server.wait()


def _model(settings: Settings, store_is_kgagent: bool) -> str:
    if store_is_kgagent:
        return "that kgagent's own, since it takes the goals"
    if settings.temporal:
        return f"each worker's own; goals go to Temporal at {settings.temporal}"
    return settings.model or NO_MODEL


def announce(url: str, settings: Settings, model: str) -> None:
    say(
        f"kgagent is serving {settings.store_name} at {url}\n"
        f"  SPARQL       {url}/sparql\n"
        f"  Data only    {url}/data/sparql\n"
        f"  Graph store  {url}/store\n"
        f"  Model        {model}"
    )
