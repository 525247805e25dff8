"""When to try again, and how many calls may be in flight: one policy for every provider."""

import random
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
lazy from email.utils import parsedate_to_datetime

from kgagent.errors import ModelUnavailable

ATTEMPTS = 4
FIRST_WAIT_S = 0.5
LONGEST_WAIT_S = 60.0  # a server that asks for more is unavailable, and no thread should wait for it
POLL_S = 0.05  # how soon an abandoned call is noticed

_random = random.Random()


def wait_before_retry(attempt: int, retry_after: str) -> float:
    """What the server asked for, in seconds or as a date; else a doubling wait with jitter."""
    with suppress(ValueError):
        return max(0.0, float(retry_after))
    with suppress(ValueError, OverflowError):
        return max(0.0, parsedate_to_datetime(retry_after).timestamp() - time.time())
    return FIRST_WAIT_S * 2.0 ** (attempt - 1) * _random.uniform(0.75, 1.25)


class Patience:
    """How long the caller will wait for a whole call, and whether it still wants the reply."""

    def __init__(self, timeout_s: float | None, abandoned: Callable[[], bool] | None) -> None:
        self._deadline = time.monotonic() + (float("inf") if timeout_s is None else timeout_s)
        self._abandoned = abandoned

    @property
    def left_s(self) -> float:
        return self._deadline - time.monotonic()

    def check_wanted(self) -> None:
        if self._abandoned and self._abandoned():
            raise ModelUnavailable("The model call was abandoned before it finished; make it again.")

    def check(self) -> None:
        self.check_wanted()
        if self.left_s <= 0:
            raise ModelUnavailable("The model call ran out of time before it could be sent; allow it more.")

    def sleep(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        while (left := until - time.monotonic()) > 0:
            self.check_wanted()
            time.sleep(min(left, POLL_S))


class Limiter:
    """Admits calls in order of arrival. A 429 pauses them all and halves the limit; successes regrow it."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._limit = float(most)
        self._active = 0
        self._paused_until = 0.0
        self._line: deque[Patience] = deque()
        self._changed = threading.Condition()

    @contextmanager
    def slot(self, patience: Patience) -> Iterator[None]:
        self._enter(patience)
        try:
            yield
        finally:
            with self._changed:
                self._active -= 1
                self._changed.notify_all()

    def _enter(self, patience: Patience) -> None:
        with self._changed:
            self._line.append(patience)
        try:
            while True:
                patience.check()  # outside the lock, as it runs the caller's code
                with self._changed:
                    if self._changed.wait_for(lambda: self._admits(patience), POLL_S):
                        self._active += 1
                        return
        finally:
            with self._changed:
                self._line.remove(patience)
                self._changed.notify_all()

    def _admits(self, patience: Patience) -> bool:
        has_room = self._active + 1 <= self._limit and time.monotonic() >= self._paused_until
        return has_room and self._line[0] is patience

    def succeeded(self) -> None:
        with self._changed:
            self._limit = min(self._most, self._limit + 1 / self._limit)

    def throttled(self, wait_s: float) -> None:
        with self._changed:
            now = time.monotonic()
            if now >= self._paused_until:  # the 429s of one burst count once
                self._limit = max(1, self._limit / 2)
            if wait_s <= LONGEST_WAIT_S:
                self._paused_until = max(self._paused_until, now + wait_s)
