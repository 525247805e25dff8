"""Loopback servers that speak each provider's API and enforce its rules. Only the model is scripted.

    script = lambda body: "Done" if results_in(body) else call("kg.query", query="ASK {}")
    with ModelServer("openai", script) as server:
        server.client()    # or: --model server.model --model-url server.url
        server.bodies      # every body that it got

A script gets the body and returns a str, Reply, Fault, Raw or Partly, or GARBAGE, NOTHING or HANG.
A list of those is used in order, and its last repeats. `server.script` and `server.key` may be changed.
"""

import itertools
import json
import threading
from dataclasses import dataclass, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from kgagent.llm import LLMClient, Reply, ToolCall, Usage
from tests.support.provider_apis import APIS, Rejected

PROVIDERS = tuple(APIS)


@dataclass(frozen=True)
class Fault:
    """An error in the provider's format. `Retry-After: 0` by default, so that retries take no time."""

    status: int
    message: str = "scripted fault"
    retry_after: str | None = "0"


@dataclass(frozen=True)
class Raw:
    """A 200 with exactly this body."""

    body: bytes
    content_type: str = "application/json"


@dataclass(frozen=True)
class Partly:
    """A stream that stops after its first `events`; `then` is "end", "error", "hang" or "trickle"."""

    text: str
    events: int
    then: str = "end"


GARBAGE = Raw(b"<html>\xff\x1b[31m not JSON</html>", "text/html")
NOTHING = "close the connection with no answer", None
HANG = "never answer", None


def call(name, /, **arguments):
    """A reply that calls one capability, by its id."""
    return Reply("", (ToolCall.of(name, **arguments),))


def results_in(body):
    """The text of each tool result in a body of any provider."""
    messages = body["messages"]
    blocks = [block for m in messages if isinstance(m["content"], list) for block in m["content"]]
    return [m["content"] for m in messages if m["role"] == "tool"] + [
        block["content"] for block in blocks if block["type"] == "tool_result"
    ]


def texts_in(body):
    """The text of each user's message in a body of any provider."""
    contents = [m["content"] for m in body["messages"] if m["role"] == "user"]
    blocks = [b for c in contents for b in ([{"text": c}] if isinstance(c, str) else c)]
    return [block["text"] for block in blocks if "text" in block]


class ModelServer:
    """`key`, if given, is demanded. With `thinking`, Anthropic's replies carry signed thinking blocks."""

    def __init__(self, provider, script="ok", *, key=None, thinking=False):
        self.provider, self.script, self.key = provider, script, key
        self.api = APIS[provider](thinking)
        self.bodies, self.headers = [], []
        self.closing = threading.Event()
        self.client_left = threading.Event()  # set when a trickling stream finds its reader gone
        self._http = _Server(("127.0.0.1", 0), _Handler)
        self._http.owner = self
        self.url = f"http://127.0.0.1:{self._http.server_port}{self.api.base}"
        self.model = f"{provider}:scripted"
        threading.Thread(target=self._http.serve_forever, args=(0.005,), daemon=True).start()

    @property
    def script(self):
        return self._script

    @script.setter
    def script(self, script):
        if callable(script):
            self._script = script
        else:
            replies = script if isinstance(script, list) else [script]
            turns = itertools.chain(replies, itertools.repeat(replies[-1]))
            self._script = lambda body: next(turns)

    def client(self, model="scripted", **options):
        return LLMClient.named(f"{self.provider}:{model}", self.url, **{"api_key": self.key, **options})

    def close(self):
        self.closing.set()
        self._http.shutdown()
        self._http.server_close()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()


class _Server(ThreadingHTTPServer):
    request_queue_size = 256


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def handle(self):
        try:
            super().handle()
        except ConnectionError:
            self.server.owner.client_left.set()

    def do_POST(self):
        owner = self.server.owner
        posted = self.rfile.read(int(self.headers["Content-Length"]))
        body = json.loads(posted.decode())
        answer = NOTHING if owner.closing.is_set() else self._answer(owner, body)
        if answer is HANG:
            owner.closing.wait()
        if answer is HANG or answer is NOTHING:
            self.close_connection = True
        elif isinstance(answer, Fault):
            error = json.dumps(owner.api.error(answer.status, answer.message)).encode()
            self._send(answer.status, "application/json", error, answer.retry_after)
        elif isinstance(answer, Raw):
            self._send(200, answer.content_type, answer.body)
        elif isinstance(answer, Partly):
            self._send_partly(owner, body, answer)
        elif owner.api.streams(body):
            self._send(200, owner.api.stream_type, b"".join(owner.api.stream(body, _filled(answer, body))))
        else:
            whole = json.dumps(owner.api.whole(body, _filled(answer, body)), ensure_ascii=False)
            self._send(200, "application/json", whole.encode())

    def _answer(self, owner, body):
        owner.bodies.append(body)
        owner.headers.append(self.headers)
        if self.path != owner.api.base + owner.api.path:
            return Fault(404, "page not found")
        given = self.headers.get("X-Api-Key") or self.headers.get("Authorization", "").removeprefix("Bearer ")
        if owner.key and given != owner.key:
            return Fault(401, f"Incorrect API key provided: {given}")
        try:
            owner.api.check(body, self.headers)
        except (Rejected, KeyError, TypeError) as error:
            return Fault(400, f"invalid request: {error!r}")
        return owner.script(body)

    def _send(self, status, content_type, payload, retry_after=None):
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(payload)))
        if retry_after is not None:
            self.send_header("Retry-After", retry_after)
        self.end_headers()
        self.wfile.write(payload)

    def _send_partly(self, owner, body, partly):
        self.send_response(200)
        self.send_header("Content-Type", owner.api.stream_type)
        self.send_header("Connection", "close")
        self.end_headers()
        events = owner.api.stream(body, _filled(partly.text, body))
        self.wfile.write(b"".join(events[: owner.api.preamble + partly.events]))
        if partly.then == "error":
            self.wfile.write(owner.api.frame(owner.api.error(529, "Overloaded")))
        if partly.then == "hang":
            owner.closing.wait()
        while partly.then == "trickle" and not owner.closing.wait(0.01):
            self.wfile.write(b"\n")


_ids = itertools.count()


def _filled(answer, body):
    """The reply with wire names, call ids and usage."""
    reply = Reply(answer) if isinstance(answer, str) else answer
    calls = [ToolCall(c.name.replace(".", "_"), c.arguments, c.id or f"id_{next(_ids)}") for c in reply.calls]
    usage = reply.usage if reply.usage.total_tokens else Usage(10 * len(body["messages"]), 5)
    return replace(reply, calls=tuple(calls), usage=usage)
