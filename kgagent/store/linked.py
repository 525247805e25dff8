"""A hard-linked copy of a store on disk, in which only one of the merged graphs holds each triple."""

import os
import shutil
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import batched
from pathlib import Path

import pyoxigraph as ox

from kgagent.store.graphs import Graph, UserGraph
from kgagent.store.transactions import Transaction

_TRIPLES_AT_ONCE = 10_000


class LinkedCopy:
    """Its files go with the last reference to it, so whoever reads `store` must keep one."""

    def __init__(
        self, engine: ox.Store, scratch: Path, largest_first: Sequence[Graph], named: Collection[UserGraph]
    ) -> None:
        """`named` are the graphs that can also be read by name, and so must stay whole."""
        self._directory = scratch / os.urandom(8).hex()
        self._engine, self._named = engine, frozenset(named)
        keepers = sorted(largest_first, key=lambda graph: graph not in self._named)
        self._rank = {graph: rank for rank, graph in enumerate(keepers)}  # the first holder keeps a triple
        self._stand_ins: dict[Graph, UserGraph] = {}  # in the merge, for named graphs that must give one up
        scratch.mkdir(exist_ok=True)
        engine.backup(self._directory)
        self.store = ox.Store(self._directory)

    def __del__(self) -> None:
        vars(self).pop("store", None)  # first, since an open store goes on writing files
        shutil.rmtree(self._directory, ignore_errors=True)

    @property
    def default(self) -> list[Graph]:
        return [self._stand_ins.get(graph, graph) for graph in self._rank]

    def settle(self, triples: Iterable[ox.Triple]) -> None:
        """Make the copy agree with the engine on these triples, each of them once in the merge."""
        for some in batched(triples, _TRIPLES_AT_ONCE):
            holders = {triple: self._holders(triple) for triple in some}
            for graph in {graph for graphs in holders.values() for graph in self._merged(graphs)[1:]}:
                if graph in self._named and graph not in self._stand_ins:
                    self._add_stand_in(graph)
            wanted = {quad for triple, graphs in holders.items() for quad in self._places(triple, graphs)}
            held = {quad for triple in some for quad in self.store.quads_for_pattern(*triple)}
            transaction = Transaction()
            transaction.change("DELETE", held - wanted)
            transaction.change("INSERT", wanted - held)
            transaction.run(self.store)

    def _holders(self, triple: ox.Triple) -> list[Graph]:
        return [quad.graph_name for quad in self._engine.quads_for_pattern(*triple)]

    def _merged(self, graphs: Iterable[Graph]) -> list[Graph]:
        return sorted((graph for graph in graphs if graph in self._rank), key=self._rank.__getitem__)

    def _places(self, triple: ox.Triple, holders: Collection[Graph]) -> Iterator[ox.Quad]:
        graphs = [self._stand_ins.get(keeper, keeper) for keeper in self._merged(holders)[:1]]
        for graph in (*graphs, *self._named.intersection(holders)):
            yield ox.Quad(triple.subject, triple.predicate, triple.object, graph)

    def _add_stand_in(self, graph: Graph) -> None:
        stand_in = self._stand_ins[graph] = ox.NamedNode(f"urn:kgagent:merge:{os.urandom(16).hex()}")
        quads = self.store.quads_for_pattern(None, None, None, graph)
        self.store.bulk_extend(ox.Quad(quad.subject, quad.predicate, quad.object, stand_in) for quad in quads)
