"""Anthropic's Messages API, through its SDK."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import Any

lazy import anthropic

from kgagent.llm.conversation import arguments_of
from kgagent.llm.endpoint import Address, Endpoint
from kgagent.llm.provider import Json, Provider, Response, count
from kgagent.llm.text_calls import as_text
from kgagent.messages import Message, Reply, Request, ToolCall, Usage

_TAKES_TEMPERATURE = re.compile(r"claude-(3|[a-z]+-4-([0-6]\b|\d{8}))")  # later models refuse it
_THINKING = ("thinking", "redacted_thinking")
_STOPS = {
    "refusal": "refusal",
    "max_tokens": "max_tokens",
    # These also leave the reply unfinished.
    "model_context_window_exceeded": "max_tokens",
    "pause_turn": "max_tokens",
    "schema_enforcement_failed": "max_tokens",
}
_GROWING = {  # a stream's kinds of delta, and the field that each adds to
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
}


def describe(model: str, endpoint: Endpoint) -> Json:
    return {"takes_temperature": "claude" not in model or bool(_TAKES_TEMPERATURE.search(model))}


def body(description: Mapping[str, Any], request: Request) -> Json:
    posted: Json = {"model": description["model"], "max_tokens": request.max_tokens}
    if request.temperature is not None and description["takes_temperature"]:
        posted["temperature"] = request.temperature
    if request.tools:
        posted["tools"] = [
            {"name": tool.id, "description": tool.description, "input_schema": tool.schema}
            for tool in request.tools
        ]
    messages = list(request.messages)
    if messages[0].role == "system":
        posted["system"] = [{"type": "text", "text": messages.pop(0).content}]
    prefix = _Prefix(posted)
    turns: list[Json] = []
    for message in messages:
        role = "assistant" if message.role == "assistant" else "user"
        blocks = _with_thinking(message, prefix.digest()) or _blocks(message)
        prefix.add(blocks)
        if not turns or turns[-1]["role"] != role:
            turns.append({"role": role, "content": []})
        turns[-1]["content"] += blocks
    if description["cache"]:
        ends = posted.get("system") or posted.get("tools", [])[-1:]
        # Writing to the cache costs extra, so a lone question is left out. Marking the user's previous
        # turn too finds the last request's entry however many calls came between.
        if request.tools is not None or len(turns) > 1:
            ends = ends + [turn["content"][-1] for turn in turns[-3::2] if turn["role"] == "user"]
        for block in ends:
            block["cache_control"] = {"type": "ephemeral"}
    return posted | {"messages": turns}


class _Prefix:
    """A digest of all that comes before a turn.

    The API refuses a thinking block once anything before it has changed, as it does when a window
    drops old steps or a run is forked. So a block goes back only after the prefix that produced it.
    """

    def __init__(self, posted: Json) -> None:
        self._hash = hashlib.sha256()
        self.add(posted.get("tools", []) + posted.get("system", []))
        for turn in posted.get("messages", []):
            self.add(turn["content"])

    def add(self, blocks: Sequence[Json]) -> None:
        for block in blocks:
            content = {key: value for key, value in block.items() if key != "cache_control"}
            self._hash.update(
                json.dumps(content, ensure_ascii=False, sort_keys=True).encode(errors="replace")
            )

    def digest(self) -> str:
        return self._hash.hexdigest()[:16]


def _blocks(message: Message) -> list[Json]:
    if message.answers:
        result = {"type": "tool_result", "tool_use_id": message.answers.id, "content": message.content}
        return [result | {"is_error": True} if message.is_error else result]
    return _text(message.content) + [_tool_use(call) for call in message.calls]


def _text(text: str) -> list[Json]:
    return [{"type": "text", "text": text}] if text.strip() else []


def _tool_use(call: ToolCall) -> Json:
    return {"type": "tool_use", "id": call.id, "name": call.name, "input": arguments_of(call)}


def _with_thinking(message: Message, prefix: str) -> list[Json]:
    """The blocks in their first order: a layout has thinking whole, a text's length, None for a call."""
    native = json.loads(message.native or "{}")
    if native.get("prefix") != prefix:
        return []
    layout = native["layout"]
    length = sum(part for part in layout if isinstance(part, int))
    if (length, layout.count(None)) != (len(message.content), len(message.calls)):
        return []
    text, calls = message.content, iter(message.calls)
    blocks: list[Json] = []
    for part in layout:
        if isinstance(part, int):
            blocks += _text(text[:part])
            text = text[part:]
        else:
            blocks.append(part or _tool_use(next(calls)))
    return blocks


