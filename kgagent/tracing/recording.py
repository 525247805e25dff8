"""Writing what traced code does, through the journal and the positions that native runs use."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime
from weakref import WeakKeyDictionary, WeakSet

from kgagent.agent import events
from kgagent.agent.budget import Budget
from kgagent.agent.execution import Execution, Kit, Position
from kgagent.agent.result import totals
from kgagent.agent.workspace import Workspace, log
from kgagent.history import runs, steps, traced
from kgagent.history.journal import Journal
from kgagent.history.rdf import describe, now, unset
from kgagent.history.received import Bases
from kgagent.history.records import Completion, Invocation, RunRecord, Status
from kgagent.messages import ToolCall
from kgagent.store.base import Commit, Until
from kgagent.terms import IRI
from kgagent.tracing.exchanges import Exchange, Requested

_warned: WeakSet[Workspace] = WeakSet()


@contextmanager
def harmless(workspace: Workspace) -> Iterator[None]:
    """The user's code matters more than its record."""
    try:
        yield
    except Exception as error:
        if workspace not in _warned:
            _warned.add(workspace)
            log.warning(
                "Tracing could not record a step; your code goes on, with gaps in its history. %s", error
            )


class TraceJournal(Journal):
    """It never raises, and keeps the totals right if a thread or a stream outlasts the run."""

    def __init__(self, workspace: Workspace, run: RunRecord) -> None:
        super().__init__(workspace.store, run, is_new=True)
        self.workspace = workspace
        self.is_broken = False  # a write was lost, and later steps may refer to it
        self.attributes: str | None = None
        self._settling = threading.Lock()

    def write(self, commit: Commit, until: Until = Until.SENT) -> None:
        if commit.add or commit.remove:  # a change to the user's data is no mere record
            return super().write(commit, until)
        if not self.is_broken:
            with harmless(self.workspace):
                return super().write(commit, until)
            self.is_broken = True
        return None

    def settle(self, until: Until = Until.SENT) -> None:
        run = self.run
        with self._settling, harmless(self.workspace):
            run.input_tokens, run.output_tokens, run.cost_usd = totals(self.steps.copy().values())
            whole = traced.describe_run(run, self.attributes)
            self.store.commit(Commit(whole, (*runs.outcome(run).unset, *unset(run.iri, "goalText"))), until)


@dataclass
class _Memory:
    """What tracing remembers of one live run, native or traced."""

    bases: Bases = field(default_factory=Bases)
    requested: Requested[Invocation] = field(default_factory=Requested)


_memories: WeakKeyDictionary[Journal, _Memory] = WeakKeyDictionary()
_lock = threading.RLock()


def _memory(position: Position) -> _Memory:
    return _memories.setdefault(position.execution.journal, _Memory())


def is_traced(position: Position) -> bool:
    return isinstance(position.execution.journal, TraceJournal)


def begin_run(workspace: Workspace, record: RunRecord, above: Position | None) -> Position:
    assert record.task
    record.status, record.started = Status.RUNNING, record.started or now()
    if above:
        record.parent = above.execution.record.iri
        record.started_by = above.inside.iri if above.inside else None
        above.execution.children[record.iri] = None
    journal = TraceJournal(workspace, record)
    with harmless(workspace):
        workspace.catalogue.toolset(())  # stores the empty list of tools, which each traced run names
    journal.write(Commit(traced.describe_run(record, None)))
    lineage = (record.iri, *(above.execution.lineage if above else ()))
    # There is no planner to enter again, so nothing in a trace can wait for approval.
    execution = Execution(
        workspace, record, Kit(traced.require_native), journal, Budget(record.task.limits), lineage, False
    )
    return Position(execution)


def end_run(
    position: Position, text: str | None, answer: str, error: str | None, attributes: str | None
) -> None:
    execution = position.execution
    record, journal = execution.record, execution.journal
    assert isinstance(journal, TraceJournal) and record.started
    record.task, journal.attributes = replace(execution.task, text=text or execution.task.text), attributes
    record.status, record.error = Status.FAILED if error else Status.SUCCEEDED, error
    record.answer, record.ended = None if error else answer, now()
    record.wall_time_s = (record.ended - record.started).total_seconds()
    journal.settle(Until.SENT if record.parent else Until.SYNCED)
    execution.workspace.events.publish_outcome(execution.lineage, record)


