"""The list of runs."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from heapq import nlargest

from flask import Response

from kgagent.agent.agent import agent_names
from kgagent.agent.planner import planners
from kgagent.history import runs
from kgagent.history.listing import goal_text
from kgagent.history.rdf import now
from kgagent.history.records import RunRecord, Status
from kgagent.server.console.visit import Row, Visit, named, url

PAGE = 40
FILTERS = ("text", "status", "agent", "user", "session", "batch")

_FIRST, _LAST = datetime(1970, 1, 1, tzinfo=UTC), datetime(9999, 1, 1, tzinfo=UTC)
_SPANS = (timedelta(minutes=10), timedelta(days=1), timedelta(days=30))
_MAX_HINTS = 200

Place = tuple[datetime, str]  # a run's time and IRI, by which the list is ordered


@dataclass(frozen=True)
class Summary:
    run: RunRecord
    text: str
    totals: Row  # with its sub-agents'


def summary(visit: Visit, run: RunRecord) -> Summary:
    return Summary(run, goal_text(visit.kg.store, run), visit.rows(named("run-totals", run=run.iri))[0])


class Finder:
    """The store has no sorted index, so a page is found by asking for longer and longer spans of time."""

    def __init__(self) -> None:
        self._hints: dict[tuple[object, ...], datetime] = {}  # where each page ended when last it was full

    def newest(self, visit: Visit, filters: Mapping[str, str], before: Place | None) -> list[Place]:
        """One more than a page, if there are that many."""
        key, until = (before, *filters.items()), before[0] if before else _LAST
        hint, top = self._hints.get(key), min(until, now())
        starts = [hint] if hint else [max(top, _FIRST + span) - span for span in _SPANS]
        found: set[Place] = set()
        for since in (*starts, _FIRST):
            query = named("find-runs", **filters, since=since.isoformat(), until=until.isoformat())
            places = ((datetime.fromisoformat(row["time"]), row["run"]) for row in visit.rows(query))
            found.update(place for place in places if not before or place < before)
            if len(found) > PAGE:
                break
            until = since
        newest = nlargest(PAGE + 1, found)
        if len(self._hints) > _MAX_HINTS:
            self._hints.clear()
        self._hints[key] = newest[-1][0] if len(newest) > PAGE else _FIRST
        return newest


def page(finder: Finder, visit: Visit) -> Response:
    kg = visit.kg
    filters = {name: value for name in FILTERS if (value := visit.get(name))}
    before = _place(kg.run(name)) if (name := visit.get("before")) else None
    places = finder.newest(visit, filters, before)
    shown = places[:PAGE]
    span = {"since": shown[-1][0].isoformat()} if len(places) > PAGE else {}
    span |= {"until": before[0].isoformat()} if before else {}
    records = (runs.find_run(kg.store, iri) for _, iri in shown)  # one may have been pruned meanwhile
    return visit.render(
        "runs",
        found=[summary(visit, record) for record in records if record],
        filters=filters,
        older=len(places) > PAGE and url("runs", **filters, before=shown[-1][1].removeprefix(runs.PREFIX)),
        sparql=url("sparql", name="find-runs", **filters, **span),
        statuses=list(Status),
        agents=sorted(agent_names(kg.workspace)),
        planners=sorted(planners),
    )


def _place(run: RunRecord) -> Place:
    return run.queued or run.started or _LAST, run.iri
