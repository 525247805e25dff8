"""Merge graphs so that a triple counts once.

The engine matches a triple once for each merged graph that holds it. Graphs rarely overlap, so we check
that they do not, and afterwards check only what each write touched. Graphs that do overlap are read from
a copy, which follows the writes in the same way: hard links where there is a disk and much to copy, or
else the merge itself in memory.
"""

import threading
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from itertools import chain, islice
from pathlib import Path

import pyoxigraph as ox

from kgagent.errors import TooLarge
from kgagent.store import limits
from kgagent.store.base import Term
from kgagent.store.graphs import DEFAULT_GRAPH, HISTORY_GRAPH, Dataset, Graph, UserGraph, history_quads
from kgagent.store.linked import LinkedCopy
from kgagent.store.sparql.effects import Effects
from kgagent.store.transactions import Transaction
from kgagent.vocabulary import RDF

_MERGES_KEPT = 32
_COPIES_KEPT = 2
_BACKLOG_BYTES = 32 * 2**20  # of unexamined writes; past it, starting again is cheaper than keeping them
_BYTES_PER_QUAD = 300
_MANY_WRITES = 100
_MANY_QUADS = 10_000  # written; past it, new links are cheaper than bringing old ones up to date
# What a linked copy costs, in triples copied to memory: to open it, and to take one double out of it.
_COST_OF_LINKS, _COST_OF_DOUBLE = 10_000, 10
_TYPE = ox.NamedNode(RDF + "type")

#: N-Triples added to the history, or any other write.
Write = str | Effects


@dataclass
class _Merge:
    graphs: frozenset[Graph]
    lock: threading.Lock = field(default_factory=threading.Lock)
    backlog: deque[Write] = field(default_factory=lambda: deque([Effects()]))
    backlog_bytes: int = 0
    overlaps: bool = False
    copy: ox.Store | LinkedCopy | None = None  # a store in memory has the merge as its default graph
    copied: set[UserGraph] = field(default_factory=set)  # the named graphs that it also holds


@dataclass(frozen=True)
class Source:
    """What to query for a dataset. Keep it until the results have been read."""

    holder: ox.Store | LinkedCopy
    dataset: Dataset

    @property
    def store(self) -> ox.Store:
        return self.holder.store if isinstance(self.holder, LinkedCopy) else self.holder


