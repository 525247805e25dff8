"""OpenAI's Chat Completions API, and the many servers that imitate it."""

import json
import re
from collections.abc import Mapping
from functools import partial
from typing import Any

from kgagent.llm.conversation import arguments_of
from kgagent.llm.endpoint import Address, Endpoint
from kgagent.llm.provider import Json, Provider, count
from kgagent.llm.text_calls import as_text
from kgagent.llm.transport import post_json
from kgagent.messages import Message, Reply, Request, Tool, ToolCall, Usage

_REASONING = re.compile(r"(openai/)?(o\d|gpt-[5-9])")  # these refuse both max_tokens and temperature
_STOPS = {"length": "max_tokens", "model_length": "max_tokens", "content_filter": "refusal"}


def describe(model: str, endpoint: Endpoint) -> Json:
    reasons = bool(_REASONING.match(model))
    # Other servers refuse the newer field or, worse, ignore it.
    limit = "max_completion_tokens" if reasons or endpoint.is_official else "max_tokens"
    return {"takes_temperature": not reasons, "limit_field": limit}


def body(description: Mapping[str, Any], request: Request) -> Json:
    posted: Json = {"model": description["model"], description["limit_field"]: request.max_tokens}
    if request.temperature is not None and description["takes_temperature"]:
        posted["temperature"] = request.temperature
    if request.tools:
        posted["tools"] = [function_tool(tool) for tool in request.tools]
    return posted | {"messages": [_message(message) for message in request.messages]}


def function_tool(tool: Tool) -> Json:
    function = {"name": tool.id, "description": tool.description, "parameters": tool.schema}
    return {"type": "function", "function": function}


def _message(message: Message) -> Json:
    posted: Json = {"role": message.role, "content": message.content}
    native = json.loads(message.native or "{}")
    if message.answers:
        posted["tool_call_id"] = message.answers.id
    if "reasoning_content" in native:
        posted["reasoning_content"] = native["reasoning_content"]
    for index, call in enumerate(message.calls):
        function = {"name": call.name, "arguments": as_text(arguments_of(call))}
        entry = {"id": call.id, "type": "function", "function": function}
        if extra := native.get(str(index)):
            entry["extra_content"] = extra
        posted.setdefault("tool_calls", []).append(entry)
    return posted


def text_in(event: Json) -> str:
    part = _part(event)
    content = part.get("content") or part.get("refusal") or ""
    return content if isinstance(content, str) else "".join(piece.get("text", "") for piece in content)


def _part(event: Json) -> Json:
    choice = (event.get("choices") or [{}])[0]
    return choice.get("delta") or choice.get("message") or {}


def read(events: list[Json], posted: Json) -> Reply:
    choices = [event["choices"][0] for event in events if event.get("choices")]
    # A stream that broke off has no last choice.
    last = [choice for choice in choices if choice.get("finish_reason") or "message" in choice][-1]
    if last.get("finish_reason") == "error":
        raise ValueError("the model failed while it wrote")
    parts = [_part(event) for event in events]
    refused = any(part.get("refusal") for part in parts)
    stop = "refusal" if refused else _STOPS.get(last.get("finish_reason"), "end")
    entries = _call_entries(parts)
    unwritten = "{}" if stop == "end" else "{"  # a call that was cut must not run with no arguments
    calls = tuple(ToolCall(e["name"], "".join(e["arguments"]) or unwritten, e["id"]) for e in entries)
    # Gemini's signatures and DeepSeek's reasoning must go back with the calls.
    native = {str(index): entry["extra"] for index, entry in enumerate(entries) if entry["extra"]}
    if calls and (reasoning := "".join(part.get("reasoning_content") or "" for part in parts)):
        native["reasoning_content"] = reasoning
    usage: Json = next((event["usage"] for event in reversed(events) if event.get("usage")), {})
    text = "".join(map(text_in, events))
    return Reply(text, calls, _usage(usage), stop=stop, native=json.dumps(native) if native else "")


def _call_entries(parts: list[Json]) -> list[Json]:
    entries: list[Json] = []
    growing: dict[int, Json] = {}
    for part in parts:
        for piece in part.get("tool_calls") or ():
            function = piece.get("function") or {}
            entry = growing.get(piece.get("index", 0))
            # Some servers give every call the same index, or none; a name with another id starts a call.
            same = entry and "index" in piece and piece.get("id") == entry["id"]
            if entry is None or (function.get("name") and not same):
                entry = {"id": piece.get("id") or "", "name": function["name"], "arguments": []}
                growing[piece.get("index", 0)] = entry
                entries.append(entry)
            entry["arguments"].append(as_text(function.get("arguments") or ""))
            entry["extra"] = piece.get("extra_content") or entry.get("extra")
    return entries


def _usage(usage: Json) -> Usage:
    prompt, details = count(usage, "prompt_tokens"), usage.get("prompt_tokens_details")
    # Some servers bill for reasoning but count it only in the total.
    completion = max(count(usage, "completion_tokens"), count(usage, "total_tokens") - prompt)
    cached = min(count(details, "cached_tokens") or count(usage, "prompt_cache_hit_tokens"), prompt)
    return Usage(prompt, completion, cached, min(count(details, "cache_write_tokens"), prompt - cached))


PROVIDER = Provider(
    Address("https://api.openai.com/v1", "OPENAI_BASE_URL", "OPENAI_API_KEY"),
    describe,
    body,
    partial(post_json, "/chat/completions"),
    text_in,
    read,
    streaming={"stream": True, "stream_options": {"include_usage": True}},
    if_unknown="check the model's name, and that the model URL ends in /v1",
)
