"""Lists across runs: the newest ones, and the calls that wait for approval."""

from bisect import insort
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any

from kgagent.history import goals, runs
from kgagent.history.queries import named_queries
from kgagent.history.rdf import in_history, select, term
from kgagent.history.records import RunRecord, Status
from kgagent.store.base import Store
from kgagent.store.results import solutions
from kgagent.terms import IRI, from_term


@dataclass(frozen=True)
class WaitingCall:
    iri: str
    run: str
    tool: str
    input: str


def short_id(iri: str) -> str:
    """A run, or a step of one, without the start that they all share."""
    return iri.removeprefix(runs.PREFIX)


def step_iri(name: str) -> str | None:
    """From a step's IRI or short id. None for any other name, such as a run's or a goal's."""
    iri = name.strip().removeprefix("<").removesuffix(">")
    iri = iri if ":" in iri else runs.PREFIX + iri
    return iri if iri.startswith(runs.PREFIX) and "/" in iri else None


def newest_runs(store: Store, limit: int, status: Status | None = None) -> list[RunRecord]:
    """Runs that are no other's child, by when their goal arrived or, with no goal, when they started."""

    def newest(pattern: str, count: int, **bindings: Any) -> list[tuple[datetime, str]]:
        if status:
            pattern = f"?run trails:status <{term(status)}> . {pattern}"
        text = f"SELECT ?time ?run {{ {in_history(pattern)} }} ORDER BY DESC(?time) LIMIT {count:d}"
        return [(datetime.fromisoformat(time), run) for time, run in select(store, text, **bindings)]

    found = newest("?run trails:queuedAt ?time", limit)
    seen: set[str] = set()  # a run that was resumed has several days

    def add_unqueued(pattern: str, **bindings: Any) -> None:
        """Checks only the newest few: FILTER NOT EXISTS on every run is several times slower."""
        count = limit * 8
        while True:
            rows = newest(f"{pattern} ?run prov:startedAtTime ?time", count, **bindings)
            for time, run in rows:
                if len(found) == limit and time < found[-1][0]:
                    return
                if run not in seen and _is_unqueued_root(store, run):
                    insort(found, (time, run), key=lambda row: -row[0].timestamp())
                    del found[limit:]
                seen.add(run)
            if len(rows) < count:
                return
            count *= 8

    if status not in (None, Status.SUCCEEDED):
        add_unqueued("")
    else:  # too many to sort, and steps have start times too; the newest days hold enough
        days = select(store, f"SELECT DISTINCT ?day {{ {in_history('?run trails:day ?day')} }}")
        for day in sorted((date.fromisoformat(day) for (day,) in days), reverse=True):
            if len(found) == limit and found[-1][0].date() > day:
                break
            add_unqueued("?run trails:day ?day .", day=day)
    return [runs.read_run(store, run) for _, run in found]


def _is_unqueued_root(store: Store, run: str) -> bool:
    pattern = in_history("{ ?run trails:queuedAt ?o } UNION { ?run trails:parentRun ?o }")
    return not select(store, f"SELECT ?o {{ {pattern} }}", run=IRI(run))


def goal_text(store: Store, run: RunRecord) -> str:
    """A run that has not started has no text of its own yet."""
    if run.task or not run.goal:
        return run.task.text if run.task else ""
    return str(goals.read(store, run.goal).get("goalText", ""))


def waiting_calls(store: Store) -> list[WaitingCall]:
    """Oldest first."""
    _, rows = solutions(store.query(named_queries()["approvals"].query()))
    return [WaitingCall(*(from_term(row[name]) for name in ("call", "run", "tool", "input"))) for row in rows]
