"""A write-ahead file for history commits, so that a run never waits for the engine.

A commit is written here at once, over zeros, which is the quickest thing to sync. The engine gets it later,
with others. After a crash the next holder applies the whole file again, in order. That gives the right result
however much of it the engine already had, under three rules: each commit in it is plain, one that removes
anything is on disk here before the engine has it, and the file is emptied before a write that it could undo.
"""

import json
import os
import struct
import threading
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

from kgagent.store.base import Commit
from kgagent.store.disk import sync_data, sync_path
from kgagent.store.failures import translated

SIZE = 1 << 20
_HEAD = struct.Struct("<II")  # a record's length and checksum


class Redo:
    """`append` and `empty` are for one thread at a time."""

    def __init__(self, path: Path, sync_engine: Callable[[], None]) -> None:
        self._path, self._sync_engine = path, sync_engine
        self._file = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        self._has_room = False  # until it is filled with zeros
        self._is_bypassed = False  # whether the engine has unsynced commits that are not in the file
        self.is_spoilt = False  # whether it must be emptied before it takes any more
        self._used = 0
        self._unset: set[str] = set()  # the predicates that commits in the file take out
        self._appended = self._last_removal = self._secured = 0  # counts of commits
        self._securing = threading.Lock()

    def recover(self, apply: Callable[[Commit], object]) -> None:
        """Apply what the last holder had acknowledged."""
        content = self._path.read_bytes()
        for commit in _commits(content):
            apply(commit)
        if content.strip(b"\0"):
            self._used = len(content)
            self.empty()

    def append(self, commit: Commit, *, is_hurried: bool) -> bool:
        """False if the commit must reach the disk through the engine.

        After such a commit it takes a sync of the engine to come back, which only one in a hurry is worth.
        """
        if commit.is_plain and (is_hurried or not self._is_bypassed) and self._write(_record(commit)):
            self._appended += 1
            if commit.unset:
                self._last_removal = self._appended
                self._unset.update(predicate for _, predicate in commit.unset)
            return True
        self.empty()
        self._is_bypassed = True
        return False

    def could_undo(self, inserted: str) -> bool:
        return self.is_spoilt or any(predicate in inserted for predicate in self._unset)

    def secure(self) -> None:
        """Put the commits so far on disk. One caller's sync serves all those who wait behind it."""
        wanted = self._appended
        with self._securing:  # they wake one by one; hundreds at once would fight over the interpreter
            if wanted > self._secured:
                covered = self._appended
                with translated():
                    sync_data(self._file)
                self._secured = covered

    def secure_removals(self) -> None:
        if self._last_removal > self._secured:
            self.secure()

    def secure_after_removals(self) -> None:
        """Or a removal could be applied again without a later commit that puts the same back."""
        if self._unset:
            self.secure()

    def empty(self) -> None:
        if self._used:
            self.is_spoilt = True  # until this is done
            self._sync_engine()
            self._secured = self._appended
            with translated():
                for size in (_HEAD.size, self._used):  # the head first, so that a crash leaves all or nothing
                    os.pwrite(self._file, bytes(size), 0)
                    sync_data(self._file)
            self._used = 0
            self._unset.clear()
        self.is_spoilt = False

    def close(self) -> None:
        with self._securing:
            if self._file >= 0:
                os.close(self._file)
                self._file = -1

    def _write(self, record: bytes) -> bool:
        if len(record) > SIZE:
            return False
        if self._is_bypassed:
            self._sync_engine()
            self._is_bypassed = False
        if self.is_spoilt or self._used + len(record) > SIZE:
            self.empty()
        try:
            if not self._has_room:
                if os.pwrite(self._file, bytes(SIZE), 0) < SIZE:
                    return False
                sync_path(self._path.parent)
                self._has_room = True
            start, self._used = self._used, SIZE  # no record after a broken one would be read
            if os.pwrite(self._file, record, start) < len(record):
                return False
        except OSError:
            return False
        self._used = start + len(record)
        return True


def _record(commit: Commit) -> bytes:
    """N-Triples, after a comment that lists what to take out first."""
    text = f"#{json.dumps(commit.unset)}\n{commit.insert}" if commit.unset else f"\n{commit.insert}"
    body = text.encode(errors="surrogatepass")
    return _HEAD.pack(len(body), zlib.crc32(body)) + body


def _commits(content: bytes) -> Iterator[Commit]:
    """Up to the zeros, or to a record that a crash tore, and that was never said to be synced."""
    start = 0
    while start + _HEAD.size <= len(content):
        length, checksum = _HEAD.unpack_from(content, start)
        body = content[start + _HEAD.size : (start := start + _HEAD.size + length)]
        if not length or zlib.crc32(body) != checksum:
            return
        text = body.decode(errors="surrogatepass")
        unset = json.loads(text[1 : text.index("\n")]) if text[0] == "#" else ()
        yield Commit(text, tuple(map(tuple, unset)))
