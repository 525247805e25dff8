"""`ctx.kg`: the part of the user's graph that one call may see, and what it touched there."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any

import pyoxigraph as ox

from kgagent.history.records import DEFAULT_GRAPH, Invocation, RunRecord
from kgagent.store.base import Answer, Commit, GraphName, Query, View
from kgagent.terms import IRI, to_term
from kgagent.tools.knowledge import Knowledge
from kgagent.tools.rows import Rows, to_python

MAX_USED = 50


def graph_name(iri: str) -> GraphName:
    return ox.DefaultGraph() if iri == DEFAULT_GRAPH else ox.NamedNode(iri)


class GraphView:
    def __init__(self, knowledge: Knowledge, run: RunRecord | None = None) -> None:
        self.knowledge, self.run, self._store = knowledge, run, knowledge.store
        self._used: dict[str, None] = {}
        self._is_cut = False
        self.graphs: tuple[GraphName, ...] | None = None
        if run and run.task and run.task.source_graphs:
            names = {*run.task.source_graphs, *filter(None, [run.task.target_graph])}
            self.graphs = tuple(map(graph_name, sorted(names)))

    def query(self, sparql: str, /, **bindings: Any) -> Any:
        """Rows for SELECT, a bool for ASK, an rdflib graph otherwise. Keywords bind variables."""
        result = to_python(self.answer(sparql, bindings))
        self.touch(bindings.values())
        if isinstance(result, Rows):
            self.touch(value for row in result for value in row.values())
        return result

    def answer(self, sparql: str, bindings: dict[str, Any], **options: Any) -> Answer:
        terms = {name: to_term(value) for name, value in bindings.items()}
        return self._store.query(
            Query(sparql, View.MERGED, terms, self.graphs, prefixes=self.prefixes, **options)
        )

    def introduce(self, iris: Iterable[str]) -> str:
        """The resources that a goal is about, as a model is shown them."""
        return "\n".join(f"<{iri}>" for iri in iris)

    @property
    def prefixes(self) -> Mapping[str, str]:
        return self.knowledge.prefixes.get().table

    def compact(self, iri: str) -> str:
        return self.knowledge.prefixes.get().compact(iri)

    def expand(self, text: str) -> IRI:
        return self.knowledge.prefixes.get().expand(text)

    def near(self, iri: str) -> list[IRI]:
        text = "SELECT DISTINCT ?x { { ?x ?p ?o } UNION { ?s ?x ?o } UNION { ?s ?p ?x } FILTER isIRI(?x) }"
        rows = to_python(self.answer(text, {}))
        assert isinstance(rows, Rows)
        return [IRI(one) for one in get_close_matches(iri, [row["x"] for row in rows], 3, 0.8)]

    def touch(self, values: Iterable[Any], keep: bool = False) -> None:
        """Note the resources among `values` as used by this call. Those to `keep` are never cut."""
        about = self.run.task.about if self.run and self.run.task else ()
        for value in values:
            if isinstance(value, IRI) and value not in self._used and not value.startswith("_:"):
                if keep or len(self._used) < MAX_USED or value in about:
                    self._used[value] = None
                else:
                    self._is_cut = True

    @contextmanager
    def finishing(self, step: Invocation) -> Iterator[Commit | None]:
        """Gives what must be committed with the call's result."""
        step.used = tuple(self._used)
        step.used_cut = self._is_cut
        yield None
