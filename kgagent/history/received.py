"""Spans as they were received. A trace's runs and steps are derived from them, and again when more arrive."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace

from kgagent.history import prompts
from kgagent.history.pruning import PRUNED
from kgagent.history.rdf import compact_json, describe, in_history, select, term
from kgagent.history.records import Prompt
from kgagent.history.traced import Kind
from kgagent.messages import Reply, ToolCall, Usage
from kgagent.store.base import Commit, Store
from kgagent.terms import IRI


@dataclass(frozen=True)
class Span:
    """A finished span, in no convention's words."""

    id: str
    parent: str
    has_remote_parent: bool  # in another service, whose spans may never come here
    kind: Kind
    name: str
    start: int  # nanoseconds since 1970
    end: int
    error: str | None = None
    input: str | None = None  # an agent's as text, any other's as JSON
    output: str | None = None
    attributes: str | None = None  # JSON: those that have no place of their own
    call_id: str = ""
    reply: Reply | None = None  # of a model call, or of an agent that reports its tokens
    prompt: Prompt | None = None  # with a reply; its parts are the IRIs of all its messages

    @property
    def order(self) -> tuple[int, int, str]:
        return self.start, self.end, self.id


class Bases:
    """Writes each prompt as its difference from the last one of the same conversation."""

    def __init__(self) -> None:
        self._last: tuple[str | None, list[str]] = None, []
        self._by_second: dict[tuple[str, ...], tuple[str | None, list[str]]] = {}

    def shorten(self, name: str, prompt: Prompt) -> Prompt:
        second = tuple(prompt.parts[1:2])  # the first message is often a system prompt that many share
        base, references = self._by_second.get(second, self._last)
        self._last = self._by_second[second] = name, prompt.parts
        parts = prompts.encode(prompt.parts, references)
        return replace(prompt, base=None if parts == prompt.parts else base, parts=parts)


@dataclass(frozen=True)
class Receipt:
    """A span as it is stored, under the top run of its trace."""

    run: str
    span: Span
    prompt: Prompt | None

    @property
    def iri(self) -> str:
        return f"{self.run}/span/{self.span.id}"

    def describe(self) -> str:
        reply = self.span.reply
        details = vars(self.span) | {"prompt": self.prompt and vars(self.prompt)}
        if reply:
            calls = [[call.name, call.arguments, call.id] for call in reply.calls]
            usage = list(vars(reply.usage).values())
            details["reply"] = [reply.text, calls, usage, reply.cost_usd, reply.model, reply.stop]
        return describe(self.iri, a=term("ReceivedSpan"), inRun=IRI(self.run), details=compact_json(details))


def receipts(run: str, spans: Iterable[Span]) -> Iterator[Receipt]:
    bases = Bases()
    for span in sorted(spans, key=lambda span: span.order):
        yield Receipt(run, span, span.prompt and bases.shorten(span.id, span.prompt))


def read_spans(store: Store, runs: Collection[str]) -> dict[str, dict[str, Span]]:
    """By top run, then by id."""
    rows = _each(
        store,
        runs,
        "?details",
        "?s trails:inRun ?run LATERAL { ?s a trails:ReceivedSpan ; trails:details ?details }",
    )
    found: dict[str, dict[str, Span]] = defaultdict(dict)
    for run, span in sorted(((run, _span(details)) for run, details in rows), key=lambda row: row[1].order):
        if (prompt := span.prompt) and prompt.base and (base := found[run][prompt.base].prompt):
            span = replace(
                span, prompt=replace(prompt, base=None, parts=prompts.decode(prompt.parts, base.parts))
            )
        found[run][span.id] = span
    return found


def pruned(store: Store, runs: Collection[str]) -> set[str]:
    return {run for run, why in _each(store, runs, "?why", "?run trails:reason ?why") if why == PRUNED}


def _each(store: Store, runs: Collection[str], variable: str, pattern: str) -> list[tuple[str, ...]]:
    values = f"VALUES ?run {{ {' '.join(f'<{run}>' for run in runs)} }}"
    return select(store, f"SELECT ?run {variable} {{ {values} LATERAL {{ {in_history(pattern)} }} }}")


def _span(text: str) -> Span:
    details = json.loads(text)
    if details["reply"]:
        said, calls, usage, *rest = details["reply"]
        details["reply"] = Reply(said, tuple(ToolCall(*call) for call in calls), Usage(*usage), *rest)
        details["prompt"] = Prompt(**details["prompt"])
    return Span(**details | {"kind": Kind(details["kind"])})


def amendment(subject: str, old: str, new: str) -> Commit:
    """From the N-Triples `old` to `new`, touching only the properties of `subject` that differ."""
    before, after = (set(facts.split("\n")[:-1]) for facts in (old, new))

    def properties(lines: set[str]) -> set[str]:
        return {line.split(" ", 2)[1][1:-1] for line in lines if line.startswith(f"<{subject}> ")}

    # A property that `old` lacks may have a value all the same, if the run was cancelled meanwhile.
    stale = properties(before - after) | (properties(after - before) - {term("message")})
    lines = (line for line in after if line not in before or properties({line}) & stale)
    return Commit("".join(f"{line}\n" for line in lines), tuple((subject, name) for name in stale))
