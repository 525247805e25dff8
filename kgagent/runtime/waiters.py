"""Handing a run's result from the worker that has it to those who wait for it in the same process."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from queue import SimpleQueue

from kgagent.agent.result import PlanResult

#: None says that the run is at rest, and that its result is in the store.
Inbox = SimpleQueue[PlanResult | None]


class Waiters:
    def __init__(self) -> None:
        self._inboxes: dict[Inbox, str] = {}

    @contextmanager
    def inbox(self, name: str) -> Iterator[Inbox]:
        """For the IRI of a run or of its goal."""
        inbox: Inbox = SimpleQueue()
        self._inboxes[inbox] = name
        try:
            yield inbox
        finally:
            del self._inboxes[inbox]

    def tell(self, names: Collection[str], result: PlanResult | None) -> None:
        for inbox, name in self._inboxes.copy().items():
            if name in names:
                inbox.put(result)
