"""A quick way to disk for commits that only insert, such as the steps before a side effect.

Syncing the engine's log means waiting for the worker to apply the commits, and for the file system to grow
that log. Here they are written over zeros and synced while the worker carries on. The next holder inserts
them again, which is harmless because this file is emptied before anything is removed from the history.
"""

import os
import struct
import threading
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from kgagent.store.disk import sync_data, sync_path

SIZE = 1 << 20
_HEAD = struct.Struct("<II")  # a record's length and checksum


class Redo:
    def __init__(self, path: Path, sync_engine: Callable[[], None]) -> None:
        self._path, self._sync_engine = path, sync_engine
        self._file = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        self._has_room = False  # until it is filled with zeros
        self._used = 0
        self._lock = threading.RLock()
        self._tail: deque[str | None] = deque()  # commits not yet on disk; None is one that cannot go here
        self._tail_chars = self._dropped = self._secured = 0
        self._securing = threading.Lock()

    def recover(self, insert: Callable[[str], None]) -> None:
        """Put in what the last holder had acknowledged."""
        content = self._path.read_bytes()
        for text in _records(content):
            insert(text)
        if content.strip(b"\0"):
            self._used = len(content)
            self.empty()

    def note(self, inserted: str | None) -> int:
        """Call once a commit is in line, with its triples or None if it does more. Gives the count so far."""
        with self._lock:
            if inserted is None or self._tail_chars + len(inserted) > SIZE // 4:
                self._drop(len(self._tail))
                inserted = None
            self._tail.append(inserted)
            self._tail_chars += len(inserted or "")
            return self._dropped + len(self._tail)

    def before_removal(self) -> None:
        with self._lock:
            self.empty()
            self.note(None)

    def secure(self, count: int) -> None:
        """Put the first `count` commits on disk. One caller's sync serves all those who wait behind it."""
        with self._securing:  # they wake one by one; hundreds at once would fight over the interpreter
            if count > self._secured and not self._cover():
                self.sync()

    def _cover(self) -> bool:
        """Put the commits so far on disk. False if that takes a sync of the engine."""
        with self._lock:
            if self._tail and self._tail[0] is None:
                return False
            text = "\n".join(filter(None, self._tail)).encode(errors="surrogatepass")
            record = _HEAD.pack(len(text), zlib.crc32(text)) + text
            if self._used + len(record) > SIZE:
                self.empty()
            elif text:
                try:
                    self._write(record)
                except OSError:
                    return False
                self._drop(len(self._tail))
                self._secured = self._dropped
            return True

    def sync(self) -> None:
        with self.syncing():
            self._sync_engine()

    @contextmanager
    def syncing(self) -> Iterator[None]:
        """Around a sync of the engine, which puts every commit so far on disk."""
        with self._lock:
            through = self._dropped + len(self._tail)
        yield
        with self._lock:
            self._drop(through - self._dropped)
            self._secured = max(self._secured, through)

    def empty(self) -> None:
        with self._lock:
            if self._used:
                self.sync()
                os.pwrite(self._file, bytes(self._used), 0)
                sync_data(self._file)
                self._used = 0

    def close(self) -> None:
        with self._lock:
            if self._file >= 0:
                os.close(self._file)
                self._file = -1

    def _write(self, record: bytes) -> None:
        if not self._has_room:
            if os.pwrite(self._file, bytes(SIZE), 0) < SIZE:
                raise OSError("the disk is full")
            sync_path(self._path.parent)
            self._has_room = True
        start, self._used = self._used, self._used + len(record)
        try:
            os.pwrite(self._file, record, start)
            sync_data(self._file)
        except OSError:
            self._used = SIZE  # no record after a broken one would be read
            raise

    def _drop(self, count: int) -> None:
        for _ in range(count):
            self._tail_chars -= len(self._tail.popleft() or "")
            self._dropped += 1


def _records(content: bytes) -> Iterator[str]:
    """Up to the zeros, or to a record that a crash tore, and that was never acknowledged."""
    start = 0
    while start + _HEAD.size <= len(content):
        length, checksum = _HEAD.unpack_from(content, start)
        text = content[start + _HEAD.size : (start := start + _HEAD.size + length)]
        if not length or zlib.crc32(text) != checksum:
            return
        yield text.decode(errors="surrogatepass")
