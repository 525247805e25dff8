"""Every run that read or changed a resource."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from kgagent.agent.result import totals
from kgagent.errors import BadInput
from kgagent.history import listing, runs
from kgagent.history.journal import steps_of
from kgagent.history.queries import named_queries
from kgagent.history.rdf import now
from kgagent.history.records import Completion, Status
from kgagent.store.base import Store
from kgagent.store.results import solutions
from kgagent.terms import from_term

_WAYS = ("used", "proposed", "added", "removed", "undone")


@dataclass(frozen=True)
class Contact:
    """What one run had to do with the resource."""

    run: str
    time: datetime  # of the last thing in `how`
    how: tuple[str, ...]  # some of used, proposed, added, removed and undone
    status: Status
    principal: str
    goal: str | None
    goal_text: str
    cost_usd: float | None  # of its own model calls so far; None if a price is unknown
    prompts: tuple[str, ...]  # its model calls, each of which `kg.prompt` takes


def audit(store: Store, resource: str, since: datetime | timedelta | None) -> list[Contact]:
    if not isinstance(since, datetime | timedelta | None):
        raise BadInput(f"since takes a datetime or a timedelta, such as timedelta(days=7), not {since!r}.")
    start = now() - since if isinstance(since, timedelta) else since
    window = {"since": start.astimezone().isoformat()} if start else {}
    _, rows = solutions(store.query(named_queries()["audit"].query(resource=resource, **window)))
    return [_contact(store, *(from_term(row[name]) for name in ("run", "time", "how"))) for row in rows]


def _contact(store: Store, iri: str, time: str, how: str) -> Contact:
    run = runs.read_run(store, iri)
    steps = steps_of(store, run).values()  # with those that a fork shares
    return Contact(
        iri,
        datetime.fromisoformat(time),
        tuple(way for way in _WAYS if way in how.split()),
        run.status,
        run.principal,
        listing.goal_of(store, run),
        listing.goal_text(store, run),
        totals(step for step in steps if step.run == iri)[2],
        tuple(step.iri for step in steps if isinstance(step, Completion)),
    )
