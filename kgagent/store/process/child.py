"""What runs inside a worker: a `LocalStore` behind a socket."""

import os
import resource
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import Any

from kgagent.errors import KGAgentError, StoreUnavailable, Superseded
from kgagent.store.base import Change, Commit, Load, Options, Progress, Query, Update, View
from kgagent.store.local import LocalStore
from kgagent.store.process import compaction, layout, wire
from kgagent.store.process.answers import Piece, send_answer
from kgagent.store.process.wire import Connection

LAST_COMMITS_S = 1.0  # how long commits that were already sent may take once the parent has died
FLUSH_AFTER_S = 0.5  # of writing; replaying the log after a kill takes about as long as writing it did
PROGRESS_EVERY_S = 0.05
_NICENESS = 5  # of a process for suspect reads, which yields to the one that takes commits


def main(listener_fd: int) -> None:
    """Serve until standard input ends, which it does when the parent dies."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)  # the parent needs its store while it shuts down
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    threading.stack_size(16 << 20)  # the engine recurses, and some systems give a thread very little
    engine = Engine()
    try:
        wire.start_thread(wire.accept, socket.socket(fileno=listener_fd), engine.serve, threading.Event())
        sys.stdin.buffer.read()
        if engine.writer:
            engine.writer.join(LAST_COMMITS_S)
    finally:
        os.killpg(os.getpid(), signal.SIGKILL)


class _Store(LocalStore):
    def sync(self) -> None:
        """Left to the holder, whose one sync covers a change and what its watchers commit."""


class Engine:
    _store: _Store
    _change: Change

    def __init__(self) -> None:
        self.writer: threading.Thread | None = None
        self._commits: list[Commit] = []  # received, and not yet applied
        self._applied = 0  # since the last `settle`
        self._rejected: list[tuple[int, KGAgentError]] = []
        self._disk_error: StoreUnavailable | None = None
        self._unflushed_s = 0.0
        self._flush_due = threading.Event()

    def serve(self, connection: Connection) -> None:
        while True:
            verb, *arguments = connection.receive()
            if verb != "commit":
                wire.respond(connection, getattr(self, f"on_{verb}"), connection, *arguments)
                continue
            self._commits.append(arguments[0])
            if not connection.unread:
                self._apply_commits()

    def on_open(self, _: Connection, folder: Path, options: Options) -> None:
        # The worker of a holder that has just died may still be applying its last commits.
        self._lock = layout.Lock(layout.lock_path(folder, "store.engine"), wait=True)
        compaction.finish(folder)
        self._store = _Store(folder / layout.GRAPH, options, scratch=layout.scratch(folder, os.getpid()))
        self._store.watch(self._note)
        wire.start_thread(self._flush_when_due)

    def on_open_checkpoint(self, _: Connection, folder: Path, directory: Path, options: Options) -> None:
        if not hasattr(self, "_store"):
            os.nice(_NICENESS)
        self._store = _Store(directory, options, read_only=True, scratch=layout.scratch(folder, os.getpid()))

    def on_query(self, connection: Connection, query: Query, options: Options | None) -> Piece:
        found = self._store.evaluate(query, options, connection.untimed)
        return send_answer(connection, found.form, found.media_type, found.write)

    def on_dump(self, connection: Connection, *arguments: Any) -> Piece:
        found = self._store.evaluate_dump(*arguments)
        return send_answer(connection, found.form, found.media_type, found.write)

    def on_checkpoint(self, _: Connection, directory: Path, view: View) -> None:
        self._store.checkpoint(directory, view)

    def on_ping(self, _: Connection) -> None:
        pass

    def on_leave(self, _: Connection, folder: Path) -> None:
        self._store.leave(folder / layout.GRAPH)

    def on_last_change(self, _: Connection) -> Change:
        return self._store.last_change()

    def on_begin_commits(self, _: Connection) -> None:
        self.writer = threading.current_thread()

    def on_settle(self, _: Connection, sync: bool) -> list[tuple[int, KGAgentError]]:
        """Acknowledge the commits since the last call. Returns those that were rejected, by position."""
        self._apply_commits()
        if self._disk_error:
            raise self._disk_error
        if sync:
            LocalStore.sync(self._store)
        rejected, self._rejected, self._applied = self._rejected, [], 0
        return rejected

    def on_change(
        self, connection: Connection, write: Update | Load | Commit, options: Options | None
    ) -> Change:
        with self._writing():
            if isinstance(write, Update):
                return self._store.update(write, options)
            if isinstance(write, Load):
                return self._store.load(write, _reporter(connection))
            self._store.commit(write)
            return self._change

    def _note(self, change: Change) -> None:
        self._change = change

    def _apply_commits(self) -> None:
        commits, self._commits = self._commits, []
        with self._writing():
            for only_inserts, some in groupby(commits, attrgetter("only_inserts")):
                for together in [list(some)] if only_inserts else [[commit] for commit in some]:
                    self._apply_together(together)

    def _apply_together(self, commits: list[Commit]) -> None:
        if self._disk_error:
            return  # nothing may overtake a commit that the parent will send again
        try:
            self._store.commit(replace(commits[0], insert="\n".join([commit.insert for commit in commits])))
        except Exception as raised:
            error = wire.ours(raised)
            if isinstance(error, StoreUnavailable) and not isinstance(error, Superseded):
                self._disk_error = error
            elif len(commits) == 1:
                self._rejected.append((self._applied, error))
            else:
                for commit in commits:
                    self._apply_together([commit])
                return
        self._applied += len(commits)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        began = time.monotonic()
        yield
        self._unflushed_s += time.monotonic() - began
        if self._unflushed_s > FLUSH_AFTER_S:
            self._unflushed_s = 0
            self._flush_due.set()

    def _flush_when_due(self) -> None:
        while self._flush_due.wait():
            self._flush_due.clear()
            with suppress(OSError, StoreUnavailable):  # the next write reports a full disk
                self._store.flush()


def _reporter(connection: Connection) -> Progress:
    due = 0.0

    def report(done: int, total: int) -> None:
        nonlocal due
        if done == total or time.monotonic() >= due:
            due = time.monotonic() + PROGRESS_EVERY_S
            connection.send("progress", (done, total))

    return report
