"""Any SPARQL 1.1 endpoint as the store. This machine's kgagents take turns to write numbered changes."""

import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

import pyoxigraph as ox

from kgagent.errors import BadInput, KGAgentError, StoreUnavailable, Superseded, TooLarge
from kgagent.store.base import Change, Commit, Load, Options, Progress, Update
from kgagent.store.failures import translated
from kgagent.store.files import Reading
from kgagent.store.graphs import DEFAULT_GRAPH, HISTORY_GRAPH, check_fence, check_writable
from kgagent.store.process import layout
from kgagent.store.process.watchers import Watchers
from kgagent.store.receipts import BY, NUMBER, STORE, receipt
from kgagent.store.remote import writing
from kgagent.store.remote.dialect import probe
from kgagent.store.remote.link import Down
from kgagent.store.remote.protocol import Failed, Protocol
from kgagent.store.remote.reading import Reader
from kgagent.store.sparql.effects import Effects
from kgagent.store.sparql.guard import guard
from kgagent.store.sparql.syntax import explain
from kgagent.vocabulary import PREFIXES, UNKNOWN_PRINCIPAL

FOLLOW_S = 0.25  # between looks at the receipt, for the changes of other kgagent processes
REQUEST_CHARACTERS = 4 << 20  # a larger load takes several requests
_OWN_WRITE_S = 600  # for a commit or a part of a load, which the setting for queries should not cut short
_SMALL_LOAD = 1000  # quads that a change lists


