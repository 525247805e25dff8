"""The line of history commits to the main worker.

It has no thread. Callers queue their commits and take turns on one connection, and whoever has the turn sends
and settles everyone's. So a lone caller talks to the worker directly, and concurrent ones share a sync.
A commit that is in the redo file waits here for others, or for a read, since waking the worker is costly.
"""

import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from kgagent.errors import KGAgentError, StoreUnavailable
from kgagent.store.base import Commit, Load, Until, Update
from kgagent.store.process import wire
from kgagent.store.process.changes import Write
from kgagent.store.process.redo import Redo
from kgagent.store.process.wire import Connection
from kgagent.store.process.worker import ATTEMPTS, Lost, MainWorker, Worker, closed

BATCH_BYTES = 8 << 10  # of commits that are sent together
BACKLOG = 1000  # unacknowledged commits, past which even `Until.SENT` waits
BACKLOG_BYTES = 16 << 20
_HARMLESS_BYTES = 1 << 20  # a smaller commit is never what killed a worker

_SETTLE = {sync: wire.frame("settle", sync) for sync in (False, True)}


@dataclass(eq=False, slots=True)
class _Entry:
    frame: bytes  # empty for a caller that only waits
    until: Until
    done: bool = False
    error: KGAgentError | None = None


class Writer:
    _worker: Worker
    _connection: Connection

    def __init__(self, main: MainWorker, redo: Path) -> None:
        self.version = 0  # grows whenever commits are acknowledged
        self._main = main
        self._order = threading.Lock()  # keeps the redo file in the line's order
        self._turns = threading.Condition(threading.Lock())
        self._busy = False
        self._closed = False
        self._queued: deque[_Entry] = deque()
        self._sent: list[_Entry] = []  # and not yet acknowledged
        self._queued_bytes = self._backlog_bytes = 0
        self._unreported: deque[KGAgentError] = deque(maxlen=1)  # from commits that nobody waited for
        self._connect(main.get())
        self._redo = Redo(redo, self._sync_engine)
        self._redo.recover(lambda commit: self._line_up(_Entry(wire.frame("commit", commit), Until.SENT)))
        if self._unreported:
            wire.log.error("A commit from before the last stop is left out: %s", self._unreported.pop())

    def commit(self, commit: Commit, until: Until) -> None:
        entry = _Entry(wire.frame("commit", commit), until)
        with self._order:
            is_logged = self._redo.append(commit, is_hurried=until is not Until.APPLIED)
            if is_logged and until is Until.SYNCED:
                entry.until = Until.SENT
            self._line_up(entry)
        if not is_logged or entry.until is not Until.SENT or self._queued_bytes > BATCH_BYTES:
            self._deliver(entry)
        if is_logged and until is Until.SYNCED:
            self._redo.secure()
        if self._unreported:
            with suppress(IndexError):
                raise self._unreported.pop()

    def make_way(self, write: Write) -> None:
        """Call before and after a write that reaches the history by another way than `commit`."""
        if isinstance(write, Update):
            return
        inserted = write.record if isinstance(write, Load) else write.insert
        removes = isinstance(write, Commit) and (write.unset or write.erase or write.sweep)
        with self._order:
            if removes or self._redo.could_undo(inserted):
                self._redo.empty()

    def catch_up(self) -> None:
        """Wait until the commits so far are applied."""
        if self._backlog_bytes:
            self._deliver(self._line_up(_Entry(b"", Until.APPLIED)))

    def sync(self) -> None:
        """Wait until every write so far, of any kind, is on disk."""
        self._sync_engine()
        self._redo.secure_after_removals()

    def _sync_engine(self) -> None:
        self._deliver(self._line_up(_Entry(b"", Until.SYNCED)))

    def close(self) -> None:
        """Raises if the engine may lack a commit that its caller took for sent."""
        with self._order:
            try:
                if self._backlog_bytes or not self._worker.disk_error:
                    self._sync_engine()
                    self._redo.empty()
            finally:
                self._closed = True
                self._connection.close()
                self._redo.close()
        if self._unreported:
            raise self._unreported.pop()

    def _line_up(self, entry: _Entry) -> _Entry:
        with self._turns:
            if self._closed:
                raise closed()
            self._queued.append(entry)
            self._queued_bytes += len(entry.frame)
            self._backlog_bytes += len(entry.frame)
            if entry.until is Until.SENT and self._must_wait():
                entry.until = Until.APPLIED
        return entry

    def _deliver(self, entry: _Entry) -> None:
        waits = entry.until is not Until.SENT
        with self._turns:
            while waits and self._busy and not entry.done:
                self._turns.wait()
            my_turn = not (self._busy or entry.done)
            self._busy |= my_turn
        if my_turn:
            try:
                if waits:
                    self._settle()
            finally:
                self._end_turn()
        if waits and entry.error:
            raise entry.error

    def _must_wait(self) -> bool:
        crowded = len(self._queued) + len(self._sent) > BACKLOG or self._backlog_bytes > BACKLOG_BYTES
        return crowded or self._worker.disk_error is not None or not self._worker.alive

    def _end_turn(self) -> None:
        """Send what is queued, since those who found the turn taken have not stayed to do so."""
        try:
            while True:
                with self._turns:
                    if not self._queued:
                        self._busy = False
                        self._turns.notify_all()
                        return
                    frames = self._take_queued()
                with suppress(Lost), self._worker.writing():  # the next `_settle` sends them again
                    self._send(frames)
        except BaseException:
            with self._turns:
                self._busy = False
                self._turns.notify_all()
            raise

    def _take_queued(self) -> bytes:
        entries = [self._queued.popleft() for _ in range(len(self._queued))]
        self._sent += entries
        self._queued_bytes = 0
        return b"".join([entry.frame for entry in entries])

    def _send(self, frames: bytes) -> None:
        self._redo.secure_removals()
        self._connection.send_frames(frames)

    def _settle(self) -> None:
        """Have every commit acknowledged, through as many restarts as that takes."""
        try:
            for attempt in range(ATTEMPTS):
                try:
                    return self._settle_once()
                except Lost as lost:
                    large = [entry for entry in self._sent if len(entry.frame) > _HARMLESS_BYTES]
                    if lost.fault and attempt and large:
                        self._fail([max(large, key=lambda entry: len(entry.frame))], lost.fault)
            raise Lost(None)
        except StoreUnavailable as error:
            if not self._worker.disk_error:
                self._worker.stop()  # the line is about to differ from what it was sent
            # Those who wait hear of it. The others were told nothing, so their commits stay in line.
            self._redo.is_spoilt = True  # so that what is refused does not come back after a crash
            self._take_queued()
            self._fail([entry for entry in self._sent if entry.until is not Until.SENT], error)

    def _settle_once(self) -> None:
        if (worker := self._main.writable()) is not self._worker:
            self._connection.close()
            self._connect(worker)
        frames = self._take_queued()
        sync = any(entry.until is Until.SYNCED for entry in self._sent)
        with self._worker.writing():
            self._send(frames + _SETTLE[sync])
            rejected = self._connection.reply()
        commits = [entry for entry in self._sent if entry.frame]
        self.version += bool(commits)
        for position, error in rejected:
            self._fail([commits[position]], error)
        entries, self._sent = self._sent, []
        self._finish(entries)

    def _fail(self, entries: list[_Entry], error: KGAgentError) -> None:
        for entry in entries:
            self._sent.remove(entry)
            entry.error = error
            if entry.until is Until.SENT:
                self._unreported.append(error)
        self._finish(entries)

    def _finish(self, entries: list[_Entry]) -> None:
        with self._turns:
            for entry in entries:
                entry.done = True
                self._backlog_bytes -= len(entry.frame)

    def _connect(self, worker: Worker) -> None:
        with worker.writing():
            self._connection = worker.connections.take()
            self._connection.call("begin_commits")
        self._worker = worker
        self._queued.extendleft(reversed(self._sent))
        self._sent = []
