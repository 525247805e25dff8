"""What is where in a data folder, and its locks."""

import fcntl
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

from kgagent.errors import BadInput, StoreUnavailable
from kgagent.store.process.forks import unshared

VERSION = 1

FORMAT = "kgagent-format"
GRAPH = "graph"  # the engine's own files
LOCKS = "locks"
CLAIMS = "claims"
REDO = "redo"  # commits that were acknowledged before the engine had synced them
SEARCH = "search"  # an index, which can be rebuilt
RUN = "run"  # sockets, checkpoints and scratch copies, which each new holder throws away

_LEFT_BY_THE_SYSTEM = {".DS_Store", "lost+found"}


class Lock:
    """Held until it is closed or its process dies."""

    def __init__(self, path: Path, *, wait: bool = False) -> None:
        self._file = unshared(path.open("ab", buffering=0))
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except BaseException:
            self._file.close()
            raise

    def close(self) -> None:
        if not self._file.closed:
            fcntl.flock(self._file, fcntl.LOCK_UN)  # a subprocess that is just starting has a copy
            self._file.close()


def try_lock(folder: Path, name: str) -> Lock | None:
    """Take the folder's lock of this name, or None if someone has it. Creates the folder if need be."""
    prepare(folder)
    with usable(folder), _alone(folder):
        return _take(lock_path(folder, name))


def is_locked(folder: Path, name: str) -> bool:
    path = lock_path(folder, name)
    with usable(folder):
        if not path.exists():
            return False
        with _alone(folder):  # so that `try_lock` never meets this probe
            if probe := _take(path):
                probe.close()
            return probe is None


def lock_path(folder: Path, name: str) -> Path:
    return folder / LOCKS / f"{quote(name, safe='')}.lock"


def scratch(folder: Path, pid: int) -> Path:
    """Where a worker keeps its copies for merges."""
    return folder / RUN / f"scratch-{pid}"


def prepare(folder: Path) -> None:
    """Make `folder` a private data folder, unless it holds something else."""
    with usable(folder):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with _alone(folder):
            marker = folder / FORMAT
            version = marker.read_text(errors="replace").strip() if marker.exists() else ""
            if version:
                _check_version(folder, version)
            elif _entries(folder) - {FORMAT}:
                raise BadInput(f"{folder} has other files and is not a data folder; name a new or empty one.")
            if folder.stat().st_mode & 0o077:
                folder.chmod(0o700)
            if not version:
                _mark(folder)
            for name in (LOCKS, CLAIMS):
                (folder / name).mkdir(exist_ok=True)


def back_up(folder: Path, target: Path, checkpoint: Callable[[Path], None]) -> None:
    """Copy `folder`, with the engine's files written by `checkpoint`."""
    with usable(target):
        if target.is_relative_to(folder):
            raise BadInput(f"{target} is inside the data folder; back up to somewhere else.")
        target.mkdir(mode=0o700, parents=True, exist_ok=True)
        if _entries(target):
            raise BadInput(f"{target} is not empty; back up to a new or empty folder.")
        target.chmod(0o700)
        checkpoint(target / GRAPH)
        for name in _entries(folder) - {FORMAT, GRAPH, LOCKS, CLAIMS, RUN, SEARCH, REDO}:
            copy = shutil.copytree if (folder / name).is_dir() else shutil.copy2
            copy(folder / name, target / name)
        _mark(target)  # last, so that half a backup never opens as a whole one


@contextmanager
def usable(folder: Path) -> Iterator[None]:
    """Turn the system's complaints about `folder` into ours."""
    try:
        yield
    except FileExistsError, NotADirectoryError:
        raise BadInput(f"{folder} is a file or lies under one; name a folder.") from None
    except OSError as error:
        raise StoreUnavailable(
            f"Cannot use {folder} ({error.strerror or error}); check its owner and its disk."
        ) from None


def _entries(folder: Path) -> set[str]:
    return set(os.listdir(folder)) - _LEFT_BY_THE_SYSTEM


def _check_version(folder: Path, version: str) -> None:
    if not version.isdecimal():
        raise BadInput(f"{folder / FORMAT} does not hold a format version; restore it from a backup.")
    if int(version) > VERSION:
        raise BadInput(f"{folder} has format {version} and this kgagent reads {VERSION}; upgrade kgagent.")


def _mark(folder: Path) -> None:
    with (folder / FORMAT).open("wb", buffering=0) as marker, _opened(folder) as directory:
        marker.write(b"%d\n" % VERSION)
        os.fsync(marker)
        os.fsync(directory)


def _take(path: Path) -> Lock | None:
    try:
        return Lock(path)
    except BlockingIOError:
        return None


@contextmanager
def _alone(folder: Path) -> Iterator[None]:
    """A short lock on the directory itself, which leaves no file in a folder that is not ours."""
    with _opened(folder) as directory:
        fcntl.flock(directory, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.flock(directory, fcntl.LOCK_UN)


@contextmanager
def _opened(folder: Path) -> Iterator[int]:
    directory = os.open(folder, os.O_RDONLY)
    try:
        yield directory
    finally:
        os.close(directory)
