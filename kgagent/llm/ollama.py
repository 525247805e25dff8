"""Ollama's own chat API."""

import json
from collections.abc import Mapping
from functools import partial
from typing import Any

from kgagent.llm.conversation import arguments_of
from kgagent.llm.endpoint import Address, Endpoint
from kgagent.llm.openai import function_tool
from kgagent.llm.provider import Json, Provider, count
from kgagent.llm.text_calls import as_text
from kgagent.llm.transport import post_json
from kgagent.messages import Message, Reply, Request, ToolCall, Usage

LEAST_CONTEXT = 16384


def describe(model: str, endpoint: Endpoint) -> Json:
    return {"least_context": LEAST_CONTEXT}


def body(description: Mapping[str, Any], request: Request) -> Json:
    # Ollama reloads the model whenever the size changes, so it moves in few, large steps.
    # It lowers a size that is past the model's own.
    messages = [_message(message) for message in request.messages]
    tools = [function_tool(tool) for tool in request.tools or ()]
    needed = len(as_text([messages, tools]).encode(errors="replace")) // 3 + request.max_tokens
    context = description["least_context"]
    while context < needed:
        context *= 2
    options: Json = {"num_ctx": context, "num_predict": request.max_tokens}
    if request.temperature is not None:
        options["temperature"] = request.temperature
    # Unless told not to, Ollama drops the start of a long prompt and still answers 200.
    posted = {"model": description["model"], "stream": False, "truncate": False, "shift": False}
    return posted | {"options": options} | ({"tools": tools} if tools else {}) | {"messages": messages}


def _message(message: Message) -> Json:
    posted: Json = {"role": message.role, "content": message.content, **json.loads(message.native or "{}")}
    if message.answers:
        posted |= {"tool_name": message.answers.name, "tool_call_id": message.answers.id}
    if message.calls:
        posted["tool_calls"] = [
            {"id": call.id, "function": {"name": call.name, "arguments": arguments_of(call)}}
            for call in message.calls
        ]
    return posted


def text_in(event: Json) -> str:
    return str(event["message"].get("content") or "")


def read(events: list[Json], posted: Json) -> Reply:
    last = events[-1]
    if not last["done"]:
        raise ValueError("the reply broke off")
    calls = tuple(
        ToolCall(
            call["function"]["name"], as_text(call["function"].get("arguments") or {}), call.get("id", "")
        )
        for event in events
        for call in event["message"].get("tool_calls") or ()
    )
    thinking = "".join(event["message"].get("thinking", "") for event in events)
    return Reply(
        "".join(map(text_in, events)),
        calls,
        Usage(count(last, "prompt_eval_count"), count(last, "eval_count")),
        stop="max_tokens" if last.get("done_reason") == "length" else "end",
        native=json.dumps({"thinking": thinking}) if thinking and calls else "",
    )


PROVIDER = Provider(
    Address("http://127.0.0.1:11434", "OLLAMA_HOST", "OLLAMA_API_KEY"),
    describe,
    body,
    partial(post_json, "/api/chat"),
    text_in,
    read,
    concurrency=4,  # it queues what it cannot run, and that wait would count against the time-out
    free=True,
    if_down="start it with `ollama serve`, or correct the model URL",
    if_unknown="fetch it with `ollama pull {model}`, and check that the model URL does not end in /v1",
)
