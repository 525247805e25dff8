"""Goals that wait for a model. One of them tries again now and then; when it gets through, all go on."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from kgagent.runtime.queue import Ticket

FIRST_WAIT_S = 0.5
LONGEST_WAIT_S = 15


@dataclass
class _Outage:
    reason: str
    due: float
    wait_s: float
    tickets: dict[Ticket, None] = field(default_factory=dict)
    probe: Ticket | None = None


class Outages:
    """A cause is anything hashable, usually a model's client."""

    def __init__(self) -> None:
        self._by_cause: dict[object, _Outage] = {}
        self._lock = threading.Lock()

    def holds(self, cause: object, ticket: Ticket) -> str | None:
        """If `cause` is known to be out, keep the ticket and give the reason."""
        with self._lock:
            outage = self._by_cause.get(cause)
            if outage is None or outage.probe is ticket:
                return None
            outage.tickets[ticket] = None
            return outage.reason

    def report(self, cause: object, reason: str, ticket: Ticket) -> None:
        with self._lock:
            fresh = _Outage(reason, time.monotonic() + FIRST_WAIT_S, FIRST_WAIT_S)
            outage = self._by_cause.setdefault(cause, fresh)
            outage.reason = reason
            outage.tickets[ticket] = None
            if outage.probe is ticket:
                outage.probe, outage.wait_s = None, min(outage.wait_s * 2, LONGEST_WAIT_S)
                outage.due = time.monotonic() + outage.wait_s

    def due(self, got_through: Callable[[Ticket], bool]) -> list[Ticket]:
        """The tickets to wake now."""
        woken: list[Ticket] = []
        with self._lock:
            for cause, outage in list(self._by_cause.items()):
                if outage.probe and got_through(outage.probe):
                    del self._by_cause[cause], outage.tickets[outage.probe]
                    woken += sorted(outage.tickets, key=lambda ticket: ticket.number)
                elif not outage.probe and time.monotonic() >= outage.due:
                    outage.probe = next(iter(outage.tickets))
                    woken.append(outage.probe)
        return woken
