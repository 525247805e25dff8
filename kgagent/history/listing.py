"""Lists across runs: a batch's, and the calls that wait for approval."""

from dataclasses import dataclass

from kgagent.errors import BadInput
from kgagent.history import goals, runs
from kgagent.history.queries import named_queries
from kgagent.history.rdf import in_history, local_name, select, term
from kgagent.history.records import RunRecord, Status
from kgagent.history.summaries import goals_of
from kgagent.store.base import Store
from kgagent.store.results import solutions
from kgagent.terms import IRI, from_term


@dataclass(frozen=True)
class WaitingCall:
    iri: str
    run: str
    tool: str
    input: str


@dataclass(frozen=True)
class Progress:
    """How far a batch has got."""

    counts: dict[Status, int]  # each goal once, by its current run
    cost_usd: float | None  # with retries and sub-agents, less the runs under way; None if a price is unknown
    reason: str | None = None  # why nothing is running

    @property
    def goals(self) -> int:
        return sum(self.counts.values())

    @property
    def ended(self) -> int:
        return sum(count for status, count in self.counts.items() if status.is_final)

    @property
    def is_at_rest(self) -> bool:
        return not (self.counts[Status.QUEUED] or self.counts[Status.RUNNING])

    @property
    def estimated_cost_usd(self) -> float | None:
        """For the whole batch, if the goals to come cost what those so far did."""
        cancelled = self.counts[Status.CANCELLED]
        if self.cost_usd is None or self.ended == cancelled:
            return None
        return self.cost_usd * (self.goals - cancelled) / (self.ended - cancelled)


def status_named(name: str | None) -> Status | None:
    try:
        return None if name is None else Status(name.capitalize())
    except ValueError:
        raise BadInput(f"There is no status {name!r}; the statuses are {', '.join(Status)}.") from None


def short_id(iri: str) -> str:
    """A run, or a step of one, without the start that they all share."""
    return iri.removeprefix(runs.PREFIX)


def step_iri(name: str) -> str | None:
    """From a step's IRI or short id. None for any other name, such as a run's or a goal's."""
    iri = name.strip().removeprefix("<").removesuffix(">")
    iri = iri if ":" in iri else runs.PREFIX + iri
    return iri if iri.startswith(runs.PREFIX) and "/" in iri else None


def has_runs(store: Store, batch: str) -> bool:
    pattern = in_history("?run trails:batch ?batch")
    return bool(select(store, f"SELECT ?run {{ {pattern} }} LIMIT 1", batch=IRI(batch)))


def goals_in(store: Store, batch: str) -> set[str]:
    pattern = in_history("?run trails:batch ?batch ; trails:goal ?goal")
    return {goal for (goal,) in select(store, f"SELECT ?goal {{ {pattern} }}", batch=IRI(batch))}


def current_runs(store: Store, batch: str | None, status: Status | None) -> list[str]:
    """Runs that are no other's child and have not been retried, in the order of their goals."""
    start = "?run trails:batch ?batch" if batch else "?run trails:status ?wanted"
    pattern = in_history(
        f"{start} OPTIONAL {{ ?run trails:status ?status }} OPTIONAL {{ ?run trails:goal ?goal }} "
        "OPTIONAL { ?run trails:parentRun ?parent } OPTIONAL { ?retry trails:retryOf ?run } "
        "FILTER(!BOUND(?parent) && !BOUND(?retry))"
    )
    bindings = {"batch": IRI(batch)} if batch else {"wanted": term(status)} if status else {}
    rows = select(store, f"SELECT ?goal ?run ?status {{ {pattern} }}", **bindings)
    rows.sort(key=lambda row: goals.natural(row[0] or ""))
    return [run for _, run, has in rows if status in (None, local_name(has))]


def progress(store: Store, batch: str) -> Progress:
    pattern = in_history(
        "?run trails:batch ?batch OPTIONAL { ?run trails:status ?status } "
        "OPTIONAL { ?run trails:goal ?goal } OPTIONAL { ?run trails:totalCostUsd ?cost } "
        "OPTIONAL { ?run trails:totalInputTokens ?tokens }"
    )
    head = (
        "?status (COUNT(?goal) AS ?goals) (SUM(COALESCE(?cost, 0)) AS ?usd) "
        "(SUM(IF(!BOUND(?cost) && COALESCE(?tokens, 0) > 0, 1, 0)) AS ?unpriced)"
    )
    rows = select(store, f"SELECT {head} {{ {pattern} }} GROUP BY ?status", batch=IRI(batch))
    counts = dict.fromkeys(Status, 0) | {Status(local_name(row[0])): row[1] for row in rows}
    cost = None if any(row[3] for row in rows) else float(sum(row[2] for row in rows))
    is_held = counts[Status.QUEUED] and not counts[Status.RUNNING]
    return Progress(counts, cost, _reason(store, batch) if is_held else None)


def _reason(store: Store, batch: str) -> str | None:
    """Of the goal that was held up last, since those behind it may still have an earlier outage's."""
    pattern = in_history(
        "?run trails:batch ?batch OPTIONAL { ?run trails:status ?status } FILTER(?status = trails:Queued) "
        "OPTIONAL { ?run trails:reason ?reason } FILTER(BOUND(?reason)) "
        "OPTIONAL { ?run prov:startedAtTime ?time }"
    )
    rows = select(store, f"SELECT ?reason {{ {pattern} }} ORDER BY DESC(?time) LIMIT 1", batch=IRI(batch))
    return rows[0][0] if rows else None


def goal_of(store: Store, run: RunRecord) -> str | None:
    return run.goal or goals_of(store, [run.iri]).get(run.iri)


def goal_text(store: Store, run: RunRecord) -> str:
    """A run that has not started has no text of its own yet."""
    if run.task:
        return run.task.text
    goal = goal_of(store, run)
    return str(goals.read(store, goal).get("goalText", "")) if goal else ""


def waiting_calls(store: Store) -> list[WaitingCall]:
    """Oldest first."""
    _, rows = solutions(store.query(named_queries()["approvals"].query()))
    return [WaitingCall(*(from_term(row[name]) for name in ("call", "run", "tool", "input"))) for row in rows]
