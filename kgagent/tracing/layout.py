"""Where each of a trace's spans belongs among runs and steps. It depends on the spans, not on their order."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from kgagent.agent.result import totals
from kgagent.history import steps, traced
from kgagent.history.rdf import describe
from kgagent.history.received import Bases, Span
from kgagent.history.records import Completion, Invocation, Prompt, RunRecord, Status, Task
from kgagent.history.runs import run_iri
from kgagent.history.traced import Kind
from kgagent.messages import ToolCall
from kgagent.terms import IRI
from kgagent.tracing.exchanges import Requested
from kgagent.tracing.values import as_text, parsed

MAX_DEPTH = 32  # deeper spans are kept, side by side

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def _time(nanoseconds: int) -> datetime:
    return _EPOCH + timedelta(microseconds=nanoseconds // 1000)


@dataclass
class PlacedStep:
    run: str
    key: str
    index: int
    informed_by: list[IRI]
    span: Span | None = None  # None for a call that was requested and not carried out
    call: ToolCall | None = None  # as a reply asked for it
    prompt: Prompt | None = None  # a completion's

    @property
    def iri(self) -> IRI:
        return IRI(f"{self.run}/{self.key}")

    def completion(self) -> Completion:
        span = self.span
        assert span and span.reply and self.prompt
        times = _time(span.start), _time(span.end)
        return Completion(
            self.run, self.key, self.index, *times, span.error, prompt=self.prompt, reply=span.reply
        )

    @property
    def tool(self) -> str | None:
        if self.call:
            return self.call.name
        return self.span.name if self.span and self.span.kind is Kind.TOOL else None

    def describe(self) -> str:
        span = self.span
        attributes = describe(self.iri, attributes=span and span.attributes)
        if self.prompt:
            return steps.describe_completion(self.completion(), self.informed_by) + attributes
        input = (span and span.input) or (self.call.arguments if self.call else "{}")
        call = ToolCall(self.tool or (span.name if span else ""), input)
        capability = self.tool and traced.tool_version(self.tool)[0]
        step = Invocation(self.run, self.key, self.index, call=call, capability=capability)
        if span:
            step.started, step.ended, step.error = _time(span.start), _time(span.end), span.error
            step.output = None if span.error else span.output or "null"
        return traced.describe_begun(step, self.informed_by) + steps.describe_result(step) + attributes


@dataclass
class PlacedRun:
    iri: str
    principal: str
    start: int
    span: Span | None  # None until the trace's root arrives
    parent: str | None = None
    started_by: str | None = None
    steps: list[PlacedStep] = field(default_factory=list)
    messages: dict[str, None] = field(default_factory=dict)
    requested: Requested[PlacedStep] = field(default_factory=Requested, compare=False)
    bases: Bases = field(default_factory=Bases, compare=False)

    def record(self) -> RunRecord:
        span = self.span
        record = RunRecord(
            self.iri, Task("A trace in progress", traced.TRACED), Status.RUNNING, self.principal
        )
        record.parent, record.started_by, record.started = self.parent, self.started_by, _time(self.start)
        if span:
            input, output = (
                text if text is None or span.kind is Kind.AGENT else as_text(parsed(text))
                for text in (span.input, span.output)
            )
            said = span.reply.text if span.reply else ""
            record.task = Task(input or span.name, traced.TRACED, span.name)
            record.status, record.error = Status.FAILED if span.error else Status.SUCCEEDED, span.error
            record.answer = None if span.error else output or said
            record.ended, record.wall_time_s = _time(span.end), (span.end - self.start) / 1e9
            spent = totals(step.completion() for step in self.steps if step.prompt)
            record.input_tokens, record.output_tokens, record.cost_usd = spent
        return record

    def describe(self) -> str:
        facts = traced.describe_run(self.record(), self.span.attributes if self.span else None)
        return facts + describe(self.iri, message=list(map(IRI, self.messages)))

    def add(self, key: str, informed_by: list[IRI], span: Span | None = None) -> PlacedStep:
        self.steps.append(PlacedStep(self.iri, key, len(self.steps) + 1, informed_by, span))
        return self.steps[-1]


class _Scope:
    """Hands out keys as a native run does: at the top of a run, or inside one of its steps."""

    def __init__(self, run: PlacedRun, inside: PlacedStep | None, depth: int) -> None:
        self.run, self.inside, self.depth = run, inside, depth
        self._turn = 0 if inside else 1
        self._informed_by = [inside.iri] if inside else []

    def _next_key(self) -> str:
        self._turn += 1
        return f"{self.inside.key}/{self._turn - 1}" if self.inside else str(self._turn - 1)

    def complete(self, span: Span) -> None:
        assert span.reply and span.prompt
        step = self.run.add(self._next_key(), self._informed_by, span)
        step.prompt = self.run.bases.shorten(step.key, span.prompt)
        calls = [
            (call, self.run.add(f"{step.key}/{n}", [step.iri])) for n, call in enumerate(span.reply.calls)
        ]
        for call, asked in calls:
            asked.call = call
        self.run.requested[:0] = calls
        self._informed_by = [asked.iri for _, asked in calls] or [step.iri]

    def invoke(self, span: Span) -> PlacedStep:
        if span.kind is Kind.TOOL and (step := self.run.requested.take(span.name, span.call_id, span.input)):
            step.span = span
            return step
        step = self.run.add(f"{self._next_key()}/0", self._informed_by, span)
        self._informed_by = [step.iri]
        return step


def lay_out(top: str, principal: str, spans: Iterable[Span]) -> list[PlacedRun]:
    """The run `top` and its descendants. A span whose parent is missing goes straight under `top`."""
    by_id = {span.id: span for span in sorted(spans, key=lambda span: span.order)}
    if not by_id:
        return []
    orphans = [span for span in by_id.values() if span.parent not in by_id]
    root = next((span for span in orphans if not span.parent), None)
    root = root or next((span for span in orphans if span.has_remote_parent), None)
    tree = _depth_first(by_id, orphans)
    counted = _counted(tree)
    runs = [PlacedRun(top, principal, (root or next(iter(by_id.values()))).start, root)]
    scopes: dict[str | None, _Scope] = {None: _Scope(runs[0], None, 0)}
    for span, parent in tree:
        scope = scopes[parent]
        is_shallow = scope.depth < MAX_DEPTH
        if span.kind is Kind.AGENT and span is not root and is_shallow:
            started_by = scope.inside.iri if scope.inside else None
            runs.append(
                PlacedRun(run_iri(top, span.id), principal, span.start, span, scope.run.iri, started_by)
            )
            scope = _Scope(runs[-1], None, scope.depth + 1)
        if span.id in counted:
            scope.complete(span)
        elif span is not scope.run.span or span.kind is Kind.TOOL:
            step = scope.invoke(span)
            scope = _Scope(scope.run, step, scope.depth + 1) if is_shallow else scope
        if span.prompt:
            scope.run.messages |= dict.fromkeys(span.prompt.parts)
        scopes[span.id] = scope
    return runs


def _depth_first(by_id: dict[str, Span], orphans: list[Span]) -> list[tuple[Span, str | None]]:
    """Each span with the id of the one above it. Spans that are each other's parents come last."""
    children = defaultdict(list)
    for span in by_id.values():
        children[span.parent].append(span)
    found: dict[str, tuple[Span, str | None]] = {}
    todo: list[tuple[Span, str | None]] = [(span, None) for span in reversed([*orphans, *by_id.values()])]
    while todo:
        span, parent = todo.pop()
        if span.id not in found:
            found[span.id] = span, parent
            todo += [(child, span.id) for child in reversed(children[span.id])]
    return list(found.values())


def _counted(tree: list[tuple[Span, str | None]]) -> set[str]:
    """The spans that become completions, so that each token counts once.

    An agent repeats the tokens of the calls below it, so the innermost spans count. But where two libraries
    report one call, the outer one stands for it, since that is the one with the messages.
    """
    counted: set[str] = set()
    below: dict[str | None, list[Span]] = defaultdict(list)  # the counted ones with tokens; two are enough
    for span, parent in reversed(tree):
        inner = below.pop(span.id, [])
        if span.reply:
            is_repeat = span.kind is Kind.LLM and [_tokens(one) for one in inner] == [_tokens(span)]
            if is_repeat or not inner:
                counted -= {one.id for one in inner}
                counted.add(span.id)
                inner = [span] if _tokens(span) else []
        below[parent] += inner[:2]
    return counted


def _tokens(span: Span) -> int:
    return span.reply.usage.total_tokens if span.reply else 0
