"""The command line. To add commands, write a module that uses `app.command` and name it in MODULES.

A module imports anything heavy with `lazy`, so that `kgagent --help` stays quick.
"""

import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module

import typer

from kgagent.cli import terminal
from kgagent.cli.app import app
from kgagent.errors import KGAgentError

#: In the order of the help.
MODULES = (
    "demo",
    "serve",
    "worker",
    "data",
    "running",
    "looking",
    "steering",
    "changes",
    "folder",
    "mcp",
    "prune",
)

INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and give its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with terminal.logging_to_stderr():
            return _dispatch(sys.argv[1:] if arguments is None else arguments)
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes once more at exit
        return 1
    except typer.TyperException as error:
        context = getattr(error, "ctx", None)
        hint = f"; see `{context.command_path} --help`." if context else "."
        terminal.complain(error.format_message().rstrip(".") + hint)
        return error.exit_code
    except (KGAgentError, OSError) as error:
        terminal.complain(str(error))
    except Exception as error:
        if sys.flags.dev_mode:
            raise
        terminal.complain(f"Unexpected {type(error).__name__}: {error}; PYTHONDEVMODE=1 shows where.")
    return 1


def _dispatch(arguments: Sequence[str]) -> int:
    for name in MODULES:
        import_module(f"{__name__}.{name}")
    status = typer.main.get_command(app).main(list(arguments) or ["--help"], "kgagent", standalone_mode=False)
    sys.stdout.flush()
    return status or 0
