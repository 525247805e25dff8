"""One trigger at work: when it is due, and what an evaluation does."""

import math
import threading
import time
from collections.abc import Callable
from itertools import batched

from kgagent.agent.workspace import Workspace
from kgagent.errors import TooLarge
from kgagent.history import triggers
from kgagent.history.triggers import Firing
from kgagent.runtime.triggers.definition import Solution, Trigger, fill
from kgagent.runtime.triggers.depths import Depths
from kgagent.store import results
from kgagent.store.base import Change, GraphName, Query, Until, View
from kgagent.store.graphs import DEFAULT_GRAPH

GOALS_PER_COMMIT = 200  # other writes wait for no more than these
MAX_CHANGES = 50_000  # remembered between evaluations

# An evaluation costs as much as the trigger has solutions, so one for each write would be quadratic. Past a
# first second's worth, a trigger gets a tenth of the time, and the writes in between share one evaluation.
SHARE, ALLOWANCE_S, LEAST_REST_S = 0.1, 1.0, 0.05


class Standing:
    def __init__(self, workspace: Workspace, trigger: Trigger, author: str, *, has_gap: bool) -> None:
        """`has_gap`: it may have missed writes, as it has when the server starts."""
        self.trigger, self.is_retired = trigger, False
        self._workspace, self._store, self._author = workspace, workspace.store, author
        self._lock = threading.Lock()
        self._changes: list[Change] = []
        self._has_gap = has_gap
        self._wanted_at = self._rested_at = self._paid_at = 0.0
        self._fired: tuple[set[str], dict[str, int]] | None = None

    @property
    def due_at(self) -> float:
        return max(self._wanted_at, self._rested_at)

    def want(self, in_s: float) -> None:
        with self._lock:
            self._wanted_at = min(self._wanted_at, time.monotonic() + in_s)

    def hear(self, change: Change) -> bool:
        """On the writer's path. Whether the change can matter."""
        reads = self.trigger.reads
        if reads is not None and change.predicates is not None and reads.isdisjoint(change.predicates):
            return False
        with self._lock:
            if len(self._changes) >= MAX_CHANGES:
                self._changes, self._has_gap = [], True
            self._changes.append(change)
            self._wanted_at = 0
        return True

    def evaluate(self) -> None:
        with self._lock:
            changes, has_gap = self._changes, self._has_gap
            self._changes, self._has_gap, self._wanted_at = [], False, math.inf
        try:
            started, held = self._fired = self._fired or triggers.fired(self._store, self.trigger.iri)
            found = self._paced(self._solutions)
            new = {goal: one for goal, one in found.items() if goal not in started and goal not in held}
            freed = {goal: depth for goal, depth in held.items() if depth <= self.trigger.max_depth}
            depths = {goal: depth for goal, depth in freed.items() if goal in found}
            if new:
                self._workspace.declared.in_graphs.catch_up()  # the query may have seen later writes too
                causes = Depths(self._store, changes + self._changes, has_gap=has_gap)
                depths |= {goal: causes.of(one) for goal, one in new.items()}
            self._fire([self._firing(goal, found[goal], depth) for goal, depth in depths.items()])
        except BaseException:
            with self._lock:
                self._changes, self._has_gap = changes + self._changes, has_gap or self._has_gap
            self._fired = None  # a commit that failed may have landed
            raise

    def _paced(self, work: Callable[[], dict[str, Solution]]) -> dict[str, Solution]:
        began = time.monotonic()
        try:
            return work()
        finally:
            ended = time.monotonic()
            self._paid_at = max(self._paid_at, began) + (ended - began) / SHARE
            self._rested_at = max(ended + LEAST_REST_S, self._paid_at - ALLOWANCE_S / SHARE)

    def _solutions(self) -> dict[str, Solution]:
        """By the IRI of their goals."""
        found = self._select(graphs := self._graphs())
        if (now := self._graphs()) != graphs:  # it may have seen only part of the write that made a graph
            again = self._select(now)
            return {goal: solution for goal, solution in found.items() if goal in again}
        return found

    def _graphs(self) -> tuple[GraphName, ...]:
        _, named = results.solutions(self._store.query(Query("SELECT ?g { GRAPH ?g {} }", View.DATA)))
        return DEFAULT_GRAPH, *sorted((row[0] for row in named if row[0] != triggers.GRAPH), key=str)

    def _select(self, graphs: tuple[GraphName, ...]) -> dict[str, Solution]:
        trigger = self.trigger
        query = Query(
            trigger.query,
            View.MERGED,
            default_graphs=graphs,
            max_rows=trigger.max_solutions + 1,
            suspect=True,
        )
        names, rows = results.solutions(self._store.query(query))
        trigger.check_variables(names)
        if len(rows) > trigger.max_solutions:
            raise TooLarge(
                f"The query has over {trigger.max_solutions:,} solutions, so no goal was started; "
                "narrow it, or raise trails:maxSolutions."
            )
        found = ({name: row[name] for name in names if row[name] is not None} for row in rows)
        return {trigger.goal_iri(solution): solution for solution in found if solution or not names}

    def _firing(self, goal: str, solution: Solution, depth: int) -> Firing:
        trigger, reason = self.trigger, None
        if depth > trigger.max_depth:
            reason = (
                f"Triggered runs led to this goal at depth {depth}, past the limit of {trigger.max_depth}; "
                f"raise the trigger's trails:maxDepth to start it: {fill(trigger.text, solution)[:500]}"
            )
        return Firing(goal, depth, trigger.goal(solution), reason)

    def _fire(self, firings: list[Firing]) -> None:
        assert self._fired
        started, held = self._fired
        for some in batched(firings, GOALS_PER_COMMIT):
            if self.is_retired:
                return
            self._store.commit(triggers.fire(self.trigger.iri, self._author, some), Until.APPLIED)
            for one in some:
                if one.reason:
                    held[one.goal] = one.depth
                else:
                    started.add(one.goal)
                    held.pop(one.goal, None)
