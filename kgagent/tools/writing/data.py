"""The user's graphs as a check reads them: piece by piece, and with changes that are not yet committed."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import pyoxigraph as ox

from kgagent.errors import TooLarge
from kgagent.history.changes import Changes, select_each
from kgagent.history.rdf import in_data, select
from kgagent.store.base import GraphName, Store

MAX_READ = 200_000  # triples that match one pattern

#: A subject, a predicate and an object; None is any.
Pattern = tuple[Any, Any, Any]

_VARIABLES = ("?s", "?p", "?o")


class Stored:
    """Asks the store for each pattern once, so it is good for one moment only."""

    def __init__(self, store: Store, graphs: tuple[GraphName, ...] | None = None) -> None:
        self.store, self._graphs = store, graphs
        self._found: dict[Pattern, list[ox.Quad]] = {}

    def match(self, subject: Any, predicate: Any, value: Any) -> list[ox.Quad]:
        pattern = subject, predicate, value
        if pattern not in self._found:
            self.fetch([pattern])
        return self._found[pattern]

    def fetch(self, patterns: Iterable[Pattern]) -> None:
        """Read many patterns in a few queries."""
        by_places: dict[tuple[int, ...], list[Pattern]] = defaultdict(list)
        for pattern in set(patterns).difference(self._found):
            if isinstance(pattern[0], ox.Literal | ox.Triple):
                self._found[pattern] = []
            else:
                by_places[tuple(n for n in range(3) if pattern[n] is not None)].append(pattern)
        for places, some in by_places.items():
            names = " ".join(_VARIABLES[n] for n in places)
            triples = self._within("?s ?p ?o")
            terms = [[pattern[n] for n in places] for pattern in some]
            found: dict[Pattern, list[ox.Quad]] = {pattern: [] for pattern in some}
            for row in select_each(self.store, "?s ?p ?o ?g", triples, names, terms, at_most=MAX_READ + 1):
                key: Any = tuple(row[n] if n in places else None for n in range(3))
                found[key].append(ox.Quad(*row))
            if large := next((one for one in some if len(found[one]) > MAX_READ), None):
                shown = " ".join(str(part or "?") for part in large)
                raise TooLarge(f"This change needs more than {MAX_READ:,} triples read to check it: {shown}.")
            self._found |= found

    def present(self, quads: Iterable[ox.Quad]) -> set[ox.Quad]:
        patterns = {quad: (quad.subject, quad.predicate, quad.object) for quad in quads}
        self.fetch(patterns.values())
        return {quad for quad, pattern in patterns.items() if quad in self._found[pattern]}

    def occurring(self, nodes: Iterable[Any]) -> set[Any]:
        """Those of `nodes` that some triple has, in any place."""
        wanted, found = set(nodes), set[Any]()
        for triple in ("?x ?p ?o", "?s ?x ?o", "?s ?p ?x"):
            pattern, rest = self._within(triple), [(node,) for node in wanted - found]
            found |= {row[0] for row in select_each(self.store, "?x", pattern, "?x", rest, at_most=1)}
        return found

    def has_datatype(self, datatype: ox.NamedNode, predicate: ox.NamedNode) -> bool:
        """Nothing indexes datatypes, so this reads only so many of the predicate's values, then of all."""
        for triple in (f"?s {predicate} ?o", "?s ?p ?o"):
            values = f"{{ SELECT ?o {{ {self._within(triple)} }} LIMIT {MAX_READ} }}"
            if select(self.store, f"SELECT ?o {{ {values} FILTER(DATATYPE(?o) = {datatype}) }} LIMIT 1"):
                return True
        return False

    def _within(self, triple: str) -> str:
        if self._graphs is None:
            return in_data(triple)
        return " UNION ".join(
            f"{{ {triple} }}"
            if isinstance(graph, ox.DefaultGraph)
            else f"{{ GRAPH {graph} {{ {triple} }} BIND({graph} AS ?g) }}"
            for graph in self._graphs
        )


class Draft:
    """What `base` would be after some changes."""

    def __init__(self, base: Stored | Draft, changes: Changes) -> None:
        self._base = base
        self.stored: Stored = base if isinstance(base, Stored) else base.stored
        self._changes: dict[ox.Quad, bool] = {}
        self._by_term: dict[Any, set[ox.Quad]] = defaultdict(set)
        self.apply(changes)

    def apply(self, changes: Changes) -> None:
        self._changes.update(changes)
        for quad in changes:
            for part in quad.triple:
                self._by_term[part].add(quad)

    def match(self, subject: Any, predicate: Any, value: Any) -> list[ox.Quad]:
        pattern = subject, predicate, value
        sets = [self._by_term.get(part, ()) for part in pattern if part is not None]
        added = [
            quad
            for quad in min(sets, key=len, default=self._changes)
            if self._changes[quad] and all(part in (None, quad[n]) for n, part in enumerate(pattern))
        ]
        return [quad for quad in self._base.match(*pattern) if quad not in self._changes] + added

    def holds(self, quad: ox.Quad) -> bool:
        return quad in self.match(quad.subject, quad.predicate, quad.object)

    def occurring(self, nodes: Iterable[Any]) -> set[Any]:
        wanted = set(nodes)
        added = {node for node in wanted if any(map(self._changes.get, self._by_term.get(node, ())))}
        return added | self._base.occurring(wanted - added)
