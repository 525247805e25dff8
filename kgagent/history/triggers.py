"""The goals that triggers have started or held back, and what those goals' runs changed."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import pyoxigraph as ox

from kgagent.history.rdf import describe, in_history, select, unset
from kgagent.store.base import Commit, Store, Term
from kgagent.terms import IRI

#: The named graph of triggered goals. Triggers' own queries do not see it.
GRAPH = ox.NamedNode("urn:kgagent:triggered")


@dataclass(frozen=True)
class Firing:
    goal: str
    depth: int
    properties: Mapping[str, list[Term]]  # by predicate
    reason: str | None = None  # why it is held back, if it is


def fired(store: Store, trigger: str) -> tuple[set[str], dict[str, int]]:
    """The goals that a trigger has started, and the depth of each that it has held back."""
    pattern = in_history(
        "?goal trails:triggeredBy ?trigger ; trails:depth ?depth OPTIONAL { ?goal trails:reason ?reason }"
    )
    rows = select(
        store, f"SELECT ?goal ?depth (BOUND(?reason) AS ?held) {{ {pattern} }}", trigger=IRI(trigger)
    )
    return {goal for goal, _, held in rows if not held}, {goal: depth for goal, depth, held in rows if held}


def fire(trigger: str, principal: str, firings: Iterable[Firing]) -> Commit:
    """Each goal commits with the record of it, which outlasts it, so a solution can never start two."""
    facts, quads = [], []
    stale: list[tuple[str, str]] = []
    for one in firings:
        facts.append(describe(one.goal, triggeredBy=IRI(trigger), depth=one.depth, reason=one.reason))
        if one.reason is None:
            stale += unset(one.goal, "reason") if one.depth > 1 else ()
            quads += [
                ox.Quad(ox.NamedNode(one.goal), ox.NamedNode(predicate), value, GRAPH)
                for predicate, values in one.properties.items()
                for value in values
            ]
    return Commit("".join(facts), tuple(stale), tuple(quads), principal=principal)


def depth_of_call(store: Store, call: str) -> int:
    """The depth of the triggered goal that a call worked for; 0 if it worked for none, or is not a call."""
    found = select(store, f"SELECT ?run {{ {in_history('?call trails:run ?run')} }}", call=IRI(call))
    return _depth_of_run(store, found[0][0]) if found else 0


def writes_of_triggered_runs(store: Store) -> list[tuple[int, list[object]]]:
    """The depth behind each triple that a triggered goal's run ever changed, and its subject and object."""
    pattern = in_history("?statement trails:position ?n ; trails:inRun ?run ; rdf:subject ?s ; rdf:object ?o")
    rows = select(store, f"SELECT ?run ?s ?o {{ {pattern} }}")
    depths = {run: _depth_of_run(store, run) for run in {row[0] for row in rows}}
    return [(depths[run], values) for run, *values in rows if depths[run]]


def _depth_of_run(store: Store, run: IRI) -> int:
    pattern = in_history(
        "?run (trails:parentRun|^trails:retryOf)* ?root . ?root trails:goal ?goal . ?goal trails:depth ?depth"
    )
    return max((depth for (depth,) in select(store, f"SELECT ?depth {{ {pattern} }}", run=run)), default=0)
