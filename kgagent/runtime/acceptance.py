"""Check proposals against the graph as it now is, and turn those that pass into one commit."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

from kgagent.errors import KGAgentError, StoreUnavailable
from kgagent.history import changes, proposals
from kgagent.history.changes import Statement
from kgagent.store.base import Commit, Store
from kgagent.terms import node
from kgagent.tools.knowledge import Knowledge
from kgagent.tools.view import GraphView, graph_name
from kgagent.tools.writing.data import Draft, Stored
from kgagent.tools.writing.guard import check_allowed
from kgagent.tools.writing.shapes import writing
from kgagent.tools.writing.view import listed, shown


def judge(knowledge: Knowledge, statements: Sequence[Statement]) -> list[Statement]:
    """The proposals as Accepted, in the order in which they apply, or as Refused with the reason."""
    judged: list[Statement] = []
    store = knowledge.store
    roots = changes.roots_of(store, {one.run for one in statements})
    readable = _readable(store, set(roots.values()))
    for graphs, some in _grouped(_in_order(store, statements), lambda one: readable[roots[one.run]]).items():
        earlier = {
            one.quad: one.adds
            for one in judged
            if one.review_status == proposals.ACCEPTED and (graphs is None or one.quad.graph_name in graphs)
        }
        trial = _Trial(knowledge, Draft(Stored(store, graphs), earlier), some)
        for of_goal in _grouped(some, lambda one: roots[one.run]).values():
            for unit in _linked(of_goal):
                judged += trial.judge(unit)
    return judged


def outcome(store: Store, judged: Sequence[Statement]) -> Commit:
    accepted = [one for one in judged if one.review_status == proposals.ACCEPTED]
    effect = changes.take_effect(store, accepted, Stored(store).present(one.quad for one in accepted))
    counts = changes.recount(store, {one.run for one in accepted}, accepted)
    statuses = [proposals.moved([one.iri], one.review_status or "", one.reason) for one in judged]
    return changes.combined([effect, counts, *statuses], changes.REVIEW)


class _Trial:
    """Each unit that passes becomes part of the data for those after it."""

    def __init__(self, knowledge: Knowledge, data: Draft, statements: Sequence[Statement]) -> None:
        self._view, self._data, self._shapes = GraphView(knowledge), data, writing(knowledge).shapes()
        everything = _changes(statements)
        self._is_allowed = not _refusal(lambda: check_allowed(knowledge.store, everything, self._shapes))
        _refusal(lambda: self._shapes.read_ahead(data.stored, everything))  # its unit will meet it again
        self._existing = data.occurring({node(iri) for one in statements for iri in one.requires})

    def judge(self, unit: list[Statement]) -> list[Statement]:
        """Linked proposals pass together if they can. If not, those of each call stand or fall together."""
        reason = _refusal(lambda: self._fault(unit))
        if reason is None:
            self._data.apply(_changes(unit))
            self._existing |= {one.quad.subject for one in unit if one.adds}
        elif len(calls := _grouped(unit, lambda one: one.call)) > 1:
            return [one for some in calls.values() for part in _linked(some) for one in self.judge(part)]
        status = proposals.REFUSED if reason else proposals.ACCEPTED
        return [replace(one, review_status=status, reason=reason) for one in unit]

    def _fault(self, unit: list[Statement]) -> str | None:
        view, wanted = self._view, _changes(unit)
        if not self._is_allowed:
            check_allowed(view.knowledge.store, wanted, self._shapes)
        added = {one.quad for one in unit if one.adds}
        made = {one.quad.subject for one in unit if one.adds and not _requires(one, one.quad.subject)}
        for one in unit:
            if not (one.adds or one.quad in added or self._data.holds(one.quad)):
                return f"The graph no longer has {shown(view, one.quad.triple)}."
            for iri in one.requires:
                if node(iri) not in self._existing and node(iri) not in made:
                    name = iri if iri.startswith("_:") else view.compact(iri)
                    return f"{name} is not in the graph; if a proposal creates it, accept that too."
        broken = self._shapes.violations(self._data, wanted, view.compact)
        return f"It would break the graph's shapes: {listed(broken)}." if broken else None


def _requires(one: Statement, term: Any) -> bool:
    return term in map(node, one.requires)


def _refusal(check: Callable[[], str | None]) -> str | None:
    try:
        return check()
    except StoreUnavailable:
        raise
    except KGAgentError as error:
        return str(error)


def _changes(statements: Iterable[Statement]) -> dict[Any, bool]:
    return {one.quad: one.adds for one in statements}


def _grouped[Key: Hashable](
    statements: Iterable[Statement], key: Callable[[Statement], Key]
) -> dict[Key, list[Statement]]:
    groups = defaultdict(list)
    for one in statements:
        groups[key(one)].append(one)
    return groups


def _linked(statements: Sequence[Statement]) -> Iterable[list[Statement]]:
    """In groups that share a subject, or of which one points to another's subject."""
    leader: dict[Any, Any] = {one.quad.subject: one.quad.subject for one in statements}

    def find(term: Any) -> Any:
        while leader[term] != term:
            leader[term] = leader[leader[term]]
            term = leader[term]
        return term

    for one in statements:
        if one.quad.object in leader:
            leader[find(one.quad.object)] = find(one.quad.subject)
    return _grouped(statements, lambda one: find(one.quad.subject)).values()


def _in_order(store: Store, statements: Sequence[Statement]) -> list[Statement]:
    """As they were proposed."""
    ends = changes.follow(store, "?from prov:endedAtTime ?to", {one.call for one in statements})
    times = {call: datetime.fromisoformat(time).timestamp() for call, time in ends}
    return sorted(statements, key=lambda one: times.get(one.call, 0))


def _readable(store: Store, runs: set[str]) -> dict[str, Any]:
    """The graphs that each run could read; None for all."""
    names: dict[str, set[str]] = defaultdict(set)
    for run, graph in changes.follow(store, "?from trails:sourceGraph ?to", runs):
        names[run].add(graph)
    for run, graph in changes.follow(store, "?from trails:targetGraph ?to", list(names)):
        names[run].add(graph)
    return {run: tuple(map(graph_name, sorted(names[run]))) or None for run in runs}
