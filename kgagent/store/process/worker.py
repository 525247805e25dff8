"""A child process as its parent sees it: started, watched and killed."""

import itertools
import math
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from kgagent.errors import BadInput, KGAgentError, StoreUnavailable, Superseded, TooLarge
from kgagent.store.base import Options
from kgagent.store.process import layout, wire
from kgagent.store.process.forks import unshared
from kgagent.store.process.wire import Connection, Gone, Late

ATTEMPTS = 5  # for a request whose worker keeps being killed
SPARE_WRITE_S = 60  # how long a runaway query lives on so that someone else's write can finish
STUCK_S = 1  # how long one request may keep a shared worker from all others, as the engine's parser can
ROOM_BYTES = 4 << 20  # the free space at which writing is tried again after a disk error
_CHECK_EVERY_S = 0.05

# Stands in for the package's `__init__`, so that the child imports the store alone, and this very copy of it.
_BOOT = """\
import sys, types
_, listener, package, *path = sys.argv
sys.path += path
sys.modules["kgagent"] = types.ModuleType("kgagent")
sys.modules["kgagent"].__path__ = [package]
from kgagent.store.process.child import main
main(int(listener))
"""

# The child ends itself when its parent dies, but cannot while the engine's parser holds the interpreter lock.
_UNDERTAKER = "trap '' INT TERM HUP; read line; sleep 2; kill -9 0"

_numbers = itertools.count()


class Lost(StoreUnavailable):
    """A worker died during a request. `fault` is the error for the request that caused it, if one did."""

    def __init__(self, fault: KGAgentError | None) -> None:
        super().__init__("The store's process was restarted during the request; send it again.")
        self.fault = fault


def closed() -> StoreUnavailable:
    return StoreUnavailable("The store is closed; open it again.")


