"""The store in a data folder, which any number of processes can open at once."""

import os
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from kgagent.errors import KGAgentError, StoreUnavailable
from kgagent.store.base import (
    Answer,
    Change,
    Commit,
    GraphName,
    Load,
    Options,
    Progress,
    Query,
    Until,
    Update,
    View,
    Watcher,
    patience_for,
)
from kgagent.store.process import wire
from kgagent.store.process.changes import Write
from kgagent.store.process.claims import Claims
from kgagent.store.process.compaction import compact
from kgagent.store.process.forks import unshared
from kgagent.store.process.holder import Holder
from kgagent.store.process.layout import Lock, is_locked, try_lock
from kgagent.store.process.sharing import Guest, Host
from kgagent.store.process.watchers import Watchers
from kgagent.store.process.wire import Gone, Late
from kgagent.store.process.worker import ATTEMPTS, closed

__all__ = ["FolderStore", "Lock", "compact", "is_locked", "try_lock"]


JOIN_PATIENCE_S = 60  # for a holder that is starting, closing or suspended
_DEFAULTS = Options()


class FolderStore:
    """A `Store` in a folder. The first to open it holds it; others work through that one, and succeed it."""

    serialises_writes = has_lateral = True
    _way: Holder | Guest | None

    def __init__(self, path: Path, options: Options = _DEFAULTS) -> None:
        self.path = path.resolve()
        self._options = options
        self._closed = False
        self._start_afresh()
        unshared(self, FolderStore._start_afresh)  # so a fork becomes its parent's guest
        self._join()

    @property
    def is_holder(self) -> bool:
        return isinstance(self._way, Holder)

    def query(self, query: Query) -> Answer:
        return self._through(lambda way: way.query(query, self._options))

    def dump(self, media_type: str, graph: GraphName | None = None, view: View = View.DATA) -> Answer:
        return self._through(lambda way: way.dump(media_type, graph, view))

    def update(self, update: Update) -> Change:
        return self._change(update)

    def load(self, load: Load, progress: Progress | None = None) -> Change:
        return self._change(load, progress)

    def commit(self, commit: Commit, until: Until = Until.APPLIED) -> None:
        if commit.add or commit.remove:
            self._change(commit)
        else:
            self._through(lambda way: way.commit(commit, patience_for(commit, until)))

    def last_change(self) -> Change:
        return self._through(lambda way: way.last_change())

    def watch(self, watcher: Watcher) -> None:
        self._watchers.listening.append(watcher)

    def incidents(self) -> tuple[int, int]:
        """Restarts of the main worker, and requests stopped at their time limit, under today's holder."""
        return self._through(lambda way: way.incidents())

    def backup(self, target: Path) -> None:
        """Make `target`, a new or empty folder, a complete data folder with every write so far."""
        self._through(lambda way: way.backup(target.resolve()))

    def close(self) -> None:
        with self._joining:
            self._closed = True
            try:
                self._held.close()
            finally:
                self._way = None  # only now, as the watchers of a change under way still need it

    def _start_afresh(self) -> None:
        self._joining = threading.Lock()
        self._watchers = Watchers()
        self._way = None
        self._held = ExitStack()

    def _change(self, write: Write, progress: Progress | None = None) -> Change:
        ticket = None if self.is_holder else os.urandom(12).hex()
        change = self._through(lambda way: way.change(write, self._options, ticket, progress))
        if ticket:
            Claims(self.path).release(ticket)
        return change

    def _through[T](self, action: Callable[[Holder | Guest], T]) -> T:
        way = self._way or self._join()
        for _ in range(ATTEMPTS):
            try:
                return action(way)
            except Gone:
                way = self._join(gone=way)
        return action(way)

    def _join(self, gone: Holder | Guest | None = None) -> Holder | Guest:
        """Hold the folder or reach its holder, unless another thread has done so since `gone` went."""
        with self._joining:
            if self._closed:
                raise closed()
            if self._way is None or self._way is gone:
                self._way = None
                self._held.close()
                with ExitStack() as held:
                    self._way = self._find_way(held)
                    self._held = held.pop_all()
            return self._way

    def _find_way(self, held: ExitStack) -> Holder | Guest:
        give_up_at = time.monotonic() + JOIN_PATIENCE_S
        while (left_s := give_up_at - time.monotonic()) > 0:
            if lock := try_lock(self.path, "store.holder"):
                held.callback(lock.close)
                holder = Holder(self.path, self._options, self._watchers)
                held.callback(holder.close)
                held.callback(Host(self.path, holder, self._watchers).close)
                return holder
            with suppress(Gone, Late):
                guest = Guest(self.path, self._watchers, left_s)
                held.callback(guest.close)
                wire.start_thread(self._follow, guest)
                return guest
            time.sleep(0.01)
        raise StoreUnavailable(f"The process that holds {self.path} does not answer; resume it or end it.")

    def _follow(self, guest: Guest) -> None:
        """Keep hearing of changes, whoever holds the folder next."""
        guest.follow()
        while not self._closed:
            try:
                self._join(gone=guest)
                return
            except KGAgentError:  # the next caller hears of it
                time.sleep(1)
