"""The store's interface over HTTP, for a kgagent that has this one as its store.

Only a token with the role admin reaches the history or speaks for another principal. For any other caller,
each request is narrowed to what it could have done at /sparql, /data/sparql or /store.
"""

import secrets
import threading
import time
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import fields, is_dataclass, replace
from functools import cache
from itertools import chain
from typing import Any

from flask import Request, Response
from werkzeug.exceptions import Conflict, UnsupportedMediaType
lazy from pydantic import ConfigDict, TypeAdapter

from kgagent.errors import BadInput, KGAgentError, Refused, StoreUnavailable, Superseded, TooLarge
from kgagent.runtime.graph import KnowledgeGraph
from kgagent.server import incoming, limits
from kgagent.server.access import Caller
from kgagent.server.outgoing import answer_response
from kgagent.server.uploads import saved
from kgagent.store.base import Answer, Change, Commit, GraphName, Load, Query, Until, Update, View
from kgagent.store.process import messages
from kgagent.vocabulary import LOCAL_PRINCIPAL

#: A request's id, the server's start mark and newest change as its sender knew them, and if it is a repeat.
Ticket = tuple[str, str, int, bool]

NEEDS_ADMIN = (
    "Recording history on this server needs a token with the role admin; "
    "make one with `kgagent token create NAME --role admin`, or submit a goal."
)
_TICKETS_KEPT, _CHANGES_KEPT, _QUADS_TOLD = 10_000, 200, 1_000
_MALFORMED = "The request is not one that a kgagent of this version sends; upgrade the older of the two."
_SHAPES: dict[str, tuple[Any, ...]] = {
    "hello": (),
    "query": (Query,),
    "dump": (str, GraphName | None, View),
    "update": (Ticket, Update),
    "load": (Ticket, Load, str),
    "commit": (str, tuple[Any, ...], bool),
}


class Peers:
    def __init__(self, kg: KnowledgeGraph, closing: threading.Event) -> None:
        self._kg, self._store, self._closing = kg, kg.store, closing
        self._start = secrets.token_hex(8)
        self._news = threading.Condition()
        self._changes = deque([self._store.last_change()], _CHANGES_KEPT)
        self._replies: OrderedDict[tuple[str, str], Future[Any]] = OrderedDict()
        self._store.watch(self._hear)

    def respond(self, request: Request, caller: Caller) -> Response:
        message, rest = _received(request, caller)
        verb, *arguments = message
        if not isinstance(verb, str) or verb not in _SHAPES or len(arguments) != len(_SHAPES[verb]):
            raise BadInput(_MALFORMED)
        for argument, shape in zip(arguments, _SHAPES[verb], strict=True):
            _check(argument, shape)
        if verb == "hello":
            last = Change(0, LOCAL_PRINCIPAL) if caller.data_only else self._store.last_change()
            return _reply(self._start, last, None if _may_record(caller) else NEEDS_ADMIN)
        if verb in ("query", "dump"):
            answer = self._query(caller, *arguments) if verb == "query" else self._dump(caller, *arguments)
            response = answer_response(request, answer)
            response.headers[messages.FORM_HEADER] = answer.form
            return response
        caller.must_write()
        if verb == "commit":
            ticket, commits, sync = arguments
            allowed = [_as_allowed(_check(commit, Commit), caller) for commit in commits]
            return _reply(self._once(caller, ticket, lambda: self._commit(allowed, sync)))
        return _reply(_told(self._change(caller, rest, *arguments), caller))

    def news(self, request: Request, caller: Caller) -> Response:
        """The changes after the one that the caller has heard of, as soon as there are any."""
        heard = _check(_received(request, caller)[0][0], int)
        deadline = time.monotonic() + messages.NEWS_WAIT_S
        with self._news:
            while caller.data_only or self._changes[-1].number <= heard:
                if self._closing.is_set() or time.monotonic() > deadline:
                    return _reply(())
                self._news.wait(0.2)
            new = [change for change in self._changes if change.number > heard]
        # The receipt shows a reader the newest change's author, and no more.
        return _reply(tuple(_told(change, caller) for change in (new if _may_record(caller) else new[-1:])))

    def _hear(self, change: Change) -> None:
        with self._news:
            self._changes.append(
                replace(change, quads=None) if len(change.quads or ()) > _QUADS_TOLD else change
            )
            self._news.notify_all()

    def _query(self, caller: Caller, query: Query) -> Answer:
        longest_s = self._kg.settings.query_timeout
        limit_s = query.timeout_s if query.timeout_s and 0 < query.timeout_s < longest_s else longest_s
        # A folder trusts kgagent's own queries not to run away, and these may not be.
        suspect = query.suspect or (query.view is View.OWN and not _may_record(caller))
        return self._store.query(
            replace(query, view=_view(query.view, caller), timeout_s=limit_s, suspect=suspect)
        )

    def _dump(self, caller: Caller, media_type: str, graph: GraphName | None, view: View) -> Answer:
        return self._store.dump(media_type, graph, _view(view, caller))

    def _change(
        self, caller: Caller, upload: Iterator[bytes], ticket: Ticket, write: Update | Load, name: str = ""
    ) -> Change:
        key, start, newest, is_repeat = ticket

        def apply() -> Change:
            if is_repeat and start != self._start and self._store.last_change().number != newest:
                raise Conflict(
                    "The server restarted during this write, and its receipt cannot show whether it was "
                    "applied; look before you repeat it."
                )
            if isinstance(write, Update):
                return self._store.update(_as_allowed(write, caller))
            load = _as_allowed(write, caller)
            with saved(upload, name, self._kg) as file:  # never a source that the request names
                return self._store.load(replace(load, source=file if name else file.read_bytes()))

        change: Change = self._once(caller, key, apply)
        return change

    def _commit(self, commits: list[Commit], sync: bool) -> tuple[KGAgentError | None, ...]:
        errors: list[KGAgentError | None] = []
        for commit in commits:
            try:
                self._store.commit(commit, Until.SYNCED if sync and commit is commits[-1] else Until.APPLIED)
                errors.append(None)
            except KGAgentError as error:
                if isinstance(error, StoreUnavailable) and not isinstance(error, Superseded):
                    raise
                errors.append(error)
        if sync and len(errors) > 1 and errors[-1]:
            self._store.commit(Commit(), Until.SYNCED)
        return tuple(errors)

    def _once(self, caller: Caller, key: str, action: Callable[[], Any]) -> Any:
        """A request that is sent again, because its answer was lost, gets the first one's result."""
        ticket, own = (caller.principal, key[:64]), Future[Any]()
        with self._news:
            first = self._replies.setdefault(ticket, own)
            if len(self._replies) > _TICKETS_KEPT:
                self._replies.popitem(last=False)
        if first is not own:
            return first.result()
        try:
            result = action()
        except BaseException as error:
            own.set_exception(error)
            with self._news:
                self._replies.pop(ticket, None)
            raise
        own.set_result(replace(result, quads=None) if isinstance(result, Change) else result)
        return result


