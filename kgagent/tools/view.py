"""`ctx.kg`: the part of the user's graph that one call may see, and what it touched there."""

import math
import time
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import pyoxigraph as ox

from kgagent.errors import BadInput, TimedOut
from kgagent.history.records import DEFAULT_GRAPH, Invocation, RunRecord
from kgagent.store.base import Answer, GraphName, Query, View
from kgagent.terms import IRI, to_term
from kgagent.tools.describing import describe
from kgagent.tools.facts import existing
from kgagent.tools.knowledge import Knowledge
from kgagent.tools.rows import Rows, to_python
from kgagent.tools.search import finding, remote
from kgagent.tools.source import Source, read

MAX_USED = 50
MAX_INTRODUCED = 10
INTRODUCTION_CHARACTERS = 8_000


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
        bindings = {name: self._meant(value) for name, value in bindings.items()}
        result = to_python(self.answer(sparql, bindings))
        self.touch(bindings.values())
        if isinstance(result, Rows):
            self.touch(value for row in result for value in row.values())
        return result

    def answer(self, sparql: str, bindings: dict[str, Any], **options: Any) -> Answer:
        terms = {name: to_term(value) for name, value in bindings.items()}
        return self._ask(Query(sparql, bindings=terms, prefixes=self.prefixes, **options))

    def source(self, seconds: float = math.inf, endpoint: str = "") -> Source:
        """These graphs, or a remote endpoint, for a reading tool with so long to work."""
        knowledge, options = self.knowledge, self.knowledge.options
        deadline = time.monotonic() + min(seconds, options.timeout_s)
        if endpoint:
            if endpoint not in knowledge.endpoints:
                known = ", ".join(knowledge.endpoints) or "none"
                raise BadInput(f"There is no endpoint {endpoint!r}; leave it out, or use one of: {known}.")
            evaluate = partial(knowledge.endpoints[endpoint].evaluate, allowed_hosts=options.allowed_hosts)
            return Source(knowledge.names, evaluate, remote.lookup, self.touch, deadline, is_remote=True)
        return Source(
            knowledge.names,
            lambda query: read(self._ask(query), None),
            lambda _, lookup: knowledge.index.find(lookup, self.graphs),
            self.touch,
            deadline,
        )

    def introduce(self, iris: Iterable[str]) -> str:
        """The resources that a goal is about, as a model is shown them."""
        every, source = list(iris), self.source()
        first, rest = every[:MAX_INTRODUCED], every[MAX_INTRODUCED:]
        lines = []
        for iri in first:
            try:
                text = describe(source, iri, INTRODUCTION_CHARACTERS // len(first))
            except TimedOut:
                text = source.names.compact(iri)
            lines += (text or f"{source.names.compact(iri)} (the graph says nothing of it)").split("\n")
        prologue = sorted({line for line in lines if line.startswith("PREFIX ")})
        lines = prologue + [line for line in lines if line not in prologue]
        lines += map(source.names.compact, rest[:MAX_USED])
        if len(rest) > MAX_USED:
            lines.append(f"… and {len(rest) - MAX_USED:,} more")
        return "\n".join(lines)

    @property
    def prefixes(self) -> Mapping[str, str]:
        """The data's own and the predeclared."""
        return self.knowledge.names.table

    def compact(self, iri: str) -> str:
        """A prefixed name, else `<iri>`."""
        return self.knowledge.names.compact(iri)

    def expand(self, text: str) -> IRI:
        """A full IRI, `<iri>` or prefixed name as an IRI."""
        return self.knowledge.names.expand(text)

    def near(self, iri: str) -> list[IRI]:
        """What may have been meant by an IRI that does not exist, the likeliest first."""
        return list(map(IRI, finding.near(self.source(), iri)))

    def touch(self, values: Iterable[Any], keep: bool = False) -> None:
        """Note the resources among `values` as used by this call. Those to `keep` are never cut."""
        about = self.run.task.about if self.run and self.run.task else ()
        for value in values:
            if isinstance(value, IRI) and value not in self._used and not value.startswith("_:"):
                if keep or len(self._used) < MAX_USED or value in about:
                    self._used[value] = None
                else:
                    self._is_cut = True

    def _record_use(self, step: Invocation) -> None:
        step.used, step.used_cut = tuple(self._used), self._is_cut

    def _ask(self, query: Query) -> Answer:
        return self._store.query(replace(query, view=View.MERGED, default_graphs=self.graphs))

    def _meant(self, value: Any) -> Any:
        """A model passes on the prefixed names that it was shown, and `ex:a` is also a valid IRI."""
        if isinstance(value, IRI) and value.partition(":")[0] in self.prefixes:
            return value if existing(self.source(), [value]) else self.expand(value)
        return value
