"""The store in this process. It cannot stop a runaway query; a data folder runs it in a child that can be."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import IO

import pyoxigraph as ox

from kgagent.errors import BadInput, NotFound, StoreUnavailable
from kgagent.store import disjoint, disk
from kgagent.store.base import (
    Answer,
    Change,
    Commit,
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
from kgagent.store.casts import CASTS
from kgagent.store.failures import translate, translated
from kgagent.store.files import Reading
from kgagent.store.graphs import (
    DEFAULT_GRAPH,
    HISTORY_GRAPH,
    Dataset,
    Graph,
    UserGraph,
    check_fence,
    check_writable,
    dataset_of,
    history_quads,
)
from kgagent.store.merges import Merges
from kgagent.store.output import Evaluation, evaluation_of, graph_evaluation, rdf_format
from kgagent.store.receipts import Receipts
from kgagent.store.sparql.effects import Effects
from kgagent.store.sparql.guard import guard
from kgagent.store.sparql.queries import scan
from kgagent.store.sparql.syntax import explain
from kgagent.store.transactions import Transaction, empty_named_graphs
from kgagent.vocabulary import PREFIXES

_log = logging.getLogger(__name__)
_DEFAULTS = Options()
_BOM = "\ufeff"
_SMALL_LOAD = 1_000  # quads; up to here a change lists them
_BULK_LOAD = 50_000  # from here on, writing table files beats the log


class LocalStore:
    """A `Store` over pyoxigraph. A Path is the RocksDB directory itself."""

    is_holder = True
    serialises_writes = has_lateral = True

    def __init__(
        self,
        source: ox.Store | Path | None = None,
        options: Options = _DEFAULTS,
        *,
        read_only: bool = False,
        scratch: Path | None = None,
    ) -> None:
        """`scratch` is a directory for hard-linked copies of a Path. After a kill, the caller removes it."""
        self._options = options
        self._borrowed = isinstance(source, ox.Store)  # its owner may write to it without telling us
        self._log: disk.WriteAheadLog | None = None
        known = disjoint.read(source) if isinstance(source, Path) else frozenset()
        with translated():
            if isinstance(source, ox.Store):
                engine = source
            elif read_only:
                engine = ox.Store.read_only(str(source))
            elif source is None:
                engine = ox.Store()
            else:
                source.mkdir(parents=True, exist_ok=True)
                engine = ox.Store(source)
                disk.remove_unfinished_loads(source)
                self._log = disk.WriteAheadLog(source)
        self._open: tuple[ox.Store, Merges, Receipts] | None = (
            engine,
            Merges(engine, remember=not self._borrowed, memory_mb=options.memory_mb, scratch=scratch),
            Receipts(engine),
        )
        self._merges.assume_disjoint(known)
        self._watchers: list[Watcher] = []
        self._graphs: list[UserGraph] | None = None
        self._graphs_lock = threading.Lock()
        # Changes and history commits touch different quads, so neither waits for the other.
        self._changing = threading.RLock()
        self._committing = threading.Lock()

    def query(self, query: Query) -> Answer:
        with translated():
            return self.evaluate(query).answer()

    def evaluate(
        self,
        query: Query,
        options: Options | None = None,
        untimed: Callable[[], AbstractContextManager[None]] = nullcontext,
    ) -> Evaluation:
        """Like `query`, for a caller that streams the answer to a file, and may have its own options.

        `untimed` is entered while the usual merge is brought up to date, for which no query is to blame.
        """
        options = options or self._options
        if query.text.startswith(_BOM):
            query = replace(query, text=query.text[1:])
        prefixes = {**PREFIXES, **query.prefixes}
        with translated(), _explained(query.text, prefixes, query.base_iri, update=False):
            scanned = scan(query, prefixes, options.allowed_hosts)
            dataset = dataset_of(
                query, scanned.from_graphs, scanned.from_named, options.union, self._user_graphs
            )
            if not scanned.uses_graph:
                dataset = Dataset(dataset.default, [])
            is_usual = query.view is View.ALL and not (scanned.from_graphs or query.default_graphs)
            with untimed() if is_usual and self._merges.is_behind(dataset) else nullcontext():
                source = self._merges.source(dataset)
            with _evaluating(scanned.uses_service):
                found = source.store.query(
                    scanned.text,
                    base_iri=query.base_iri,
                    prefixes=prefixes,
                    default_graph=source.dataset.default,
                    named_graphs=source.dataset.named,
                    custom_functions=CASTS | scanned.functions,
                )
        return _translating(evaluation_of(found, query), scanned.uses_service, keeps=source)

    def dump(self, media_type: str, graph: GraphName | None = None, view: View = View.DATA) -> Answer:
        with translated():
            return self.evaluate_dump(media_type, graph, view).answer()

    def evaluate_dump(
        self, media_type: str, graph: GraphName | None = None, view: View = View.DATA
    ) -> Evaluation:
        """Like `dump`, for a caller that streams the answer to a file of its own."""
        engine, rdf = self._engine, rdf_format(media_type)
        hidden = HISTORY_GRAPH if view in (View.DATA, View.MERGED) else None
        if graph is None and not rdf.supports_datasets:
            raise BadInput(f"{rdf.name} holds one graph; name a graph, or ask for TriG or N-Quads.")
        if isinstance(graph, ox.NamedNode) and (graph == hidden or not engine.contains_named_graph(graph)):
            raise NotFound(f"There is no graph {graph}.")

        def write(output: IO[bytes]) -> None:
            if graph is None and hidden:
                graphs = [DEFAULT_GRAPH, *self._user_graphs()]
                snapshots = [engine.quads_for_pattern(None, None, None, each) for each in graphs]
                ox.serialize(chain.from_iterable(snapshots), output, rdf)
            else:
                engine.dump(output, rdf, from_graph=graph)

        return _translating(graph_evaluation(media_type, write), uses_service=False)

    def update(self, update: Update, options: Options | None = None) -> Change:
        update = replace(update, text=update.text.removeprefix(_BOM))
        with translated():
            with self._changing:
                with _explained(update.text, PREFIXES, update.base_iri, update=True):
                    guarded = guard(update, options or self._options, self._user_graphs)
                    change = replace(self._next(update.principal), prefixes=guarded.prefixes)
                    with _evaluating(guarded.uses_service):
                        self._run(guarded.transaction, change)
                change = self._announce(change, guarded.effects)
            self.sync()
        return change

    def load(self, load: Load, progress: Progress | None = None) -> Change:
        check_writable(load.graph)
        with translated():
            with self._changing:
                reading, change = Reading(load, progress), self._next(load.principal)
                emptying = self._emptying(load)
                rest = iter(reading)
                first = list(islice(rest, _BULK_LOAD))
                quads = chain(first, rest, history_quads(load.record))
                if emptying or len(first) <= _SMALL_LOAD:
                    transaction = emptying or Transaction()
                    if isinstance(load.graph, ox.NamedNode):
                        transaction.append(f"CREATE SILENT GRAPH {load.graph}")
                    transaction.change("INSERT", quads)
                    self._run(transaction, change)
                else:
                    # Only on disk is a bulk load atomic: its table files are added together at the end.
                    in_bulk = self._log and len(first) == _BULK_LOAD
                    extend = self._engine.bulk_extend if in_bulk else self._engine.extend
                    extend(chain(quads, self._receipts.pending(change)))
                    with suppress(OSError):  # the load stands; the next change will move its receipt
                        self._merges.note(Effects.of(self._receipts.settle(change)), history_only=True)
                self._merges.note(load.record, history_only=True)
                predicates = frozenset(predicate.value for predicate in reading.predicates)
                if emptying:
                    effects = Effects(inserted=predicates)
                else:
                    effects = Effects(
                        tuple(first) if len(first) <= _SMALL_LOAD else None, predicates, predicates
                    )
                change = self._announce(
                    replace(change, prefixes=reading.prefixes, count=reading.count), effects
                )
            self.sync()
        return change

    def commit(self, commit: Commit, until: Until = Until.APPLIED) -> None:
        try:
            if commit.add or commit.remove:
                self._commit_change(commit)
            elif not commit.only_inserts or "_:" in commit.insert:  # `load` would rename a blank node
                with self._committing:
                    self._commit(commit, lambda transaction: transaction.run(self._engine))
            else:
                with self._committing:  # or a sweep could take what this has just begun to use
                    self._engine.load(commit.insert, ox.RdfFormat.N_TRIPLES, to_graph=HISTORY_GRAPH)
                self._merges.note(commit.insert, history_only=True)
        except Exception as error:
            raise translate(error) from None
        if until is Until.SYNCED:
            self.sync()

    def last_change(self) -> Change:
        with translated():
            return self._receipts.last()

    def watch(self, watcher: Watcher) -> None:
        self._watchers.append(watcher)

    def sync(self) -> None:
        """Make every commit so far survive a power cut. A borrowed store's owner decides that."""
        if self._log:
            with translated():
                self._log.sync()

    def flush(self) -> None:
        """Move the log into table files, so that reopening after a kill has little to replay."""
        with translated():
            self._engine.flush()

    def checkpoint(self, directory: Path, view: View = View.DATA) -> None:
        """Hard-link the store as it is now into `directory`, a new one, to be opened `read_only`.

        If the graphs that `view` merges share no triple, it says so, which saves its reader a scan of them.
        """
        with translated():
            self._engine.backup(directory)
            graphs = self._merged_by(view)
            if len(graphs) > 1 and not self._merges.overlap(graphs):
                disjoint.write(directory, graphs)

    def leave(self, directory: Path) -> None:
        """After the last write: save the next opener of `directory`, the store's own, a replay and a scan."""
        self.flush()
        with translated(), self._changing, self._committing:
            if self._merges.are_known_disjoint(graphs := self._merged_by(View.ALL)):
                disjoint.write(directory, graphs)

    def _merged_by(self, view: View) -> list[Graph]:
        return dataset_of(Query("", view), (), (), self._options.union, self._user_graphs).default

    def close(self) -> None:
        """The engine lets go of its directory when the last reference to it does."""
        with self._changing:
            if self._open:
                self._open = None
                self.sync()

    def _commit_change(self, commit: Commit) -> None:
        quads = (*commit.remove, *commit.add)
        for quad in quads:
            check_writable(quad.graph_name)
        with self._changing:
            change = self._next(commit.principal)
            with self._committing:
                self._commit(commit, lambda transaction: self._run(transaction, change))
            self._announce(change, Effects.of(quads))

    def _commit(self, commit: Commit, run: Callable[[Transaction], None]) -> None:
        check_fence(commit, self._engine.__contains__)
        unset = [
            quad
            for subject, predicate in commit.unset
            for quad in self._engine.quads_for_pattern(
                ox.NamedNode(subject), ox.NamedNode(predicate), None, HISTORY_GRAPH
            )
        ]
        inserted = history_quads(commit.insert)
        if commit.only_inserts:
            self._engine.extend(inserted)
        else:
            transaction = Transaction()
            transaction.erase(commit.erase)
            transaction.change("DELETE", (*unset, *commit.remove))
            transaction.change("INSERT", (*inserted, *commit.add))
            transaction.erase(commit.sweep, if_unused=True)
            run(transaction)
        if commit.erase or commit.sweep:
            self._merges.note(Effects(inserted=frozenset()), history_only=True)
        self._merges.note(Effects((*unset, *inserted)), history_only=True)

    def _emptying(self, load: Load) -> Transaction | None:
        """What a replacing load must do first, if there is anything to replace."""
        graph, transaction = load.graph, Transaction()
        if not load.replace:
            return None
        if any(self._engine.quads_for_pattern(None, None, None, graph or DEFAULT_GRAPH)):
            transaction.append(f"CLEAR GRAPH {graph}" if isinstance(graph, ox.NamedNode) else "CLEAR DEFAULT")
        if graph is None and (named := self._user_graphs()):
            empty_named_graphs(transaction, "DROP", named)
        return transaction if transaction.operations else None

    def _next(self, principal: str) -> Change:
        return Change(self._receipts.last().number + 1, principal)

    def _run(self, transaction: Transaction, change: Change) -> None:
        self._merges.note(Effects.of(self._receipts.run(transaction, change)), history_only=True)

    def _announce(self, change: Change, effects: Effects) -> Change:
        with self._graphs_lock:
            self._graphs = None
        self._merges.note(effects)
        change = replace(change, quads=effects.quads, predicates=effects.predicates)
        for watcher in self._watchers:
            try:
                watcher(change)
            except Exception:  # the write stands, so its caller must not hear of a failure
                _log.exception("A watcher failed on change %d.", change.number)
        return change

    def _user_graphs(self) -> list[UserGraph]:
        with self._graphs_lock:
            if self._graphs is None or self._borrowed:
                self._graphs = [graph for graph in self._engine.named_graphs() if graph != HISTORY_GRAPH]
            return self._graphs

    @property
    def _parts(self) -> tuple[ox.Store, Merges, Receipts]:
        if parts := self._open:
            return parts
        raise StoreUnavailable("The store is closed; open it again.")

    @property
    def _engine(self) -> ox.Store:
        return self._parts[0]

    @property
    def _merges(self) -> Merges:
        return self._parts[1]

    @property
    def _receipts(self) -> Receipts:
        return self._parts[2]


@contextmanager
def _explained(text: str, prefixes: dict[str, str], base_iri: str | None, *, update: bool) -> Iterator[None]:
    try:
        yield
    except SyntaxError as error:
        raise explain(error, text, prefixes, base_iri, update=update) from None


@contextmanager
def _evaluating(uses_service: bool) -> Iterator[None]:
    """Leaves the text's own syntax errors to `_explained`."""
    try:
        yield
    except (OSError, RuntimeError) as error:
        raise translate(error, uses_service=uses_service) from error


def _translating(evaluation: Evaluation, uses_service: bool, keeps: object = None) -> Evaluation:
    def write(output: IO[bytes]) -> None:
        with translated(uses_service=uses_service):
            evaluation.write(output)

    return Evaluation(evaluation.form, evaluation.media_type, write, keeps)
