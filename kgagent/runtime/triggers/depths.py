"""How far down a chain of triggered goals a new solution lies.

One evaluation covers many writes. A solution is put down to the shallowest of them that mentions one of its
values, or else to the shallowest of all; a write that no triggered run made has depth 0. So a user's own
writes always start goals, and with only triggered runs writing, each goal lies below another and chains end.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache, partial

from kgagent.history import triggers
from kgagent.runtime.triggers.definition import Solution
from kgagent.store.base import Change, Store
from kgagent.terms import from_term

Depth = Callable[[], int]  # looked up only when a solution needs it


class Depths:
    def __init__(self, store: Store, changes: Iterable[Change], *, has_gap: bool) -> None:
        """`has_gap`: there were other changes too, of which only the history can tell."""
        self._writes: list[Depth] = []
        self._mentions: dict[object, list[Depth]] = defaultdict(list)
        self._least = cache(self._least_of)
        depth_of_call = cache(partial(triggers.depth_of_call, store))
        for change in changes:
            values = (from_term(one) for quad in change.quads or () for one in (quad.subject, quad.object))
            self._add(partial(depth_of_call, change.principal), values)  # a run writes in its call's name
        if has_gap:
            self._add(partial(int, 0), ())
            for depth, mentioned in triggers.writes_of_triggered_runs(store):
                self._add(partial(int, depth), mentioned)

    def of(self, solution: Solution) -> int:
        mentioned = [value for value in map(from_term, solution.values()) if value in self._mentions]
        return 1 + min(map(self._least, mentioned or [None]))

    def _add(self, depth: Depth, values: Iterable[object]) -> None:
        self._writes.append(depth)
        for value in set(values):
            self._mentions[value].append(depth)

    def _least_of(self, value: object) -> int:
        writes = self._writes if value is None else self._mentions[value]
        return min((depth() for depth in writes), default=0)
