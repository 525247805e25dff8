"""A run and its sub-agents as nested lines on a time axis."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from math import floor, log10

from kgagent.agent.result import totals
from kgagent.history import runs
from kgagent.history.journal import steps_of
from kgagent.history.records import Completion, RunRecord, Status, Step
from kgagent.history.traced import TRACED, plain_steps
from kgagent.store.base import Store

SECTION = 50  # lines that share an axis; with more, each bar would be a dot
LEAST_PAUSE_S = 2


@dataclass
class Line:
    """A step, or with none the run of a sub-agent."""

    run: RunRecord
    step: Step | None
    kind: str  # model, tool, span or agent
    depth: int
    start: float | None  # in seconds since 1970; None if it has not begun
    end: float | None
    has_lines_below: bool = False
    number: str = ""  # a step's index, after those of the calls that its run is inside
    spent: tuple[int, int, float | None] | None = None  # tokens in and out, and cost
    position: int = 0  # among the lines of the run that is shown, from 0

    @property
    def iri(self) -> str:
        return (self.step or self.run).iri

    @property
    def error(self) -> str | None:
        return (self.step or self.run).error

    @property
    def is_going(self) -> bool:
        return self.run.status is Status.RUNNING and bool(self.start) and not (self.step or self.run).ended

    @property
    def seconds(self) -> float:
        return self.end - self.start if self.start and self.end else 0.0


def lines_of(store: Store, run: RunRecord, now: datetime, depth: int = 0, prefix: str = "") -> list[Line]:
    """In reading order: each call is followed by what its capability did."""
    below = _nested(store, run)
    spans = plain_steps(store, run.iri) if run.task and run.task.planner == TRACED else ()

    def under(key: str | None, depth: int, outer: str) -> Iterator[Line]:
        for one in below.get(key, ()):
            start, end = (time.timestamp() if time else None for time in (one.started, one.ended))
            if isinstance(one, RunRecord):
                line = Line(one, None, "agent", depth, start, end)
                inner = lines_of(store, one, now, depth + 1, outer)
                line.spent = totals(x.step for x in inner if x.step)
            else:
                kind = "model" if isinstance(one, Completion) else "span" if one.iri in spans else "tool"
                line = Line(run, one, kind, depth, start, end)
                line.number, line.spent = f"{prefix}{one.index}", totals([one]) if kind == "model" else None
                inner = list(under(one.key, depth + 1, f"{line.number}."))
            line.has_lines_below = bool(inner)
            if start and not end:
                line.end = now.timestamp() if line.is_going else max([start, *(x.end or 0 for x in inner)])
            yield line
            yield from inner

    lines = list(under(None, depth, prefix))
    for position, line in enumerate(lines):
        line.position = position
    return lines


def _nested(store: Store, run: RunRecord) -> dict[str | None, list[Step | RunRecord]]:
    """Steps and child runs by the key of the call inside which they were; None for the run itself."""
    steps = steps_of(store, run)
    keys = {step.iri: key for key, step in steps.items()}
    below: dict[str | None, list[Step | RunRecord]] = {None: []}
    for key, step in steps.items():
        below.setdefault(_enclosing(key, steps), []).append(step)
    for owner in dict.fromkeys([run.iri, *(step.run for step in steps.values())]):
        for child in (runs.read_run(store, iri) for iri in runs.children(store, owner)):
            starter = keys.get(child.started_by or "")
            if starter or owner == run.iri:  # else its owner started it after this fork had parted
                peers = below.setdefault(starter, [])
                later = (n for n, one in enumerate(peers) if _is_after(one.started, child.started))
                peers.insert(next(later, len(peers)), child)
    return below


def _is_after(time: datetime | None, other: datetime | None) -> bool:
    return bool(time and other and time > other)


def _enclosing(key: str, steps: Mapping[str, Step]) -> str | None:
    while key := key.rpartition("/")[0]:
        if key in steps and not isinstance(steps[key], Completion):
            return key
    return None


class Section:
    """Lines that share an axis. Long pauses, as for an approval, are left out of it."""

    def __init__(self, lines: Sequence[Line]) -> None:
        self.lines = lines
        leaves = [line for line in lines if not line.has_lines_below] or lines
        spans = sorted((line.start, line.end) for line in leaves if line.start and line.end)
        gaps, self._start = [], spans[0][0] if spans else 0.0
        reached = self._start
        for start, end in spans:
            if start > reached:
                gaps.append((reached, start))
            reached = max(reached, end)
        busy = reached - self._start - sum(end - start for start, end in gaps)
        self._pauses = [(start, end) for start, end in gaps if end - start > max(LEAST_PAUSE_S, busy / 2)]
        self.seconds = self._worked(reached)

    def _worked(self, time: float) -> float:
        return time - self._start - sum(min(time, end) - start for start, end in self._pauses if time > start)

    def at(self, time: float) -> float:
        """As a percentage of the axis."""
        return round(min(100, max(0, 100 * self._worked(time) / self.seconds)), 2) if self.seconds else 0

    def pause_before(self, line: Line) -> float:
        return next((end - start for start, end in self._pauses if end == line.start), 0)

    @property
    def ticks(self) -> list[tuple[float, float]]:
        """Round numbers of seconds, each with its percentage."""
        if self.seconds < 0.002:
            return []
        power = 10.0 ** floor(log10(self.seconds / 4))
        size = next(power * n for n in (1, 2, 5, 10) if self.seconds / (power * n) <= 4.5)
        times = (n * size for n in range(5) if n * size < self.seconds * 0.87)
        return [(time, round(100 * time / self.seconds, 2)) for time in times]


def sections(lines: Sequence[Line]) -> list[Section]:
    size = SECTION if len(lines) > SECTION * 1.5 else len(lines) or 1
    return [Section(lines[start : start + size]) for start in range(0, len(lines), size)]
