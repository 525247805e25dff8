"""Queries and dumps of a SPARQL endpoint, each within its view."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

import pyoxigraph as ox

from kgagent.errors import BadInput, NotFound, StoreUnavailable
from kgagent.store.base import Answer, GraphName, Options, Query, View
from kgagent.store.failures import translated
from kgagent.store.graphs import DEFAULT_GRAPH, HISTORY_GRAPH, Graph, dataset_of
from kgagent.store.output import evaluation_of, graph_evaluation, rdf_format
from kgagent.store.remote import forms, patterns, texts
from kgagent.store.remote.dialect import Dialect, named_graphs
from kgagent.store.remote.merging import merged
from kgagent.store.remote.protocol import Failed, Protocol, Results
from kgagent.store.sparql.queries import Scanned, scan
from kgagent.store.sparql.syntax import QUERY_FORMS, check_syntax, explain
from kgagent.store.sparql.tokens import Tokens
from kgagent.vocabulary import PREFIXES

GRAPHS_KEPT_S = 1  # the list of graphs; longer where listing them is slow


class Reader:
    def __init__(self, protocol: Protocol, dialect: Dialect, options: Options) -> None:
        self._protocol, self._dialect, self._options = protocol, dialect, options
        self._graphs: list[tuple[float, list[ox.NamedNode]]] = []  # at most one listing, with its expiry

    def query(self, query: Query) -> Answer:
        query = replace(query, text=query.text.removeprefix("\ufeff"))
        with translated():
            found = self._evaluated(query, query.max_rows)
            return evaluation_of(found, query).answer()

    def _evaluated(self, query: Query, max_rows: int | None) -> Results | ox.QueryTriples:
        prefixes = {**PREFIXES, **query.prefixes}
        try:
            text, dataset, template = self._rewritten(replace(query, max_rows=max_rows), prefixes)
        except SyntaxError as error:
            raise explain(error, query.text, prefixes, query.base_iri, update=False) from None
        try:
            found = self._protocol.query(text, dataset, query.timeout_s)
        except Failed as error:
            if query.view is View.OWN:  # no fault of a run's, so it should wait and not fail
                raise StoreUnavailable(str(error)) from None
            raise
        if not (template and isinstance(found, ox.QuerySolutions)):
            return found
        names, rows = found.variables, list(found)
        if len(rows) == max_rows and len(set(forms.filled(template, names, rows))) < (query.max_rows or 0):
            return self._evaluated(query, max_rows * 8)  # some rows made no new triple
        return forms.filled(template, names, rows)

    def dump(self, media_type: str, graph: GraphName | None, view: View) -> Answer:
        rdf = rdf_format(media_type)
        self.forget_graphs()
        graphs: list[GraphName] = [DEFAULT_GRAPH, *self.user_graphs()]
        graphs += [HISTORY_GRAPH] * (view in (View.ALL, View.OWN))
        if graph is None and not rdf.supports_datasets:
            raise BadInput(f"{rdf.name} holds one graph; name a graph, or ask for TriG or N-Quads.")
        if graph is not None and graph not in graphs:
            raise NotFound(f"There is no graph {graph}.")
        quads = (
            ox.Quad(s, p, o, one if graph is None else None)
            for one in (graphs if graph is None else [graph])
            for s, p, o in self._triples(one)
        )
        with translated():
            return graph_evaluation(media_type, lambda output: ox.serialize(quads, output, rdf)).answer()

    def user_graphs(self) -> list[ox.NamedNode]:
        kept, began = self._graphs, time.monotonic()
        if not kept or kept[0][0] < began:
            others = {HISTORY_GRAPH, *self._dialect.hidden}
            graphs = [
                g for g in named_graphs(self._protocol, self._dialect.has_empty_graphs) if g not in others
            ]
            kept[:] = [(began + max(GRAPHS_KEPT_S, 20 * (time.monotonic() - began)), graphs)]
        return kept[0][1]

    def forget_graphs(self) -> None:
        self._graphs = []  # a new list, so that a listing under way cannot bring the old graphs back

    def _triples(self, graph: GraphName) -> Iterator[ox.QuerySolution]:
        name = graph if isinstance(graph, ox.NamedNode) else self._dialect.stand_in
        yield from self._protocol.rows(
            f"SELECT ?s ?p ?o {{ {f'GRAPH {name} {{ ?s ?p ?o }}' if name else '?s ?p ?o'} }}"
        )

    def _rewritten(
        self, query: Query, prefixes: dict[str, str]
    ) -> tuple[str, dict[str, list[str]], str | None]:
        """The text to send, its protocol's dataset, and the template that its rows fill, if any."""
        scanned = scan(query, prefixes, self._options.allowed_hosts)
        check_syntax(
            scanned.text, prefixes, query.base_iri, update=False
        )  # no guard knows a store's extensions
        tokens = texts.portable(scanned.text, prefixes, query.base_iri, scanned.functions, self._dialect)
        if tokens.kind(0) not in QUERY_FORMS or ("{" not in tokens.kinds and tokens.kind(0) != "DESCRIBE"):
            raise SyntaxError
        text, template = forms.as_table(tokens, query.max_rows)
        if query.view is View.OWN and not self._dialect.has_lateral:
            text = texts.without_lateral(text)
        tokens = texts.tokens_of(text, self._dialect)
        edits, dataset = self._confined(tokens, query, scanned)
        return tokens.render(edits=edits), dataset, template

    def _confined(
        self, tokens: Tokens, query: Query, scanned: Scanned
    ) -> tuple[dict[int, str], dict[str, list[str]]]:
        dialect, whole = self._dialect, range(len(tokens.kinds))
        default, named, hidden = self._dataset(query, scanned)
        edits = patterns.fenced(tokens, whole, hidden if named is None else named, are_hidden=named is None)
        graphs = [graph for graph in default if isinstance(graph, ox.NamedNode) and graph not in hidden]
        if dialect.stand_in and (DEFAULT_GRAPH in default or dialect.stand_in in default):
            graphs.append(dialect.stand_in)
        elif DEFAULT_GRAPH in default:
            return edits | (merged(tokens, graphs, self._ask) if graphs else {}), {}
        if len(graphs) < 2:
            blocks = patterns.default_blocks(tokens, whole)
            return edits | patterns.moved_to(tokens, blocks, graphs[0] if graphs else patterns.NOWHERE), {}
        if named is None:
            named = [HISTORY_GRAPH, *self.user_graphs()] if "GRAPH" in tokens.kinds else []
        if not dialect.is_virtuoso:  # whose compiler is not to be trusted with so many NOT EXISTS
            edits, named = edits | merged(tokens, graphs, None), list(dict.fromkeys(named + graphs))
        return edits, {
            "default-graph-uri": [graph.value for graph in graphs],
            "named-graph-uri": [graph.value for graph in named],
        }

    def _dataset(
        self, query: Query, scanned: Scanned
    ) -> tuple[Sequence[Graph], list[ox.NamedNode] | None, tuple[ox.NamedNode, ...]]:
        """The graphs to merge, the named ones (None: all that are not hidden), and the hidden ones."""
        hidden, from_graphs, from_named = self._dialect.hidden, scanned.from_graphs, scanned.from_named
        is_given = from_graphs or from_named or (query.default_graphs, query.named_graphs) != (None, None)
        if query.view is View.DATA and not is_given:  # which needs no list of the graphs
            return [DEFAULT_GRAPH], None, (*hidden, HISTORY_GRAPH)
        dataset = dataset_of(
            query, from_graphs, from_named, self._options.union, lambda: [*self.user_graphs()]
        )
        if dataset.named is None:
            return dataset.default, None, hidden
        named = [graph for graph in dataset.named if isinstance(graph, ox.NamedNode)]
        return dataset.default, [g for g in named if g == self._dialect.stand_in or g not in hidden], hidden

    def _ask(self, text: str) -> bool:
        return bool(self._protocol.query(text))
