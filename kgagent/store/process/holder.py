"""The process that holds a folder: it sends each request to a worker, and decides who is at fault."""

import math
import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from kgagent.errors import KGAgentError, StoreUnavailable, TimedOut
from kgagent.store.base import (
    Answer,
    Change,
    Commit,
    GraphName,
    Load,
    Options,
    Progress,
    Query,
    Update,
    View,
)
from kgagent.store.process import claims, layout, wire
from kgagent.store.process.answers import fetch_answer
from kgagent.store.process.snapshots import Snapshots
from kgagent.store.process.watchers import Watchers
from kgagent.store.process.wire import Connection, Late, Request
from kgagent.store.process.worker import ATTEMPTS, Lost, MainWorker
from kgagent.store.process.writer import Writer
from kgagent.vocabulary import HISTORY

WARY_S = 60  # how long after a runaway query other people's queries stay out of the main worker
CLOSE_PATIENCE_S = 5  # for a change under way
_TEND_EVERY_S = 0.1


class Holder:
    def __init__(self, folder: Path, options: Options, watchers: Watchers) -> None:
        self._folder = folder
        self._watchers = watchers
        self._wary_until = 0.0
        self._claimed: float = math.inf  # the highest number that a claim may name
        self._closing = threading.Event()
        with layout.usable(folder):
            shutil.rmtree(folder / layout.RUN, ignore_errors=True)
            (folder / layout.RUN).mkdir(exist_ok=True)
        self._main = MainWorker(folder, options)
        try:
            self._writer = writer = Writer(self._main, folder)
        except BaseException:
            self._main.close()
            raise
        self._snapshots = Snapshots(
            folder, options, lambda: (writer.last.number, writer.history_version), self._checkpoint
        )
        self.commit = writer.commit
        watchers.begin(writer.last)
        wire.start_thread(self._tend)

    def query(self, query: Query, options: Options) -> Answer:
        limit_s = options.timeout_s if query.timeout_s is None else query.timeout_s
        wary = time.monotonic() < self._wary_until or self._writer.retrying
        apart = query.suspect or (wary and query.view is not View.OWN)
        return self._read(("query", query), limit_s, _sees_history(query), apart, query.suspect)

    def dump(self, media_type: str, graph: GraphName | None, view: View) -> Answer:
        return self._read(("dump", media_type, graph, view), None, view is not View.DATA, True, True)

    def change(
        self, write: Update | Load | Commit, options: Options, ticket: str | None, progress: Progress | None
    ) -> Change | None:
        """Apply a write to the user's graphs, unless one with this guest's `ticket` already was."""
        with self._watchers.lock:
            last = self._writer.refresh()
            self._watchers.tell(last)
            if self._claimed > last.number:
                claims.drop_unmet(self._folder, last.number)
                self._claimed = 0
            if ticket and (number := claims.find(self._folder, ticket)):
                change: Change | None = Change(number, write.principal)
            else:
                if ticket:
                    self._claimed = self._writer.last.number + 1
                    claims.stake(self._folder, ticket, self._writer.last.number + 1)
                limit_s = options.timeout_s if isinstance(write, Update) else None
                try:
                    change = self._writer.change(write, limit_s, progress)
                except Late:
                    raise _timed_out("update", options.timeout_s) from None
                self._watchers.tell(self._writer.last)
            self._writer.sync()
            return change

    def last_change(self) -> Change:
        return Change(self._writer.last.number, self._writer.last.principal)

    def backup(self, target: Path) -> None:
        self._writer.catch_up()
        layout.back_up(self._folder, target, self._checkpoint)

    def close(self) -> None:
        self._closing.set()
        if self._watchers.lock.acquire(timeout=CLOSE_PATIENCE_S):
            self._watchers.lock.release()
        try:
            self._snapshots.close()
            self._writer.close()
        finally:
            self._main.close()
            shutil.rmtree(self._folder / layout.RUN, ignore_errors=True)

    def _read(
        self, request: Request, limit_s: float | None, sees_history: bool, apart: bool, suspect: bool
    ) -> Answer:
        if sees_history:
            self._writer.catch_up()
        for _ in range(ATTEMPTS):
            try:
                return fetch_answer(self._lease(limit_s, sees_history, apart, suspect), request, limit_s)
            except Lost:
                apart = True  # if this read was the cause, it will show when it runs alone
        raise Lost(None)

    @contextmanager
    def _lease(
        self, limit_s: float | None, sees_history: bool, apart: bool, suspect: bool
    ) -> Iterator[Connection]:
        if apart:
            try:
                self._snapshots.refresh(sees_history)
            except StoreUnavailable:
                apart = False  # a full disk has no room for a checkpoint, and reads should go on
        main = None if apart else self._main.get()
        try:
            with main.share() if main else self._snapshots.borrow() as connection:
                yield connection
        except Late:
            self._beware(not (apart and suspect))
            raise _timed_out("query", limit_s) from None
        except Lost as lost:
            self._beware(main is not None and (lost.fault is not None or main.condemned_at < math.inf))
            raise

    def _beware(self, warranted: bool) -> None:
        if warranted:
            self._wary_until = time.monotonic() + WARY_S

    def _checkpoint(self, directory: Path) -> None:
        for _ in range(ATTEMPTS):
            shutil.rmtree(directory, ignore_errors=True)
            with suppress(Lost):
                self._main.get().call("checkpoint", directory)
                return
        raise Lost(None)

    def _tend(self) -> None:
        """Without waiting for a caller: restart the worker, resend commits, tell of a missed change."""
        pause_s = _TEND_EVERY_S
        while not self._closing.wait(pause_s):
            try:
                self._snapshots.tidy()
                if self._watchers.lock.acquire(blocking=False):
                    try:
                        self._watchers.tell(self._writer.refresh())
                    finally:
                        self._watchers.lock.release()
                pause_s = _TEND_EVERY_S
            except KGAgentError:  # the next caller hears of it
                pause_s = 1


def _sees_history(query: Query) -> bool:
    if query.view is View.MERGED:
        return any(str(graph) == f"<{HISTORY}>" for graph in query.default_graphs or ())
    return query.view is not View.DATA


def _timed_out(what: str, limit_s: float | None) -> TimedOut:
    return TimedOut(
        f"The {what} was stopped at its time limit of {limit_s:g} s; narrow it or raise the limit."
    )