def catch_up(position: Position) -> None:
    """Put a call that has outlasted its trace into the run's totals."""
    journal = position.execution.journal
    if isinstance(journal, TraceJournal) and journal.run.ended:
        journal.settle()


def record_completion(
    position: Position,
    exchange: Exchange,
    started: datetime,
    error: str | None,
    attributes: str | None = None,
) -> None:
    """A call that has been made already. It takes a new key, so no replay can mistake it for its own."""
    execution, reply = position.execution, exchange.reply
    journal, run = execution.journal, execution.record.iri
    execution.budget.charge(reply)
    with harmless(execution.workspace):
        whole, tools = exchange.prompt()
        if whole.toolset:
            execution.workspace.catalogue.ensure(whole.toolset, tools)
        versions = [
            execution.workspace.catalogue.ensure(*traced.tool_version(one.name)) for one in reply.calls
        ]
        with _lock:
            key, memory = position.next_key(lambda _: False), _memory(position)
            prompt = memory.bases.shorten(key, whole)
            step = Completion(run, key, 0, started, now(), error, prompt=prompt, reply=reply)
            calls = [
                Invocation(run, f"{key}/{n}", 0, call=call, capability=version)
                for n, (call, version) in enumerate(zip(reply.calls, versions, strict=True))
            ]
            texts = journal.texts(exchange.messages, whole.parts, prompt.parts)
            journal.add(step, calls, position.informed_by, texts + describe(step.iri, attributes=attributes))
            memory.requested[:0] = [(one.call, one) for one in calls]
        position.informed_by = [IRI(one.iri) for one in calls] or [IRI(step.iri)]
        execution.announce(events.of_request, step, *calls)
        catch_up(position)


def is_ambiguous(position: Position, name: str, call_id: str) -> bool:
    """Whether only its input can tell which of the requested calls a tool span carries out."""
    with _lock:
        return len(_memory(position).requested.named(name, call_id)) > 1


def begin_step(
    position: Position, call: ToolCall, started: datetime, *, is_tool: bool
) -> tuple[Invocation, Position]:
    """A span's step, and the position inside it."""
    execution = position.execution
    with _lock:
        step = _memory(position).requested.take(call.name, call.id, call.arguments) if is_tool else None
    step = step or _own_step(position, call, is_tool)
    inner = Position(execution, step, position.can_wait)  # before it has a start, or it looks for old steps
    if not step.started:
        step.started = started
        with harmless(execution.workspace):
            execution.journal.write(Commit(describe(step.iri, prov_startedAtTime=started)))
    return step, inner


def _own_step(position: Position, call: ToolCall, is_tool: bool) -> Invocation:
    """A capability that is entered again gets the span that it had, and so the recorded steps inside it."""
    execution = position.execution
    journal = execution.journal
    if call.name in execution.kit.capabilities:  # or a replay would check the span's input as its arguments
        call = replace(call, name=f"{call.name} (span)")
    version = traced.tool_version(call.name) if is_tool else None
    capability = version[0] if version else None

    def recorded(key: str) -> Invocation | None:
        step = journal.steps.get(f"{key}/0")
        if key in journal.steps or not isinstance(step, Invocation):
            return None
        return step if (step.call.name, step.capability) == (call.name, capability) else None

    key = position.next_key(lambda key: bool(recorded(key)))
    if not (step := recorded(key)):
        step = Invocation(execution.record.iri, f"{key}/0", 0, call=call, capability=capability)
        with harmless(execution.workspace):
            if version:
                execution.workspace.catalogue.ensure(*version)
            journal.add(step, (), position.informed_by)
            if not version:
                journal.write(traced.as_plain(step))
        execution.announce(events.of_request, step)
    position.informed_by = [IRI(step.iri)]
    return step


def end_step(
    execution: Execution,
    step: Invocation,
    input: str | None,
    output: str,
    error: str | None,
    attributes: str | None,
) -> None:
    stale = unset(step.iri, "prov_endedAtTime", "output", "error", "attributes") if step.ended else ()
    facts = describe(step.iri, attributes=attributes)
    if input and input != step.call.arguments:
        step.call = replace(step.call, arguments=input)
        facts, stale = facts + describe(step.iri, input=input), (*stale, *unset(step.iri, "input"))
    step.ended, step.error, step.output = now(), error, None if error else output
    with harmless(execution.workspace):
        execution.journal.write(Commit(facts + steps.describe_result(step), stale))
    execution.announce(events.of_result, step)
