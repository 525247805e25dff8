"""Whether a queued goal is still its principal's own, since any writer can change its triples.

A run keeps a digest of what its goal said when it was queued, and each principal the time at which they last
wrote anything that could be part of a goal. A changed goal is trusted if nobody else could have done it.
"""

from kgagent.history import goals
from kgagent.history.rdf import Resource, describe, digest, in_history, now, select, unset
from kgagent.history.records import RunRecord
from kgagent.store.base import Commit, Store
from kgagent.terms import IRI

#: What a goal asks for, as opposed to how it is steered.
DEFINING = (
    *("goalText", "about", "planner", "agent", "tool", "toolKeyword", "session", "plan", "after", "batch"),
    *("sourceGraph", "targetGraph", "review", "temperature"),
    *("maxReplans", "maxOuterIterations", "criticModel"),
)
OF_PLANS = ("step", "input", "name", "position")


def definition(store: Store, goal: Resource) -> str:
    def said(one: Resource, depth: int) -> list[str]:
        texts = sorted(f"{name} {value!r}" for name in (*DEFINING, *OF_PLANS) for value in one.all(name))
        parts = sorted(part for part in (*one.all("plan"), *one.all("step")) if isinstance(part, IRI))
        return texts + [text for part in parts if depth for text in said(goals.read(store, part), depth - 1)]

    return digest(*said(goal, 2))


def wrote_goals(principal: str) -> Commit:
    return Commit(describe(principal, wroteGoalsAt=now()), unset(principal, "wroteGoalsAt"))


def other_author(store: Store, run: RunRecord, goal: Resource) -> str | None:
    """Somebody else who may have changed the goal since it was queued."""
    if run.definition in (None, definition(store, goal)):
        return None
    newest = store.last_change().principal  # its mark may not be written yet
    marks = in_history("?who trails:wroteGoalsAt ?time FILTER(?time >= ?since)")
    others = [who for (who,) in select(store, f"SELECT ?who {{ {marks} }}", since=run.queued)]
    if not newest.startswith("urn:kgagent:") or newest.startswith("urn:kgagent:principal:"):
        others.append(newest)  # any other is a run or an undo, which cannot write goals
    return next((who for who in others if who != run.principal), None)
