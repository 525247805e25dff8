"""The list of runs."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from heapq import nlargest

from flask import Response

from kgagent.agent.agent import agent_names
from kgagent.agent.planner import planners
from kgagent.history import runs
from kgagent.history.listing import goal_text
from kgagent.history.records import RunRecord, Status
from kgagent.server.console.visit import Row, Visit, named, url

PAGE = 40
FILTERS = ("text", "status", "agent", "user", "session", "batch")

_FIRST, _LAST = datetime(1970, 1, 1, tzinfo=UTC), datetime(9999, 1, 1, tzinfo=UTC)
_RANKS = (4, 60, 300)  # in the sample, of the runs to which each span reaches back

Place = tuple[datetime, str]  # a run's time and IRI, by which the list is ordered


@dataclass(frozen=True)
class Summary:
    run: RunRecord
    text: str
    totals: Row  # with its sub-agents'


def summary(visit: Visit, run: RunRecord) -> Summary:
    return Summary(run, goal_text(visit.kg.store, run), visit.rows(named("run-totals", run=run.iri))[0])


def _newest(visit: Visit, filters: Mapping[str, str], before: Place | None) -> list[Place]:
    """One more than a page, if there are that many.

    The store has no sorted index, so this asks for longer and longer spans of time. A sample of the runs
    says how far back each must reach; a poor sample makes this slower, but never wrong.
    """
    until = before[0] if before else _LAST
    times = (datetime.fromisoformat(row["time"]) for row in visit.rows(named("sample-runs")) if row["time"])
    sample = sorted((time for time in times if time <= until), reverse=True)
    found: set[Place] = set()
    for since in dict.fromkeys([*(sample[rank] for rank in _RANKS if rank < len(sample)), _FIRST]):
        query = named("find-runs", **filters, since=since.isoformat(), until=until.isoformat())
        rows = visit.rows(query, suspect="text" in filters)  # which may read every goal and answer
        places = ((datetime.fromisoformat(row["time"]), row["run"]) for row in rows)
        found.update(place for place in places if not before or place < before)
        if len(found) > PAGE:
            break
        until = since
    return nlargest(PAGE + 1, found)


def page(visit: Visit) -> Response:
    kg = visit.kg
    filters = {name: value for name in FILTERS if (value := visit.get(name))}
    before = _place(kg.run(name)) if (name := visit.get("before")) else None
    places = _newest(visit, filters, before)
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
