"""Seeing a goal through, whether a server runs it or this process does."""

import signal
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from kgagent.cli import following, terminal
from kgagent.cli.app import WHERE, flag
from kgagent.errors import KGAgentError, Refused
from kgagent.history.listing import short_id
from kgagent.history.records import Status
from kgagent.runtime.settings import Settings
lazy from kgagent.runtime.graph import KnowledgeGraph

POLL_S = 0.05
PATIENCE_S = 2  # before saying that the goal has not started
CANCEL_S = 10


def refuse_ignored(settings: Settings, given: Iterable[str]) -> None:
    """A server runs goals with its own settings."""
    if flags := [flag(name) for name in given if name not in WHERE]:
        raise Refused(
            f"A server is running on {settings.store_name} and would ignore {', '.join(flags)}; "
            "leave that out, or stop the server."
        )


@contextmanager
def interruptible() -> Iterator[None]:
    """A closed terminal and `kill` count as Ctrl-C."""
    with ExitStack() as stack:
        is_main = threading.current_thread() is threading.main_thread()
        for number in (signal.SIGTERM, signal.SIGHUP) if is_main else ():
            if signal.getsignal(number) is signal.SIG_DFL:  # not under nohup
                stack.callback(signal.signal, number, signal.signal(number, signal.default_int_handler))
        yield


@contextmanager
def attended(kg: KnowledgeGraph, goal: str) -> Iterator[None]:
    """Whatever breaks this off cancels the goal, which would otherwise spend money when nobody expects it."""
    try:
        with interruptible():
            yield
    except BaseException as cause:
        with suppress(KGAgentError):
            status = cancel(kg, goal)
            if isinstance(cause, KeyboardInterrupt):
                terminal.note(f"\nThe run {short_id(kg.run(goal).iri)} is {status}.")
        raise


def cancel(kg: KnowledgeGraph, run: str) -> Status:
    """Gives the run's status once it has ended, or after a while."""
    kg.cancel(run)
    give_up_at = time.monotonic() + CANCEL_S
    while not (status := kg.run(run).status).is_final and time.monotonic() < give_up_at:
        time.sleep(POLL_S)
    return status


def wait(kg: KnowledgeGraph, goal: str) -> str | None:
    """Until the goal's run ends or needs approval, or else cannot go on: then it gives the reason."""
    remark_at = time.monotonic() + PATIENCE_S
    while (run := kg.run(goal)).status in (Status.QUEUED, Status.RUNNING):
        if run.reason:
            return run.reason
        if not kg.is_served and kg.run(goal).status is run.status:
            return "The server has stopped."
        if run.status is Status.QUEUED and time.monotonic() > remark_at:
            terminal.note(("The goal is queued behind others; Ctrl-C cancels it.", "dim"))
            remark_at = float("inf")
        time.sleep(POLL_S)
    return None


def see_through(kg: KnowledgeGraph, goal: str, *, run_here: bool = False) -> int:
    """Show a new goal's steps and its end. Gives the exit status."""
    with attended(kg, goal), following.showing(kg, kg.run(goal).iri):
        if run_here:
            kg.serve_goals(only=[goal])
        if obstacle := wait(kg, goal):
            raise KGAgentError(f"{obstacle} The run is cancelled, so that it spends nothing later.")
    return following.report(kg, goal)
