"""From what a user names, a folder, a URL, a pyoxigraph store or nothing, to a `Store`."""

import os
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import pyoxigraph as ox

from kgagent.errors import BadInput
from kgagent.history.catalogue import HISTORY_TERMS
from kgagent.runtime.settings import Settings
from kgagent.store.base import Options, Store
from kgagent.store.folder import FolderStore, is_locked
from kgagent.store.local import LocalStore
lazy from kgagent.store.remote import RemoteStore

Source = str | os.PathLike[str] | ox.Store | None


@dataclass(frozen=True)
class Opened:
    store: Store
    folder: Path | None = None  # for what this machine's processes share, such as locks
    url: str | None = None  # without any secret
    others_write: bool = False  # without passing through any kgagent
    is_kgagent: bool = False  # whose own server takes the goals
    hurry: Callable[[], None] = lambda: None  # call before closing, which an outage should not hold up

    @property
    def takes_blank_goals(self) -> bool:
        return not (self.url and self.others_write)

    @property
    def is_served(self) -> bool:
        return self.is_kgagent or bool(self.folder and is_locked(self.folder, "server"))


def open_store(source: Source, settings: Settings) -> Opened:
    options = Options(
        settings.query_timeout, settings.memory_mb, settings.union, settings.allow_hosts, HISTORY_TERMS
    )
    if source is None and settings.store:
        return _remote(settings.store, settings, options)
    if isinstance(source, str) and "://" in source:
        return _remote(source, settings, options)
    if source is None or isinstance(source, ox.Store):
        return Opened(LocalStore(source, options), others_write=source is not None)
    folder = Path(source).expanduser()
    return Opened(FolderStore(folder, options), folder)


def has_server(settings: Settings) -> bool:
    """Whether a server takes goals from the store that the settings name."""
    if not settings.store:
        return is_locked(settings.data.expanduser(), "server")
    opened = open_store(None, settings)
    with closing(opened.store):
        return opened.is_served


def _remote(url: str, settings: Settings, options: Options) -> Opened:
    if settings.store not in (None, "", url) and (settings.store_update or settings.store_token):
        raise BadInput(
            "The settings store_update and store_token are for another store; set store to this one."
        )
    store = RemoteStore(url, options, update_url=settings.store_update, token=settings.store_token)
    return Opened(store, store.folder, store.name, not store.is_kgagent, store.is_kgagent, store.hurry)
