"""Writes to the user's graphs, one at a time. The receipt stored with each makes it happen once."""

import math
from contextlib import suppress

from kgagent.store.base import Change, Commit, Load, Options, Progress, Update
from kgagent.store.process.wire import Late
from kgagent.store.process.worker import ATTEMPTS, Lost, MainWorker, Worker, closed

Write = Update | Load | Commit


class Changes:
    last: Change  # the newest; `refresh` makes sure of it after a restart

    def __init__(self, main: MainWorker) -> None:
        self.retrying = False  # whether a change is on a second attempt, and should have the worker to itself
        self._main = main
        self._worker: Worker | None = None
        self._closed = False
        self.refresh()

    def refresh(self) -> Change:
        for _ in range(ATTEMPTS):
            with suppress(Lost):
                if (worker := self._main.get()) is not self._worker:
                    self.last, self._worker = worker.call("last_change"), worker
                return self.last
        raise Lost(None)

    def apply(
        self, write: Write, options: Options | None, limit_s: float | None, progress: Progress | None
    ) -> Change:
        """Does not sync. Raises `Late` if `write` passed `limit_s` and was not applied."""
        before = self.last.number
        try:
            for _ in range(ATTEMPTS):
                if self._closed:
                    raise closed()
                worker = self._main.writable()
                self.refresh()
                try:
                    with worker.change() as connection:
                        connection.send("change", write, options)
                        change: Change = connection.reply(limit_s, progress)
                    self.last = change
                    return change
                except (Lost, Late) as error:
                    if self.refresh().number > before:
                        return self.last
                    # A runaway read may have been the cause, so if there could be one, try once more alone.
                    if isinstance(error, Late) and (self.retrying or worker.condemned_at == math.inf):
                        raise
                    if isinstance(error, Lost) and error.fault and self.retrying:
                        raise error.fault from None
                    self.retrying = True
            raise Lost(None)
        finally:
            self.retrying = False

    def close(self) -> None:
        """Give up the change that is under way, if there is one."""
        self._closed = True
        if self._worker and self._worker.changing:
            self._worker.stop()
