"""Messages over Unix sockets. A connection carries one request at a time, and has one thread at each end."""

import json
import logging
import os
import select
import socket
import struct
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from kgagent.errors import KGAgentError, StoreUnavailable
from kgagent.store.base import Progress
from kgagent.store.process import codec
from kgagent.store.process.forks import unshared

Request = tuple[Any, ...]  # a verb and its arguments

_SIZES = struct.Struct("<QQ")  # of the JSON and of the bytes after it
_LONGEST_ADDRESS = 100  # bytes: macOS allows 103, Linux 107
_LONGEST_POLL_MS = 2**31 - 1
_IDLE_CONNECTIONS = 16

_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
_decode = json.JSONDecoder().raw_decode

log = logging.getLogger("kgagent.store")


class Gone(StoreUnavailable):
    """The other end closed or died."""

    def __init__(self) -> None:
        super().__init__("The process that holds the data folder went away; send the request again.")


class Late(Exception):
    """No reply came in time."""


def frame(*message: Any) -> bytes:
    blobs: list[bytes] = []
    text = _encode([codec.pack(part, blobs) for part in message]).encode()
    return b"".join([_SIZES.pack(len(text), sum(map(len, blobs))), text, *blobs])


class Connection:
    def __init__(self, endpoint: socket.socket) -> None:
        self._socket = unshared(endpoint)
        endpoint.settimeout(None)  # whatever default the application has set
        endpoint.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 20)
        self._readable = select.poll()
        self._readable.register(endpoint, select.POLLIN)
        self.unread = bytearray()
        self.closed = False
        self.timed_from = 0.0  # when the last reply's time limit began

    def send(self, *message: Any) -> None:
        self.send_frames(frame(*message))

    def send_frames(self, frames: bytes) -> None:
        try:
            self._socket.sendall(frames)
        except OSError:
            raise Gone from None

    def receive(self, limit_s: float | None = None) -> list[Any]:
        if limit_s is not None and not self.has_news(limit_s):
            raise Late
        text_size, blob_size = _SIZES.unpack(self._take(_SIZES.size))
        message, _ = _decode(self._take(text_size).decode())
        blob = self._take(blob_size) if blob_size else b""
        return [codec.unpack(part, blob) for part in message]

    def reply(self, limit_s: float | None = None, progress: Progress | None = None) -> Any:
        """The value that the other end returned. Raises what it raised."""
        while True:
            self.timed_from = time.monotonic()
            kind, value = self.receive(limit_s)
            if kind == "ok":
                return value
            if kind == "error":
                raise value
            if kind == "pause":
                self.receive()
                continue
            try:
                if progress:
                    progress(*value)
            except BaseException:
                self.close()  # the reply is still to come
                raise

    @contextmanager
    def untimed(self) -> Iterator[None]:
        """Around work for a reply that its time limit should not count. The limit then begins again."""
        self.send("pause", None)
        try:
            yield
        finally:
            self.send("resume", None)

    def call(self, *request: Any) -> Any:
        self.send(*request)
        return self.reply()

    def has_news(self, within_s: float) -> bool:
        """Whether a message, or the end of the connection, arrives in time."""
        return bool(self.unread or self._readable.poll(min(max(within_s, 0) * 1000, _LONGEST_POLL_MS)))

    def hang_up(self) -> None:
        """End the connection from any thread. The thread that uses it gets `Gone`, and closes it."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.closed = True
        self._socket.close()

    def _take(self, size: int) -> bytes:
        unread = self.unread
        while len(unread) < size:
            try:
                received = self._socket.recv(1 << 16)
            except OSError:
                raise Gone from None
            if not received:
                raise Gone
            unread += received
        taken = bytes(memoryview(unread)[:size])
        del unread[:size]
        return taken


class Pool:
    """Connections to one address, kept between requests."""

    def __init__(self, address: Path) -> None:
        self._address = address
        self._idle: list[Connection] = []
        self._closed = False

    def take(self) -> Connection:
        try:
            return self._idle.pop()
        except IndexError:
            return connect(self._address)

    @contextmanager
    def borrow(self) -> Iterator[Connection]:
        connection = self.take()
        try:
            yield connection
        except BaseException as error:
            if isinstance(error, Gone) or not isinstance(error, KGAgentError):
                connection.close()  # a reply may still be on its way
            raise
        finally:
            if self._closed or connection.closed or len(self._idle) >= _IDLE_CONNECTIONS:
                connection.close()
            else:
                self._idle.append(connection)

    def close(self) -> None:
        self._closed = True
        with suppress(IndexError):
            while True:
                self._idle.pop().close()


def listen(address: Path) -> socket.socket:
    listener = unshared(socket.socket(socket.AF_UNIX))
    with _shortened(address) as name:
        listener.bind(name)
    address.chmod(0o600)
    listener.listen(1024)
    return listener


def connect(address: Path) -> Connection:
    try:
        connection = Connection(endpoint := socket.socket(socket.AF_UNIX))
        try:
            with _shortened(address) as name:
                endpoint.connect(name)
        except BaseException:
            connection.close()
            raise
    except ConnectionError, FileNotFoundError:
        raise Gone from None
    except OSError as error:
        raise StoreUnavailable(f"Cannot reach the store ({error.strerror}); try again later.") from None
    return connection


def accept(listener: socket.socket, serve: Callable[[Connection], None], stop: threading.Event) -> None:
    """Give each connection a thread, until one arrives after `stop` is set."""

    def converse(connection: Connection) -> None:
        try:
            with suppress(Gone):
                serve(connection)
        finally:
            connection.close()

    listener.settimeout(None)
    with listener:
        while not stop.is_set():
            try:
                start_thread(converse, Connection(listener.accept()[0]))
            except OSError:  # out of descriptors for now, or the caller has already left
                time.sleep(0.05)


def respond(connection: Connection, work: Callable[..., Any], *arguments: Any) -> None:
    """Send what `work` returns or raises."""
    try:
        reply = frame("ok", work(*arguments))
    except Gone:
        raise
    except Exception as error:
        reply = frame("error", ours(error))
    connection.send_frames(reply)


def ours(error: Exception) -> KGAgentError:
    if isinstance(error, KGAgentError):
        return error
    if isinstance(error, OSError):
        return StoreUnavailable(f"The store cannot use its disk ({error}); check that there is room.")
    log.error("The store met an unexpected error.", exc_info=error)
    return KGAgentError(f"The store met an unexpected error ({error!r:.200}); please report it.")


def start_thread(work: Callable[..., object], *arguments: Any) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, name="kgagent-store", daemon=True)
    thread.start()
    return thread


@contextmanager
def _shortened(address: Path) -> Iterator[str]:
    """A name for `address` that fits in a socket's address, by way of a passing link if need be."""
    if len(os.fsencode(address)) <= _LONGEST_ADDRESS:
        yield str(address)
        return
    link = Path("/tmp", f"kgagent-{os.urandom(12).hex()}")  # TMPDIR can itself be too long
    link.symlink_to(address.parent)
    try:
        yield str(link / address.name)
    finally:
        link.unlink()
