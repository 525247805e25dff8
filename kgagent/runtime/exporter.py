"""Sending each run that ends to an OTLP collector, from a thread that no run waits for."""

import logging
import os
import queue
import threading
from contextlib import suppress
from urllib.parse import unquote, urlsplit

lazy import httpx

from kgagent.errors import BadInput
from kgagent.history.records import RunRecord
from kgagent.store.base import Store
from kgagent.tracing import NEEDS_EXTRA, has_extra
lazy from kgagent.tracing.export import otlp_request

log = logging.getLogger("kgagent")

MAX_BACKLOG = 10_000  # runs
TIMEOUT_S = 10
RETRY_AFTER_S = (1, 4, 16)
CLOSE_WAIT_S = 3

_PASSING = (429, 502, 503, 504)


class Exporter:
    def __init__(self, store: Store, endpoint: str) -> None:
        if not has_extra():
            raise BadInput(NEEDS_EXTRA)
        parts = urlsplit(endpoint)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise BadInput("otlp_endpoint must be a collector's URL, such as http://localhost:4318.")
        self._store = store
        self._url = (parts if parts.path.strip("/") else parts._replace(path="/v1/traces")).geturl()
        capture = os.environ.get("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "")
        self._content = capture.lower() in ("true", "span_only", "span_and_event")
        pairs = (pair.partition("=") for pair in os.environ.get("OTEL_EXPORTER_OTLP_HEADERS", "").split(","))
        self._headers = {name.strip(): unquote(value.strip()) for name, _, value in pairs if value}
        self._runs: queue.Queue[str | None] = queue.Queue(MAX_BACKLOG)
        self._closing = threading.Event()
        self._is_failing = False
        self._thread = threading.Thread(target=self._work, name="kgagent-exporter", daemon=True)
        self._thread.start()

    def hear(self, run: RunRecord) -> None:
        """Takes any run's new status, and returns at once. A child goes with the run at the top."""
        if run.started and run.status.is_final and not run.parent:
            try:
                self._runs.put_nowait(run.iri)
            except queue.Full:
                self._warn("it is too far behind")

    def close(self) -> None:
        """Gives the runs that are waiting a moment to go, so that a short script loses none."""
        self._closing.set()
        with suppress(queue.Full):
            self._runs.put_nowait(None)
        self._thread.join(CLOSE_WAIT_S)
        if self._thread.is_alive():
            self._warn("it did not answer before the store was closed")

    def _work(self) -> None:
        with httpx.Client(timeout=TIMEOUT_S) as client:
            while run := self._runs.get():
                try:
                    request = otlp_request(self._store, run, content=self._content)
                    status = self._post(client, request.SerializeToString())
                except Exception as error:  # its text could hold a header
                    self._warn(f"sending failed with {type(error).__name__}")
                    continue
                if status and status < 300:
                    self._is_failing = False
                else:
                    self._warn(f"it answered {status}" if status else "it cannot be reached")

    def _post(self, client: httpx.Client, body: bytes) -> int | None:
        """The last attempt's status; None if it got no answer."""
        headers = self._headers | {"Content-Type": "application/x-protobuf"}
        waits = list(RETRY_AFTER_S)
        while True:
            status = None
            with suppress(httpx.TransportError):
                status = client.post(self._url, content=body, headers=headers).status_code
            if status not in (None, *_PASSING) or not waits or self._closing.wait(waits.pop(0)):
                return status

    def _warn(self, why: str) -> None:
        if not self._is_failing:
            self._is_failing = True
            log.warning("Runs are not reaching otlp_endpoint, as %s; they are still in the history.", why)
