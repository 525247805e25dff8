"""A WSGI application on granian's HTTP engine, in this process and on a socket of our own.

Granian's own server would start a worker process, which outlives a `kill -9` of its parent, and would share
its port with any second server. Its WSGI layer reports an upload that broke off as complete, and waits for
a stalled client for ever; so requests come in through RSGI, its native interface, which tells us of both.
"""

import io
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any
from wsgiref.types import WSGIApplication

from granian import _granian
from granian.http import HTTP1Settings
from werkzeug.exceptions import ClientDisconnected

from kgagent.errors import KGAgentError
from kgagent.server import limits
from kgagent.server.outgoing import log

BACKLOG = 1024
_THREADS = 512  # made on demand; well above the limits, so that there is always one to say 503
_engine: Any = _granian  # its type stubs differ from the real signatures
_in_progress: set[object] = set()


@contextmanager
def running(app: WSGIApplication, listener: socket.socket) -> Iterator[None]:
    """Takes the socket over. On leaving, requests in progress get a few seconds to finish."""
    stop, stopped = _engine.WorkerSignal(), threading.Event()
    stop.add_cb(stopped.set)
    worker = _engine.RSGIWorker(
        *(1, (None, _engine.SocketHolder(listener.detach(), False, BACKLOG)), None),  # id, socket, no IPC
        *(1, 8, _THREADS, 30, True),  # threads for I/O, files and Python; idle seconds; one for callbacks
        (4 * BACKLOG, 10_000, 503),  # its own back pressure, far beyond ours
        *("1", HTTP1Settings(), None, False, None),  # HTTP/1 only; no WebSockets or static files
        *(False, None, None, None, "tls1.3", None, None, [], False),  # no TLS
        (None, None),  # no metrics
    )
    handle = partial(_handle, app)
    worker.serve_mtr(_engine.App(handle, handle), None, stop)
    try:
        yield
    finally:
        stop.set()
        stopped.wait(limits.SHUTDOWN_S)


def wait_for_requests() -> None:
    """A thread of granian's aborts the process if it outlives Python.

    Granian itself waits only for those whose clients are still there.
    """
    give_up_at = time.monotonic() + limits.SHUTDOWN_S
    while _in_progress and time.monotonic() < give_up_at:
        time.sleep(0.01)


def _handle(app: WSGIApplication, protocol: Any, scope: Any) -> None:
    request_body = _Body(protocol)
    environ = _environ(scope, request_body)
    has_body = environ.get("CONTENT_LENGTH", "0") != "0" or "HTTP_TRANSFER_ENCODING" in environ
    head: list[Any] = []

    def start_response(status: str, headers: list[tuple[str, str]], exc_info: Any = None) -> Any:
        if has_body and not request_body.ended:  # its rest is in the way of a next request
            headers = [*headers, ("Connection", "close")]
        head[:] = int(status[:3]), headers

    _in_progress.add(request_body)
    try:
        body = app(environ, start_response)
        try:
            length = next((int(value) for name, value in head[1] if name == "Content-Length"), None)
            small = length is not None and length <= limits.WHOLE_ANSWER_BYTES
            if small or head[0] == 204:
                protocol.write_bytes(*head, b"".join(body))
            else:
                _stream(protocol, protocol.writer(*head), body)
        finally:
            if close := getattr(body, "close", None):
                close()
    finally:
        request_body.close()
        protocol.close()
        _in_progress.remove(request_body)


def _stream(protocol: Any, writer: Any, body: Iterable[bytes]) -> None:
    gone = threading.Event()
    protocol.watch(gone.set)
    try:
        for chunk in body:
            if gone.is_set():
                raise ClientDisconnected
            if chunk:
                _wait(partial(writer.write_bytes, chunk))
    except BaseException as error:
        writer.abort()  # the status has gone out, so a broken transfer is the only way left to say so
        if isinstance(error, KGAgentError):
            log.warning("An answer was broken off: %s", error)
        elif not isinstance(error, ClientDisconnected):
            raise


def _wait(start: Callable[[Callable[..., None], Callable[[], None]], Any]) -> tuple[Any, ...]:
    """The result of one read or write, which granian gives to one of two callbacks."""
    outcome: SimpleQueue[tuple[Any, ...] | None] = SimpleQueue()
    cancel = start(lambda *result: outcome.put(result), lambda: outcome.put(None))
    if cancel is None and outcome.empty():
        return ()  # a write that did not have to wait
    try:
        result = outcome.get(timeout=limits.STALL_S)
    except Empty:
        result = None
        cancel()
    if result is None:
        raise ClientDisconnected("The request broke off before its end; send it again.")
    return result


class _Body(io.RawIOBase):
    def __init__(self, protocol: Any) -> None:
        self._protocol = protocol
        self._reader: Any = None
        self._left = memoryview(b"")
        self.ended = False

    def readable(self) -> bool:
        return True

    def close(self) -> None:
        self._reader = None  # granian keeps the connection for as long as this lives
        super().close()

    def readinto(self, buffer: Any) -> int:
        self._reader = self._reader or self._protocol.reader()
        while not self._left and not self.ended:
            data, self.ended = _wait(self._reader.read)
            self._left = memoryview(data)
        size = min(len(buffer), len(self._left))
        buffer[:size], self._left = self._left[:size], self._left[size:]
        return size


def _environ(scope: Any, body: _Body) -> dict[str, Any]:
    name, _, port = scope.server.rpartition(":")
    environ = {
        "REQUEST_METHOD": scope.method,
        "SCRIPT_NAME": "",
        "PATH_INFO": scope.path.encode().decode("latin-1"),
        "QUERY_STRING": scope.query_string.encode().decode("latin-1"),
        "SERVER_NAME": name,
        "SERVER_PORT": port,
        "SERVER_PROTOCOL": "HTTP/1.1" if scope.http_version == "1.1" else "HTTP/1.0",
        "REMOTE_ADDR": scope.client.rpartition(":")[0].strip("[]"),
        "wsgi.version": (1, 0),
        "wsgi.url_scheme": scope.scheme,
        "wsgi.input": body,
        "wsgi.input_terminated": True,
        "wsgi.errors": sys.stderr,
        "wsgi.multithread": True,
        "wsgi.multiprocess": False,
        "wsgi.run_once": False,
    }
    for header, value in scope.headers.items():
        key = header.upper().replace("-", "_")
        if key not in ("CONTENT_TYPE", "CONTENT_LENGTH"):
            key = "HTTP_" + key
        environ[key] = f"{environ[key]},{value}" if key in environ else value
    return environ
