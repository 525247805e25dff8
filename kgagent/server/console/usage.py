"""Charts of cost, tokens, latency and errors."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from datetime import timedelta

from flask import Response

from kgagent.errors import BadInput, TimedOut
from kgagent.history.rdf import now
from kgagent.money import dollars
from kgagent.server.console import wording
from kgagent.server.console.visit import Row, Visit, named, url

SPANS = (1, 7, 30, 90)  # days
COLOURS = 8  # that the style sheet has
SERIES = 5  # in one chart; the rest are shown as one

_SUMMED = ("calls", "errors", "inputTokens", "outputTokens", "knownCostUsd", "unpriced", "seconds")


@dataclass(frozen=True)
class Chart:
    title: str
    write: Callable[[float], str]
    series: dict[str, list[float]]  # a value for each day
    colours: dict[str, int]
    is_stacked: bool

    @property
    def top(self) -> float:
        days = zip(*self.series.values(), strict=True)
        return max((sum(day) if self.is_stacked else max(day) for day in days), default=0)


def page(visit: Visit) -> Response:
    span = visit.number("days", 7)
    if span not in SPANS:
        raise BadInput(f"days must be one of {', '.join(map(str, SPANS))}.")
    today = now().date()
    days = [str(today - timedelta(days=back)) for back in reversed(range(span))]
    common = {
        "span": span,
        "spans": SPANS,
        "days": days,
        "sparql": url("sparql", name="usage", since=days[0]),
    }
    try:
        rows = visit.rows(named("usage", since=days[0]), suspect=True)
    except TimedOut:
        return visit.render("usage", 504, timed_out=True, **common)
    for row in rows:
        row["name"] = row["tool"] if row["model"] is None else row["model"] or "unnamed"
    models, tools = ([row for row in rows if (row["model"] is None) is is_tool] for is_tool in (False, True))
    busiest = [*_ranked(models, "calls"), *_ranked(tools, "calls")]

    def chart(title: str, write: Callable[[float], str], some: list[Row], figure: str) -> Chart:
        series = _series(some, figure, days)
        return Chart(title, write, series, _colours(series, busiest), is_stacked=figure != "mean")

    return visit.render(
        "usage",
        total=_total(rows),
        models=_ranked(models, "knownCostUsd"),
        tools=_ranked(tools, "calls"),
        charts=[
            chart("Cost by model", dollars, models, "knownCostUsd"),
            chart("Tokens by model", wording.amount, models, "tokens"),
            chart("Errors by model and tool", wording.amount, rows, "errors"),
            chart("Mean latency by model", wording.duration, models, "mean"),
            chart("Mean latency by tool", wording.duration, tools, "mean"),
            chart("Calls by tool", wording.amount, tools, "calls"),
        ],
        **common,
    )


def _colours(names: Collection[str], busiest: list[str]) -> dict[str, int]:
    """The busiest keep their colour in every chart; the rest take what is free in this one."""
    kept = {name: n for n, name in enumerate(busiest[:COLOURS]) if name in names}
    free = (n for n in reversed(range(COLOURS)) if n not in kept.values())
    return {name: kept[name] if name in kept else next(free) for name in names}


def _total(rows: Iterable[Row]) -> dict[str, float]:
    total = dict.fromkeys(_SUMMED, 0.0)
    for row in rows:
        for name in _SUMMED:
            total[name] += row[name]
    mean = total["seconds"] / (total["calls"] or 1)
    return total | {"tokens": total["inputTokens"] + total["outputTokens"], "mean": mean}


def _grouped(rows: Iterable[Row], key: str) -> dict[str, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row[key]].append(row)
    return groups


def _ranked(rows: Iterable[Row], figure: str) -> dict[str, dict[str, float]]:
    totals = {name: _total(some) for name, some in _grouped(rows, "name").items()}
    return dict(sorted(totals.items(), key=lambda item: -item[1][figure]))


def _series(rows: list[Row], figure: str, days: list[str]) -> dict[str, list[float]]:
    names = [name for name, total in _ranked(rows, figure).items() if total[figure]]
    by_name = _grouped(rows, "name")
    groups = {name: by_name[name] for name in names[:SERIES]}
    if rest := names[SERIES:]:
        groups[f"{len(rest)} more"] = [row for name in rest for row in by_name[name]]
    by_day = {name: _grouped(some, "day") for name, some in groups.items()}
    return {name: [_total(some[day])[figure] for day in days] for name, some in by_day.items()}
