"""The store at a URL: another kgagent, or any SPARQL 1.1 endpoint."""

import threading
from collections.abc import Callable
from contextlib import ExitStack

from kgagent.errors import KGAgentError, Refused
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
    patience_for,
)
from kgagent.store.process.watchers import Watchers
from kgagent.store.remote.endpoint import Endpoint
from kgagent.store.remote.line import Line
from kgagent.store.remote.link import Link, parse_url
from kgagent.store.remote.peer import Peer, greet
from kgagent.store.remote.protocol import Protocol

_DEFAULTS = Options()
_RETRY_S = 0.5
_CLOSING_PATIENCE_S = 0.5


class RemoteStore:
    """A `Store` over HTTP. Runs' requests wait through an outage; users' own fail at once."""

    def __init__(
        self,
        url: str,
        options: Options = _DEFAULTS,
        *,
        update_url: str | None = None,
        token: str | None = None,
    ) -> None:
        self._watchers = Watchers()
        with ExitStack() as cleanup:
            self._link = Link(parse_url(url), token)
            cleanup.callback(self._link.close)
            self._way = self._find_way(options, update_url, token, cleanup)
            self._line = Line(self._way.send)
            cleanup.callback(self._line.close)
            self._cleanup = cleanup.pop_all()
        #: Its URL without any secret.
        self.name = self._link.name
        self.is_kgagent = self.serialises_writes = isinstance(self._way, Peer)
        self.is_holder = not self.is_kgagent
        self.has_lateral = not isinstance(self._way, Endpoint) or self._way.has_lateral
        #: Where this machine's processes keep their locks on it. A kgagent keeps its own.
        self.folder = self._way.folder if isinstance(self._way, Endpoint) else None
        threading.Thread(target=self._follow, name="kgagent-news", daemon=True).start()

    @property
    def why_no_history(self) -> str | None:
        """Why these credentials cannot record runs, if they cannot."""
        return self._way.why_no_history

    def query(self, query: Query) -> Answer:
        return self._read(query.view, lambda: self._way.query(query))

    def dump(self, media_type: str, graph: GraphName | None = None, view: View = View.DATA) -> Answer:
        return self._read(view, lambda: self._way.dump(media_type, graph, view))

    def update(self, update: Update) -> Change:
        self._catch_up_unless_out()
        return self._way.update(update)

    def load(self, load: Load, progress: Progress | None = None) -> Change:
        self._catch_up_unless_out()
        return self._way.load(load, progress)

    def commit(self, commit: Commit, until: Until = Until.APPLIED) -> None:
        if commit.add or commit.remove:
            self._line.catch_up()
            self._way.change_by_commit(commit)
        elif self.why_no_history:
            raise Refused(self.why_no_history)
        else:
            self._line.commit(commit, patience_for(commit, until))

    def last_change(self) -> Change:
        return self._way.last_change()

    def watch(self, watcher: Watcher) -> None:
        self._watchers.listening.append(watcher)

    def hurry(self) -> None:
        """It is about to be closed, so nothing should wait long for an outage to end."""
        self._link.patience_s = _CLOSING_PATIENCE_S

    def close(self) -> None:
        self._watchers.listening.clear()
        self._cleanup.close()

    def _find_way(
        self, options: Options, update_url: str | None, token: str | None, cleanup: ExitStack
    ) -> Peer | Endpoint:
        queries = updates = self._link
        if update_url:
            url = parse_url(update_url)
            is_same_server = (url.scheme, url.netloc) == (queries.url.scheme, queries.url.netloc)
            if is_same_server and not url.userinfo:
                url = url.copy_with(userinfo=queries.userinfo)
            updates = Link(url, token)
            cleanup.callback(updates.close)
        elif greeting := greet(queries):
            return Peer(queries, options, self._watchers, greeting)
        protocol = Protocol(queries, updates, options)
        return Endpoint(protocol, options, self._watchers, lambda: self._line.catch_up())

    def _read[T](self, view: View, read: Callable[[], T]) -> T:
        if view is View.OWN:
            self._line.catch_up()
        elif view is View.ALL:
            self._catch_up_unless_out()
        return self._link.patiently(read) if view in (View.OWN, View.MERGED) else read()

    def _catch_up_unless_out(self) -> None:
        """The commits in line wait through an outage, and a user's request should not wait behind them."""
        while not self._line.catch_up_within(_RETRY_S):
            self._way.last_change()  # raises if the store is away

    def _follow(self) -> None:
        while not self._link.closing.is_set():
            try:
                self._way.follow()
            except KGAgentError:  # the next caller hears of it
                self._link.closing.wait(_RETRY_S)
