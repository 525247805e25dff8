"""The demo: a real server on a small graph, and scenes that use it as any client would."""

import socket
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from kgagent.cli.app import MODEL, command, opened
from kgagent.cli.terminal import logging_to_stderr
from kgagent.errors import Refused
from kgagent.runtime.settings import Settings
lazy from kgagent.cli.demo import model, scenes
lazy from kgagent.llm import LLMClient
lazy from kgagent.server.serve import serve
lazy from kgagent.server.tokens import list_tokens

GRAPH = Path(__file__).with_name("skerries.ttl")


@command("port", *MODEL, helps={"data": "A data folder to keep. Default: a temporary one."})
def demo(settings: Settings, given: list[str]) -> None:
    """Watch an agent work on a small graph; needs no key.

    It uses a scripted model unless --model names another. It takes no data folder or model from
    kgagent.toml or KGAGENT_* variables.
    """
    if "store" in given:
        raise Refused("The demo adds triples of its own, so it runs on a data folder; leave out --store.")
    taken = (*given, *(MODEL if "model" in given else ()))
    settings = Settings(load=(GRAPH,), store="", **{name: getattr(settings, name) for name in taken})
    with ExitStack() as stack:
        if "data" in given:
            _check_spare(settings)
        else:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="kgagent-demo-"))
            settings = replace(settings, data=Path(folder))
        if "port" not in given and not _is_free(settings):
            settings = replace(settings, port=0)
        stack.enter_context(logging_to_stderr(as_server=True))
        llm = None if settings.model else LLMClient.mock(model.reply)
        # The stack closes the scenes' handle, so that even one that is cut off never outlives the folder.
        serve(settings, llm, lambda url: scenes.play(url, stack.enter_context(opened(settings))))


def _check_spare(settings: Settings) -> None:
    """In a folder of real work, the demo would add its triples and its model would answer queued goals."""
    with opened(settings, create=True) as kg:
        is_used = kg.store.last_change().number and not kg.query(
            f"{model.PREFIX} ASK {{ :Lighthouse ?p ?o }}"
        )
    if is_used or list_tokens(settings.data):
        raise Refused(f"{settings.data} holds your own data or tokens; give the demo a new folder.")


def _is_free(settings: Settings) -> bool:
    try:
        socket.create_server((settings.host, settings.port)).close()
    except OSError:
        return False
    return True
