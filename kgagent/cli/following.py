"""Showing a run's steps on stderr as they happen, and then how it ended."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from kgagent.cli import terminal, wording
from kgagent.errors import KGAgentError
from kgagent.history.listing import short_id, waiting_calls
from kgagent.history.records import RunRecord, Status
from kgagent.history.runs import tree
from kgagent.history.tail import News, Tail
lazy from kgagent.history.listing import WaitingCall
lazy from kgagent.runtime.graph import KnowledgeGraph

POLL_S = 0.1
STATUS = {Status.SUCCEEDED: 0, Status.STOPPED: 3, Status.WAITING: 4}  # the exit status; otherwise 1


@contextmanager
def showing(kg: KnowledgeGraph, run: str, *, from_now: bool = False) -> Iterator[None]:
    """Steps come from the history. This process's events say when to look; for another's it polls."""
    tail, is_over = Tail(kg.store, run), threading.Event()
    if from_now:
        tail.news()

    def follow() -> None:
        with suppress(KGAgentError):  # whoever waits for the run meets the same error
            while not is_over.is_set():
                event = events.get(POLL_S)
                if not (event and event.kind == "text"):
                    while events.get(0):
                        pass
                    show_news(tail.news())

    with kg.events.subscribe(run) as events:
        thread = threading.Thread(target=follow, daemon=True)
        thread.start()
        try:
            yield
        finally:
            is_over.set()
            events.end()
            thread.join()
    show_news(tail.news())


def show_news(news: list[News]) -> None:
    for one in news:
        start = (f"{'    ' * one.depth}{one.index:>3} ", "dim")
        text = (terminal.brief(one.text, 300), "red" if one.is_error else "")
        if one.kind == "result":
            terminal.note(start, "  -> ", (text[0], text[1] or "dim"))
        else:
            name = (terminal.brief(one.name), "magenta" if one.kind == "completion" else "cyan")
            terminal.note(start, name, "  " if one.text else "", text)


def report(kg: KnowledgeGraph, run: str) -> int:
    """The answer on stdout; on stderr, what it cost and what to do next. Gives the exit status."""
    record, result = kg.run(run), kg.result(run)
    if record.answer is not None:
        terminal.say(record.answer)
    spent = wording.spending(result.total_input_tokens, result.total_output_tokens, result.total_cost_usd)
    took = wording.seconds(record.wall_time_s)
    terminal.note(wording.status(record.status), (f" · {took} · {spent} · run {short_id(record.iri)}", "dim"))
    if record.status is Status.WAITING:
        show_waiting(waiting_in(kg, record.iri))
    if advice := next_step(kg, record):
        terminal.note(advice)
    return STATUS.get(record.status, 1)


def waiting_in(kg: KnowledgeGraph, run: str) -> list[WaitingCall]:
    below = set(tree(kg.store, run))
    return [call for call in waiting_calls(kg.store) if call.run in below]


def show_waiting(calls: list[WaitingCall], *, stderr: bool = True) -> None:
    """The input is whole, since that is what gets approved."""
    for call in calls:
        write = terminal.note if stderr else terminal.say
        write((short_id(call.iri), "bold"), "  ", (call.tool, "cyan"), "  ", call.input.replace("\n", " "))


def next_step(kg: KnowledgeGraph, run: RunRecord) -> str:
    def line(command: str) -> str:
        return wording.command_line(kg.settings, command, short_id(run.iri))

    if run.status is Status.WAITING:
        return f"To approve: {line('approve')}  (or add --reject)"
    if run.status is Status.STOPPED:
        if flag := wording.LIMIT_FLAGS.get(run.terminated_by or ""):
            return f"It reached its limit. To go on: {line('resume')} {flag} N"
        return f"It was stopped by {run.terminated_by}."
    if run.status is Status.QUEUED:
        return f"{run.reason} The run is queued for the next server; to end it instead: {line('cancel')}"
    return run.error or run.reason or ""
