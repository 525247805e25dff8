"""History commits on their way to a remote store: in order, in batches, and kept through an outage."""

import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from kgagent.errors import KGAgentError, Refused, StoreUnavailable, TimedOut
from kgagent.store.base import Commit, Until
from kgagent.store.remote.link import Down, closed, log

LINGER_S = 0.02  # how long a commit that nobody waits for stays, to share the next one's request
BACKLOG_CHARACTERS = 16 << 20  # past this, even `Until.SENT` waits
CLOSE_PATIENCE_S = 5
_BATCH_COMMITS, _BATCH_CHARACTERS = 200, 1 << 20
_RETRY_S = 0.5

#: Applies commits in order, syncing if asked. Gives each one's error, or raises if all should be sent again.
Send = Callable[[Sequence[Commit], bool], Sequence[KGAgentError | None]]


@dataclass(eq=False)
class _Entry:
    commit: Commit
    until: Until
    done: bool = False
    error: KGAgentError | None = None


class Line:
    def __init__(self, send: Send) -> None:
        self._send, self._pid = send, os.getpid()
        self._news = threading.Condition()
        self._entries: deque[_Entry] = deque()
        self._characters = 0
        self._urgent: _Entry | None = None  # the last that someone waits for
        self._failure: KGAgentError | None = None  # of the newest attempt
        self._unreported: KGAgentError | None = None  # of a commit that nobody waited for
        self._closed = False
        threading.Thread(target=self._work, name="kgagent-commits", daemon=True).start()

    def commit(self, commit: Commit, until: Until) -> None:
        if os.getpid() != self._pid:  # which has no thread to send them
            raise Refused("A remote store cannot be used after a fork; open it in the new process.")
        with self._news:
            if self._closed:
                raise closed()
            if until is Until.SENT and (self._failure or self._characters > BACKLOG_CHARACTERS):
                until = Until.APPLIED
            entry = _Entry(commit, until)
            self._entries.append(entry)
            self._characters += len(commit.insert)
            if until is not Until.SENT:
                self._await(entry)
            elif len(self._entries) == 1:
                self._news.notify_all()
            error = entry.error
            if error is None:
                error, self._unreported = self._unreported, None
        if error:
            raise error

    def catch_up(self) -> None:
        """Wait until the commits so far are applied."""
        with self._news:
            if self._entries:
                self._await(self._entries[-1])

    def catch_up_within(self, wait_s: float) -> bool:
        """Whether the commits so far were applied in that time."""
        with self._news:
            return not self._entries or self._await(self._entries[-1], wait_s)

    def close(self) -> None:
        with self._news:
            self._closed, self._urgent = True, self._entries[-1] if self._entries else None
            self._news.notify_all()
            self._news.wait_for(lambda: not self._entries, CLOSE_PATIENCE_S)
            lost = len(self._entries)
            self._entries.clear()
            self._failure = closed()
            self._news.notify_all()
        if lost:
            sentence = (
                f"The store never confirmed the last {lost} commits; their runs go on from before them."
            )
            log.error(sentence)
            raise StoreUnavailable(sentence)
        if self._unreported:
            raise self._unreported

    def _await(self, entry: _Entry, wait_s: float | None = None) -> bool:
        """If this raises, the commit stays in line."""
        self._urgent, earlier = entry, self._failure
        self._news.notify_all()
        has_news = self._news.wait_for(lambda: entry.done or self._failure not in (None, earlier), wait_s)
        if has_news and not entry.done:
            raise StoreUnavailable(str(self._failure))
        return entry.done

    def _work(self) -> None:
        while batch := self._next_batch():
            self._deliver(batch)

    def _next_batch(self) -> list[_Entry]:
        with self._news:
            self._news.wait_for(lambda: self._entries or self._closed)
            self._news.wait_for(lambda: self._closed or (self._urgent and not self._urgent.done), LINGER_S)
            batch, characters = list[_Entry](), 0
            for entry in self._entries:
                characters += len(entry.commit.insert)
                if batch and (len(batch) == _BATCH_COMMITS or characters > _BATCH_CHARACTERS):
                    break
                batch.append(entry)
            return batch

    def _deliver(self, batch: list[_Entry]) -> None:
        try:
            errors = self._send(
                [one.commit for one in batch], any(one.until is Until.SYNCED for one in batch)
            )
        except Exception as error:
            is_outage = isinstance(error, Down | TimedOut)
            if not is_outage and len(batch) == 1 and isinstance(error, KGAgentError):
                errors = [error]
            elif not is_outage and len(batch) > 1:
                for entry in batch:  # to find the one at fault
                    if self._entries and self._entries[0] is entry:
                        self._deliver([entry])
                return
            else:
                with self._news:
                    self._failure = StoreUnavailable(str(error))
                    self._news.notify_all()
                    self._news.wait_for(lambda: not self._entries, _RETRY_S)
                return
        with self._news:
            for entry, failure in zip(batch, errors, strict=True):
                if not self._entries:  # closed meanwhile
                    return
                self._entries.popleft()
                self._characters -= len(entry.commit.insert)
                entry.done, entry.error = True, failure
                if failure and entry.until is Until.SENT:
                    self._unreported = failure
            self._failure = None
            self._news.notify_all()
