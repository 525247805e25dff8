"""Runs as lists show them. However many are asked for, they take the same few queries."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from kgagent.errors import NotFound
from kgagent.history import goals
from kgagent.history.changes import follow, select_each
from kgagent.history.rdf import Resource, grouped, in_history, local_name
from kgagent.history.records import Status
from kgagent.store.base import Store
from kgagent.terms import from_term, node

_STEPS = (
    "?step trails:run ?run OPTIONAL { ?step trails:error ?error } OPTIONAL { ?step trails:inputTokens ?in } "
    "OPTIONAL { ?step trails:outputTokens ?out } OPTIONAL { ?step trails:costUsd ?cost }"
)
_TALLY = (
    "?run (COUNT(?step) AS ?steps) (COUNT(?error) AS ?errors) (COUNT(?in) AS ?calls) "
    "(COUNT(?cost) AS ?priced) (SUM(COALESCE(?in, 0)) AS ?input) (SUM(COALESCE(?out, 0)) AS ?output) "
    "(SUM(COALESCE(?cost, 0)) AS ?usd)"
)


@dataclass(frozen=True)
class Summary:
    """Its tokens, cost and triples take in those of the runs that it delegated to."""

    iri: str
    text: str
    goal: str | None
    retried_by: str | None
    planner: str | None
    agent: str | None
    status: Status
    principal: str
    session: str | None
    batch: str | None
    fork_of: str | None
    retry_of: str | None
    queued: datetime | None
    started: datetime | None
    ended: datetime | None
    wall_time_s: float
    answer: str | None
    cites: tuple[str, ...]
    error: str | None
    reason: str | None
    terminated_by: str | None
    input_tokens: int
    output_tokens: int
    cost_usd: float | None  # of the model calls that have a price; None if none has
    triples_added: int
    triples_removed: int


class Tally(NamedTuple):
    """What some steps add up to."""

    steps: int = 0
    errors: int = 0
    model_calls: int = 0
    priced_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float = 0.0


def summaries(store: Store, runs: Sequence[str]) -> list[Summary]:
    """In the same order, leaving out any that has been pruned meanwhile."""
    families = _families(store, runs)
    found = _resources(store, {member for family in families.values() for member in family})
    listed = [found[run] for run in runs if found[run].is_a("Run")]
    # A run's totals are stored only when it ends or waits.
    so_far = _own_tallies(store, [iri for iri, one in found.items() if _status(one) == Status.RUNNING])
    retries = dict(follow(store, "?to trails:retryOf ?from", runs))
    goal_of = goals_of(store, runs)
    # Until a run starts, only its goal has the text.
    unread = {goal_of[run.iri] for run in listed if not run.all("goalText") and run.iri in goal_of}
    texts: dict[str, str] = {
        one.iri: str(one.get("goalText", "")) for one in goals.read_each(store, list(unread))
    }

    def summarise(run: Resource) -> Summary:
        family = [found[member] for member in families[run.iri]]
        spent = _sum(so_far.get(one.iri) or _stored_tally(one) for one in family)
        return Summary(
            run.iri,
            text=run.get("goalText") or texts.get(goal_of.get(run.iri, ""), ""),
            goal=None if run.get("parentRun") else goal_of.get(run.iri),
            retried_by=retries.get(run.iri),
            planner=run.get("planner"),
            agent=run.get("agent"),
            status=Status(_status(run)),
            principal=run.get("prov_wasAssociatedWith"),
            session=run.get("session"),
            batch=run.get("batch"),
            fork_of=run.get("forkOf"),
            retry_of=run.get("retryOf"),
            queued=run.time("queuedAt"),
            started=run.time("prov_startedAtTime"),
            ended=run.time("prov_endedAtTime"),
            wall_time_s=run.get("wallTimeSeconds", 0.0),
            answer=run.get("answer"),
            cites=tuple(run.all("cites")),
            error=run.get("error"),
            reason=run.get("reason"),
            terminated_by=local_name(run.get("wasTerminatedBy", "")) or None,
            input_tokens=spent.input_tokens,
            output_tokens=spent.output_tokens,
            cost_usd=round(spent.cost_usd, 10) if spent.priced_calls or not spent.model_calls else None,
            triples_added=sum(one.get("triplesAdded", 0) for one in family),
            triples_removed=sum(one.get("triplesRemoved", 0) for one in family),
        )

    return list(map(summarise, listed))


def summary(store: Store, run: str) -> Summary:
    if found := summaries(store, [run]):
        return found[0]
    raise NotFound(f"The run <{run}> has just been pruned.")


def tallies(store: Store, runs: Sequence[str]) -> dict[str, Tally]:
    """Of each run with those that it delegated to. Unlike `summaries`, this reads all of their steps."""
    families = _families(store, runs)
    own = _own_tallies(store, {member for family in families.values() for member in family})
    return {run: _sum(own[one] for one in family if one in own) for run, family in families.items()}


def goals_of(store: Store, runs: Collection[str]) -> dict[str, str]:
    """Only a goal's current run has the link; a child or a run that was retried reaches it through that."""
    found = dict(follow(store, "?from trails:goal ?to", runs))
    rest = [run for run in runs if run not in found]
    nearer = dict(follow(store, "{ ?from trails:parentRun ?to } UNION { ?to trails:retryOf ?from }", rest))
    above = goals_of(store, set(nearer.values())) if nearer else {}
    return found | {run: above[other] for run, other in nearer.items() if other in above}


def _families(store: Store, runs: Collection[str]) -> dict[str, list[str]]:
    """Each run with all that it delegated to, by one query for each level."""
    families = {run: [run] for run in runs}
    if links := follow(store, "?to trails:parentRun ?from", runs):
        below = _families(store, [child for _, child in links])
        for parent, child in links:
            families[parent] += below[child]
    return families


def _resources(store: Store, iris: Collection[str]) -> dict[str, Resource]:
    found = grouped(_rows(store, "?run ?p ?o", "?run ?p ?o", iris))
    return {iri: found.get(iri) or Resource(iri) for iri in iris}


def _status(run: Resource) -> str:
    return local_name(run.get("status", ""))


def _own_tallies(store: Store, runs: Collection[str]) -> dict[str, Tally]:
    return {run: Tally(*figures) for run, *figures in _rows(store, _TALLY, _STEPS, runs, "GROUP BY ?run")}


def _stored_tally(run: Resource) -> Tally:
    """The run's model calls, as if they were one."""
    tokens, cost = run.get("totalInputTokens", 0), run.get("totalCostUsd")
    return Tally(
        model_calls=int(bool(tokens or cost)),
        priced_calls=int(bool(tokens or cost) and cost is not None),
        input_tokens=tokens,
        output_tokens=run.get("totalOutputTokens", 0),
        cost_usd=cost or 0.0,
    )


def _sum(some: Iterable[Tally]) -> Tally:
    return Tally._make(map(sum, zip(Tally(), *some, strict=True)))


def _rows(
    store: Store, head: str, pattern: str, runs: Iterable[str], tail: str = ""
) -> list[tuple[Any, ...]]:
    rows = select_each(store, head, in_history(pattern), "?run", [(node(run),) for run in runs], tail)
    return [tuple(map(from_term, row)) for row in rows]
