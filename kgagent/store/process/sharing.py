"""Both ends of the socket through which other processes use a folder that is held."""

import queue
import threading
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

from kgagent.errors import KGAgentError, StoreUnavailable
from kgagent.store.base import (
    Answer,
    Change,
    Commit,
    GraphName,
    Options,
    Progress,
    Query,
    Until,
    View,
)
from kgagent.store.process import layout, wire
from kgagent.store.process.answers import Piece, fetch_answer, send_answer
from kgagent.store.process.changes import Write
from kgagent.store.process.holder import Holder
from kgagent.store.process.watchers import Watchers
from kgagent.store.process.wire import Connection, Gone

UNHEARD_CHANGES = 100  # for a guest that has stopped listening; it later hears one that stands for the rest


def _address(folder: Path) -> Path:
    return folder / layout.RUN / "holder"


class Host:
    """Serves a `Holder` to guests."""

    def __init__(self, folder: Path, holder: Holder, watchers: Watchers) -> None:
        self._address = _address(folder)
        self._holder = holder
        self._watchers = watchers
        self._guests: set[Connection] = set()
        self._closing = threading.Event()
        with layout.usable(folder):
            wire.start_thread(wire.accept, wire.listen(self._address), self._serve, self._closing)

    def close(self) -> None:
        """Hang up without a word, so that guests turn to the next holder as they would after a kill."""
        self._closing.set()
        for connection in list(self._guests):
            connection.hang_up()
        with suppress(StoreUnavailable):
            wire.connect(self._address).close()  # wakes the thread that accepts

    def _serve(self, connection: Connection) -> None:
        self._guests.add(connection)
        try:
            while not self._closing.is_set():
                verb, *arguments = connection.receive()
                if verb == "follow":
                    self._send_changes(connection)
                    return
                wire.respond(connection, self._perform, connection, verb, arguments)
        finally:
            self._guests.discard(connection)

    def _perform(self, connection: Connection, verb: str, arguments: list[Any]) -> Any:
        def report(done: int, total: int) -> None:
            try:
                connection.send("progress", (done, total))
            except Gone:  # which the holder would take for its worker's death, and try again
                raise KGAgentError("The load was given up by the process that sent it.") from None

        if verb == "change":
            arguments.append(report)
        result = getattr(self._holder, verb)(*arguments)
        return _relay(connection, result) if isinstance(result, Answer) else result

    def _send_changes(self, connection: Connection) -> None:
        changes: queue.Queue[Change] = queue.Queue(UNHEARD_CHANGES)

        def note(change: Change) -> None:
            if changes.full():
                with suppress(queue.Empty):
                    changes.get_nowait()
            changes.put(change)

        self._watchers.followers.append(note)
        try:
            connection.send("ok", self._watchers.done)
            while not connection.has_news(0):  # a follower says nothing, so news is its leaving
                with suppress(queue.Empty):
                    connection.send("ok", changes.get(timeout=1))
        finally:
            self._watchers.followers.remove(note)


def _relay(connection: Connection, answer: Answer) -> Piece:
    def write(output: IO[bytes]) -> None:
        with closing(answer.chunks):  # type: ignore[type-var]
            output.writelines(answer.chunks)

    return send_answer(connection, answer.form, answer.media_type, write)


class Guest:
    """A `Holder` in another process. Every method raises `Gone` once that has closed or died."""

    def __init__(self, folder: Path, watchers: Watchers, patience_s: float) -> None:
        self._watchers = watchers
        self._connections = wire.Pool(_address(folder))
        self._news = self._connections.take()
        try:
            self._news.send("follow")
            self._joined_at: Change = self._news.reply(patience_s)
        except BaseException:
            self._news.close()
            raise
        watchers.begin(self._joined_at)

    def follow(self) -> None:
        """Pass the holder's changes to this process's watchers, until either end closes."""
        with closing(self._news), suppress(Gone):
            self._watchers.tell(self._joined_at)
            while True:
                self._watchers.tell(self._news.reply())

    def query(self, query: Query, options: Options) -> Answer:
        options = replace(options, history_terms=frozenset())  # which are many, and only for updates
        return fetch_answer(self._connections.borrow(), ("query", query, options), None)

    def dump(self, media_type: str, graph: GraphName | None, view: View) -> Answer:
        return fetch_answer(self._connections.borrow(), ("dump", media_type, graph, view), None)

    def change(self, write: Write, options: Options, ticket: str | None, progress: Progress | None) -> Change:
        with self._connections.borrow() as connection:
            connection.send("change", write, options, ticket)
            change: Change = connection.reply(None, progress)
            return change

    def commit(self, commit: Commit, until: Until) -> None:
        # A commit that the holder had only sent on could die with it, and nobody would send it again.
        self._call("commit", commit, Until.APPLIED if until is Until.SENT else until)

    def last_change(self) -> Change:
        change: Change = self._call("last_change")
        return change

    def incidents(self) -> tuple[int, int]:
        counts: tuple[int, int] = self._call("incidents")
        return counts

    def backup(self, target: Path) -> None:
        self._call("backup", target)

    def close(self) -> None:
        self._news.hang_up()
        self._connections.close()

    def _call(self, *request: Any) -> Any:
        with self._connections.borrow() as connection:
            return connection.call(*request)
