"""The store in this process."""

import io
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO, Any

import pyoxigraph as ox

from kgagent.errors import BadInput, NotFound
from kgagent.store.base import (
    Answer,
    Change,
    Commit,
    Form,
    GraphName,
    Load,
    Options,
    Progress,
    Query,
    Until,
    Update,
    View,
    Watcher,
)
from kgagent.vocabulary import HISTORY, LOCAL_PRINCIPAL, PREFIXES, TRAILS

H = ox.NamedNode(HISTORY)
STORE = "urn:kgagent:store"


@dataclass(frozen=True)
class Evaluation:
    """An answer that is not yet serialised. Call `write` once, in the thread that made it."""

    form: Form
    media_type: str
    write: Callable[[IO[bytes]], object]


class LocalStore:
    """A `Store` over pyoxigraph. A Path is the RocksDB directory itself."""

    is_holder = True

    def __init__(
        self, source: ox.Store | Path | None = None, options: Options = Options(), *, read_only: bool = False
    ) -> None:
        self._directory = source if isinstance(source, Path) else None
        if isinstance(source, ox.Store):
            self._engine = source
        else:
            self._engine = ox.Store.read_only(str(source)) if read_only else ox.Store(source)
        self._options = options
        self._changing = threading.RLock()
        self._watchers: list[Watcher] = []

    def evaluate(self, query: Query) -> Evaluation:
        """Like `query`, for a caller that streams the answer to a file of its own."""
        users: list[Any] = [g for g in self._engine.named_graphs() if g != H]
        dataset: dict[str, Any] = {}
        if query.view is View.ALL:
            dataset = {"default_graph": [ox.DefaultGraph(), H]}
        elif query.view is View.DATA:
            dataset = {"named_graphs": users}
        elif query.view is View.MERGED:
            dataset = {"default_graph": [ox.DefaultGraph(), *users], "named_graphs": users}
        if query.default_graphs is not None:
            dataset["default_graph"] = list(query.default_graphs)
        try:
            found = self._engine.query(
                query.text,
                base_iri=query.base_iri,
                prefixes={**PREFIXES, **query.prefixes},
                substitutions={ox.Variable(k): v for k, v in query.bindings.items()},
                **dataset,
            )
        except (SyntaxError, RuntimeError) as error:
            raise BadInput(str(error)[:200]) from None
        if isinstance(found, ox.QueryTriples):
            rdf = ox.RdfFormat.from_media_type(query.graph_type)
            return Evaluation(
                "graph", query.graph_type, lambda out: ox.serialize(islice(found, query.max_rows), out, rdf)
            )
        table = ox.QueryResultsFormat.from_media_type(query.results_type)
        form: Form = "ask" if isinstance(found, ox.QueryBoolean) else "select"
        return Evaluation(form, query.results_type, lambda out: found.serialize(out, table))

    def evaluate_dump(
        self, media_type: str, graph: GraphName | None = None, view: View = View.DATA
    ) -> Evaluation:
        if isinstance(graph, ox.NamedNode) and not self._engine.contains_named_graph(graph):
            raise NotFound(f"There is no graph {graph}.")
        rdf = ox.RdfFormat.from_media_type(media_type)
        if graph is not None:
            return Evaluation("graph", media_type, lambda out: self._engine.dump(out, rdf, from_graph=graph))
        quads = (q for q in self._engine if view is not View.DATA or q.graph_name != H)
        return Evaluation("graph", media_type, lambda out: ox.serialize(quads, out, rdf))

    def query(self, query: Query) -> Answer:
        return _answer(self.evaluate(query))

    def dump(self, media_type: str, graph: GraphName | None = None, view: View = View.DATA) -> Answer:
        return _answer(self.evaluate_dump(media_type, graph, view))

    def update(self, update: Update) -> Change:
        with self._changing:
            try:
                self._engine.update(update.text, base_iri=update.base_iri, prefixes=PREFIXES)
            except (SyntaxError, RuntimeError) as error:
                raise BadInput(str(error)[:200]) from None
            return self._changed(update.principal)

    def load(self, load: Load, progress: Progress | None = None) -> Change:
        with self._changing:
            data = load.source if isinstance(load.source, bytes) else load.source.read_bytes()
            rdf = (
                ox.RdfFormat.from_extension(load.source.suffix[1:])
                if isinstance(load.source, Path) and not load.media_type
                else ox.RdfFormat.from_media_type(load.media_type or "")
            )
            if load.replace and load.graph is not None:
                self._engine.clear_graph(load.graph)
            try:
                self._engine.load(data, rdf, base_iri=load.base_iri, to_graph=load.graph)
            except SyntaxError as error:
                raise BadInput(str(error)[:200]) from None
            self.commit(Commit(load.record))
            return self._changed(load.principal)

    def commit(self, commit: Commit, until: Until = Until.APPLIED) -> None:
        for subject, predicate in commit.unset:
            for quad in list(
                self._engine.quads_for_pattern(ox.NamedNode(subject), ox.NamedNode(predicate), None, H)
            ):
                self._engine.remove(quad)
        parsed = ox.parse(commit.insert, ox.RdfFormat.N_TRIPLES)
        self._engine.extend(ox.Quad(q.subject, q.predicate, q.object, H) for q in parsed)
        if commit.add or commit.remove:
            with self._changing:
                for quad in commit.remove:
                    self._engine.remove(quad)
                self._engine.extend(commit.add)
                self._changed(commit.principal)
        if until is Until.SYNCED:
            self.sync()

    def last_change(self) -> Change:
        found: dict[str, Any] = {
            q.predicate.value: q.object
            for q in self._engine.quads_for_pattern(ox.NamedNode(STORE), None, None, H)
        }
        if not found:
            return Change(0, LOCAL_PRINCIPAL)
        return Change(int(found[TRAILS + "changeNumber"].value), found[TRAILS + "changedBy"].value)

    def _changed(self, principal: str) -> Change:
        change = Change(self.last_change().number + 1, principal)
        self.commit(
            Commit(
                f"<{STORE}> <{TRAILS}changeNumber> {ox.Literal(change.number)} .\n<{STORE}> <{TRAILS}changedBy> <{principal}> .",
                unset=((STORE, TRAILS + "changeNumber"), (STORE, TRAILS + "changedBy")),
            )
        )
        for watcher in self._watchers:
            watcher(change)
        self.sync()
        return change

    def watch(self, watcher: Watcher) -> None:
        self._watchers.append(watcher)

    def flush(self) -> None:
        """Move the log into table files, so that reopening after a kill has little to replay."""
        self._engine.flush()

    def sync(self) -> None:
        """Make every commit so far survive a power cut."""
        if self._directory:
            with open(max(self._directory.glob("*.log")), "rb") as log:
                os.fdatasync(log)

    def checkpoint(self, directory: Path) -> None:
        """Hard-link the store as it is now into `directory`, which must not exist, for a `read_only` store."""
        self._engine.backup(directory)

    def close(self) -> None:
        self._engine = ox.Store()


def _answer(evaluation: Evaluation) -> Answer:
    output = io.BytesIO()
    evaluation.write(output)
    return Answer(evaluation.form, evaluation.media_type, (chunk for chunk in [output.getvalue()]))
