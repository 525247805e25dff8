"""The one line of writes to the main worker.

It has no thread. Callers queue their commits and take turns on the connection, and whoever has the turn sends
and settles everyone's. So a lone caller talks to the worker directly, and concurrent ones share a sync.
"""

import math
import shutil
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from kgagent.errors import KGAgentError, StoreUnavailable
from kgagent.store.base import Change, Commit, Load, Progress, Until, Update
from kgagent.store.process import wire
from kgagent.store.process.wire import Connection, Gone, Late
from kgagent.store.process.worker import ATTEMPTS, Lost, MainWorker, Worker, closed

BACKLOG = 1000  # unacknowledged commits, past which even `Until.SENT` waits
BACKLOG_BYTES = 16 << 20
READER_PATIENCE_S = 0.25  # how long a change may hold up a reader whose commits are queued behind it
ROOM_BYTES = 4 << 20  # the free space at which writing is tried again after a disk error

_SETTLE = {sync: wire.frame("settle", sync) for sync in (False, True)}


@dataclass(eq=False, slots=True)
class _Entry:
    frame: bytes
    until: Until
    done: bool = False
    error: KGAgentError | None = None


class Writer:
    last: Change  # the newest change; `refresh` makes sure of it

    def __init__(self, main: MainWorker, folder: Path) -> None:
        self._main = main
        self._folder = folder
        self._worker: Worker | None = None
        self._connection: Connection | None = None
        self._turns = threading.Condition(threading.Lock())
        self._busy = False
        self._closed = False
        self._queued: deque[_Entry] = deque()
        self._sent: list[_Entry] = []  # and not yet acknowledged
        self._backlog_bytes = 0
        self._newest = _Entry(b"", Until.SENT, done=True)
        self._unreported: deque[KGAgentError] = deque(maxlen=1)  # from commits that nobody waited for
        self._disk_error: StoreUnavailable | None = None
        self._retry_disk_at = 0.0
        self._change_began = math.inf
        self.retrying = False  # whether a change is on its second attempt, and should be left alone
        self.history_version = 0
        self.refresh()

    def commit(self, commit: Commit, until: Until) -> None:
        """A commit to the history alone."""
        self._submit(_Entry(wire.frame("commit", commit), until))
        if self._unreported:
            with suppress(IndexError):
                raise self._unreported.pop()

    def sync(self) -> None:
        self._submit(_Entry(b"", Until.SYNCED))

    def catch_up(self) -> None:
        """Have the commits so far applied, unless a long change or the disk is in their way."""
        newest = self._newest
        if newest.done:
            return
        with self._turns:
            while self._busy and not newest.done:
                left = self._change_began + READER_PATIENCE_S - time.monotonic()
                if left <= 0:
                    return
                self._turns.wait(min(left, READER_PATIENCE_S))
            if newest.done:
                return
            self._busy = True
        try:
            with suppress(StoreUnavailable):
                self._settle()
        finally:
            self._end_turn()

    def refresh(self) -> Change:
        with self._turn():
            self._settle(always=False)
        return self.last

    def change(
        self, write: Update | Load | Commit, limit_s: float | None, progress: Progress | None
    ) -> Change | None:
        """Apply `write` once, without syncing. Raises `Late` if it passed `limit_s` and was not applied."""
        request = wire.frame("change", write)
        with self._turn():
            try:
                return self._change(request, limit_s, progress)
            finally:
                self.retrying = False
                self._change_began = math.inf

    def close(self) -> None:
        self._closed = True
        if self._worker and self._worker.writing:
            self._worker.stop()
        with self._turn():
            try:
                self._queued.append(_Entry(b"", Until.SYNCED))
                if self._disk_error is None or len(self._queued) > 1:
                    self._settle()
                    with suppress(StoreUnavailable):  # it only makes the next opening quick
                        self._main.get().call("flush")
            finally:
                self._main.close()
                if self._connection:
                    self._connection.close()
        if self._unreported:
            raise self._unreported.pop()

    def _submit(self, entry: _Entry) -> None:
        with self._turns:
            if self._closed:
                raise closed()
            self._queued.append(entry)
            self._newest = entry
            self._backlog_bytes += len(entry.frame)
            crowded = len(self._queued) + len(self._sent) > BACKLOG or self._backlog_bytes > BACKLOG_BYTES
            if entry.until is Until.SENT and (crowded or self._disk_error):
                entry.until = Until.APPLIED
            if entry.until is Until.SENT and self._busy:
                return  # it goes when the turn ends
            while self._busy and not entry.done:
                self._turns.wait()
            my_turn = not entry.done
            self._busy |= my_turn
        if my_turn:
            try:
                if entry.until is not Until.SENT:
                    self._settle()
            finally:
                self._end_turn()
        if entry.error and entry.until is not Until.SENT:
            raise entry.error

    @contextmanager
    def _turn(self) -> Iterator[None]:
        with self._turns:
            self._turns.wait_for(lambda: not self._busy)
            self._busy = True
        try:
            yield
        finally:
            self._end_turn()

    def _end_turn(self) -> None:
        """Pass on what is queued, if the worker is well. If it is not, the next `_settle` deals with that."""
        sendable = self._worker is not None and self._worker.alive and not self._disk_error
        while True:
            try:
                if sendable and self._queued:
                    with self._exchange() as connection:
                        connection.send_frames(self._take_queued())
            except BaseException as error:
                with self._turns:
                    self._busy = False
                    self._turns.notify_all()
                if isinstance(error, Lost):
                    return
                raise
            with self._turns:
                if not (sendable and self._queued):
                    self._busy = False
                    self._turns.notify_all()
                    return

    def _take_queued(self) -> bytes:
        entries = [self._queued.popleft() for _ in range(len(self._queued))]
        self._sent += entries
        return b"".join([entry.frame for entry in entries])

    def _settle(self, *, always: bool = True) -> None:
        """Have every commit acknowledged, through as many restarts as that takes."""
        faults = 0
        try:
            for _ in range(ATTEMPTS):
                try:
                    self._connect()
                    if always or self._queued or self._sent:
                        self._settle_once()
                    return
                except Lost as lost:
                    faults += lost.fault is not None
                    if lost.fault and faults > 1 and self._sent:  # only its size can make a commit kill
                        largest = max(self._sent, key=lambda entry: len(entry.frame))
                        self._sent.remove(largest)
                        self._finish([largest], {largest: lost.fault})
            raise Lost(None)
        except StoreUnavailable as error:
            # Those who wait hear of it. The others were told nothing, so their commits stay in line.
            self._take_queued()
            waiting = [entry for entry in self._sent if entry.until is not Until.SENT]
            self._sent = [entry for entry in self._sent if entry.until is Until.SENT]
            self._finish(waiting, dict.fromkeys(waiting, error))
            if self._worker and not self._disk_error:
                self._worker.stop()  # what is in line no longer matches what it has been sent
            raise

    def _settle_once(self) -> None:
        frames = self._take_queued()
        sync = any(entry.until is Until.SYNCED for entry in self._sent)
        with self._exchange() as connection:
            connection.send_frames(frames + _SETTLE[sync])
            rejected = connection.reply()
        entries, self._sent = self._sent, []
        commits = [entry for entry in entries if entry.frame]
        self.history_version += bool(commits)
        self._finish(entries, {commits[position]: error for position, error in rejected})

    def _finish(self, entries: list[_Entry], errors: dict[_Entry, KGAgentError]) -> None:
        with self._turns:
            for entry in entries:
                entry.error = errors.get(entry)
                entry.done = True
                self._backlog_bytes -= len(entry.frame)
                if entry.error and entry.until is Until.SENT:
                    self._unreported.append(entry.error)
            self._turns.notify_all()

    def _change(self, request: bytes, limit_s: float | None, progress: Progress | None) -> Change | None:
        for attempt in range(ATTEMPTS):
            if self._closed:
                raise closed()
            self._settle(always=False)
            assert self._worker
            worker, before = self._worker, self.last.number
            self._change_began = min(self._change_began, time.monotonic())
            try:
                worker.writing = True
                with self._exchange() as connection:
                    connection.send_frames(request)
                    change: Change | None = connection.reply(limit_s, progress)
                self.last = change or self.last
                return change
            except (Lost, Late) as error:
                worker.writing = False
                self._settle(always=False)
                if self.last.number > before:
                    return self.last
                # A runaway read may have been the cause, so a change is only blamed once it has run alone.
                if isinstance(error, Late) and (attempt or worker.condemned_at == math.inf):
                    raise
                if isinstance(error, Lost) and error.fault and attempt:
                    raise error.fault from None
                self.retrying = True
            finally:
                worker.writing = False
        raise Lost(None)

    def _connect(self) -> None:
        if self._disk_error:
            if time.monotonic() < self._retry_disk_at or shutil.disk_usage(self._folder).free < ROOM_BYTES:
                raise StoreUnavailable(str(self._disk_error))
            self._retry_disk_at = time.monotonic() + 1
        if self._worker and (self._disk_error or self._worker.condemned_at < math.inf):
            self._worker.stop()  # after a disk error, the engine only writes again once it is reopened
        worker = self._main.get()
        if worker is self._worker:
            return
        if self._connection:
            self._connection.close()
        with worker.borrow():
            self._connection = worker.connections.take()
        self._worker, self._disk_error = worker, None
        self._queued.extendleft(reversed(self._sent))
        self._sent = []
        with self._exchange() as connection:
            self.last = connection.call("begin_writing")

    @contextmanager
    def _exchange(self) -> Iterator[Connection]:
        """Use the connection. If an exchange is broken off, only a kill says where it stands."""
        assert self._worker and self._connection
        try:
            yield self._connection
        except Gone:
            self._worker.stop()
            raise Lost(self._worker.fault) from None
        except BaseException as error:
            if self._connection.closed or not isinstance(error, KGAgentError):
                self._worker.stop()
            elif isinstance(error, StoreUnavailable):
                self._disk_error = error
            raise
