"""Who is working on a run or a session: one thread of one process at a time, and never a dead one."""

import fcntl
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from kgagent.history.rdf import digest

_lock = threading.Lock()
_taken: set[tuple[object, str]] = set()


@cache  # closing any descriptor of a file drops all of the process's locks on it, so keep one for good
def _descriptor(path: Path, inode: int) -> int:
    return os.open(path, os.O_RDWR)


class Claims:
    """A claim is a lock on one byte of a file in the data folder, at an offset given by the IRI."""

    def __init__(self, folder: Path | None) -> None:
        self._file: int | None = None
        if folder:
            path = folder.resolve() / "runs.lock"
            if not path.exists():
                path.touch(0o600)
            self._file = _descriptor(path, path.stat().st_ino)
        self._realm = self._file or self

    def take(self, iri: str) -> bool:
        with _lock:
            if (self._realm, iri) in _taken:
                return False
            try:
                self._lockf(iri, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError, PermissionError:
                return False
            _taken.add((self._realm, iri))
            return True

    def release(self, iri: str) -> None:
        with _lock:
            self._lockf(iri, fcntl.LOCK_UN)
            _taken.remove((self._realm, iri))

    @contextmanager
    def holding(
        self, iri: str, wait_s: float = 0, check: Callable[[], None] = lambda: None
    ) -> Iterator[bool]:
        """Gives whether the claim was had in time."""
        deadline = time.monotonic() + wait_s
        while not (taken := self.take(iri)) and time.monotonic() < deadline:
            check()
            time.sleep(0.01)
        try:
            yield taken
        finally:
            if taken:
                self.release(iri)

    def _lockf(self, iri: str, operation: int) -> None:
        if self._file is not None:
            fcntl.lockf(self._file, operation, 1, int(digest(iri)[:15], 16))