@contextmanager
def post(endpoint: Endpoint, posted: Json, timeout_s: float) -> Iterator[Response]:
    # Always a key, or the SDK would look for credentials of its own and send them to this URL.
    client = _client(endpoint.url, endpoint.key or "none", endpoint.is_loopback)
    arguments = {key: value for key, value in posted.items() if key != "temperature"}
    extra = {key: posted[key] for key in posted.keys() - arguments.keys()}  # the SDK has no such argument
    try:
        with client.messages.with_streaming_response.create(
            **arguments, extra_body=extra, extra_headers=endpoint.headers, timeout=timeout_s
        ) as response:
            yield response.http_response
    except anthropic.APIStatusError as error:
        yield error.response


@lru_cache(maxsize=16)
def _client(url: str, key: str, is_loopback: bool) -> Any:
    return anthropic.Anthropic(api_key=key, base_url=url, max_retries=0, http_client=_pool(is_loopback))


@cache
def _pool(is_loopback: bool) -> Any:
    return anthropic.DefaultHttpxClient(follow_redirects=False, trust_env=not is_loopback)


def text_in(event: Json) -> str:
    return str(event["delta"].get("text", "")) if event.get("type") == "content_block_delta" else ""


def read(events: list[Json], posted: Json) -> Reply:
    message = events[0] if "content" in events[0] else _assembled(events)
    stop = _STOPS.get(message["stop_reason"], "end")
    texts, calls = [], []
    layout: list[Json | int | None] = []
    for block in message["content"]:
        if block["type"] == "text":
            texts.append(block["text"])
            layout.append(len(block["text"]))
        elif block["type"] == "tool_use":
            arguments = block.get("partial_json") or as_text(block["input"])
            if stop != "end" and block is message["content"][-1]:
                arguments = arguments.removesuffix("}")  # the API closes a cut call, which must not run
            calls.append(ToolCall(block["name"], arguments, block["id"]))
            layout.append(None)
        elif block["type"] in _THINKING:
            layout.append(block)
    thought = any(isinstance(part, dict) for part in layout)
    native = json.dumps({"prefix": _Prefix(posted).digest(), "layout": layout}) if thought else ""
    usage = message.get("usage")
    cached, written = count(usage, "cache_read_input_tokens"), count(usage, "cache_creation_input_tokens")
    used = Usage(
        count(usage, "input_tokens") + cached + written, count(usage, "output_tokens"), cached, written
    )
    return Reply("".join(texts), tuple(calls), used, stop=stop, native=native)


def _assembled(events: list[Json]) -> Json:
    """A stream's message. It lacks `stop_reason` if the stream broke off."""
    message: Json = {"usage": {}}
    blocks: dict[int, Json] = {}
    pieces: dict[tuple[int, str], list[str]] = {}
    for event in events:
        if event["type"] == "content_block_start":
            blocks[event["index"]] = event["content_block"]
        elif event["type"] == "content_block_delta" and (key := _GROWING.get(event["delta"]["type"])):
            pieces.setdefault((event["index"], key), []).append(event["delta"][key])
        elif event["type"] == "message_delta":
            message["stop_reason"] = event["delta"]["stop_reason"]
        usage = event.get("message", event).get("usage") or {}
        message["usage"] |= {key: value for key, value in usage.items() if value}
    for (index, key), parts in pieces.items():
        blocks[index][key] = (blocks[index].get(key) or "") + "".join(parts)
    return message | {"content": list(blocks.values())}


PROVIDER = Provider(
    Address("https://api.anthropic.com", "ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY"),
    describe,
    body,
    post,
    text_in,
    read,
    if_unknown="check the model's name, and that the model URL does not end in /v1",
)
