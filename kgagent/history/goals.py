"""Goals in the user's graphs, and what else users write there to steer runs."""

import logging
import re
from collections.abc import Collection, Iterator, Sequence
from functools import cache
from itertools import batched
from typing import Any

import pyoxigraph as ox

from kgagent.history.changes import select_each
from kgagent.history.rdf import (
    Resource,
    describe,
    grouped,
    in_data,
    in_history,
    resource,
    select,
    term,
    unset,
)
from kgagent.history.records import RunRecord, Status
from kgagent.history.runs import LIMITS
from kgagent.store.base import Commit, Store
from kgagent.terms import IRI, from_term, node, to_term

_STORE = "urn:kgagent:store"
_GOALS_PER_READ = 200

_PENDING = in_history(
    "?call trails:needsApproval true ; trails:run ?run . ?run trails:status ?status "
    "FILTER(?status NOT IN (trails:Cancelled, trails:Succeeded)) "
    "FILTER NOT EXISTS { ?decision trails:decides ?call } FILTER NOT EXISTS { ?call prov:endedAtTime ?end }"
)

#: None stands for all subjects: the write did not say which it touched.
Subjects = Collection[str] | None


def read(store: Store, iri: str) -> Resource:
    """What the user's graphs say of a goal, or of anything else."""
    return resource(store, iri, in_data)


def read_each(store: Store, iris: Sequence[str], condition: str = "") -> list[Resource]:
    """Like `read`, in few queries. Nothing is read of a `?s` that fails `condition`."""
    if len(iris) == 1:  # with a text that the store has seen before
        return [resource(store, iris[0], lambda triples: f"{in_data(triples)} {condition}")]
    pattern = f"{in_data('?s ?p ?o')} {condition}"
    rows = select_each(store, "DISTINCT ?s ?p ?o", pattern, "?s", [(node(iri),) for iri in iris])
    found = grouped(tuple(map(from_term, row)) for row in rows)
    return [found.get(iri) or Resource(iri) for iri in iris]


def yes_or_no(value: Any) -> bool | None:
    """What a user's triple says. An answer is final, so any other value, such as "yes", is not guessed at."""
    return {"true": True, "1": True, "false": False, "0": False}.get(str(value).lower())


def has_triples(store: Store, graph: str) -> bool:
    return bool(select(store, "SELECT ?s { GRAPH ?graph { ?s ?p ?o } } LIMIT 1", graph=IRI(graph)))


def quads(subject: str, **properties: Any) -> tuple[ox.Quad, ...]:
    """For the user's default graph. None is left out, and a list is several values."""
    return tuple(
        ox.Quad(to_term(IRI(subject)), ox.NamedNode(term(name)), to_term(one))  # type: ignore[arg-type]
        for name, value in properties.items()
        for one in (value if isinstance(value, list) else [value])
        if one is not None
    )


def without_run(store: Store, subjects: Subjects, *, blank: bool = True) -> Iterator[Resource]:
    """The goals that are complete and have no run, in the natural order of their IRIs; `blank` ones too."""
    is_new = f"FILTER NOT EXISTS {{ {in_history('?run trails:goal ?s')} }}"
    if subjects is None:
        subjects = {s for (s,) in select(store, f"SELECT ?s {{ {in_data('?s a trails:Goal')} {is_new} }}")}
    iris = sorted((iri for iri in subjects if blank or not iri.startswith("_:")), key=natural)
    if len(iris) < len(subjects):
        _warn_of_blank_goals()
    for some in batched(iris, _GOALS_PER_READ):
        for goal in read_each(store, some, is_new):
            if goal.is_a("Goal") and (goal.all("goalText") or goal.all("plan")):
                yield goal


@cache
def _warn_of_blank_goals() -> None:
    logging.getLogger("kgagent").error(
        "A goal in this store is a blank node, to which no run can refer, so it is not run; give it an IRI."
    )