class Worker:
    def __init__(self, folder: Path, options: Options, *, capped: bool = True) -> None:
        self.alive = True
        self.capped = capped
        self.changing = False  # whether a change is under way, which a kill would waste
        self.condemned_at = math.inf
        self.fault: KGAgentError | None = None
        self.disk_error: StoreUnavailable | None = None  # after which the engine must be reopened to write
        self._memory_mb = options.memory_mb
        self._stopping = threading.Lock()
        self._sharers: set[Connection] = set()
        self._ping: Connection | None = None
        self._pinged_at = math.inf
        self._address = folder / layout.RUN / f"worker-{next(_numbers)}"
        self.connections = wire.Pool(self._address)
        with layout.usable(folder):
            self._spawn()
        self._scratch = layout.scratch(folder, self._process.pid)
        wire.start_thread(self._watch)

    @contextmanager
    def borrow(self) -> Iterator[Connection]:
        """A connection for one request. Work that the caller walks away from is stopped."""
        try:
            with self.connections.borrow() as connection:
                yield connection
        except Gone:
            self.stop()
            raise Lost(self.fault) from None
        except KGAgentError:
            raise
        except BaseException:
            self.condemn()
            raise

    @contextmanager
    def share(self) -> Iterator[Connection]:
        """Like `borrow`, for one read among others, which is not to blame for time that they took."""
        with self.borrow() as connection:
            self._sharers.add(connection)
            try:
                yield connection
            except Late:
                if time.monotonic() < self._pinged_at + 2 * _CHECK_EVERY_S:
                    raise
                self.condemn()
                connection.close()
                raise Lost(None) from None
            finally:
                self._sharers.discard(connection)

    @contextmanager
    def change(self) -> Iterator[Connection]:
        """Like `borrow`, for a write to the user's graphs."""
        if self.condemned_at < math.inf:
            self.stop()
        try:
            self.changing = True
            with self.writing(), self.connections.borrow() as connection:
                try:
                    yield connection
                finally:
                    if connection.closed:  # its progress callback gave up
                        self.stop()
        finally:
            self.changing = False

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Around an exchange that writes. If it is broken off, only a kill says where it stands."""
        try:
            yield
        except Gone:
            self.stop()
            raise Lost(self.fault) from None
        except StoreUnavailable as error:
            if not isinstance(error, Superseded):
                self.disk_error = error
            raise
        except KGAgentError:
            raise
        except BaseException:
            self.stop()
            raise

    def call(self, *request: Any) -> Any:
        with self.borrow() as connection:
            return connection.call(*request)

    def condemn(self) -> None:
        """Kill the process as soon as it is not in the middle of a change."""
        self.condemned_at = min(self.condemned_at, time.monotonic())
        if not self.changing:
            self.stop()

    def stop(self, fault: KGAgentError | None = None) -> None:
        with self._stopping:
            if self._lifeline.closed:
                return
            self.alive = False
            with suppress(ProcessLookupError, PermissionError):  # macOS refuses a group of the dead
                os.killpg(self._process.pid, signal.SIGKILL)
            self._undertaker.wait()
            if self._process.wait() not in (0, -signal.SIGKILL):
                fault = BadInput("The request crashed the store's engine; make it shorter or less nested.")
            self.fault = fault
            self._lifeline.close()
            self.connections.close()
            self._address.unlink(missing_ok=True)
            shutil.rmtree(self._scratch, ignore_errors=True)

    def _spawn(self) -> None:
        watched, held = os.pipe()
        self._lifeline = unshared(os.fdopen(held, "wb", buffering=0))
        package = Path(__file__).parents[2]
        with os.fdopen(watched, "rb") as stdin, wire.listen(self._address) as listener:
            path = [os.path.abspath(entry) for entry in sys.path]
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-S", "-c", _BOOT, str(listener.fileno()), package, *path],
                stdin=stdin,
                stdout=subprocess.DEVNULL,
                pass_fds=[listener.fileno()],
                process_group=0,  # which the terminal's Ctrl-C does not reach
            )
            self._undertaker = subprocess.Popen(
                ["/bin/sh", "-c", _UNDERTAKER],
                stdin=stdin,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env={"PATH": os.defpath},
                process_group=self._process.pid,
            )

    def _watch(self) -> None:
        with suppress(psutil.Error, Gone):
            process = psutil.Process(self._process.pid)
            while self.alive and self._process.poll() is None:
                if self.capped and process.memory_info().rss > self._memory_mb << 20:
                    self.stop(
                        TooLarge(
                            f"The request passed the memory cap of {self._memory_mb} MB; "
                            "narrow or split it, or raise the cap."
                        )
                    )
                if self._stuck_s() > STUCK_S and self._sharers and not self.changing:
                    self.condemn()
                if time.monotonic() > self.condemned_at + (SPARE_WRITE_S if self.changing else 0):
                    break
                time.sleep(_CHECK_EVERY_S)
        self.stop()
        if self._ping:
            self._ping.close()

    def _stuck_s(self) -> float:
        """For how long a ping has gone unanswered. Never waits."""
        if self._ping and self._ping.has_news(0):
            self._ping.reply()
            self._pinged_at = math.inf
        if self._sharers and self._pinged_at == math.inf:
            with suppress(StoreUnavailable):
                self._ping = self._ping or self.connections.take()
                self._ping.send("ping")
                self._pinged_at = time.monotonic()
        return time.monotonic() - self._pinged_at


class MainWorker:
    """The one worker that has the folder open for writing, started again whenever it has died."""

    def __init__(self, folder: Path, options: Options) -> None:
        self._folder = folder
        self._options = options
        self._starting = threading.Lock()
        self._closed = False
        self._worker: Worker | None = None
        self._retry_disk_at = 0.0
        self.starts = 0

    def get(self) -> Worker:
        if (worker := self._worker) and worker.alive:
            return worker
        with self._starting:
            for _ in range(ATTEMPTS):
                if self._closed:
                    raise closed()
                if self._worker and self._worker.alive:
                    return self._worker
                with suppress(Lost):
                    self._worker = self._start()
            raise StoreUnavailable(f"The process for {self._folder} ends as it starts; see its error output.")

    def writable(self) -> Worker:
        worker = self.get()
        if not worker.disk_error:
            return worker
        if time.monotonic() < self._retry_disk_at or shutil.disk_usage(self._folder).free < ROOM_BYTES:
            raise StoreUnavailable(str(worker.disk_error))
        self._retry_disk_at = time.monotonic() + 1
        worker.stop()
        return self.get()

    def close(self) -> None:
        with self._starting:
            self._closed = True
            if self._worker:
                self._worker.stop()

    def _start(self) -> Worker:
        worker = Worker(self._folder, self._options, capped=False)  # replaying the log must be allowed to end
        try:
            worker.call("open", self._folder, self._options)
        except BaseException:
            worker.stop()
            raise
        worker.capped = True
        self.starts += 1
        return worker
