"""The index of one store. It catches up when it is searched, so no write waits for it.

A data folder's index is on disk, shared by the processes that have the folder open, and stamped with the
number of the last change that it holds.
"""

import logging
import shutil
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future, wait
from contextlib import closing, contextmanager, suppress
from itertools import count
from pathlib import Path

import tantivy

from kgagent.errors import KGAgentError, StoreUnavailable
from kgagent.store.base import GraphName, Store
from kgagent.store.folder import try_lock
from kgagent.tools.changes import Changes
from kgagent.tools.search import documents
from kgagent.tools.search.syncing import Sync, graph_term, written
from kgagent.tools.source import Candidates, Lookup

log = logging.getLogger("kgagent")

_HEAP_BYTES = 128_000_000
_QUADS_PER_COMMIT = 250_000  # so a long build can be searched meanwhile, and is not lost if it is stopped
_CLOSING_S = 2
_STAMP = "stamp"


class Index:
    def __init__(self, store: Store, changes: Changes, directory: Path | None) -> None:
        self._store, self._changes, self._directory = store, changes, directory
        self._index: tantivy.Index | None = None
        self._number = -1  # of the last change that is known to be in it
        self._starting = threading.Lock()
        self._writing = threading.Lock()
        self._job: Future[None] | None = None
        self._is_closed = False

    def find(self, lookup: Lookup, graphs: tuple[GraphName, ...] | None) -> Candidates:
        """If catching up outlasts the wait, it goes on, and the candidates are marked as behind."""
        is_current = self._await(lookup.wait_s)
        names = None if graphs is None else [graph_term(written(graph)) for graph in graphs]
        index = self._index
        found = documents.find(index.searcher(), lookup, names) if index else Candidates()
        found.is_behind = not is_current
        return found

    def close(self) -> None:
        """Takes in the writes that it has heard of, if that is quick: the next process cannot know them."""
        if self._directory:
            with suppress(KGAgentError):
                self._await(_CLOSING_S, only_heard=True)
        self._is_closed = True
        if self._job:
            wait([self._job], _CLOSING_S)

    def _await(self, wait_s: float, *, only_heard: bool = False) -> bool:
        """Whether it caught up in time. With `only_heard`, it does nothing if it has missed a change."""
        wanted, give_up_at = self._changes.latest(), time.monotonic() + wait_s
        while self._number < wanted:
            with self._starting:
                if not self._job or self._job.done():
                    self._job = Future()
                    threading.Thread(target=self._work, args=(self._job, only_heard), daemon=True).start()
                job = self._job
            if not wait([job], give_up_at - time.monotonic()).done:
                return False
            job.result()
            if only_heard:
                break
        return True

    def _work(self, job: Future[None], only_heard: bool) -> None:
        try:
            self._catch_up(only_heard=only_heard)
            job.set_result(None)
        except BaseException as error:
            job.set_exception(error)

    def _catch_up(self, *, only_heard: bool = False) -> None:
        with self._alone():
            try:
                self._update(self._open(afresh=False), only_heard)
            except KGAgentError:
                raise
            except (ValueError, OSError) as error:  # it holds nothing that the graph does not
                log.warning("The search index cannot be used (%s), so it is being built again.", error)
                try:
                    self._update(self._open(afresh=True), only_heard)
                except (ValueError, OSError) as again:
                    raise StoreUnavailable(
                        f"Cannot write the search index ({again}); check the disk."
                    ) from None

    def _open(self, afresh: bool) -> tantivy.Index:
        if self._directory:  # opened each time, as another process may have replaced it
            if afresh:
                shutil.rmtree(self._directory, ignore_errors=True)
            self._directory.mkdir(exist_ok=True)
        elif self._index and not afresh:
            return self._index
        index = tantivy.Index(documents.SCHEMA, str(self._directory) if self._directory else None)
        index.config_reader("manual")
        return index

    def _update(self, index: tantivy.Index, only_heard: bool) -> None:
        searcher, latest = index.searcher(), self._changes.latest()
        stamps = searcher.search(documents.among("graph", [_STAMP]), 1).hits
        stamp = searcher.doc(stamps[0][1])[_STAMP][0] if stamps else f"{documents.VERSION}  -1"
        version, place, number = stamp.split(" ")  # a new index has no place
        if version != str(documents.VERSION):
            raise ValueError("it is of another version")
        # A copy of a folder may have caught the graph and the index at different moments.
        here = str(self._directory.stat().st_ino) if self._directory else "memory"
        changes = self._changes.between(int(number), latest) if place == here else None
        if changes is None and only_heard:
            return
        self._index = self._index or index
        if changes != []:
            writer, read = index.writer(_HEAP_BYTES, 1), count(1)

            def tick() -> None:
                self._check_open()
                if next(read) % _QUADS_PER_COMMIT == 0:
                    writer.commit()
                    index.reload()

            try:
                Sync(self._store, searcher, writer, tick).apply(changes)
                writer.delete_documents_by_term("graph", _STAMP)
                writer.add_document(tantivy.Document(graph=_STAMP, stamp=f"{version} {here} {latest}"))
                writer.commit()
            finally:
                writer.wait_merging_threads()  # and let go of the directory
            index.reload()
        self._index, self._number = index, latest

    @contextmanager
    def _alone(self) -> Iterator[None]:
        with self._writing:
            if not self._directory:
                yield
                return
            while not (lock := try_lock(self._directory.parent, self._directory.name)):
                self._check_open()
                time.sleep(0.02)
            with closing(lock):
                yield

    def _check_open(self) -> None:
        if self._is_closed:
            raise StoreUnavailable("The store is closed; open it again.")
