"""The writes since a store was opened, for caches that catch up when they are next used."""

import threading
from collections import deque

from kgagent.store.base import Change, Store

_QUADS_KEPT = 20_000  # of older writes, only the predicates are remembered
_HEARING_S = 2  # for news of a write that went through another process


class Changes:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._news = threading.Condition()
        self._first: int | None = None  # every change after this one is accounted for
        self._heard = 0
        self._older: Change | None = None  # stands for all that have left `_recent`
        self._recent: deque[Change] = deque()
        self._size = 0

    def note(self, change: Change) -> None:
        with self._news:
            self._first = change.number - 1 if self._first is None else self._first
            self._heard = change.number
            self._recent.append(change)
            self._size += 1 + len(change.quads or ())
            while self._size > _QUADS_KEPT:
                oldest = self._recent.popleft()
                self._size -= 1 + len(oldest.quads or ())
                predicates = predicates_of([oldest, self._older or oldest])
                self._older = Change(oldest.number, oldest.principal, None, predicates)
            self._news.notify_all()

    def latest(self) -> int:
        """A change number no lower than that of any acknowledged write."""
        if self._first is not None and self._store.is_holder:
            return self._heard
        number = self._store.last_change().number
        with self._news:
            if self._first is None:
                self._first = self._heard = number
            self._news.wait_for(lambda: self._heard >= number, _HEARING_S)
            return max(number, self._heard)

    def between(self, start: int, end: int) -> list[Change] | None:
        """At least the changes after `start` and up to `end`; None if some are not known."""
        with self._news:
            if self._first is None or not self._first <= start <= end <= self._heard:
                return None
            return [one for one in (self._older, *self._recent) if one and one.number > start]


def predicates_of(changes: list[Change]) -> frozenset[str] | None:
    known = [change.predicates for change in changes if change.predicates is not None]
    return frozenset[str]().union(*known) if len(known) == len(changes) else None
