"""What a user can ask of runs, written as the triples that they could have written themselves."""

from collections.abc import Iterable, Sequence
from typing import Any

from kgagent.agent.launch import checked_limits, graphs, iris
from kgagent.errors import NotFound, Refused
from kgagent.history import goals, runs
from kgagent.history.rdf import now, term
from kgagent.history.records import RunRecord
from kgagent.store.base import Commit, Store, Until, Update
from kgagent.terms import IRI, node, principal_iri

_UNCANCEL = "DELETE WHERE { ?goal trails:cancel ?v } ; DELETE WHERE { GRAPH ?g { ?goal trails:cancel ?v } }"


def goal_properties(
    *,
    planner: str | None = None,
    agent: str | None = None,
    tools: Iterable[str] | str = (),
    session: str | None = None,
    about: Iterable[str] | str = (),
    after: Iterable[str] | str = (),
    batch: str | None = None,
    source_graphs: Iterable[str] | str = (),
    target_graph: str | None = None,
    review: bool = False,
    max_steps: int | None = None,
    max_tokens: int | None = None,
    max_cost_usd: float | None = None,
    max_wall_time_s: float | None = None,
) -> dict[str, Any]:
    """All but a goal's text, checked, and by the vocabulary's names."""
    limits = {"max_steps": max_steps, "max_tokens": max_tokens, "max_cost_usd": max_cost_usd}
    checked = checked_limits(limits | {"max_wall_time_s": max_wall_time_s})
    links = {"about": iris(about), "after": iris(after), "session": iris(session), "batch": iris(batch)}
    links |= {"sourceGraph": graphs(source_graphs), "targetGraph": graphs(target_graph)}
    return {
        "a": term("Goal"),
        "planner": planner,
        "agent": agent,
        "tool": [tools] if isinstance(tools, str) else list(tools),
        "review": review or None,
        **{name: list(map(IRI, values)) for name, values in links.items()},
        **dict(zip(runs.LIMITS, vars(checked).values(), strict=True)),
    }


def say(store: Store, subjects: Iterable[str], principal: str | None, **properties: Any) -> None:
    """Write the same properties of each subject into the default graph, in one transaction."""
    if quads := tuple(quad for subject in subjects for quad in goals.quads(subject, **properties)):
        store.commit(Commit(add=quads, principal=principal_iri(principal)), Until.SYNCED)


def approve(
    store: Store, calls: Sequence[str], approved: bool, reason: str | None, principal: str | None = None
) -> None:
    for call in calls:
        if not goals.is_pending(store, call):
            raise NotFound(f"<{call}> is not a call that waits for approval.")
    say(store, calls, principal, approved=approved, reason=reason)


def cancel(store: Store, records: Iterable[RunRecord], principal: str | None = None) -> None:
    say(store, (record.iri for record in records if not record.status.is_final), principal, cancel=True)


def retry(
    store: Store, records: Sequence[RunRecord], principal: str | None = None, *, dry_run: bool = False
) -> list[str]:
    """Give each run's goal a new run. Gives the new runs."""
    for record in records:
        if not record.goal:
            raise Refused(
                f"<{record.iri}> is not a goal's current run; retry its goal, or resume or fork it."
            )
        if not record.status.is_final:
            raise Refused(
                f"<{record.iri}> is still {record.status}; only a run that has ended can be retried."
            )
    if dry_run:
        return []
    for goal in (record.goal for record in records if record.goal):
        if goals.read(store, goal).all("cancel"):  # which would cancel the new run as well
            store.update(Update(_UNCANCEL, bindings={"goal": node(goal)}, principal=principal_iri(principal)))
    say(store, (record.iri for record in records), principal, retry=now())
    return [runs.run_iri("retry", record.iri) for record in records]
