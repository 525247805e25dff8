"""Standing queries whose solutions start goals."""

import threading
import time
from dataclasses import dataclass

from kgagent.agent.workspace import Workspace, log
from kgagent.errors import BadInput, KGAgentError, Refused, StoreUnavailable
from kgagent.history import problems
from kgagent.history.register import Declaration
from kgagent.history.triggers import GRAPH
from kgagent.runtime.settings import Settings
from kgagent.runtime.triggers.definition import define
from kgagent.runtime.triggers.standing import Standing
from kgagent.store.base import Change
from kgagent.terms import IRI
from kgagent.tools.declared import folder_error

AGAIN_S = 60  # after an error, and for a query that reads the clock or another host
RETRY_S = 1  # while the store is away, or has yet to record a trigger's author
PATIENCE_S = 0.5  # for one evaluation, before the next begins beside it


@dataclass
class _Entry:
    declaration: Declaration
    has_gap: bool
    standing: Standing | None = None
    error: str | None = None
    tried_with: object = None  # the data's prefixes, when it last proved wrong


class Triggers:
    """Evaluates triggers until it is closed. Raises BadInput if one in the capabilities folder is wrong."""

    def __init__(self, workspace: Workspace, settings: Settings) -> None:
        self._workspace, self._declared = workspace, workspace.declared
        self._entries: dict[IRI, _Entry] = {}  # replaced, never changed, as the writer's thread reads it
        self._found: tuple[Declaration, ...] | None = None  # what `_entries` was made from
        self._busy: dict[IRI, threading.Thread] = {}
        self._reported: dict[IRI, str] | None = None
        self._wake, self._is_closed = threading.Event(), False
        for one in self._declared.in_files.found:
            if one.kind == "Trigger":
                self._check(one)
        self._declared.in_graphs.listeners.append(self._hear)
        self._thread = threading.Thread(target=self._loop, name="kgagent-triggers", daemon=True)
        self._thread.start()

    def close(self) -> None:
        """A query under way is left to end by itself, and starts nothing."""
        if not self._is_closed:
            self._is_closed = True
            self._declared.in_graphs.listeners.remove(self._hear)
            self._wake.set()
            self._thread.join()
            self._retire_all_but({})
            for thread in list(self._busy.values()):
                thread.join(PATIENCE_S)

    def _check(self, one: Declaration) -> None:
        try:
            define(one, self._workspace.knowledge)
        except Refused, StoreUnavailable:  # no fault of the file
            pass
        except KGAgentError as error:
            raise BadInput(folder_error(one, error)) from None

    def _hear(self, change: Change) -> None:
        """On the writer's path."""
        if is_news := self._declared.in_graphs.found is not self._found:
            self._retire_all_but(self._declared.declarations("Trigger"))
        if not (change.quads and all(quad.graph_name == GRAPH for quad in change.quads)):
            for entry in self._entries.values():  # one that is wrong may only have lacked a prefix
                is_news |= entry.standing.hear(change) if entry.standing else bool(change.prefixes)
        if is_news:
            self._wake.set()

    def _retire_all_but(self, current: dict[IRI, Declaration]) -> None:
        for iri, entry in self._entries.items():
            if entry.standing and current.get(iri) is not entry.declaration:
                entry.standing.is_retired = True

    def _loop(self) -> None:
        while not self._is_closed:
            self._wake.clear()
            try:
                rest_s = min(self._follow_declarations(), self._start_those_due())
                self._report()
            except Exception as error:
                log.error("Triggers are held up: %s", error, exc_info=not isinstance(error, KGAgentError))
                rest_s = RETRY_S
            if not self._is_closed:
                self._wake.wait(rest_s)

    def _follow_declarations(self) -> float:
        """Gives the seconds until it should be called again."""
        found, before = self._declared.in_graphs.found, self._entries
        current = self._declared.declarations("Trigger")
        self._retire_all_but(current)
        self._entries = {
            iri: before[iri]
            if iri in before and before[iri].declaration is one
            else _Entry(one, has_gap=self._found is None or iri in before)
            for iri, one in current.items()
        }
        self._found = found
        for entry in self._entries.values():
            if entry.standing:
                continue
            known = self._workspace.knowledge.prefixes.get()
            if entry.tried_with is not known:
                self._prepare(entry)
                entry.tried_with = known if entry.error else None
        return AGAIN_S if all(entry.standing or entry.error for entry in self._entries.values()) else RETRY_S

    def _prepare(self, entry: _Entry) -> None:
        one, declared = entry.declaration, self._declared
        try:
            trigger = define(one, self._workspace.knowledge)
        except StoreUnavailable:
            raise
        except KGAgentError as error:
            entry.error = str(error)
            return
        entry.error = None
        if author := one.author if one in declared.in_files.found else declared.in_graphs.author_of(one):
            entry.standing = Standing(self._workspace, trigger, author, has_gap=entry.has_gap)
            self._retire_all_but(declared.declarations("Trigger"))  # it may have gone meanwhile

    def _start_those_due(self) -> float:
        """Gives the seconds until the next one is."""
        next_at = time.monotonic() + AGAIN_S
        for iri, entry in self._entries.items():
            if self._is_closed or not entry.standing or iri in self._busy:
                continue
            if entry.standing.due_at > time.monotonic():
                next_at = min(next_at, entry.standing.due_at)
                continue
            arguments = entry, entry.standing
            thread = threading.Thread(
                target=self._evaluate, args=arguments, name="kgagent-trigger", daemon=True
            )
            self._busy[iri] = thread
            thread.start()
            thread.join(PATIENCE_S)
        return next_at - time.monotonic()

    def _evaluate(self, entry: _Entry, standing: Standing) -> None:
        try:
            standing.evaluate()
            entry.error = None
        except StoreUnavailable:
            standing.want(RETRY_S)
        except Exception as error:
            if not isinstance(error, KGAgentError):
                log.exception("The trigger <%s> failed.", standing.trigger.iri)
            entry.error = str(error)
        finally:
            if entry.error or standing.trigger.is_timed:
                standing.want(AGAIN_S)
            del self._busy[standing.trigger.iri]
            self._wake.set()

    def _report(self) -> None:
        errors = {iri: entry.error for iri, entry in self._entries.items() if entry.error}
        if errors != self._reported:
            problems.report(self._workspace.store, "Trigger", errors)
            self._reported = errors
