"""Whose turn it is. The graph holds the queue; this is its order in memory, rebuilt at each start."""

import itertools
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

_numbers = itertools.count()


@dataclass(eq=False)
class Ticket:
    run: str
    goal: str
    session: str | None = None
    batch: str | None = None
    number: int = field(default_factory=_numbers.__next__)
    state: Literal["parked", "ready", "active"] = "parked"
    woken: bool = False  # while it was active
    after: Ticket | None = None  # what it is parked behind
    followers: list[Ticket] = field(default_factory=list)


class Queue:
    """Goals in a session go one at a time, batches take turns, and a single goal never waits for a batch."""

    def __init__(self, size: int, start: Callable[[Ticket], None]) -> None:
        self._size, self._start = size, start
        self._tickets: dict[str, Ticket] = {}
        self._ready: dict[str | None, deque[Ticket]] = {}  # by batch
        self._sessions: dict[str, deque[Ticket]] = {}
        self._active = self._active_singles = 0
        self._is_open = True
        self._changed = threading.Condition()

    def add(self, *tickets: Ticket) -> None:
        """A run that is already here is woken."""
        with self._changed:
            for ticket in tickets:
                self._wake(self._enter(ticket))
            self._dispatch()

    def wake(self, *tickets: Ticket) -> None:
        with self._changed:
            for ticket in tickets:
                if self._tickets.get(ticket.run) is ticket:
                    self._wake(ticket)
            self._dispatch()

    def put_behind(self, ticket: Ticket, earlier: Ticket) -> list[Ticket] | None:
        """Wake `ticket` when `earlier` has ended. Gives the cycle instead, if they wait for each other."""
        with self._changed:
            if earlier.run not in self._tickets:
                self._wake(self._enter(earlier))
            path = [self._tickets[earlier.run]]
            while path[-1] is not ticket and (ahead := path[-1].after or self._ahead_in_session(path[-1])):
                path.append(ahead)
            if path[-1] is ticket:
                held = next((one for one in path[:-1] if not one.after), None)
                if held is None:
                    return path
                line = self._sessions[held.session or ""]  # only a session's order holds it, and `after` wins
                line.remove(held)
                line.appendleft(held)
                self._wake(held)
            ticket.after = path[0]
            path[0].followers.append(ticket)
            return None

    def release(self, ticket: Ticket, *, has_ended: bool) -> None:
        """The ticket's thread is done with it. Unless it has ended, it is parked until something wakes it."""
        with self._changed:
            self._active -= 1
            self._active_singles -= ticket.batch is None
            ticket.state = "parked"
            if has_ended:
                self._leave(ticket)
            if ticket.woken:
                ticket.woken = False
                self._wake(self._enter(ticket))
            self._dispatch()
            self._changed.notify_all()

    def close(self, wait_s: float) -> bool:
        """Start nothing more. Gives whether all active tickets were released in time."""
        with self._changed:
            self._is_open = False
            return self._changed.wait_for(lambda: not self._active, wait_s)

    def _enter(self, ticket: Ticket) -> Ticket:
        if ticket.run not in self._tickets:
            self._tickets[ticket.run] = ticket
            if ticket.session:
                self._sessions.setdefault(ticket.session, deque()).append(ticket)
        return self._tickets[ticket.run]

    def _leave(self, ticket: Ticket) -> None:
        del self._tickets[ticket.run]
        if ticket.session:
            line = self._sessions[ticket.session]
            line.remove(ticket)
            if line:
                self._wake(line[0])
            else:
                del self._sessions[ticket.session]
        for follower in ticket.followers:
            if follower.after is ticket and follower.run in self._tickets:
                self._wake(follower)
        ticket.followers = []

    def _ahead_in_session(self, ticket: Ticket) -> Ticket | None:
        first = self._sessions[ticket.session][0] if ticket.session else ticket
        return None if first is ticket else first

    def _wake(self, ticket: Ticket) -> None:
        ticket.after = None
        if ticket.state == "active":
            ticket.woken = True
        elif ticket.state == "parked" and not self._ahead_in_session(ticket):
            ticket.state = "ready"
            self._ready.setdefault(ticket.batch, deque()).append(ticket)

    def _dispatch(self) -> None:
        while self._is_open and self._ready:
            if None in self._ready and self._active_singles < self._size:
                batch = None
            elif self._active < self._size:
                batch = next(iter(self._ready))
            else:
                return
            line = self._ready.pop(batch)
            ticket = line.popleft()
            if line:
                self._ready[batch] = line  # behind the other batches
            ticket.state = "active"
            self._active += 1
            self._active_singles += batch is None
            self._start(ticket)
