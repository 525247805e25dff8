"""Turns any list of messages into a conversation that every provider accepts.

Recorded requests are rebuilt through this module, so a change to its output needs a new `FORMAT`.
"""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from kgagent.llm.text_calls import new_call_id
from kgagent.messages import Message, Reply, Request, Tool, ToolCall

FORMAT = 1
_LEGAL_ID = re.compile(r"[a-zA-Z0-9_-]{1,40}")  # Anthropic's characters, OpenAI's length
#: Providers refuse these at the top of a schema. Arguments are validated later anyway.
_NOT_AT_TOP = ("anyOf", "oneOf", "allOf", "not", "enum")
_HOW_TO_CALL = """To call a tool, reply with only this JSON, then wait for the result:
{"thought": "why", "action": "the tool's name", "action_input": {"argument": "value"}}
To call several at once, reply with a JSON list of these. When you have the answer, write it as plain text.

The tools, each with the JSON Schema of its arguments:"""


def prepare(description: Mapping[str, Any], request: Request) -> Request:
    """One system message at most; then turns from user to user, none empty, each call with its result."""
    messages: Iterable[Message] = [_with_own_native(message, description) for message in request.messages]
    tools = list(request.tools or ())
    if tools and description["native_tools"]:
        names = wire_names(request)
        tools = [Tool(names[tool.id], tool.description, _object_schema(tool.schema)) for tool in tools]
        return replace(request, messages=_alternating(_paired(messages, names)), tools=tools)
    plain = [_in_text(message, as_json=bool(tools)) for message in messages]
    if tools:
        listed = [
            f"- {t.id}: {t.description} {json.dumps(dict(t.schema), ensure_ascii=False)}" for t in tools
        ]
        head = next((i for i, message in enumerate(plain) if message.role != "system"), len(plain))
        plain.insert(head, Message("system", "\n".join([_HOW_TO_CALL, *listed])))
    return replace(request, messages=_alternating(plain), tools=None if request.tools is None else ())


def restore(description: Mapping[str, Any], request: Request, reply: Reply) -> Reply:
    """The other way: capability ids for wire names, unique call ids, and `native` marked with its model."""
    ids = {name: tool_id for tool_id, name in wire_names(request).items()}
    used = {call.id for message in request.messages for call in message.calls}
    calls = []
    for call in reply.calls:
        call_id = call.id if _LEGAL_ID.fullmatch(call.id) and call.id not in used else new_call_id()
        used.add(call_id)
        calls.append(ToolCall(ids.get(call.name, call.name), call.arguments, call_id))
    native = reply.native and json.dumps({_owner(description): json.loads(reply.native)})
    return replace(reply, calls=tuple(calls), native=native)


def wire_names(request: Request) -> dict[str, str]:
    """A distinct legal name for each tool on offer, and for any other that was called before."""
    offered = sorted((tool.id for tool in request.tools or ()), key=lambda name: (_legal(name) != name, name))
    called = [call.name for message in request.messages for call in message.calls]
    names: dict[str, str] = {}
    taken = {""}
    for tool_id in dict.fromkeys(offered + called):
        name = _legal(tool_id)
        while name in taken:
            name = f"{name[:55]}_{hashlib.sha256(ascii(name + tool_id).encode()).hexdigest()[:8]}"
        taken.add(name)
        names[tool_id] = name
    return names


def arguments_of(call: ToolCall) -> dict[str, Any]:
    """A past call's arguments as the object that providers insist on, even if the model wrote none."""
    try:
        arguments = json.loads(call.arguments)
        json.dumps(arguments, allow_nan=False)
    except ValueError, RecursionError:
        arguments = None
    return arguments if isinstance(arguments, dict) else {"malformed_arguments": call.arguments}


def _legal(name: str) -> str:
    return re.sub(r"[^a-zA-Z0-9_-]", "_", name)[:64]


def _owner(description: Mapping[str, Any]) -> str:
    return f"{description['provider']}:{description['model']}"


def _with_own_native(message: Message, description: Mapping[str, Any]) -> Message:
    if not message.native:
        return message
    own = json.loads(message.native).get(_owner(description))
    return replace(message, native=json.dumps(own) if own else "")


def _object_schema(schema: Mapping[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": {}} | {k: v for k, v in schema.items() if k not in _NOT_AT_TOP}


def _in_text(message: Message, as_json: bool) -> Message:
    """With no tool to call, past calls are told in prose, so that the model does not imitate them."""
    if message.role == "tool":
        name = message.answers.name if message.answers else "a tool"
        return Message("user", f"Result of {name}:\n{message.content}")
    if not message.calls:
        return message
    if not as_json:
        told = [f"(I called {call.name} with {call.arguments})" for call in message.calls]
        return Message("assistant", "\n".join([message.content, *told]).strip())
    steps = [{"action": call.name, "action_input": arguments_of(call)} for call in message.calls]
    steps[0] = {"thought": message.content, **steps[0]}
    return Message("assistant", json.dumps(steps if len(steps) > 1 else steps[0], ensure_ascii=False))


def _paired(messages: Iterable[Message], names: Mapping[str, str]) -> Iterator[Message]:
    """Puts one result straight after each call. A result whose call is gone becomes text."""
    turns: list[list[Message]] = []
    for message in messages:
        if message.role == "assistant" or not turns:
            turns.append([])
        turns[-1].append(message)
    used: set[str] = set()
    for first, *rest in turns:
        results = []
        calls = []
        for call in first.calls:
            call_id = call.id if _LEGAL_ID.fullmatch(call.id) else "call"
            if call_id in used:
                call_id = f"call_{len(used)}"
            while call_id in used:
                call_id += "_"
            used.add(call_id)
            calls.append(ToolCall(names[call.name], call.arguments, call_id))
            result = _take_result(call, rest)
            text = result.content if result.content.strip() else "(empty)"
            results.append(replace(result, content=text, answers=calls[-1]))
        yield replace(first, calls=tuple(calls)) if calls else _in_text(first, as_json=False)
        yield from results
        yield from (_in_text(message, as_json=False) for message in rest)


def _take_result(call: ToolCall, messages: list[Message]) -> Message:
    for index, message in enumerate(messages):
        if message.answers and (message.answers.id, message.answers.name) == (call.id, call.name):
            return messages.pop(index)
    return Message("tool", "error: this call has no result.", is_error=True)


def _alternating(messages: Iterable[Message]) -> Sequence[Message]:
    turns: list[Message] = []
    for message in messages:
        if not (message.calls or message.content.strip()):
            continue
        last = turns[-1] if turns else Message("system", "")
        # A later system message stays in its place: moving it up would spoil the cached prefix.
        role = "user" if message.role == "system" and last.role != "system" else message.role
        if role == "assistant" and last.role == "system":
            turns.append(Message("user", "Begin."))
        if turns and role == last.role != "tool":
            turns[-1] = Message(role, f"{last.content}\n\n{message.content}", message.calls)
        else:
            turns.append(replace(message, role=role))
    if not turns or turns[-1].role in ("system", "assistant"):  # newer models refuse to finish a turn
        turns.append(Message("user", "Continue."))
    return turns
