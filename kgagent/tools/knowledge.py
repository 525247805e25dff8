"""What the graph tools share for one store. Nothing is read or built until a tool needs it."""

import threading
from dataclasses import dataclass
from pathlib import Path

from kgagent.store.base import Change, Store
from kgagent.store.process.layout import SEARCH
from kgagent.tools.changes import Changes
from kgagent.tools.prefixes import DeclaredPrefixes, Prefixes
from kgagent.tools.remote import parse_endpoints
from kgagent.tools.schema import Summaries
lazy from kgagent.tools.search.index import Index


@dataclass(frozen=True)
class ToolOptions:
    base_iri: str = "urn:kgagent:new:"  # under which agents create resources
    approve_removals: bool = True
    endpoints: tuple[str, ...] = ()  # remote SPARQL endpoints, each as NAME=URL
    allowed_hosts: tuple[str, ...] = ()
    timeout_s: float = 30


class Knowledge:
    def __init__(self, store: Store, options: ToolOptions, folder: Path | None = None) -> None:
        self.store, self.options, self.folder = store, options, folder
        self.endpoints = parse_endpoints(options.endpoints)
        self._changes = Changes(store)
        self.summaries = Summaries(self._changes)
        self.prefixes = DeclaredPrefixes(store)
        self._index_folder = folder and folder.resolve() / SEARCH
        self._index: Index | None = None
        self._lock = threading.Lock()
        self._has_heard = False
        store.watch(self._note)

    @property
    def names(self) -> Prefixes:
        if not self.store.is_holder:
            self._changes.latest()  # waits for news of what was just loaded
        return self.prefixes.get()

    @property
    def index(self) -> Index:
        with self._lock:
            self._index = self._index or Index(self.store, self._changes, self._index_folder)
            return self._index

    def close(self) -> None:
        if self._index or (self._has_heard and self._index_folder and self._index_folder.exists()):
            self.index.close()

    def _note(self, change: Change) -> None:
        self._has_heard = True
        try:
            self.prefixes.note(change)
        finally:
            self._changes.note(change)
