"""What we rely on in RocksDB's directory."""

import os
import threading
from contextlib import suppress
from pathlib import Path

sync_data = getattr(os, "fdatasync", os.fsync)


class WriteAheadLog:
    """The engine appends each commit to the newest `*.log` without syncing it, and its own flush is slow."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._newest = -1
        self._lock = threading.Lock()

    def sync(self) -> None:
        with self._lock:
            names = {int(name[:-4]): name for name in os.listdir(self._directory) if name.endswith(".log")}
            # The engine may have moved to a new log since the commit, so older ones count until synced.
            for number in sorted(number for number in names if number >= self._newest):
                with suppress(FileNotFoundError):  # a log is deleted only once its commits are in tables
                    sync_path(os.path.join(self._directory, names[number]))
                if number > self._newest:
                    sync_path(self._directory)
                    self._newest = number


def remove_unfinished_loads(directory: Path) -> None:
    """A killed bulk load leaves the table files that it had not yet added."""
    for table in directory.glob("bulk-*.sst"):
        table.unlink()


def sync_path(path: str | Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        sync_data(descriptor)
    finally:
        os.close(descriptor)