class Endpoint:
    why_no_history = None

    def __init__(
        self, protocol: Protocol, options: Options, watchers: Watchers, catch_up: Callable[[], None]
    ) -> None:
        self._protocol, self._options, self._watchers, self._catch_up = protocol, options, watchers, catch_up
        self._link = protocol.queries
        self._dialect = probe(protocol)
        self.has_lateral = self._dialect.has_lateral
        self._reader = Reader(protocol, self._dialect, options)
        self.query, self.dump = self._reader.query, self._reader.dump
        self.folder = _folder(f"{self._dialect.identifier} {self._link.url.port}")
        watchers.begin(self.last_change())

    def last_change(self) -> Change:
        """Others may have written since, so its author cannot be blamed for what is found."""
        rows = self._protocol.rows(
            f"SELECT ?number {{ GRAPH {HISTORY_GRAPH} {{ {STORE} {NUMBER} ?number }} }}"
        )
        return Change(max((int(row[0].value) for row in rows), default=0), UNKNOWN_PRINCIPAL)

    def follow(self) -> None:
        if not self._link.closing.wait(FOLLOW_S) and self.last_change().number > (self._watchers.heard or 0):
            with self._turn():
                self._hear(self.last_change())

    def send(self, commits: Sequence[Commit], sync: bool) -> Sequence[KGAgentError | None]:
        """The store decides what is synced."""
        if len(commits) > 1 and any(commit.only_if for commit in commits):
            return [self.send([commit], sync)[0] for commit in commits]
        try:
            with translated():
                self._link.patiently(lambda: check_fence(commits[0], self._holds))
                if operations := writing.of_commits(commits, self._dialect):
                    self._link.patiently(lambda: self._write_own(operations))
        except Superseded as error:
            return [error]
        return [None] * len(commits)

    def change_by_commit(self, commit: Commit) -> None:
        quads = (*commit.remove, *commit.add)
        with translated(), self._turn():
            for quad in quads:
                check_writable(quad.graph_name)
            operations = writing.of_commits([commit], self._dialect)
            change = self._next(commit.principal, self._link.patiently(self.last_change))
            self._link.patiently(lambda: check_fence(commit, self._holds))
            self._link.patiently(lambda: self._write_own(operations + self._receipt(change)))
            self._announce(change, Effects.of(quads))

    def update(self, update: Update) -> Change:
        update = replace(update, text=update.text.removeprefix("\ufeff"))
        with translated(), self._turn():
            self._reader.forget_graphs()
            try:
                guarded = guard(update, self._options, self._reader.user_graphs)
                operations = writing.of_transaction(guarded.transaction, self._dialect)
            except SyntaxError as error:
                raise explain(error, update.text, PREFIXES, update.base_iri, update=True) from None
            change = replace(self._next(update.principal, self.last_change()), prefixes=guarded.prefixes)
            self._write_once(operations, change, self._options.timeout_s)
            return self._announce(change, guarded.effects)

    def load(self, load: Load, progress: Progress | None) -> Change:
        """The whole file is read before any of it is sent, so a mistake in it changes nothing."""
        check_writable(load.graph)
        with translated():
            reading = Reading(load, progress)
            rest = iter(reading)
            first = list(islice(rest, _SMALL_LOAD + 1))
            *parts, last = self._requests(chain(first, rest))
            last += writing.of_commits([Commit(load.record)], self._dialect)
            with self._turn():
                change = self._next(load.principal, self.last_change())
                change = replace(change, prefixes=reading.prefixes, count=reading.count)
                (parts[0] if parts else last)[:0] = self._preparing(load)
                self._write_parts(parts, last, change)
                predicates = frozenset(predicate.value for predicate in reading.predicates)
                is_listed = len(first) <= _SMALL_LOAD and not any(map(writing.blank_nodes, first))
                effects = Effects(tuple(first) if is_listed else None, predicates)
                return self._announce(change, Effects() if load.replace else effects)

    def _requests(self, quads: Iterator[ox.Quad]) -> list[list[str]]:
        requests: list[list[str]] = [[]]
        size = 0
        for operation in writing.of_new_quads(quads, self._dialect):
            size += len(operation)
            if size > self._options.memory_mb * 2**20 // 4:
                raise TooLarge(
                    f"The data is over {self._options.memory_mb // 4} MB as N-Triples; "
                    "split it, or use the store's own bulk loader."
                )
            if size > len(requests) * REQUEST_CHARACTERS:
                requests.append([])
            requests[-1].append(operation)
        return [request for request in requests if request] or [[]]

    def _preparing(self, load: Load) -> list[str]:
        operations = []
        if load.replace:
            operations.append(writing.emptying(load.graph or DEFAULT_GRAPH, "CLEAR", self._dialect))
        if load.replace and load.graph is None:
            self._reader.forget_graphs()
            operations += (writing.emptying(one, "DROP", self._dialect) for one in self._reader.user_graphs())
        if isinstance(load.graph, ox.NamedNode) and self._dialect.has_empty_graphs:
            operations.append(f"CREATE SILENT GRAPH {load.graph}")
        return operations

    def _write_parts(self, parts: list[list[str]], last: list[str], change: Change) -> None:
        try:
            for part in parts:
                self._protocol.update(part, _OWN_WRITE_S)
            self._write_once(last, change, _OWN_WRITE_S)
        except KGAgentError as error:
            if not parts:
                raise
            kind = BadInput if isinstance(error, BadInput) else StoreUnavailable
            raise kind(f"A part of the data may have been loaded, so load it again. {error}") from None

    def _write_once(self, operations: list[str], change: Change, limit_s: float) -> None:
        """If the answer is lost, the receipt says what happened."""
        try:
            self._protocol.update(operations + self._receipt(change), limit_s)
        except Down as down:
            if not down.was_sent:
                raise
            try:
                is_applied = self._link.patiently(self.last_change).number >= change.number
            except Down:
                raise StoreUnavailable(
                    f"The write was applied only if trails:changeNumber is {change.number}. {down}"
                ) from None
            if not is_applied:
                raise StoreUnavailable(f"The write left no receipt, so send it again. {down}") from None

    def _write_own(self, operations: list[str]) -> None:
        """For what is safe to repeat. A store that takes no write at all, as on a full disk, is out."""
        try:
            self._protocol.update(operations, _OWN_WRITE_S)
        except Failed:
            try:
                self._protocol.update([self._dialect.mark], _OWN_WRITE_S)
            except Failed as error:
                raise Down(str(error), was_sent=True) from None
            self._protocol.update(operations, _OWN_WRITE_S)

    def _holds(self, quad: ox.Quad) -> bool:
        return bool(self._protocol.query(f"ASK {{ GRAPH {quad.graph_name} {{ {quad.triple} }} }}"))

    def _next(self, principal: str, last: Change) -> Change:
        self._hear(last)
        return Change(max(last.number, self._watchers.heard or 0) + 1, principal)

    def _receipt(self, change: Change) -> list[str]:
        facts = "".join(f"{quad.triple} .\n" for quad in receipt(STORE, change))
        old = ((STORE.value, NUMBER.value), (STORE.value, BY.value))
        return writing.of_commits([Commit(facts, old)], self._dialect)

    def _announce(self, change: Change, effects: Effects) -> Change:
        change = replace(change, quads=effects.quads, predicates=effects.predicates)
        self._hear(change)
        return change

    def _hear(self, change: Change) -> None:
        if change.number > (self._watchers.heard or 0):
            self._reader.forget_graphs()
            self._watchers.tell(change)

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """It lasts until what the watchers commit is in the store, or another process would do the same."""
        with self._watchers.lock:
            with layout.usable(self.folder):
                lock = layout.Lock(layout.lock_path(self.folder, "store.writer"), wait=True)
            with closing(lock):
                yield
                with suppress(StoreUnavailable):  # the write stands, and their commits stay in line
                    self._catch_up()


def _folder(key: str) -> Path:
    """By the store and not by the working directory, so that all of a user's processes find the same one."""
    state = Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state").expanduser()
    folder = state / "kgagent" / hashlib.sha256(key.encode()).hexdigest()[:16]
    layout.prepare(folder)
    with layout.usable(folder):
        (folder / layout.RUN).mkdir(exist_ok=True)
    return folder
