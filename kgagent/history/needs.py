"""What still depends on a run that has ended, and so limits how much of it can be pruned."""

from collections.abc import Sequence

import pyoxigraph as ox

from kgagent.history import changes, proposals
from kgagent.history.changes import Statement
from kgagent.history.rdf import Resource, in_data, in_history, now, select
from kgagent.store.base import Store
from kgagent.terms import IRI

OPEN = "(trails:Queued, trails:Running, trails:Waiting)"


def why_kept(store: Store, root: Resource, tree: Sequence[str]) -> str | None:
    """Why a run and those that it delegated to must stay whole, as words that follow "kept 2 runs"."""
    if changes.follow(store, f"?from trails:status ?to FILTER(?to IN {OPEN})", tree):
        return "with a sub-agent that has not ended"
    if (goal := root.get("goal")) and _is_awaited(store, goal):
        return "that an unfinished goal comes after"
    statements = changes.of_runs(store, tree)
    if any(one.review_status in (*proposals.OPEN, proposals.APPROVED) for one in statements):
        return "with changes that wait for review"
    applied = [one for one in statements if one.position]
    if _holds_any(store, _decided_by(store, applied)) or _has_moved(store, applied):
        return "as the provenance of triples in the graph"
    return None


def counts_against_a_cap(store: Store, root: Resource) -> bool:
    """The daily cap and batches' limits are worked out from completions at each start of a server."""
    ended = root.time("prov_endedAtTime")
    if root.get("queuedAt") and ended and ended.date() >= now().date():
        return True
    batch = root.get("batch")
    return bool(batch) and _any(
        store, in_data("?batch trails:maxCostUsd|trails:maxTokens ?limit"), batch=batch
    )


def fork_points(store: Store, run: str) -> list[str]:
    pattern = in_history("?fork trails:forkOf ?run ; trails:forkedAt ?key")
    return [key for (key,) in select(store, f"SELECT DISTINCT ?key {{ {pattern} }}", run=IRI(run))]


def _is_awaited(store: Store, goal: str) -> bool:
    unfinished = in_history(f"?run trails:goal ?later ; trails:status ?status FILTER(?status IN {OPEN})")
    return _any(store, f"{in_data('?later trails:after ?goal')} FILTER EXISTS {{ {unfinished} }}", goal=goal)


def _decided_by(store: Store, applied: Sequence[Statement]) -> list[ox.Quad]:
    """An undone statement counts only at the head of others' chain, where it says what was there at first."""
    live, own = [one for one in applied if not one.is_superseded], {one.iri for one in applied}
    headed = changes.chains(store, {one.quad for one in live if one.undone_by and one.position == 1})
    shared = [quad for quad, chain in headed.items() if any(one.iri not in own for one in chain)]
    return [one.quad for one in live if not one.undone_by] + shared


def _has_moved(store: Store, applied: Sequence[Statement]) -> bool:
    """Whether an addition is now in another graph, as when a user promotes what a run wrote."""
    added = {one.quad for one in applied if one.adds and not one.undone_by}
    rows = changes.select_each(
        store, "?s ?p ?o ?g", in_data("?s ?p ?o"), "?s ?p ?o", {tuple(quad.triple) for quad in added}
    )
    return any(ox.Quad(*row) not in added for row in rows)


def _holds_any(store: Store, quads: Sequence[ox.Quad]) -> bool:
    unnamed = [tuple(quad.triple) for quad in quads if isinstance(quad.graph_name, ox.DefaultGraph)]
    named = [tuple(quad) for quad in quads if not isinstance(quad.graph_name, ox.DefaultGraph)]
    return bool(
        changes.select_each(store, "?p", "?s ?p ?o", "?s ?p ?o", unnamed, "LIMIT 1")
        or changes.select_each(store, "?p", "GRAPH ?g { ?s ?p ?o }", "?s ?p ?o ?g", named, "LIMIT 1")
    )


def _any(store: Store, pattern: str, **bindings: str) -> bool:
    return bool(select(store, f"SELECT (1 AS ?found) {{ {pattern} }} LIMIT 1", **bindings))
