"""Many goals as one job: making them from a query, following them, and steering them together."""

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import pyoxigraph as ox

from kgagent.agent.launch import checked_limits, checked_text
from kgagent.agent.workspace import log
from kgagent.errors import BadInput, NotFound, Refused, TimedOut
from kgagent.history import goals, listing, runs
from kgagent.history.changes import select_each
from kgagent.history.listing import Progress, WaitingCall
from kgagent.history.rdf import in_data, in_history, term
from kgagent.history.records import Limits, RunRecord, Status
from kgagent.history.sessions import new_iri
from kgagent.history.steering import new_limits
from kgagent.runtime import requests
from kgagent.runtime.triggers.definition import check_slots, fill
from kgagent.store.base import Change, Commit, Query, Store, Until
from kgagent.store.results import solutions
from kgagent.terms import IRI, from_term, node, principal_iri

MAX_GOALS = 100_000
POLL_S = 0.1
REST = 20  # times as long as a count took, so that watching takes at most 5% of a core
NO_SERVER_S = 5  # how long `wait` gives a server to appear
NO_SERVER = "No server is taking goals from this store; start `kgagent serve`, or call serve_goals()."

_COMMANDS = {"cancel": ("cancel",), "retry": ("retry",), "approved": ("approve", "accept")}  # by property


@dataclass(frozen=True)
class Draft:
    """A goal that is yet to be inserted."""

    text: str
    about: tuple[IRI, ...]


def drafts(store: Store, query: Query, text: str) -> list[Draft]:
    """One for each distinct solution, in the query's order."""
    answer = store.query(replace(query, max_rows=MAX_GOALS + 1))
    if answer.form != "select":
        raise BadInput("The query for a batch must be a SELECT.")
    names, found = solutions(answer)
    check_slots(text, names)
    rows = list(map(tuple, found))
    if not rows:
        raise BadInput(
            "The query has no solutions, so there is no goal to make; "
            "GRAPH ?g { ... } matches in named graphs only, and a plain pattern in the default graph."
        )
    if len(rows) > MAX_GOALS:
        raise BadInput(f"The query has over {MAX_GOALS:,} solutions; narrow it, or make several batches.")
    return [
        Draft(
            checked_text(fill(text, {n: one for n, one in zip(names, row, strict=True) if one is not None})),
            tuple(from_term(one) for one in row if isinstance(one, ox.NamedNode | ox.BlankNode)),
        )
        for row in dict.fromkeys(rows)
    ]


def shared_limits(max_cost_usd: float | None, max_tokens: int | None) -> Limits:
    given = {"steps": None, "batch_max_tokens": max_tokens, "batch_max_cost_usd": max_cost_usd, "time": None}
    return checked_limits(given)


def unused_iri(store: Store, iri: str | None) -> IRI:
    """A command that is given twice must not pay for each goal twice."""
    if iri is None:
        return IRI(new_iri("batch"))
    if listing.has_runs(store, batch := batch_iri(iri)) or goals.read(store, f"{batch}/1").values:
        raise BadInput(f"The batch <{batch}> already has goals; go on with that one, or name a new one.")
    return batch


def batch_iri(name: str) -> IRI:
    iri = name.strip().removeprefix("<").removesuffix(">")
    if not isinstance(node(iri), ox.NamedNode):
        raise BadInput("A batch is named by an IRI, not by a blank node.")
    return IRI(iri)


def existing(store: Store, name: str) -> IRI:
    if not listing.has_runs(store, iri := batch_iri(name)):
        raise NotFound(f"No run is in the batch {name}; `kgagent query batch-progress` lists the batches.")
    return iri


def insert(
    store: Store,
    batch: IRI,
    wanted: list[Draft],
    shared: Mapping[str, Any],
    limits: Limits,
    principal: str | None = None,
) -> None:
    """In one write. `shared` has the properties of every goal; their numbers are their order in the queue."""
    quads = list(goals.quads(batch, maxCostUsd=limits.max_cost_usd, maxTokens=limits.max_tokens))
    for number, one in enumerate(wanted, 1):
        own = {"goalText": one.text, "about": [*one.about, *shared["about"]], "batch": batch}
        quads += goals.quads(f"{batch}/{number}", **{**shared, **own})
    store.commit(Commit(add=tuple(quads), principal=principal_iri(principal)), Until.SYNCED)


def chosen(store: Store, batch: str | None, status: str | None) -> list[RunRecord]:
    """The runs that can be steered: neither another's child, nor replaced by a retry."""
    return [runs.read_run(store, run) for run in _current(store, batch, status)]


def _current(store: Store, batch: str | None, status: str | None) -> list[str]:
    iri = None if batch is None else existing(store, batch)  # an empty name must not stand for every batch
    return listing.current_runs(store, iri, listing.status_named(status))