def _may_record(caller: Caller) -> bool:
    """Without tokens any user of this machine is let in, so being let in is not enough."""
    return caller.role == "admin" and caller.principal != LOCAL_PRINCIPAL


def _view(view: View, caller: Caller) -> View:
    return View.DATA if caller.data_only and view is not View.MERGED else view


def _as_allowed[W: (Update, Load, Commit)](write: W, caller: Caller) -> W:
    if _may_record(caller):
        return replace(write, principal=caller.principal) if write.principal == LOCAL_PRINCIPAL else write
    if isinstance(write, Commit):
        if write != Commit(add=write.add, remove=write.remove, principal=write.principal):
            raise Refused(NEEDS_ADMIN)
    elif isinstance(write, Load) and write.record:
        raise Refused(NEEDS_ADMIN)
    return replace(write, principal=caller.principal)


def _told(change: Change, caller: Caller) -> Change:
    return change if _may_record(caller) else Change(change.number, change.principal, count=change.count)


def _reply(*parts: Any) -> Response:
    return Response(messages.encode(*parts), content_type=messages.MEDIA_TYPE)


def _received(request: Request, caller: Caller) -> tuple[tuple[Any, ...], Iterator[bytes]]:
    """The request's message, and the bytes that follow it."""
    if request.mimetype != messages.MEDIA_TYPE:
        raise UnsupportedMediaType(f"This path is for another kgagent, which sends {messages.MEDIA_TYPE}.")
    pieces = incoming.body(request, limits.UPLOAD_BYTES, "split it")
    longest = limits.SPARQL_BYTES * (8 if _may_record(caller) else 1)
    line, rest = bytearray(), b""
    for piece in pieces:
        start, ended, rest = piece.partition(b"\n")
        line += start
        if len(line) > longest:
            raise TooLarge(
                f"The request is larger than {longest // limits.MB} MB; load large data as a file."
            )
        if ended:
            break
    try:
        message = messages.decode(bytes(line))
    except ValueError, TypeError, LookupError, AttributeError, RecursionError:
        raise BadInput(_MALFORMED) from None
    if not isinstance(message, tuple) or not message:
        raise BadInput(_MALFORMED)
    return message, chain([rest], pieces)


def _check(value: Any, shape: Any) -> Any:
    """The store writes terms into SPARQL as they are, so a text must never pass for one."""
    if is_dataclass(shape):
        if type(value) is not shape:
            raise BadInput(_MALFORMED)
        for field in fields(shape):
            if (part := getattr(value, field.name)) is not field.default:
                _check(part, field.type)
        return value
    try:
        _validator(shape)(value, strict=True)
    except ValueError:
        raise BadInput(_MALFORMED) from None
    return value


@cache
def _validator(shape: Any) -> Callable[..., Any]:
    return TypeAdapter(shape, config=ConfigDict(arbitrary_types_allowed=True)).validate_python
