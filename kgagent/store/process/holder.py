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
    GraphName,
    Options,
    Progress,
    Query,
    Update,
    View,
)
from kgagent.store.process import layout, wire
from kgagent.store.process.answers import fetch_answer
from kgagent.store.process.changes import Changes, Write
from kgagent.store.process.claims import Claims
from kgagent.store.process.snapshots import Snapshots
from kgagent.store.process.watchers import Watchers
from kgagent.store.process.wire import Connection, Late, Request
from kgagent.store.process.worker import ATTEMPTS, Lost, MainWorker
from kgagent.store.process.writer import Writer

WARY_S = 60  # how long after a runaway query other people's queries stay out of the main worker
CLOSE_PATIENCE_S = 5  # for a change under way
_TEND_EVERY_S = 0.1


class Holder:
    def __init__(self, folder: Path, options: Options, watchers: Watchers) -> None:
        self._folder = folder
        self._watchers = watchers
        self._wary_until = 0.0
        self._timeouts = 0
        self._options = options
        self._claims = Claims(folder)
        self._closing = threading.Event()
        with layout.usable(folder):
            shutil.rmtree(folder / layout.RUN, ignore_errors=True)
            (folder / layout.RUN).mkdir(exist_ok=True)
        self._main = MainWorker(folder, options)
        try:
            self._writer = writer = Writer(self._main, folder / layout.REDO)
            self._changes = changes = Changes(self._main)
        except BaseException:
            self._main.close()
            raise
        self._snapshots = Snapshots(
            folder, options, lambda: (changes.last.number, writer.version), self._checkpoint
        )
        self.commit = writer.commit
        watchers.begin(changes.last)
        wire.start_thread(self._tend)

    def query(self, query: Query, options: Options) -> Answer:
        limit_s = options.timeout_s if query.timeout_s is None else query.timeout_s
        wary = time.monotonic() < self._wary_until or self._changes.retrying
        apart = query.suspect or (wary and query.view is not View.OWN)
        return self._read(("query", query, self._foreign(options)), limit_s, query.view, apart, query.suspect)

    def dump(self, media_type: str, graph: GraphName | None, view: View) -> Answer:
        return self._read(("dump", media_type, graph, view), None, view, True, True)

    def change(self, write: Write, options: Options, ticket: str | None, progress: Progress | None) -> Change:
        """Apply a write to the user's graphs, unless one with this guest's `ticket` already was."""
        with self._watchers.lock:
            self._writer.make_way(write)
            self._writer.catch_up()
            self._watchers.tell(self._changes.refresh())
            if number := ticket and self._claims.find(ticket, self._changes.last.number):
                change = Change(number, write.principal)
            else:
                self._claims.stake(ticket, self._changes.last.number)
                limit_s = options.timeout_s if isinstance(write, Update) else None
                try:
                    change = self._changes.apply(write, self._foreign(options), limit_s, progress)
                except Late:
                    raise self._timed_out("update", limit_s) from None
                self._watchers.tell(change)
            try:
                self._writer.make_way(write)  # for commits that overtook it
                self._writer.sync()
            except StoreUnavailable as error:
                raise StoreUnavailable(
                    f"The write was applied, so do not repeat it, but not synced: {error}"
                ) from None
            return change

    def last_change(self) -> Change:
        last = self._changes.last
        return Change(last.number, last.principal)

    def incidents(self) -> tuple[int, int]:
        return self._main.starts - 1, self._timeouts

    def backup(self, target: Path) -> None:
        self._writer.catch_up()
        layout.back_up(self._folder, target, self._checkpoint)

    def close(self) -> None:
        self._closing.set()
        if self._watchers.lock.acquire(timeout=CLOSE_PATIENCE_S):
            self._watchers.lock.release()
        try:
            self._snapshots.close()
            self._changes.close()
            self._writer.close()
            with suppress(StoreUnavailable):  # it only makes the next opening quick
                self._main.get().call("leave", self._folder)
        finally:
            self._main.close()
            shutil.rmtree(self._folder / layout.RUN, ignore_errors=True)

    def _foreign(self, options: Options) -> Options | None:
        """The workers already have ours."""
        return None if options is self._options else options

    def _read(
        self, request: Request, limit_s: float | None, view: View, apart: bool, suspect: bool
    ) -> Answer:
        if view in (View.ALL, View.OWN):
            with suppress(StoreUnavailable):  # on a full disk, read what there is
                self._writer.catch_up()
        for _ in range(ATTEMPTS):
            try:
                return fetch_answer(self._lease(limit_s, view, apart, suspect), request, limit_s)
            except Lost:
                apart = True  # if this read was the cause, it will show when it runs alone
        raise Lost(None)

    @contextmanager
    def _lease(self, limit_s: float | None, view: View, apart: bool, suspect: bool) -> Iterator[Connection]:
        if apart:
            try:
                self._snapshots.refresh(view)
            except StoreUnavailable:
                apart = False  # a full disk has no room for a checkpoint, and reads should go on
        main = None if apart else self._main.get()
        try:
            with main.share() if main else self._snapshots.borrow() as connection:
                yield connection
        except Late:
            self._beware(not (apart and suspect))
            raise self._timed_out("query", limit_s) from None
        except Lost as lost:
            self._beware(main is not None and (lost.fault is not None or main.condemned_at < math.inf))
            raise

    def _beware(self, warranted: bool) -> None:
        if warranted:
            self._wary_until = time.monotonic() + WARY_S

    def _checkpoint(self, directory: Path, view: View = View.DATA) -> None:
        for _ in range(ATTEMPTS):
            shutil.rmtree(directory, ignore_errors=True)
            with suppress(Lost):
                self._main.get().call("checkpoint", directory, view)
                return
        raise Lost(None)

    def _tend(self) -> None:
        """Without waiting for a caller: restart the worker, resend commits, tell of a missed change."""
        pause_s = _TEND_EVERY_S
        while not self._closing.wait(pause_s):
            try:
                self._snapshots.tidy()
                self._writer.catch_up()
                if self._watchers.lock.acquire(blocking=False):
                    try:
                        self._watchers.tell(self._changes.refresh())
                    finally:
                        self._watchers.lock.release()
                pause_s = _TEND_EVERY_S
            except KGAgentError:  # the next caller hears of it
                pause_s = 1

    def _timed_out(self, what: str, limit_s: float | None) -> TimedOut:
        self._timeouts += 1
        return TimedOut(
            f"The {what} was stopped at its time limit of {limit_s:g} s; narrow it or raise the limit."
        )
