"""Which program is loading the application.

WSGI has no start-up event, yet a server's worker should take goals at once, and a shell, a reloader or a
master that only forks never should. Each of those imports the same module, so only the call stack tells them
apart. A program that is not known here shows itself to be a server by its first request.
"""

import sys
import traceback
from enum import Enum, auto
from types import FrameType
from typing import Any

import click
from flask.cli import ScriptInfo, run_command
from flask.helpers import get_debug_flag
from werkzeug.serving import is_running_from_reloader


class Host(Enum):
    OWN_SERVER = auto()  # `kgagent serve`
    WORKER = auto()  # about to answer requests
    MASTER = auto()  # about to fork the workers
    COMMAND = auto()  # will answer none
    UNKNOWN = auto()


def host() -> Host:
    if _frames("kgagent.server.serve"):
        return Host.OWN_SERVER
    if _frames("gunicorn.workers.base"):
        return Host.WORKER
    if _frames("gunicorn.arbiter"):
        return Host.MASTER
    command = click.get_current_context(silent=True)
    if command is None or command.find_object(ScriptInfo) is None:
        return Host.UNKNOWN
    if command.command is not run_command:
        return Host.COMMAND
    reloads = get_debug_flag() if command.params["reload"] is None else command.params["reload"]
    return Host.COMMAND if reloads and not is_running_from_reloader() else Host.WORKER


def gunicorn_workers() -> int:
    """How many there are to be; 0 under any other program."""
    return next((frame.f_locals["self"].cfg.workers for frame in _frames("gunicorn.arbiter")), 0)


def forked_worker() -> Any:
    """Just after a fork, the gunicorn worker that this process is to be, if any."""
    forking = [frame for frame in _frames("gunicorn.arbiter") if frame.f_code.co_name == "spawn_worker"]
    return forking[0].f_locals.get("worker") if forking else None


def _frames(module: str) -> list[FrameType]:
    stack = traceback.walk_stack(sys._getframe().f_back)
    return [frame for frame, _ in stack if frame.f_globals.get("__name__") == module]
