"""The line of history commits to the main worker.

It has no thread. Callers queue their commits and take turns on one connection, and whoever has the turn sends
and settles everyone's. So a lone caller talks to the worker directly, and concurrent ones share a sync.
"""

import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from kgagent.errors import BadInput, KGAgentError, StoreUnavailable
from kgagent.store.base import Commit, Until
from kgagent.store.process import wire
from kgagent.store.process.redo import Redo
from kgagent.store.process.wire import Connection
from kgagent.store.process.worker import ATTEMPTS, Lost, MainWorker, Worker, closed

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
        self._turns = threading.Condition(threading.Lock())
        self._busy = False
        self._closed = False
        self._queued: deque[_Entry] = deque()
        self._sent: list[_Entry] = []  # and not yet acknowledged
        self._backlog_bytes = 0
        self._unreported: deque[KGAgentError] = deque(maxlen=1)  # from commits that nobody waited for
        self._connect(main.get())
        self._redo = Redo(redo, lambda: self._submit(_Entry(b"", Until.SYNCED)))
        self._redo.recover(self._insert_again)

    def commit(self, commit: Commit, until: Until) -> None:
        frame = wire.frame("commit", commit)
        if not commit.only_inserts:
            self._redo.before_removal()
        if until is Until.SYNCED and (self._must_wait() or not commit.only_inserts):
            with self._redo.syncing():
                self._submit(_Entry(frame, until))
        else:
            self._submit(_Entry(frame, Until.SENT if until is Until.SYNCED else until))
            count = self._redo.note(commit.insert if commit.only_inserts else None)
            if until is Until.SYNCED:
                self._redo.secure(count)
        if self._unreported:
            with suppress(IndexError):
                raise self._unreported.pop()

    def before_removal(self) -> None:
        """Call before anything is taken out of the history by another way than `commit`."""
        self._redo.before_removal()

    def catch_up(self) -> None:
        """Wait until the commits so far are applied."""
        if self._backlog_bytes:
            self._submit(_Entry(b"", Until.APPLIED))

    def sync(self) -> None:
        """Wait until every write so far, of any kind, is on disk."""
        self._redo.sync()

    def close(self) -> None:
        """Raises if a commit is lost that its caller took for sent."""
        try:
            if self._backlog_bytes or not self._worker.disk_error:
                self._redo.empty()
                self._submit(_Entry(b"", Until.SYNCED), last=True)
        finally:
            self._closed = True
            self._connection.close()
            self._redo.close()
        if self._unreported:
            raise self._unreported.pop()

    def _insert_again(self, triples: str) -> None:
        try:
            self._submit(_Entry(wire.frame("commit", Commit(triples)), Until.APPLIED))
        except BadInput as error:
            wire.log.error("Commits that the store had rejected before its last stop are left out: %s", error)

    def _submit(self, entry: _Entry, *, last: bool = False) -> None:
        with self._turns:
            if self._closed:
                raise closed()
            self._closed = last
            self._queued.append(entry)
            self._backlog_bytes += len(entry.frame)
            if entry.until is Until.SENT and self._must_wait():
                entry.until = Until.APPLIED
            waits = entry.until is not Until.SENT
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
                    self._connection.send_frames(frames)
        except BaseException:
            with self._turns:
                self._busy = False
                self._turns.notify_all()
            raise

    def _take_queued(self) -> bytes:
        entries = [self._queued.popleft() for _ in range(len(self._queued))]
        self._sent += entries
        return b"".join([entry.frame for entry in entries])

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
            self._take_queued()
            self._fail([entry for entry in self._sent if entry.until is not Until.SENT], error)

    def _settle_once(self) -> None:
        if (worker := self._main.writable()) is not self._worker:
            self._connection.close()
            self._connect(worker)
        frames = self._take_queued()
        sync = any(entry.until is Until.SYNCED for entry in self._sent)
        with self._worker.writing():
            self._connection.send_frames(frames + _SETTLE[sync])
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