def to_retry(store: Store, batch: str | None, status: str | None) -> list[RunRecord]:
    """The failed, unless `status` says otherwise: to run what succeeded again has to be asked for."""
    wanted = listing.status_named(status) or Status.FAILED
    if not wanted.is_final:
        raise BadInput(f"A run that is {wanted} has not ended, so it cannot be retried.")
    return [run for run in chosen(store, batch, wanted) if run.goal]


def to_cancel(store: Store, batch: str | None, status: str | None) -> list[RunRecord]:
    return [run for run in chosen(store, batch, status) if not run.status.is_final]


def to_approve(store: Store, batch: str | None, status: str | None) -> list[WaitingCall]:
    """A sub-agent's call goes by the run at the top."""
    roots = set(_current(store, batch, status))
    return [call for call in listing.waiting_calls(store) if runs.root_of(store, call.run).iri in roots]


def warn_if_steered(store: Store, change: Change) -> None:
    """Not obeyed: the triple stays, so it would also cancel or approve what joins the batch later."""
    pattern = f"{in_data('?s ?p ?value')} FILTER EXISTS {{ {in_history('?run trails:batch ?s')} }}"
    for name, commands in _COMMANDS.items():
        predicate = ox.NamedNode(term(name))
        if change.quads is not None:
            rows = {(predicate, quad.subject) for quad in change.quads if quad.predicate == predicate}
            found = select_each(store, "?s", pattern, "?p ?s", rows)
        elif predicate.value in (change.predicates or ()):
            found = select_each(store, "?s", pattern, "?p", [(predicate,)])
        else:
            continue
        for batch in sorted({row[0].value for row in found}):
            fix = " or ".join(f"`kgagent {command} --batch {batch}`" for command in commands)
            log.error(  # which commands show too
                "trails:%s does nothing on the batch <%s>; write it on its runs, or use %s.", name, batch, fix
            )


class Batch:
    """The goals that name one `trails:batch`. A `status` narrows what a method acts on."""

    def __init__(self, store: Store, iri: str, is_served: Callable[[], bool]) -> None:
        self.iri = existing(store, iri)
        self._store, self._is_served = store, is_served

    def __repr__(self) -> str:
        return f"Batch({str(self.iri)!r})"

    def progress(self) -> Progress:
        return listing.progress(self._store, self.iri)

    def watch(self) -> Iterator[Progress]:
        """The progress now and then, until no goal is queued or running. An outage does not end it."""
        ended = None
        while True:
            began = time.monotonic()
            now = self.progress()
            took = time.monotonic() - began
            if now.is_at_rest:
                yield now
                return
            if not self._is_served():
                now = replace(now, reason=NO_SERVER)
            elif now.ended != ended:  # a queued run keeps an old outage's reason until its turn comes
                now = replace(now, reason=None)
            ended = now.ended
            yield now
            time.sleep(max(POLL_S, took * REST))

    def wait(self, timeout: float | None = None) -> Progress:
        """Until every goal has ended or waits for approval."""
        began = served = time.monotonic()
        for progress in self.watch():
            now = time.monotonic()
            served = served if progress.reason == NO_SERVER else now
            if timeout is None and now - served > NO_SERVER_S:
                raise Refused(NO_SERVER)
            if timeout is not None and now - began > timeout and not progress.is_at_rest:
                left = f"{progress.goals - progress.ended:,} of its goals have not ended after {timeout:g} s"
                raise TimedOut(f"<{self.iri}>: {left}. {progress.reason or ''}".strip())
        return progress

    def runs(self, status: str | None = None) -> list[RunRecord]:
        """Each goal's current run, in the order of the goals."""
        return chosen(self._store, self.iri, status)

    def limit(self, *, max_cost_usd: float | None = None, max_tokens: int | None = None) -> None:
        """Set what all of its goals may spend together. Goals that the old limit held go on."""
        if change := new_limits(self.iri, shared_limits(max_cost_usd, max_tokens)):
            self._store.update(change)

    def retry(self, status: str = "Failed", principal: str | None = None) -> list[str]:
        """Gives the new runs."""
        return requests.retry(self._store, to_retry(self._store, self.iri, status), principal)

    def cancel(self, status: str | None = None, principal: str | None = None) -> list[str]:
        """Gives the runs that were told to stop."""
        requests.cancel(self._store, found := to_cancel(self._store, self.iri, status), principal)
        return [run.iri for run in found]

    def approve(
        self,
        approved: bool = True,
        reason: str | None = None,
        status: str | None = None,
        principal: str | None = None,
    ) -> list[str]:
        """Answer the calls that wait. Gives them."""
        calls = [call.iri for call in to_approve(self._store, self.iri, status)]
        requests.approve(self._store, calls, approved, reason, principal)
        return calls
