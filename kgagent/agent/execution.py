"""The state that the threads of one live run share, and a planner's or capability's place in it."""

import threading
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from kgagent.agent import events
from kgagent.agent.budget import Budget
from kgagent.agent.halts import Cancel, Halt
from kgagent.agent.workspace import Workspace
from kgagent.capability import Capability
from kgagent.errors import Diverged
from kgagent.history.journal import Journal
from kgagent.history.rdf import digest
from kgagent.history.records import Invocation, RunRecord, Step, Task
from kgagent.history.runs import run_iri
from kgagent.llm import LLMClient
from kgagent.terms import IRI

if TYPE_CHECKING:
    from kgagent.agent.session import Session


@dataclass(frozen=True)
class Kit:
    """What a run needs that the graph cannot hold."""

    planner: Callable[..., Any]
    llm: LLMClient | None = None  # None: the workspace's
    capabilities: Mapping[str, Capability] = field(default_factory=dict)  # those on offer
    options: Mapping[str, Any] = field(default_factory=dict)  # for the planner, such as a critic's client
    session: Session | None = None


class EndOfRecord(Halt):
    """A replay has come to a step that was never taken."""


@dataclass
class Execution:
    workspace: Workspace
    record: RunRecord
    kit: Kit
    journal: Journal
    budget: Budget
    lineage: tuple[str, ...]  # this run, then its ancestors
    can_wait: bool = True  # whether every capability above it can be entered again
    bound: dict[str, tuple[Capability, str]] = field(default_factory=dict)  # by key; secrets are only here
    #: The runs that it has delegated to; None for one that only the graph holds.
    children: dict[str, Execution | None] = field(default_factory=dict)

    @property
    def task(self) -> Task:
        assert self.record.task
        return self.record.task

    @property
    def will_be_resumed(self) -> bool:
        """Whether a server looks after the run, so that it can wait out an outage."""
        return self.budget.chain[-1].is_servers

    def interrupt(self) -> None:
        """Make all of this run's threads, and its children, give up."""
        self.budget.halt = Cancel("The caller interrupted the run.", self.budget)

    def announce(self, view: Callable[[Step], list[events.Event]], *steps: Step) -> None:
        if self.workspace.events.audience(self.lineage):
            self.workspace.events.publish(self.lineage, [event for step in steps for event in view(step)])


class Position:
    """Hands out step keys: in order to a planner, and by content inside a capability.

    A planner is deterministic, so its nth request is the nth recorded one. A capability need not be: it
    may use threads or the clock. It gets a recorded step that matches, if any, and else a new key.
    """

    def __init__(self, execution: Execution, inside: Invocation | None = None, can_wait: bool = True) -> None:
        self.execution, self.inside = execution, inside
        self.can_wait = can_wait and execution.can_wait
        self.informed_by: list[IRI] = [IRI(inside.iri)] if inside else []
        self.base: tuple[str | None, list[str]] = None, []  # the last completion's key and its messages
        self.turn = 0
        self.is_abandoned = False  # its capability has timed out, and may still be running
        self._lock = threading.Lock()
        self._children: Counter[str] = Counter()
        self._unclaimed: list[str] = []
        if inside and inside.started:
            prefix = inside.key + "/"
            below = (
                key.removeprefix(prefix) for key in list(execution.journal.steps) if key.startswith(prefix)
            )
            turns = sorted({int(key.partition("/")[0]) for key in below})
            self._unclaimed = [f"{prefix}{turn}" for turn in turns]
            self.turn = max(turns, default=-1) + 1

    def next_key(self, matches: Callable[[str], bool]) -> str:
        with self._lock:
            for key in self._unclaimed:
                if matches(key):
                    self._unclaimed.remove(key)
                    return key
            self.turn += 1
            return f"{self.inside.key}/{self.turn - 1}" if self.inside else str(self.turn)

    def next_attempt(self) -> Position:
        """For a retry, which gets the results of this attempt's calls and asks its models again."""
        self.is_abandoned = True
        fresh = Position(self.execution, self.inside, self.can_wait)
        fresh._unclaimed = [key for key in fresh._unclaimed if key not in self.execution.journal.steps]
        return fresh

    def child_iri(self, text: str) -> str:
        """The same delegation gives the same run again after a restart."""
        with self._lock:
            self._children[text] += 1
            if self.inside:
                return run_iri(self.inside.iri, text, str(self._children[text]))
            # A planner's own child is noted, so that a fork shares it as it shares the steps around it.
            journal, key = self.execution.journal, f"{self.turn}/{digest(text, str(self._children[text]))}"
            if key not in journal.notes:
                self.go_live()
                journal.note(key, run_iri(journal.run.iri, key))
            return str(journal.notes[key])

    def check_none_skipped(self) -> None:
        """For a planner that has returned: it must have come past all of its recorded steps."""
        journal, key = self.execution.journal, str(self.turn + 1)
        if key in journal.steps or f"{key}/0" in journal.steps:
            raise Diverged(
                f"The planner answers before step {key}, which <{journal.run.iri}> went on to take."
            )

    def go_live(self) -> None:
        """Called before anything is done that the graph does not hold yet."""
        if self.execution.journal.read_only:
            raise EndOfRecord(f"step {self.turn}")
        if self.is_abandoned:
            raise Cancel("the call that this belongs to is over")