class Merges:
    def __init__(self, engine: ox.Store, *, remember: bool, memory_mb: int, scratch: Path | None) -> None:
        """Nothing can be remembered about an engine that others write to."""
        self._engine, self._remember, self._scratch = engine, remember, scratch
        self._most_copied = memory_mb * limits.COPIED_TRIPLES_PER_MB
        self._merges: dict[frozenset[Graph], _Merge] = {}  # the most recently used last
        self._lock = threading.Lock()
        self._known: frozenset[Graph] = frozenset()  # disjoint until the first write

    def assume_disjoint(self, graphs: frozenset[Graph]) -> None:
        """Call before the first write."""
        self._known = graphs
        if len(graphs) > 1:
            self._merges[graphs] = _Merge(graphs, backlog=deque())

    def are_known_disjoint(self, graphs: Collection[Graph]) -> bool:
        """False also if finding out would take a scan."""
        with self._lock:
            merge = self._merges.get(frozenset(graphs))
            if not merge or merge.overlaps or merge.lock.locked() or any(map(_needs_scan, merge.backlog)):
                return False
        return not self.overlap(graphs)

    def note(self, write: Write, *, history_only: bool = False) -> None:
        """Call after every write."""
        self._known = frozenset()
        if not self._merges:
            return
        size = len(write) if isinstance(write, str) else _BYTES_PER_QUAD * (1 + len(write.quads or ()))
        with self._lock:
            for key, merge in list(self._merges.items()):
                if not history_only or HISTORY_GRAPH in merge.graphs or HISTORY_GRAPH in merge.copied:
                    merge.backlog.append(write)
                    merge.backlog_bytes += size
                    if merge.backlog_bytes > _BACKLOG_BYTES:
                        del self._merges[key]

    def source(self, dataset: Dataset) -> Source:
        if len(dataset.default) < 2 or self._known.issuperset(dataset.default):
            return Source(self._engine, dataset)
        with self._up_to_date(dataset.default) as merge:
            return self._from_copy(merge, dataset) if merge.overlaps else Source(self._engine, dataset)

    def is_behind(self, dataset: Dataset) -> bool:
        merge = self._merges.get(frozenset(dataset.default))
        if merge is None:
            return not self._known.issuperset(dataset.default)
        return bool(merge.backlog) or merge.lock.locked()

    def overlap(self, graphs: Collection[Graph]) -> bool:
        if len(graphs) < 2:
            return False
        with self._up_to_date(graphs) as merge:
            return merge.overlaps

    @contextmanager
    def _up_to_date(self, graphs: Collection[Graph]) -> Iterator[_Merge]:
        merge = self._merge(frozenset(graphs))
        with merge.lock:
            try:
                self._catch_up(merge)
                yield merge
            except BaseException:
                merge.overlaps, merge.copy, merge.copied = False, None, set()
                merge.backlog.append(Effects())
                raise

    def _from_copy(self, merge: _Merge, dataset: Dataset) -> Source:
        named = list(self._engine.named_graphs()) if dataset.named is None else dataset.named
        missing = set(named) - merge.copied
        merge.copied |= missing
        if merge.copy is None or (missing and self._scratch):
            merge.copy, missing = self._linked(merge) or self._in_memory(merge.graphs), merge.copied
        if isinstance(merge.copy, LinkedCopy):
            return Source(merge.copy, Dataset(merge.copy.default, named))
        for graph in missing:
            merge.copy.add_graph(graph)
            merge.copy.bulk_extend(self._engine.quads_for_pattern(None, None, None, graph))
        return Source(merge.copy, Dataset([DEFAULT_GRAPH], dataset.named))

    def _linked(self, merge: _Merge) -> LinkedCopy | None:
        """None if there is no disk, or memory is quicker and has room."""
        if not self._scratch:
            return None
        smaller = list(self._all_but_largest(merge.graphs, "?s ?p ?o"))
        doubles = self._doubles(merge.graphs, smaller, "?s ?p ?o")
        first = list(islice(doubles, self._most_copied // _COST_OF_DOUBLE))
        cost = _COST_OF_LINKS + _COST_OF_DOUBLE * len(first)
        if self._are_small(merge.graphs | merge.copied, min(cost, self._most_copied)):
            return None
        largest = [graph for graph in merge.graphs.difference(smaller) if not self._are_small({graph}, 0)]
        by_size = list(dict.fromkeys([*largest, *reversed(smaller), *merge.graphs]))
        try:
            copy = LinkedCopy(self._engine, self._scratch, by_size, merge.copied)
            copy.settle(chain(first, doubles))
        except OSError:  # reads should go on when the disk is full
            if not self._are_small(merge.graphs, self._most_copied):
                raise
            return None
        return copy

    def _in_memory(self, graphs: frozenset[Graph]) -> ox.Store:
        if not self._are_small(graphs, self._most_copied):
            raise TooLarge(
                f"The graphs that this query merges share a triple and have over {self._most_copied:,} "
                "triples; keep each triple in one of them, query one with FROM, or use a data folder."
            )
        copy = ox.Store()
        copy.bulk_extend(self._merged(graphs, None))
        return copy

    def _merge(self, graphs: frozenset[Graph]) -> _Merge:
        if not self._remember:
            return _Merge(graphs)
        with self._lock:
            merge = self._merges[graphs] = self._merges.pop(graphs, _Merge(graphs))
            with_copies = [key for key, other in self._merges.items() if other.copy is not None]
            for key in {*with_copies[:-_COPIES_KEPT], *list(self._merges)[:-_MERGES_KEPT]}:
                del self._merges[key]
        return merge

    def _catch_up(self, merge: _Merge) -> None:
        if not merge.backlog:
            return
        with self._lock:
            writes, merge.backlog, merge.backlog_bytes = merge.backlog, deque(), 0
        vague = [write for write in writes if isinstance(write, Effects) and write.quads is None]
        if not merge.overlaps:
            predicates = _union(write.inserted for write in vague)
            merge.overlaps = self._overlap(merge.graphs, predicates) or self._any_double(merge, writes)
            return
        if isinstance(merge.copy, LinkedCopy):
            quads = list(islice(_exact_quads(writes), _MANY_QUADS))
            if not vague and len(quads) < _MANY_QUADS:
                merge.copy.settle(quad.triple for quad in quads)
                return
        elif merge.copy is not None:
            predicates = _union(write.predicates for write in vague)
            if predicates is not None:
                self._refresh(merge, _exact_quads(writes), predicates)
                return
        merge.copy, merge.copied = None, set()
        merge.overlaps = self._overlap(merge.graphs, None)

    def _any_double(self, merge: _Merge, writes: Collection[Write]) -> bool:
        """Most of a backlog is history, whose predicates and classes other graphs seldom have at all."""
        others = merge.graphs - {HISTORY_GRAPH}

        @cache
        def occurs(predicate: ox.NamedNode, value: Term | None = None) -> bool:
            return any(any(self._engine.quads_for_pattern(None, predicate, value, graph)) for graph in others)

        def suspects(write: Write) -> Iterable[ox.Quad]:
            if isinstance(write, Effects):
                return (q for q in write.quads or () if q.graph_name != HISTORY_GRAPH or occurs(q.predicate))
            return (
                ox.Quad(quad.subject, predicate, quad.object, HISTORY_GRAPH)
                for quad in ox.parse(write, ox.RdfFormat.N_TRIPLES, lenient=True)
                if occurs(predicate := quad.predicate)
                and (predicate != _TYPE or occurs(predicate, quad.object))
            )

        if (
            HISTORY_GRAPH in merge.graphs
            and len(writes) > _MANY_WRITES
            and self._are_small(others, len(writes))
        ):
            return self._overlap(merge.graphs, None)
        return any(self._is_double(quad, merge) for write in writes for quad in suspects(write))

    def _are_small(self, graphs: Collection[Graph], size: int) -> bool:
        is_larger = f"ASK {{ SELECT ?s {{ ?s ?p ?o }} OFFSET {size} }}"
        return not self._engine.query(is_larger, default_graph=list(graphs))

    def _is_double(self, quad: ox.Quad, merge: _Merge) -> bool:
        if quad.graph_name not in merge.graphs:
            return False
        others = merge.graphs - {quad.graph_name}
        return self._any_holds(others, quad) and quad in self._engine

    def _any_holds(self, graphs: frozenset[Graph], quad: ox.Quad) -> bool:
        subject, predicate, value = quad.subject, quad.predicate, quad.object
        if len(graphs) <= 2:
            return any(ox.Quad(subject, predicate, value, graph) in self._engine for graph in graphs)
        return any(
            found.graph_name in graphs for found in self._engine.quads_for_pattern(subject, predicate, value)
        )

    def _overlap(self, graphs: frozenset[Graph], predicates: frozenset[str] | None) -> bool:
        """Whether two of the graphs share a triple with one of these predicates. Never reads the largest."""
        if predicates is not None and not predicates:
            return False
        triples = "?s ?p ?o"
        if predicates:
            triples = f"VALUES ?p {{ {' '.join(f'<{iri}>' for iri in predicates)} }} {triples}"
        return any(True for _ in self._doubles(graphs, self._all_but_largest(graphs, triples), triples))

    def _doubles(self, graphs: frozenset[Graph], among: Iterable[Graph], triples: str) -> Iterator[ox.Triple]:
        """The matching triples of each graph `among` that another of `graphs` holds too."""
        for graph in among:
            if graphs - {graph, DEFAULT_GRAPH}:
                other = f"FILTER(!sameTerm(?g, {graph}))" if isinstance(graph, ox.NamedNode) else ""
                query = (
                    f"SELECT ?s ?p ?o ?g {{ {{ {triples} }} LATERAL {{ GRAPH ?g {{ ?s ?p ?o }} }} {other} }}"
                )
                rows = self._engine.query(query, default_graph=graph)
                assert isinstance(rows, ox.QuerySolutions)
                yield from (ox.Triple(s, p, o) for s, p, o, g in rows if g != graph and g in graphs)
            if DEFAULT_GRAPH in graphs and not isinstance(graph, ox.DefaultGraph):
                query = f"SELECT ?s ?p ?o {{ GRAPH ?g {{ {triples} }} LATERAL {{ ?s ?p ?o }} }}"
                rows = self._engine.query(query, named_graphs=[graph])
                assert isinstance(rows, ox.QuerySolutions)
                yield from (ox.Triple(*row) for row in rows)

    def _all_but_largest(self, graphs: frozenset[Graph], triples: str) -> Iterator[Graph]:
        """Those with matching triples, roughly from the smallest up. To count would read the largest."""
        remaining, size = set(graphs), 0
        while len(remaining) > 1:
            is_larger = f"ASK {{ SELECT ?s {{ {triples} }} OFFSET {size} }}"
            for graph in list(remaining):
                if len(remaining) > 1 and not self._engine.query(is_larger, default_graph=graph):
                    remaining.remove(graph)
                    if size:
                        yield graph
            size = size * 4 or 256

    def _merged(self, graphs: frozenset[Graph], predicate: ox.NamedNode | None) -> Iterator[ox.Quad]:
        snapshots = [self._engine.quads_for_pattern(None, predicate, None, graph) for graph in graphs]
        return (ox.Quad(quad.subject, quad.predicate, quad.object) for quads in snapshots for quad in quads)

    def _refresh(self, merge: _Merge, quads: Iterable[ox.Quad], predicates: frozenset[str]) -> None:
        """Make the copy agree with the store on these quads and predicates."""
        assert isinstance(merge.copy, ox.Store)
        wanted, touched = set(), set()
        for quad in quads:
            if quad.graph_name in merge.copied:
                touched.add(quad)
                if quad in self._engine:
                    wanted.add(quad)
            if quad.graph_name in merge.graphs:
                touched.add(merged := ox.Quad(quad.subject, quad.predicate, quad.object))
                if self._any_holds(merge.graphs, quad):
                    wanted.add(merged)
        for predicate in map(ox.NamedNode, predicates):
            touched.update(merge.copy.quads_for_pattern(None, predicate, None))
            wanted.update(self._merged(merge.graphs, predicate))
            for graph in merge.copied:
                wanted.update(self._engine.quads_for_pattern(None, predicate, None, graph))
        transaction = Transaction()
        transaction.change("DELETE", touched - wanted)
        transaction.change("INSERT", (quad for quad in wanted if quad not in merge.copy))
        transaction.run(merge.copy)


def _needs_scan(write: Write) -> bool:
    return isinstance(write, Effects) and write.quads is None and write.inserted != frozenset()


def _exact_quads(writes: Iterable[Write]) -> Iterator[ox.Quad]:
    for write in writes:
        yield from history_quads(write) if isinstance(write, str) else write.quads or ()


def _union(sets: Iterable[frozenset[str] | None]) -> frozenset[str] | None:
    union: set[str] = set()
    for predicates in sets:
        if predicates is None:
            return None
        union |= predicates
    return frozenset(union)
