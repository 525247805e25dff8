"""`instrument`: recording the calls of an Anthropic client, as middleware that sees each attempt."""

import json
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import anthropic
import httpx2

from kgagent.agent.context import context
from kgagent.capability import output
from kgagent.errors import BadInput
from kgagent.history.rdf import now
from kgagent.history.records import RunRecord, Task
from kgagent.history.runs import run_iri
from kgagent.history.traced import TRACED
from kgagent.llm.anthropic import read
from kgagent.messages import Reply
from kgagent.terms import principal_iri
from kgagent.tracing import recording
from kgagent.tracing.exchanges import Exchange, price, read_messages, read_tools
from kgagent.tracing.spans import open_position
from kgagent.tracing.values import as_name, as_text, parsed

_NO_STOP_YET = {"type": "message_delta", "delta": {"stop_reason": None}}


def instrument[Client](client: Client) -> Client:
    """Record every call that this client, or a copy made from now on, sends to the Messages API."""
    given: Any = client
    if not (hasattr(given, "with_middleware") and hasattr(given, "messages")):
        raise BadInput(
            f"instrument takes an anthropic.Anthropic or AsyncAnthropic, not a {type(client).__name__}; "
            'record other calls with kgagent.span(name, kind="llm").'
        )
    if not any(isinstance(one, _Recorder) for one in given.middleware):
        # The SDK's own with_middleware gives a copy, which would leave the caller's client unrecorded.
        given._middleware = (*given.middleware, _Recorder())
        given._middleware_chain = given._build_middleware_chain()
    return client


class _Recorder(anthropic.Middleware):
    def handle(self, request: Any, call_next: Any) -> Any:
        if request.path != "/v1/messages":
            return call_next(request)
        call = _Call(request)
        with call.failures():
            return call.follow(call_next(request))

    async def handle_async(self, request: Any, call_next: Any) -> Any:
        if request.path != "/v1/messages":
            return await call_next(request)
        call = _Call(request)
        with call.failures():
            return call.follow(await call_next(request))


class _Call:
    """Its place is that of the moment when it was made, wherever its stream is read."""

    def __init__(self, request: Any) -> None:
        ctx = context()
        self._workspace, self._started, self._is_over = ctx.workspace, now(), False
        self._model = as_name(request.json.get("model", "") if isinstance(request.json, dict) else "")
        self._sent: httpx2.Request | None = None
        self._position, self._principal = open_position(ctx), principal_iri(ctx.principal)

    @contextmanager
    def failures(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            if isinstance(error, anthropic.APIError):
                self._sent = error.request
            self.end(None, b"", output.to_error(error))
            raise

    def follow(self, response: Any) -> Any:
        http = response.http_response
        self._sent = http.request
        if http.is_closed:
            self.end(http, http.content)
        else:
            http.stream = _Tee(http, self)
        return response

    def end(self, http: httpx2.Response | None, body: bytes, error: str | None = None) -> None:
        if self._is_over:
            return
        self._is_over = True
        reply = Reply("", model=self._model)
        if http and not http.is_success:
            error = as_text(f"{http.status_code}: {body.decode(errors='replace')}", output.MAX_ERROR_CHARS)
            reply = replace(reply, cost_usd=0.0)  # a rejected request is not charged
        elif http:
            try:
                reply, error = self._reply(http, body, error)
            except ValueError, LookupError, TypeError, AttributeError:
                error = error or "The reply was not a message of Anthropic's API."
        with recording.harmless(self._workspace):
            self._record(reply, error)

    def _reply(self, http: httpx2.Response, body: bytes, error: str | None) -> tuple[Reply, str | None]:
        if "event-stream" in http.headers.get("content-type", ""):
            data = (
                parsed(line[5:].decode(errors="replace"))
                for line in body.splitlines()
                if line[:5] == b"data:"
            )
            events = [_NO_STOP_YET, *(event for event in data if isinstance(event, dict))]
            message: Any = next((event["message"] for event in events if "message" in event), {})
            if not any(event["type"] == "message_delta" for event in events[1:]):
                failure = next((event["error"] for event in events if event["type"] == "error"), None)
                error = as_text(failure or error or "The stream was closed before the reply was complete.")
        else:
            events = [message := json.loads(body)]
        reply, model = read(events, {}), as_name(message.get("model") or self._model)
        cost = price(model, str(http.request.url), reply.usage)
        return replace(reply, model=model, cost_usd=cost, calls=() if error else reply.calls), error

    def _record(self, reply: Reply, error: str | None) -> None:
        posted = json.loads(self._sent.content) if self._sent else {}
        messages = read_messages(posted.get("system"), "system") + read_messages(posted.get("messages"))
        settings = posted.get("max_tokens"), posted.get("temperature")
        exchange = Exchange(messages, read_tools(posted.get("tools")), reply, "anthropic", *settings)
        if self._position:
            return recording.record_completion(self._position, exchange, self._started, error)
        task = Task(f"Ask {reply.model}", TRACED)
        record = RunRecord(run_iri(), task, principal=self._principal, started=self._started)
        alone = recording.begin_run(self._workspace, record, None)
        recording.record_completion(alone, exchange, self._started, error)
        return recording.end_run(alone, None, reply.text, error, None)


class _Tee(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    """Passes a response's body on as it comes, and ends the call when the response is closed."""

    def __init__(self, http: Any, call: _Call) -> None:
        self._stream, self._call = http.stream, call
        self._status, self._headers, self._request = http.status_code, http.headers, http.request
        self._chunks: list[bytes] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def __iter__(self) -> Iterator[bytes]:
        with self._failures():
            for chunk in self._stream:
                self._chunks.append(chunk)
                yield chunk

    async def __aiter__(self) -> AsyncIterator[bytes]:
        with self._failures():
            async for chunk in self._stream:
                self._chunks.append(chunk)
                yield chunk

    def close(self) -> None:
        self._end()
        self._stream.close()

    async def aclose(self) -> None:
        self._end()
        await self._stream.aclose()

    @contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._end(output.to_error(error))
            raise

    def _end(self, error: str | None = None) -> None:
        raw, self._chunks = b"".join(self._chunks), []
        with suppress(httpx2.DecodingError):  # a response of our own undoes any compression
            http = httpx2.Response(self._status, headers=self._headers, content=raw, request=self._request)
            self._call.end(http, http.content, error)
        self._call.end(None, b"", error or "The reply could not be decompressed.")
