"""`ctx.kg`: the part of the user's graph that one call may see, and what it touched there."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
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
        self._graphs: tuple[GraphName, ...] | None = None
        if run and run.task and run.task.source_graphs:
            names = {*run.task.source_graphs, *filter(None, [run.task.target_graph])}
            self._graphs = tuple(map(graph_name, sorted(names)))

    def query(self, sparql: str, /, **bindings: Any) -> Any:
        """Rows for SELECT, a bool for ASK, an rdflib graph otherwise. Keywords bind variables."""
        result = to_python(self.answer(sparql, bindings))
        self.touch(bindings.values())
        if isinstance(result, Rows):
            self.touch(value for row in result for value in row.values())
        return result

    def answer(self, sparql: str, bindings: dict[str, Any], **options: Any) -> Answer:
        terms = {name: to_term(value) for name, value in bindings.items()}
        return self._store.query(Query(sparql, View.MERGED, terms, self._graphs, **options))

    def introduce(self, iris: Iterable[str]) -> str:
        """The resources that a goal is about, as a model is shown them."""
        return "\n".join(f"<{iri}>" for iri in iris)

    def touch(self, values: Iterable[Any]) -> None:
        """Note the resources among `values` as used by this call."""
        for value in values:
            if len(self._used) >= MAX_USED:
                return
            if isinstance(value, IRI) and not value.startswith("_:"):
                self._used[value] = None

    @contextmanager
    def finishing(self, step: Invocation) -> Iterator[Commit | None]:
        """Gives what must be committed with the call's result."""
        step.used = tuple(self._used)
        yield None
