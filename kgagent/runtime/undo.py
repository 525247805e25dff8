"""Take back what runs changed."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import pyoxigraph as ox

from kgagent.agent.context import sole_writer
from kgagent.agent.workspace import Workspace
from kgagent.errors import Refused
from kgagent.history import changes, proposals, pruning
from kgagent.history.changes import Statement
from kgagent.history.rdf import in_data, local_name, resource
from kgagent.history.records import Status
from kgagent.history.sessions import new_iri
from kgagent.store.base import Commit, Store, Until
from kgagent.terms import from_term
from kgagent.tools.writing.data import Stored

MAX_DANGLING = 100  # links reported for each resource


@dataclass(frozen=True)
class Undone:
    iri: str | None  # None for a dry run, and when there was nothing to undo
    runs: tuple[str, ...]  # with their children
    removed: tuple[ox.Quad, ...]
    restored: tuple[ox.Quad, ...]
    kept: tuple[tuple[ox.Quad, str], ...]  # left as they are, each with the reason
    withdrawn: tuple[str, ...]  # proposals that had not been accepted
    dangling: tuple[ox.Quad, ...]  # links to a resource of which nothing is said any more


def undo(workspace: Workspace, roots: Collection[str], principal: str, *, dry_run: bool) -> Undone:
    store = workspace.store
    with sole_writer(workspace):
        runs = changes.with_children(store, roots)
        _check_ended(store, runs)
        mine = [one for one in changes.of_runs(store, runs) if not one.undone_by]
        applied = [one for one in mine if one.position]
        withdrawn = [one for one in mine if one.review_status in (*proposals.OPEN, proposals.APPROVED)]
        if not mine:
            _check_not_pruned(store, roots)
        iri = new_iri("undo")
        effect, kept = _reversal(store, applied, iri)
        dangling = _dangling(store, effect)
        is_recorded = bool(applied or withdrawn) and not dry_run
        if is_recorded:
            undone = [*applied, *withdrawn]
            gone = sorted({from_term(link.object) for link in dangling})
            named = {*roots, *(one.run for one in undone)}
            record = Commit(changes.describe_undo(iri, principal, named, undone, effect, gone))
            closed = proposals.moved((one.iri for one in withdrawn), proposals.WITHDRAWN)
            store.commit(changes.combined([effect, record, closed], iri), Until.SYNCED)
    return Undone(
        iri if is_recorded else None,
        tuple(runs),
        effect.remove,
        effect.add,
        tuple(kept.items()),
        tuple(one.iri for one in withdrawn),
        tuple(dangling),
    )


def _check_ended(store: Store, runs: list[str]) -> None:
    for run, status in changes.follow(store, "?from trails:status ?to", runs):
        if not Status(local_name(status)).is_final:
            raise Refused(
                f"<{run}> is still {local_name(status)}, so nothing was undone; let it end, or cancel it."
            )


def _check_not_pruned(store: Store, roots: Collection[str]) -> None:
    """To say that there is nothing to undo would hide what the run removed."""
    if roots and all(pruning.is_stub(resource(store, run)) for run in roots):
        raise Refused(
            f"<{min(roots)}> was pruned with the record of its changes, so it cannot be undone; "
            "a backup from before that still has them."
        )


def _reversal(store: Store, statements: list[Statement], undo: str) -> tuple[Commit, dict[ox.Quad, str]]:
    """What must change for the graph to be as if the statements had never been, and what stays, and why."""
    undone = {one.iri for one in statements}
    last = {one.quad: one for one in sorted(statements, key=lambda one: one.position or 0)}
    present = Stored(store).present(last)
    facts, flips, kept = [], [], {}
    for quad, chain in changes.chains(store, last).items():
        is_there = quad in present
        if chain and changes.expected(chain) != is_there:
            facts.append(changes.supersede(chain))
            chain = []
        if undone.isdisjoint(one.iri for one in chain):
            kept[quad] = "someone has since written it outside any run"
            continue
        for one in chain:
            one.undone_by = undo if one.iri in undone else one.undone_by
        if changes.expected(chain) != is_there:
            flips.append(quad)
        elif other := next((one for one in reversed(chain) if not one.undone_by), None):
            kept[quad] = f"<{other.run}> has {'asserted' if other.adds else 'removed'} it and is not undone"
        elif is_there:
            kept[quad] = "it was there before"
    restored = tuple(quad for quad in flips if quad not in present)
    return Commit("".join(facts), add=restored, remove=tuple(q for q in flips if q in present)), kept


def _dangling(store: Store, effect: Commit) -> list[ox.Quad]:
    """The links that will remain to the resources that `effect` leaves with no triple of their own."""
    losses = Counter(quad.subject for quad in effect.remove)
    most = max(losses.values(), default=0)
    triples = in_data("?s ?p ?o")
    own = changes.select_each(store, "?s", triples, "?s", [(one,) for one in losses], at_most=most + 1)
    had = Counter(row[0] for row in own)
    gone: set[Any] = {one for one in losses if had[one] == losses[one]} - {q.subject for q in effect.add}
    removed = set(effect.remove)
    most = max(Counter(quad.object for quad in removed if quad.object in gone).values(), default=0)
    targets = [(one,) for one in gone]
    rows = changes.select_each(store, "?s ?p ?o ?g", triples, "?o", targets, at_most=most + MAX_DANGLING)
    found = {ox.Quad(*row) for row in rows} - removed
    return sorted(found | {quad for quad in effect.add if quad.object in gone}, key=str)
