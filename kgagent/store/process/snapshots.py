"""Reads on a read-only checkpoint, each alone in a worker, so that killing one harms no other."""

import math
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from kgagent.errors import StoreUnavailable
from kgagent.store.base import Options, View
from kgagent.store.process import layout
from kgagent.store.process.wire import Connection
from kgagent.store.process.worker import Lost, Worker, closed

MOST_WORKERS = 16
GROW_AFTER_S = 0.1  # quick reads share a worker; another starts when none has come free for this long
IDLE_S = 60

Version = tuple[int, int]  # of the user's graphs and of the history


@dataclass(eq=False)
class Checkpoint:
    directory: Path
    version: Version
    readers: int = 0


@dataclass(eq=False)
class _Seat:
    worker: Worker | None = None
    opened: Checkpoint | None = None
    left_at: float = 0


class Snapshots:
    def __init__(
        self,
        folder: Path,
        options: Options,
        version: Callable[[], Version],
        save: Callable[[Path, View], None],
    ) -> None:
        self._folder = folder
        self._options = options
        self._version = version
        self._save = save
        self._saving = threading.Lock()
        self._saved = 0
        self._state = threading.Condition()
        self._checkpoints: list[Checkpoint] = []  # the newest last
        self._seats: list[_Seat] = []
        self._free: list[_Seat] = []
        self._grow_at = 0.0
        self._used_at = 0.0
        self._closed = False

    def refresh(self, view: View) -> None:
        """Make sure that the newest checkpoint has every write so far that the reader can see."""
        data, history = self._version()
        sees_history = view in (View.ALL, View.OWN)
        with self._saving:
            with self._state:
                self._used_at = time.monotonic()
                if self._checkpoints:
                    has_data, has_history = self._checkpoints[-1].version
                    if has_data >= data and (has_history >= history or not sees_history):
                        return
            self._saved += 1
            checkpoint = Checkpoint(self._folder / layout.RUN / f"checkpoint-{self._saved}", self._version())
            self._save(checkpoint.directory, view)
            with self._state:
                self._checkpoints.append(checkpoint)
        self._remove_unread(keep=1)

    @contextmanager
    def borrow(self) -> Iterator[Connection]:
        """A connection to a worker that has the newest checkpoint open and serves nobody else."""
        seat, checkpoint = self._sit()
        try:
            with self._ready(seat, checkpoint).borrow() as connection:
                yield connection
        except Lost as lost:
            raise (lost.fault or lost) from None
        finally:
            with self._state:
                checkpoint.readers -= 1
                seat.left_at = self._used_at = time.monotonic()
                if seat.worker and seat.worker.alive:
                    self._free.append(seat)
                else:
                    self._seats.remove(seat)
                self._state.notify()
            self._remove_unread(keep=1)

    def tidy(self) -> None:
        """Give back the memory and the disk space that nobody has used for a while."""
        long_ago = time.monotonic() - IDLE_S
        with self._state:
            idle = [seat for seat in self._free if seat.left_at < long_ago]
            for seat in idle:
                self._free.remove(seat)
                self._seats.remove(seat)
            if not self._seats and self._used_at < long_ago:
                self._remove_unread(keep=0)
        _stop(idle)

    def close(self) -> None:
        with self._state:
            self._closed = True
            self._state.notify_all()
            _stop(self._seats)

    def _sit(self) -> tuple[_Seat, Checkpoint]:
        give_up_at = time.monotonic() + max(self._options.timeout_s, 5)
        with self._state:
            while not self._free and not self._closed:
                now = time.monotonic()
                if not self._seats or (now >= self._grow_at and len(self._seats) < MOST_WORKERS):
                    self._seats.append(_Seat())
                    self._free.append(self._seats[-1])
                elif now > give_up_at:
                    raise StoreUnavailable("The store is busy with long queries and dumps; try again later.")
                else:
                    self._state.wait(GROW_AFTER_S / 2)
            if self._closed:
                raise closed()
            seat, checkpoint = self._free.pop(), self._checkpoints[-1]
            checkpoint.readers += 1
            self._grow_at = time.monotonic() + GROW_AFTER_S if seat.opened is checkpoint else math.inf
            return seat, checkpoint

    def _ready(self, seat: _Seat, checkpoint: Checkpoint) -> Worker:
        if seat.worker and seat.worker.alive and seat.opened is checkpoint:
            return seat.worker
        try:
            if not (seat.worker and seat.worker.alive):
                seat.worker = Worker(self._folder, self._options)
            if self._closed:
                seat.worker.stop()
                raise closed()
            seat.opened = None
            seat.worker.call("open_checkpoint", self._folder, checkpoint.directory, self._options)
            seat.opened = checkpoint
            return seat.worker
        finally:
            self._grow_at = time.monotonic() + GROW_AFTER_S

    def _remove_unread(self, keep: int) -> None:
        with self._state:
            old = self._checkpoints[: len(self._checkpoints) - keep]
            unread = [checkpoint for checkpoint in old if not checkpoint.readers]
            for checkpoint in unread:
                self._checkpoints.remove(checkpoint)
        for checkpoint in unread:
            shutil.rmtree(checkpoint.directory, ignore_errors=True)


def _stop(seats: list[_Seat]) -> None:
    for seat in seats:
        if seat.worker:
            seat.worker.stop()
