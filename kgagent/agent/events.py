"""What happens in runs, as it happens. Apart from text deltas, events are views of the records."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import Any, ClassVar

from kgagent.errors import StoreUnavailable
from kgagent.history import runs
from kgagent.history.records import Completion, Invocation, RunRecord, Status, Step
from kgagent.history.steps import read_steps
from kgagent.store.base import Store

MAX_BACKLOG = 100_000


@dataclass(frozen=True)
class Event:
    kind: ClassVar[str]
    run: str
    step: str  # the step's IRI; for `answer` and `end`, the run's

    @property
    def id(self) -> str:
        return f"{self.step}#{self.kind}"

    def as_dict(self) -> dict[str, Any]:
        return {"kind": self.kind, **vars(self)}


@dataclass(frozen=True)
class Text(Event):
    """The next piece of a model's text."""

    kind = "text"
    text: str


@dataclass(frozen=True)
class Thought(Event):
    """A model's whole text, when it goes on to make calls."""

    kind = "thought"
    text: str


@dataclass(frozen=True)
class Call(Event):
    kind = "call"
    action: str
    input: str  # JSON text


@dataclass(frozen=True)
class Result(Event):
    kind = "result"
    action: str
    observation: str
    is_error: bool


@dataclass(frozen=True)
class Answer(Event):
    kind = "answer"
    text: str


@dataclass(frozen=True)
class End(Event):
    """The run has ended, or waits for approval."""

    kind = "end"
    status: str
    error: str | None


def of_request(step: Step) -> list[Event]:
    if isinstance(step, Invocation):
        return [Call(step.run, step.iri, step.call.name, step.call.arguments)]
    assert isinstance(step, Completion)
    return [Thought(step.run, step.iri, step.reply.text)] if step.reply.calls and step.reply.text else []


def of_result(step: Step) -> list[Event]:
    if isinstance(step, Invocation) and step.ended:
        return [Result(step.run, step.iri, step.call.name, step.observation, step.error is not None)]
    return []


def of_outcome(run: RunRecord) -> list[Event]:
    if run.status in (Status.QUEUED, Status.RUNNING):
        return []
    end = End(run.iri, run.iri, run.status.value, run.error)
    return [end] if run.answer is None else [Answer(run.iri, run.iri, run.answer), end]


def recorded(store: Store, run: RunRecord) -> list[Event]:
    """The events of a run and its children so far."""
    children = [runs.read_run(store, child) for child in runs.children(store, run.iri)]
    found: list[Event] = []
    for step in read_steps(store, run.iri).values():
        below = [
            event for child in children if child.started_by == step.iri for event in recorded(store, child)
        ]
        found += [*of_request(step), *below, *of_result(step)]
    found += [event for child in children if not child.started_by for event in recorded(store, child)]
    return found + of_outcome(run)


class Subscription:
    def __init__(self) -> None:
        self._queue: SimpleQueue[Event | None] = SimpleQueue()
        self._overflowed = self._has_ended = False

    def put(self, event: Event) -> None:
        self._overflowed |= self._queue.qsize() >= MAX_BACKLOG
        if not self._overflowed:
            self._queue.put(event)

    def end(self) -> None:
        """Nothing more will come, so `get` no longer waits."""
        self._has_ended = True
        self._queue.put(None)

    def get(self, timeout_s: float | None = None) -> Event | None:
        """None when nothing happened in time."""
        if self._overflowed and self._queue.empty():
            raise StoreUnavailable(f"This reader fell {MAX_BACKLOG:,} events behind; subscribe again.")
        try:
            return self._queue.get(timeout=0 if self._has_ended else timeout_s)
        except Empty:
            return None


class Events:
    def __init__(self) -> None:
        self._subscribers: dict[str | None, tuple[Subscription, ...]] = {}
        #: Told of each run's new status, on its thread. Unlike a subscriber, one makes no model stream.
        self.listeners: list[Callable[[RunRecord], None]] = []
        self._lock = threading.Lock()

    @contextmanager
    def subscribe(self, run: str | None = None) -> Iterator[Subscription]:
        """To one run and those that it delegates to, or to all."""
        subscription = Subscription()
        with self._lock:
            self._subscribers[run] = (*self._subscribers.get(run, ()), subscription)
        try:
            yield subscription
        finally:
            with self._lock:
                if others := tuple(one for one in self._subscribers[run] if one is not subscription):
                    self._subscribers[run] = others
                else:
                    del self._subscribers[run]

    def publish_outcome(self, lineage: tuple[str, ...], run: RunRecord) -> None:
        self.publish(lineage, of_outcome(run))
        for listener in self.listeners:
            listener(run)

    def audience(self, lineage: tuple[str, ...]) -> list[Subscription]:
        """Who listens to a run, given with its ancestors."""
        subscribers = self._subscribers
        return [one for run in (None, *lineage) for one in subscribers.get(run, ())] if subscribers else []

    def publish(self, lineage: tuple[str, ...], events: list[Event]) -> None:
        for subscription in self.audience(lineage):
            for event in events:
                subscription.put(event)
