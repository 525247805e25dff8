"""One run's steps: those that the graph already holds, and the appending of new ones."""

import json
import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from kgagent.errors import Diverged
from kgagent.history import steps as shape
from kgagent.history.rdf import compact_json, describe, now, resource, unset
from kgagent.history.records import Completion, Invocation, RunRecord, Step
from kgagent.history.runs import read_run
from kgagent.history.texts import describe_message, message_iri
from kgagent.messages import Message
from kgagent.store.base import Commit, Store, Until
from kgagent.terms import IRI


def steps_of(store: Store, run: RunRecord) -> dict[str, Step]:
    """A run's steps by key, in order, with those that it shares with the run that it was forked from."""
    own = shape.read_steps(store, run.iri)
    if not (run.fork_of and run.forked_at):
        return own
    earlier = steps_of(store, read_run(store, run.fork_of))
    steps = {key: step for key, step in earlier.items() if is_shared(key, run.forked_at)} | own
    for key, step in own.items():
        if isinstance(step, Invocation):
            step.call = shape.requested_call(key, steps) or step.call
    return dict(sorted(steps.items(), key=lambda item: item[1].index))


def is_shared(key: str, forked_at: str) -> bool:
    """A fork shares the earlier turns, and the other calls of the turn in which it branches."""
    return _turn(key) <= _turn(forked_at) and not f"{key}/".startswith(f"{forked_at}/")


def _turn(key: str) -> int:
    return int(key.partition("/")[0])


def _notes_of(store: Store, run: RunRecord) -> dict[str, Any]:
    own = dict(map(json.loads, resource(store, run.iri).all("note")))
    if not (run.fork_of and run.forked_at):
        return own
    earlier = _notes_of(store, read_run(store, run.fork_of))
    return {key: note for key, note in earlier.items() if _turn(key) < _turn(run.forked_at)} | own


class Journal:
    """Safe for the threads of one run. Commits do not wait for the store unless a promise needs it."""

    def __init__(
        self, store: Store, run: RunRecord, *, is_new: bool = False, read_only: bool = False
    ) -> None:
        self.store, self.run, self.is_new, self.read_only = store, run, is_new, read_only
        self.steps = {} if is_new else steps_of(store, run)
        self.notes = {} if is_new else _notes_of(store, run)
        self._index = max((step.index for step in self.steps.values()), default=0)
        self._lock = threading.Lock()
        self._references: dict[int, str] = {}  # by the message's identity, which is quick to look up
        self._messages: list[Message] = []  # kept alive, so that their identities are not used again
        self._stored: set[str] = set()

    def name(self, message: Message, reference: str) -> None:
        """Say where the graph already holds `message`."""
        self._references[id(message)] = reference
        self._messages.append(message)

    def references(self, messages: Sequence[Message]) -> list[str]:
        known = self._references
        return [known.get(id(message)) or message_iri(message) for message in messages]

    def texts(self, messages: Sequence[Message], references: list[str], parts: Sequence[Any]) -> str:
        """N-Triples for the messages in `parts` that no step or session holds and this run has not stored."""
        facts = ""
        for part in parts:
            if isinstance(part, str) and part not in self.steps and part not in self._stored:
                self._stored.add(part)
                if id(message := messages[references.index(part)]) not in self._references:
                    facts += describe_message(part, message) + describe(self.run.iri, message=IRI(part))
        return facts

    def add(self, step: Step, calls: Sequence[Invocation], informed_by: list[IRI], texts: str = "") -> None:
        """Record a completion with the calls that it requests, or one call with those made beside it."""
        with self._lock:
            for one in (step, *calls):
                self._index += 1
                one.index = self._index
                self.steps[one.key] = one
            if isinstance(step, Completion):
                facts = texts + shape.describe_completion(step, informed_by)
                informed_by = [IRI(step.iri)]
            else:
                assert isinstance(step, Invocation)
                facts = shape.describe_request(step, informed_by)
            self.write(Commit(facts + "".join(shape.describe_request(call, informed_by) for call in calls)))

    def start(self, step: Invocation, until: Until) -> None:
        if step.started is None:  # an idempotent call that runs again keeps its first start
            step.started = now()
            self.write(Commit(describe(step.iri, prov_startedAtTime=step.started)), until)

    def finish(self, step: Invocation, changes: Commit | None = None, until: Until = Until.SENT) -> None:
        """Record a call's result, in one transaction with what it changed."""
        with self._lock:
            if step.ended:  # an attempt that timed out has come back after the next one gave it up
                return
            step.ended = now()
        facts = shape.describe_result(step)
        if step.started is None:  # refused before it could start
            step.started = step.ended
            facts += describe(step.iri, prov_startedAtTime=step.started)
        self.write(replace(changes, insert=changes.insert + facts) if changes else Commit(facts), until)

    def rebind(self, step: Invocation, capability: str, needs_approval: bool) -> None:
        """A call that was requested before a restart runs with today's version of its capability."""
        step.capability, step.needs_approval = capability, needs_approval or step.needs_approval
        facts = describe(step.iri, capability=IRI(capability), needsApproval=step.needs_approval or None)
        self.write(Commit(facts, unset(step.iri, "capability")))

    def note(self, key: str, value: Any) -> None:
        text = compact_json([key, value])
        self.write(Commit(describe(self.run.iri, note=text)))
        self.notes[key] = json.loads(text)[1]  # as a resumed run will see it

    def write(self, commit: Commit, until: Until = Until.SENT) -> None:
        if self.read_only:
            raise Diverged(f"The planner goes on past the recorded steps of <{self.run.iri}>.")
        self.store.commit(replace(commit, only_if=self.run.fence) if self.run.fence else commit, until)
