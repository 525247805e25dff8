"""One attempt: posts a body and yields the JSON that comes back, never waiting past a deadline."""

import json
import queue
import threading
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import AbstractContextManager, closing
from functools import cache
from typing import Any

lazy import httpx

from kgagent.llm.endpoint import Endpoint
from kgagent.llm.provider import Json, Response
from kgagent.llm.retry import POLL_S, Patience

MAX_RESPONSE_BYTES = 64 * 2**20
Open = Callable[[], AbstractContextManager[Response]]


class Failed(Exception):
    """An attempt failed. `kind` is status, refused, network, timeout or garbage; `text` may hold secrets."""

    def __init__(self, kind: str, text: str = "", status: int = 0, retry_after: str = "") -> None:
        super().__init__(kind)
        self.kind, self.text, self.status, self.retry_after = kind, text, status, retry_after


def post_json(
    path: str, endpoint: Endpoint, body: Json, timeout_s: float
) -> AbstractContextManager[Response]:
    opened: AbstractContextManager[Response] = _pool(endpoint.is_loopback).stream(
        "POST", endpoint.url + path, json=body, headers=endpoint.headers, timeout=timeout_s
    )
    return opened


@cache
def _pool(is_loopback: bool) -> Any:
    # A proxy from the environment cannot reach this machine's loopback.
    return httpx.Client(limits=httpx.Limits(max_connections=None), trust_env=not is_loopback)


def events(open_response: Open, timeout_s: float, patience: Patience) -> Generator[Json]:
    """Each event of a stream, or a whole response as one."""
    with closing(_received(open_response, timeout_s, patience)) as received:
        status, headers = next(received)
        if status != 200:
            text = b"".join(received).decode(errors="replace")
            raise Failed("status", text, status, headers.get("retry-after", ""))
        for payload in _payloads(headers, received):
            try:
                event = json.loads(payload)
                error = event.get("error")
            except ValueError, AttributeError, RecursionError:
                raise Failed("garbage", payload.decode(errors="replace")) from None
            if error:  # a failure after the status was sent
                code: Any = error.get("code") if isinstance(error, dict) else None
                raise Failed("status", json.dumps(event), code if code in range(400, 600) else 500)
            yield event


def _payloads(headers: Mapping[str, str], chunks: Iterator[bytes]) -> Iterator[bytes]:
    kind = headers.get("content-type", "")
    if "event-stream" in kind:
        data = (line[5:].strip() for line in _lines(chunks) if line.startswith(b"data:"))
        yield from (payload for payload in data if payload not in (b"", b"[DONE]"))
    elif "ndjson" in kind:
        yield from filter(bytes.strip, _lines(chunks))
    else:
        yield b"".join(chunks)


def _lines(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Split as bytes, since httpx's own splitting also breaks at U+2028 inside a JSON string."""
    start: list[bytes] = []
    for chunk in chunks:
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            yield b"".join([*start, end])
            start = []
        start.append(rest)
    yield b"".join(start)


def _received(open_response: Open, timeout_s: float, patience: Patience) -> Generator[Any]:
    """The status and headers, then the body's chunks.

    A socket's time-out starts again with each byte and cannot be interrupted, so another thread reads.
    """
    inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
    unwanted = threading.Event()
    threading.Thread(target=_pump, args=(open_response, inbox, unwanted), name="model", daemon=True).start()
    deadline = time.monotonic() + timeout_s
    try:
        while (left := deadline - time.monotonic()) > 0:
            patience.check_wanted()
            try:
                item = inbox.get(timeout=min(left, POLL_S))
            except queue.Empty:
                continue
            if item is None:
                return
            if isinstance(item, Failed):
                raise item
            yield item
        raise Failed("timeout")
    finally:
        unwanted.set()


def _pump(open_response: Open, inbox: queue.SimpleQueue[Any], unwanted: threading.Event) -> None:
    outcome = None
    try:
        with open_response() as response:
            inbox.put((response.status_code, response.headers))
            size = 0
            for chunk in response.iter_bytes():
                size += len(chunk)
                if unwanted.is_set() or size > MAX_RESPONSE_BYTES:
                    outcome = Failed("garbage", f"more than {MAX_RESPONSE_BYTES // 2**20} MB")
                    break
                inbox.put(chunk)
    except Exception as error:  # each HTTP library has its own classes, and the caller must hear of any
        outcome = _network_failure(error)
    inbox.put(outcome)


def _network_failure(error: BaseException) -> Failed:
    while cause := error.__cause__ or error.__context__:
        error = cause
    if isinstance(error, TimeoutError):
        return Failed("timeout")
    kind = "refused" if isinstance(error, ConnectionRefusedError) else "network"
    return Failed(kind, str(error) or type(error).__name__)
