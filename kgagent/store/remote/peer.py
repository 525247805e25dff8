"""Another kgagent as the store. It guards, numbers and works on goals; we are its guest."""

import secrets
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from typing import IO, Any

import httpx

from kgagent.errors import BadInput, KGAgentError, NotFound, Refused, StoreUnavailable, TimedOut, TooLarge
from kgagent.store.base import Answer, Change, Commit, GraphName, Load, Options, Progress, Query, Update, View
from kgagent.store.process import messages
from kgagent.store.process.watchers import Watchers
from kgagent.store.remote.link import Down, Link

_ERRORS = {400: BadInput, 403: Refused, 404: NotFound, 413: TooLarge, 504: TimedOut}
_HEADERS = {"Content-Type": messages.MEDIA_TYPE}
_SLACK_S = 30  # beyond the time limit, which the server keeps itself
_PIECE_BYTES = 1 << 20

#: A kgagent's start mark, its newest change, and why we may not record there.
Greeting = tuple[str, Change, str | None]


def greet(link: Link) -> Greeting | None:
    """None from a store that is no kgagent."""
    with link.post(messages.PATH, _SLACK_S, content=messages.encode("hello"), headers=_HEADERS) as response:
        if response.headers.get("Content-Type") != messages.MEDIA_TYPE:
            return None
        greeting: Greeting = messages.decode(response.read())
        return greeting


class Peer:
    def __init__(self, link: Link, options: Options, watchers: Watchers, greeting: Greeting) -> None:
        self._link, self._options, self._watchers = link, options, watchers
        self._start, last, self.why_no_history = greeting
        self._newest = last.number  # the highest that we know to have been used
        watchers.begin(last)

    def query(self, query: Query) -> Answer:
        limit_s = self._options.timeout_s if query.timeout_s is None else query.timeout_s
        return self._answer(limit_s + _SLACK_S, "query", replace(query, timeout_s=limit_s))

    def dump(self, media_type: str, graph: GraphName | None, view: View) -> Answer:
        return self._answer(None, "dump", media_type, graph, view)

    def last_change(self) -> Change:
        self._start, last, _ = self._call("hello")
        self._newest = max(self._newest, last.number)
        return Change(last.number, last.principal)

    def send(self, commits: Sequence[Commit], sync: bool) -> Sequence[KGAgentError | None]:
        ticket = secrets.token_hex(12)
        errors: tuple[KGAgentError | None, ...] = self._link.patiently(
            lambda: self._call("commit", ticket, tuple(commits), sync)
        )
        return errors

    def change_by_commit(self, commit: Commit) -> None:
        if error := self.send([commit], True)[0]:
            raise error

    def update(self, update: Update) -> Change:
        return self._once("update", update)

    def load(self, load: Load, progress: Progress | None) -> Change:
        source = load.source
        if isinstance(source, bytes):
            return self._once(
                "load", replace(load, source=b""), "", upload=BytesIO(source), progress=progress
            )
        sent = replace(load, source=b"", base_iri=load.base_iri or source.absolute().as_uri())
        with _opened(source) as file:
            return self._once("load", sent, source.name, upload=file, progress=progress)

    def follow(self) -> None:
        """Wait a while for changes, and tell the watchers of them."""
        request = messages.encode(self._watchers.heard)
        wait_s = messages.NEWS_WAIT_S + _SLACK_S
        with self._link.post(messages.NEWS_PATH, wait_s, content=request, headers=_HEADERS) as response:
            (changes,) = messages.decode(self._checked(response).read())
        for change in changes:
            if not self._link.closing.is_set():
                self._watchers.tell(change)

    def _once(self, verb: str, *arguments: Any, **upload: Any) -> Change:
        """If the answer is lost, ask again under the same ticket, which the server does not apply twice."""
        ticket = (secrets.token_hex(12), self._start, max(self._newest, self._watchers.heard or 0))
        try:
            change: Change = self._call(verb, (*ticket, False), *arguments, **upload)
        except Down as down:
            if not down.was_sent:
                raise
            try:
                change = self._link.patiently(lambda: self._call(verb, (*ticket, True), *arguments, **upload))
            except Down as still:
                raise StoreUnavailable(f"The {verb} may or may not have been applied. {still}") from None
        self._newest = max(self._newest, change.number)
        return change

    def _call(self, *request: Any, upload: IO[bytes] | None = None, progress: Progress | None = None) -> Any:
        head = messages.encode(*request)
        content = _Upload(head, upload, progress) if upload else head
        limit_s = None if upload else self._options.timeout_s + _SLACK_S
        with self._link.post(messages.PATH, limit_s, content=content, headers=_HEADERS) as response:
            reply = messages.decode(self._checked(response).read())
        return reply if request[0] == "hello" else reply[0]

    def _answer(self, limit_s: float | None, *request: Any) -> Answer:
        chunks = self._chunks(limit_s, messages.encode(*request))
        form, media_type = next(chunks)
        return Answer(form, media_type, chunks)

    def _chunks(self, limit_s: float | None, request: bytes) -> Generator[Any]:
        """First the answer's form and media type, then its bytes."""
        with self._link.post(messages.PATH, limit_s, content=request, headers=_HEADERS) as response:
            self._checked(response)
            yield response.headers[messages.FORM_HEADER], response.headers["Content-Type"].partition(";")[0]
            yield from response.iter_bytes()

    def _checked(self, response: httpx.Response) -> httpx.Response:
        if response.is_success:
            return response
        raise _ERRORS.get(response.status_code, StoreUnavailable)(self._link.said(response) + ".")


class _Upload:
    """A request's body, which can be sent more than once."""

    def __init__(self, head: bytes, file: IO[bytes], progress: Progress | None) -> None:
        self._head, self._file, self._progress = head, file, progress

    def __iter__(self) -> Iterator[bytes]:
        size = self._file.seek(0, 2)
        self._file.seek(0)
        yield self._head
        while piece := self._file.read(_PIECE_BYTES):
            yield piece
            if self._progress:
                self._progress(self._file.tell(), size)


def _opened(path: Path) -> IO[bytes]:
    try:
        file = path.open("rb")
    except FileNotFoundError:
        raise NotFound(f"There is no file {path!s}; check the path.") from None
    except OSError as error:
        raise BadInput(f"{path.name} cannot be read: {error.strerror}.") from None
    if file.seekable():
        return file
    with file:
        return BytesIO(file.read())