def natural(iri: str) -> list[str]:
    """Sorts goal:2 before goal:10."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", iri)]


def is_pending(store: Store, call: str) -> bool:
    return bool(each(store, "?call", _PENDING, [call]))


def answered_calls(store: Store, subjects: Subjects) -> list[tuple[str, str]]:
    """Each call that waits and of which a user has said `approved`, with its run."""
    pattern = f"{in_data('?call trails:approved ?yes')} {_PENDING}"
    return sorted({(call, run) for call, run in each(store, "?call ?run", pattern, subjects)})


def steered_runs(store: Store, subjects: Subjects) -> set[str]:
    """The runs that `subjects` are, or are the goals of, and that a user's triples could still steer."""
    found = set()
    statuses = "FILTER(?status IN (trails:Queued, trails:Running, trails:Waiting))"
    cancelled = in_data("?s trails:cancel ?yes")
    for link in ("?s trails:status ?status BIND(?s AS ?run)", "?run trails:goal ?s ; trails:status ?status"):
        found |= {
            run for _, run in each(store, "?s ?run", f"{cancelled} {in_history(link)} {statuses}", subjects)
        }
    stopped = in_history("?run trails:goal ?s ; trails:status trails:Stopped")
    limited = in_data(f"?s {'|'.join(f'trails:{name}' for name in LIMITS)} ?limit")
    return found | {
        run for _, run in each(store, "?s ?run", f"{stopped} FILTER EXISTS {{ {limited} }}", subjects)
    }


def steering(store: Store) -> set[tuple[Any, ...]]:
    """Each `cancel` and limit that users have written of a run, or its goal, which it could still steer."""
    names = " ".join(f"trails:{name}" for name in ("cancel", *LIMITS))
    status = "{ ?run trails:goal ?s ; trails:status ?status } UNION { ?s trails:status ?status }"
    pattern = (
        f"VALUES ?p {{ {names} }} LATERAL {{ {in_data('?s ?p ?o')} }} LATERAL {{ {in_history(status)} }} "
        "FILTER(?status NOT IN (trails:Succeeded, trails:Failed, trails:Cancelled))"
    )
    return set(select(store, f"SELECT ?s ?p ?o {{ {pattern} }}"))


def each(store: Store, variables: str, pattern: str, subjects: Subjects) -> list[tuple[Any, ...]]:
    """The solutions in which the first variable is one of `subjects`."""
    text = f"SELECT {variables} {{ {pattern} }}"
    if subjects is None:
        return select(store, text)
    first = variables.split()[0][1:]
    return [row for subject in subjects for row in select(store, text, **{first: IRI(subject)})]


def can_stop_waiting(store: Store, run: RunRecord) -> bool:
    """Whether a call that made it wait has been answered, or has gone with its cancelled run."""
    return run.status is Status.WAITING and not all(is_pending(store, call) for call in run.waits_for)


def open_runs(store: Store) -> list[tuple[str, str, str | None, str | None]]:
    """The run, goal, session and batch of each goal that has not ended, oldest first."""
    pattern = in_history(
        "?run trails:status ?status ; trails:goal ?goal ; trails:queuedAt ?time "
        "OPTIONAL { ?run trails:session ?session } OPTIONAL { ?run trails:batch ?batch }"
    )
    text = f"SELECT ?time ?run ?goal ?session ?batch {{ {pattern} }}"
    rows = [
        row for status in Status if not status.is_final for row in select(store, text, status=term(status))
    ]
    rows.sort(key=lambda row: (row[0].rstrip("Z"), natural(row[2])))
    return [row[1:] for row in rows]


def examined_change(store: Store) -> int:
    """The number of the last change that is known to have been searched for goals."""
    return int(resource(store, _STORE).get("examinedChange", 0))


def mark_examined(number: int) -> Commit:
    return Commit(describe(_STORE, examinedChange=number), unset(_STORE, "examinedChange"))
