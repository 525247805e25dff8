"""Answers in chunks. The sender makes each chunk only when the reader asks for it.

So memory is bounded, the time that a reader waits is exactly the engine's time, and a reader that gives up
always finds the engine at rest.
"""

import io
import time
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager
from typing import IO, Any, cast

from kgagent.store.base import Answer, Form
from kgagent.store.process.wire import Connection, Request

CHUNK_BYTES = 256 * 1024  # the first; each costs a round trip, so later ones are four times as large

Piece = tuple[
    Form, str, bytearray, bool
]  # the answer's form and media type, a chunk, and whether more follows


def send_answer(
    connection: Connection, form: Form, media_type: str, write: Callable[[IO[bytes]], object]
) -> Piece:
    """Send all that `write` writes but the last piece, which is the reply to return."""
    sink = _Sink(connection, form, media_type)
    write(cast(IO[bytes], sink))
    return form, media_type, sink.chunk, False


def fetch_answer(
    lease: AbstractContextManager[Connection], request: Request, limit_s: float | None
) -> Answer:
    """Wait for the first chunk. `lease` is held until the last has arrived or `chunks` is closed."""
    chunks = _fetch(lease, request, limit_s)
    form, media_type = next(chunks)
    return Answer(form, media_type, chunks)


def _fetch(
    lease: AbstractContextManager[Connection], request: Request, limit_s: float | None
) -> Generator[Any]:
    first = True
    with lease as connection:
        while True:
            connection.send(*(request if first else ("more",)))
            form, media_type, chunk, more = connection.reply(limit_s)
            if not more:
                break
            if limit_s is not None:
                limit_s -= time.monotonic() - connection.timed_from
            try:
                if first:
                    yield form, media_type
                yield chunk
            except GeneratorExit:
                connection.close()
                return
            first = False
    if first:
        yield form, media_type
    yield chunk


class _Sink(io.RawIOBase):
    def __init__(self, connection: Connection, form: Form, media_type: str) -> None:
        self._connection = connection
        self._head = form, media_type
        self._size = CHUNK_BYTES
        self.chunk = bytearray()

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self.chunk += data
        if len(self.chunk) >= self._size:
            self._connection.send("ok", (*self._head, self.chunk, True))
            self.chunk, self._size = bytearray(), 4 * CHUNK_BYTES
            self._connection.receive()
        return len(data)
