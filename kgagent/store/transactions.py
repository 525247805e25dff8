"""Several changes in one transaction. The engine has no API for that, but one update is atomic."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import pyoxigraph as ox

from kgagent.store.casts import CASTS
from kgagent.store.graphs import DEFAULT_GRAPH, HISTORY_GRAPH, Graph, UserGraph
from kgagent.store.sparql.bindings import Functions


@dataclass
class Transaction:
    operations: list[str] = field(default_factory=list)
    functions: Functions = field(default_factory=dict)
    prefixes: dict[str, str] = field(default_factory=dict)
    base_iri: str | None = None
    drops_all: bool = False

    def append(self, operation: str) -> None:
        self.operations.append(operation)

    def change(self, verb: str, quads: Iterable[ox.Quad]) -> None:
        """INSERT or DELETE exactly these quads, with their own blank nodes."""
        lines: dict[Graph, list[str]] = {}
        blank: dict[bool, list[ox.Quad]] = {}  # by whether they are in the default graph
        for quad in quads:
            graph = quad.graph_name
            if _has_blank_node(quad):
                blank.setdefault(graph == DEFAULT_GRAPH, []).append(quad)
            else:
                lines.setdefault(graph, []).append(f"{quad.triple} .")
        for graph, triples in lines.items():
            block = "\n".join(triples)
            self.append(
                f"{verb} DATA {{ {block if graph == DEFAULT_GRAPH else f'GRAPH {graph} {{ {block} }}'} }}"
            )
        for in_default, some in blank.items():
            template = "?s ?p ?o" if in_default else "GRAPH ?g { ?s ?p ?o }"
            self.append(
                f"{verb} {{ {template} }} WHERE {{ {self._rows(some, 'spo' if in_default else 'spog')} }}"
            )

    def erase(self, subjects: Sequence[str], *, if_unused: bool = False) -> None:
        """Delete what the history says of these IRIs. Their texts never pass through Python."""
        if subjects:
            values = f"VALUES ?s {{ {' '.join(str(ox.NamedNode(iri)) for iri in subjects)} }}"
            unused = (
                f"FILTER NOT EXISTS {{ GRAPH {HISTORY_GRAPH} {{ ?user ?link ?s }} }}" if if_unused else ""
            )
            facts = f"GRAPH {HISTORY_GRAPH} {{ ?s ?p ?o }}"
            self.append(f"DELETE {{ {facts} }} WHERE {{ {{ {values} {unused} }} LATERAL {{ {facts} }} }}")

    def _rows(self, quads: Sequence[ox.Quad], variables: str) -> str:
        """A pattern with one solution for each quad. SPARQL has no syntax for a stored blank node."""
        function = ox.NamedNode(f"urn:kgagent:quads:{len(self.functions)}")
        self.functions[function] = lambda row, place: quads[int(row.value)][int(place.value)]
        binds = " ".join(
            f"BIND({function}(?row, {place}) AS ?{name})" for place, name in enumerate(variables)
        )
        return f"VALUES ?row {{ {' '.join(map(str, range(len(quads))))} }} {binds}"

    def run(self, engine: ox.Store) -> None:
        engine.update(
            " ;\n".join(self.operations),
            base_iri=self.base_iri,
            prefixes=self.prefixes,
            custom_functions=CASTS | self.functions,
        )
        if self.drops_all:
            for graph in list(engine.named_graphs()):
                if isinstance(graph, ox.BlankNode) and not any(
                    engine.quads_for_pattern(None, None, None, graph)
                ):
                    engine.remove_graph(graph)  # DROP cannot name it


def empty_named_graphs(transaction: Transaction, verb: str, graphs: Iterable[UserGraph]) -> None:
    """CLEAR NAMED or DROP NAMED, without the history."""
    for graph in graphs:
        if isinstance(graph, ox.NamedNode):
            transaction.append(f"{verb} SILENT GRAPH {graph}")
    # What is left has a blank node for a name, or was made by a template earlier in this transaction.
    transaction.append(
        "DELETE { GRAPH ?g { ?s ?p ?o } } WHERE { "
        f"{{ SELECT ?g {{ GRAPH ?g {{}} FILTER(!sameTerm(?g, {HISTORY_GRAPH})) }} }} "
        "LATERAL { GRAPH ?g { ?s ?p ?o } } }"
    )
    transaction.drops_all |= verb == "DROP"


def _has_blank_node(quad: ox.Quad) -> bool:
    return (
        isinstance(quad.subject, ox.BlankNode)
        or isinstance(quad.object, ox.BlankNode | ox.Triple)
        or isinstance(quad.graph_name, ox.BlankNode)
    )
