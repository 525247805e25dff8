"""A conversation that outlasts its goals, and its process."""

import math
import threading
from collections.abc import Iterator, MutableMapping
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

from kgagent import current
from kgagent.agent import workspace as workspaces
from kgagent.agent.budget import Budget
from kgagent.agent.context import context
from kgagent.agent.workspace import Workspace
from kgagent.errors import BadInput, NotFound, Refused
from kgagent.history import sessions
from kgagent.history.plans import critiques_in_session
from kgagent.history.records import Invocation, Window
from kgagent.history.steps import read_steps
from kgagent.messages import Message
from kgagent.store.base import Commit, Until
from kgagent.terms import node, principal_iri, storable


class Session:
    """Holds each goal and answer, and what is appended. With `iri`, it is that session if there is one.

    It lives in the store that is open when it is first used. `max_tokens` is the size of the window that a
    model is shown, in which the first `pin_head` messages always stay.
    """

    def __init__(
        self,
        principal: str | None = None,
        max_tokens: int | None = None,
        pin_head: int | None = None,
        *,
        iri: str | None = None,
    ) -> None:
        if (max_tokens is not None and max_tokens < 1) or (pin_head is not None and pin_head < 0):
            raise BadInput("A session's max_tokens must be above zero, and its pin_head not below.")
        self.iri = node(iri).value if iri else sessions.new_iri("session")
        self._principal = principal and principal_iri(principal)
        self._window = max_tokens, pin_head
        self._record = sessions.SessionRecord(
            self.iri, principal_iri(principal), Window.max_tokens, Window.pin_head
        )
        self._entries: dict[str, Message] = {}  # as last seen, for when no store is open
        self._workspace: Workspace | None = None
        self._lock = threading.RLock()
        self.metadata = _Metadata(self)

    @classmethod
    def load(cls, iri: str, principal: str | None = None, ctx: object = None) -> Session:
        """The stored session. If `principal` is given, it must be theirs."""
        found = context(ctx)
        if not sessions.find_session(found.workspace.store, node(iri).value):
            raise NotFound(f"There is no session <{iri}> in this store.")
        return cls(principal, iri=iri).attach(found.workspace, found.principal)

    @property
    def principal(self) -> str:
        return self._record.principal

    @property
    def history(self) -> list[Message]:
        """Every message, also those that have left the window."""
        with self._lock:
            if workspace := self._open_workspace():
                self._entries = sessions.read_entries(workspace.store, self.iri)
            return list(self._entries.values())

    @property
    def invocations(self) -> list[Invocation]:
        """The calls of all of its runs, in order."""
        store = self._home().store
        steps = (
            step
            for run in sessions.runs_in_session(store, self.iri)
            for step in read_steps(store, run).values()
        )
        return [step for step in steps if isinstance(step, Invocation)]

    def append(self, role: str, text: str) -> None:
        if role not in ("system", "user", "assistant") or not isinstance(text, str):
            raise BadInput("A message needs the role system, user or assistant, and text.")
        with self._lock:
            workspace = self._open_workspace()
            facts = self.enter(sessions.new_iri("message"), Message(role, storable(text)), None)
            if workspace:
                workspace.store.commit(Commit(facts), Until.SYNCED)

    def attach(self, workspace: Workspace, acting: str | None = None) -> Session:
        """Find or create the session in a store, for the principal who is acting."""
        with self._lock:
            asker = acting or self._principal
            if workspace is not self._workspace:
                self._move_to(workspace, asker)
            if asker and asker != self.principal:
                raise Refused(
                    f"The session <{self.iri}> belongs to another principal than <{asker}>; use a new one."
                )
            return self

    def turn(self, budget: Budget) -> AbstractContextManager[bool]:
        """Runs in one session take turns. A run's clock starts when it has its turn."""
        return self._home().claims.holding(self.iri, math.inf, budget.check_halt)

    def window(self) -> Window:
        return Window(self._record.max_tokens, self._record.pin_head, self._length())

    def enter(self, iri: str, message: Message, run: str | None) -> str:
        """N-Triples that add a message, for the caller to commit."""
        with self._lock:
            facts = sessions.describe_entry(iri, self.iri, self._length() + 1, message, run)
            self._entries[iri] = message
            return facts

    def _length(self) -> int:
        workspace = self._open_workspace()
        return sessions.length(workspace.store, self.iri) if workspace else len(self._entries)

    def _move_to(self, workspace: Workspace, asker: str | None) -> None:
        stored = sessions.find_session(workspace.store, self.iri)
        if stored and any(who and who != stored.principal for who in (asker, self._principal)):
            raise Refused(f"The session <{self.iri}> belongs to another principal; use a new one.")
        record = self._record = stored or self._record
        before = record.max_tokens, record.pin_head
        record.max_tokens = self._window[0] or record.max_tokens
        record.pin_head = record.pin_head if self._window[1] is None else self._window[1]
        if not stored:
            record.principal = self._principal or asker or record.principal
            entries = enumerate(self._entries.items(), 1)
            facts = "".join(
                sessions.describe_entry(iri, self.iri, n, message, None) for n, (iri, message) in entries
            )
            workspace.store.commit(sessions.save_session(record, facts), Until.SENT)
        elif before != (record.max_tokens, record.pin_head):
            workspace.store.commit(sessions.save_session(record), Until.SENT)
        self._workspace = workspace

    def _open_workspace(self) -> Workspace | None:
        is_open = self._workspace and self._workspace.is_open
        return self._home() if is_open or workspaces.opened or current.running.get() else None

    def _home(self) -> Workspace:
        if not (self._workspace and self._workspace.is_open):
            self.attach(context().workspace)
        assert self._workspace
        return self._workspace

    def __repr__(self) -> str:
        return f"<Session {self.iri}>"


class _Metadata(MutableMapping[str, Any]):
    """JSON values stored with the session, and under "critiques" the texts of its runs' critiques."""

    def __init__(self, session: Session) -> None:
        self._session = session

    def _own(self) -> dict[str, Any]:
        session = self._session
        workspace = session._open_workspace()
        if stored := workspace and sessions.find_session(workspace.store, session.iri):
            session._record.metadata = stored.metadata  # another handle may have changed it
        return session._record.metadata

    def _save(self, values: dict[str, Any]) -> None:
        record = replace(self._session._record, metadata=values)
        try:
            commit = sessions.save_session(record)
        except (TypeError, ValueError) as error:
            raise BadInput(f"A session's metadata must be JSON: {error}.") from None
        if workspace := self._session._open_workspace():
            workspace.store.commit(commit, Until.SYNCED)
        self._session._record = record

    def __getitem__(self, key: str) -> Any:
        if key == "critiques":
            return critiques_in_session(self._session._home().store, self._session.iri)
        return self._own()[key]

    def __setitem__(self, key: str, value: Any) -> None:
        if key == "critiques":
            raise BadInput("A session's critiques are written by its runs; choose another key.")
        self._save(self._own() | {key: value})

    def __delitem__(self, key: str) -> None:
        values = dict(self._own())
        del values[key]
        self._save(values)

    def __iter__(self) -> Iterator[str]:
        return iter([*self._own(), "critiques"])

    def __len__(self) -> int:
        return len(self._own()) + 1

    def __repr__(self) -> str:
        return repr(dict(self))
