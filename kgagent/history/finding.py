"""The newest runs that match some filters, leaving out those of sub-agents.

A run counts from when its goal arrived or, if it has no goal, from when it started.
"""

from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from kgagent.history import periods, runs
from kgagent.history.rdf import in_data, in_history, select, term
from kgagent.history.records import RunRecord, Status
from kgagent.history.summaries import Summary, summaries
from kgagent.store.base import Query, Store, Term, View
from kgagent.store.results import solutions
from kgagent.terms import IRI, principal_iri, to_term

#: If about this many of the newest runs do not fill a filtered list, matches are sought directly.
RUNS_TRIED = 400

_HAS_TEXT = "FILTER(CONTAINS(LCASE(?words), LCASE($text)))"
_TEXT = (
    in_history(f"?run trails:goalText ?words {_HAS_TEXT}"),
    in_history(f"?run trails:answer ?words {_HAS_TEXT}"),
    in_history(f"?run trails:error ?words {_HAS_TEXT}"),
    in_history(f'?run trails:status ?any FILTER(?run = IRI(CONCAT("{runs.PREFIX}", $text)))'),
    # Until a run starts, only its goal has the text.
    in_history("?run trails:status trails:Queued ; trails:goal ?goal")
    + f" FILTER EXISTS {{ {in_data('?goal trails:goalText ?words')} {_HAS_TEXT} }}",
)
#: A run must match one pattern of each filter. Those that are likely to narrow most come first.
_PATTERNS = {
    "session": (in_history("?run trails:session $session"),),
    "batch": (in_history("?run trails:batch $batch"),),
    "text": _TEXT,
    "status": (in_history("?run trails:status $status"),),
    "agent": (in_history("?run trails:agent $agent"), in_history("?run trails:planner $agent")),
    "user": (in_history("?run prov:wasAssociatedWith $user"),),
}
_TIME = (
    f"OPTIONAL {{ {in_history('?run trails:queuedAt ?queued')} }}",
    f"OPTIONAL {{ {in_history('?run prov:startedAtTime ?started')} }}",
    "BIND(COALESCE(?queued, ?started) AS ?time)",
)
_LISTED = in_history("?run trails:listedIn ?period")


class Place(NamedTuple):
    """Where a run is in the list."""

    time: datetime
    run: str


@dataclass(frozen=True)
class Filters:
    session: str | None = None
    batch: str | None = None
    text: str | None = None  # in the goal, the answer or the error, in any case; or a run's id
    status: Status | None = None
    agent: str | None = None  # or planner
    user: str | None = None

    def terms(self) -> dict[str, Term]:
        """Those that are set, in the order of `_PATTERNS`."""
        values = vars(self) | {
            "session": self.session and IRI(self.session),
            "batch": self.batch and IRI(self.batch),
            "status": self.status and term(self.status),
            "user": self.user and IRI(principal_iri(self.user)),
        }
        return {name: to_term(values[name]) for name in _PATTERNS if values[name]}


def newest_runs(
    store: Store, limit: int, filters: Filters | None = None, before: RunRecord | Summary | None = None
) -> list[Summary]:
    """`before` is the last run of the previous page."""
    places = _newest(store, limit, filters or Filters(), place_of(before))
    return summaries(store, [place.run for place in places])


def _newest(store: Store, limit: int, filters: Filters, start: Place | None) -> list[Place]:
    terms, tried = filters.terms(), 0
    found: list[Place] = []
    for values in periods.growing_values(periods.newest_seconds(store, start.time if start else None)):
        listed = f"{values} LATERAL {{ {_LISTED} }}"
        if terms:
            tried += select(store, f"SELECT (COUNT(*) AS ?runs) {{ {listed} }}")[0][0]
            if tried > RUNS_TRIED:
                return _places(store, matching(filters, start, limit))
        found += _places(store, _query([listed, *map(_test, terms)], terms, start, limit - len(found)))
        if len(found) == limit:
            break
    return found


def matching(filters: Filters, start: Place | None, limit: int) -> Query:
    """The same list by one standard query, which reads every run that the first filter lets through."""
    terms = filters.terms()
    if not terms:
        return _query([_LISTED], terms, start, limit)
    first, *others = terms
    choices = "\n  UNION ".join(f"{{ {pattern} }}" for pattern in _PATTERNS[first])
    lines = [choices, f"FILTER EXISTS {{ {_LISTED} }}", *map(_test, others)]
    return _query(lines, terms, start, limit, suspect="text" in terms)


def place_of(run: RunRecord | Summary | None) -> Place | None:
    return Place(time, run.iri) if run and (time := run.queued or run.started) else None


def _test(name: str) -> str:
    return f"FILTER({' || '.join(f'EXISTS {{ {pattern} }}' for pattern in _PATTERNS[name])})"


def _query(
    lines: list[str], terms: dict[str, Term], start: Place | None, limit: int, *, suspect: bool = False
) -> Query:
    lines = ["{", *lines, "}", *_TIME]
    if start:
        lines.append("FILTER(?time < $until || (?time = $until && STR(?run) < $last))")
        terms = terms | {"until": to_term(start.time), "last": to_term(str(start.run))}
    body = "".join(f"  {line}\n" for line in lines)
    text = f"SELECT DISTINCT ?time ?run {{\n{body}}}\nORDER BY DESC(?time) DESC(STR(?run)) LIMIT {limit:d}"
    return Query(text, View.OWN, terms, suspect=suspect)


def _places(store: Store, query: Query) -> list[Place]:
    _, rows = solutions(store.query(query))
    return [Place(datetime.fromisoformat(time.value), run.value) for time, run in rows]
