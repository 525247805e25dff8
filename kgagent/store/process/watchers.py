"""A `FolderStore`'s watchers, which outlast any one holder."""

import threading

from kgagent.store.base import Change, Watcher
from kgagent.store.process.wire import log
from kgagent.vocabulary import LOCAL_PRINCIPAL


class Watchers:
    def __init__(self) -> None:
        self.lock = threading.RLock()  # the holder has it from the start of a change until all have heard
        self.heard: int | None = None
        self.listening: list[Watcher] = []
        self.followers: list[Watcher] = []  # other processes, which must find the watchers' work done
        self.done = Change(0, LOCAL_PRINCIPAL)  # the newest change that all of `listening` have heard

    def begin(self, last: Change) -> None:
        """What happened before the store was opened is not news."""
        if self.heard is None:
            self.heard, self.done = last.number, last

    def tell(self, change: Change) -> None:
        """Pass on `change` if it is news."""
        with self.lock:
            if self.heard is None or change.number <= self.heard:
                return
            if change.number > self.heard + 1:  # it stands for those that were missed too
                change = Change(change.number, change.principal)
            self.heard = change.number
            for watcher in list(self.listening):
                try:
                    watcher(change)
                except Exception:
                    log.exception("A watcher failed on change %d.", change.number)
            self.done = Change(change.number, change.principal)
            for follower in list(self.followers):
                follower(change)
