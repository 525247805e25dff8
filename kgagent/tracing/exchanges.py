"""A model call that other code made: its messages and tools in any of the usual spellings, as ours."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from kgagent.capability.output import MAX_OUTPUT_CHARS
from kgagent.history.records import Prompt
from kgagent.history.texts import message_iri, toolset
from kgagent.llm.prices import ListedPrice
from kgagent.messages import Message, Reply, Tool, ToolCall, Usage
from kgagent.tracing.values import as_json, as_name, as_text, parsed

_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("assistant", "model", "ai"), "assistant"),
}
_SPEAKERS = (*_ROLES, "user", "human", "tool")
_CALL_PARTS, _RESULT_PARTS = ("tool_call", "tool_use"), ("tool_call_response", "tool_result")


@dataclass(frozen=True)
class Exchange:
    messages: Sequence[Message]
    tools: Sequence[Tool]
    reply: Reply
    provider: str | None = None
    max_tokens: Any = None
    temperature: float | None = None

    def prompt(self, name: Callable[[Message], str] = message_iri) -> tuple[Prompt, str]:
        """With the IRIs of all its messages, and the N-Triples of its tools."""
        tools, facts = toolset(self.tools) if self.tools else (None, "")
        # The mock's layout shows messages as they are; a provider's would tidy them into what was not sent.
        model = {"provider": "mock", "model": self.reply.model, "traced": self.provider}
        parts = list(map(name, self.messages))
        return Prompt(None, parts, tools, model, self.max_tokens, self.temperature), facts


def price(model: str, url: str, usage: Usage) -> float | None:
    """None for a call whose tokens are not known."""
    return _listed(model, url).cost(usage) if usage.total_tokens else None


_listed = lru_cache(maxsize=256)(ListedPrice)


def read_messages(given: Any, role: str = "user") -> list[Message]:
    """GenAI's, Anthropic's or OpenAI's list of messages. Anything else is one message from `role`."""
    if given is None:
        return []
    many = parsed(given)
    many = [many] if isinstance(many, dict) else many
    if isinstance(many, list) and all(isinstance(one, dict) and "role" in one for one in many):
        return [message for one in many for message in _split(one)]
    return list(_split({"role": role, "content": many if _are_parts(many) else given}))


def read_value(given: Any, role: str) -> list[Message]:
    """An input or output of any kind. Data that merely has a "role" or a "type" stays whole, as text."""
    value = parsed(given)
    if given is None or any(map(_is_chat, _objects(value if isinstance(value, list) else [value]))):
        return read_messages(given, role)
    return [Message(role, as_text(given, MAX_OUTPUT_CHARS))]


def _is_chat(one: dict[str, Any]) -> bool:
    if "role" not in one:
        return one.get("type") in ("text", *_CALL_PARTS, *_RESULT_PARTS)
    return str(one["role"]).lower() in _SPEAKERS and bool(one.keys() & {"content", "parts", "tool_calls"})


def _are_parts(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(part, dict) and "type" in part for part in value)


def _split(given: dict[str, Any]) -> Iterator[Message]:
    """Each tool result is a message of its own. Parts such as images and thinking are kept as JSON."""
    content: Any = given.get("parts", given.get("content"))
    has_results = _are_parts(content) and any(part["type"] in _RESULT_PARTS for part in content)
    if given["role"] == "tool" and not has_results:  # OpenAI's form, in which all of it is one result
        content = [{"type": "tool_result", "id": given.get("tool_call_id"), "content": content}]
    elif not _are_parts(content):
        content = [] if content is None else [{"type": "text", "text": content}]
    texts, others = [], []
    calls = [_call(call) for call in _objects(given.get("tool_calls"))]
    for part in content:
        if part["type"] == "text":
            texts.append(as_text(_first(part, "text", "content"), MAX_OUTPUT_CHARS))
        elif part["type"] in _CALL_PARTS:
            calls.append(_call(part))
        elif part["type"] in _RESULT_PARTS:
            answers = ToolCall(as_text(_first(part, "name")), "", as_text(_first(part, "tool_use_id", "id")))
            result = as_text(_first(part, "response", "result", "content"), MAX_OUTPUT_CHARS)
            yield Message("tool", result, answers=answers, is_error=bool(part.get("is_error")))
        else:
            others.append(part)
    if texts or calls or others:
        role = _ROLES.get(as_text(given["role"]).lower(), "user")
        text = as_text("\n".join(texts), MAX_OUTPUT_CHARS)
        yield Message(role, text, tuple(calls), native=as_json(others) if others else "")


def _call(given: dict[str, Any]) -> ToolCall:
    function = _function(given)
    arguments = as_text(_first(function, "arguments", "input") or {})
    return ToolCall(as_name(_first(function, "name")), arguments, as_text(_first(given, "id"), 200))


def read_tools(given: Any) -> list[Tool]:
    tools = []
    for tool in map(_function, _objects(parsed(given))):
        schema = parsed(as_json(_first(tool, "parameters", "input_schema")))
        description = as_text(_first(tool, "description"))
        tools.append(
            Tool(as_name(_first(tool, "name")), description, schema if isinstance(schema, dict) else {})
        )
    return tools


def _objects(value: Any) -> list[dict[str, Any]]:
    return [one for one in value if isinstance(one, dict)] if isinstance(value, list) else []


def _function(given: dict[str, Any]) -> dict[str, Any]:
    return given["function"] if isinstance(given.get("function"), dict) else given


def _first(given: dict[str, Any], *keys: str) -> Any:
    return next((given[key] for key in keys if given.get(key) is not None), "")


class Requested[T](list[tuple[ToolCall, T]]):
    """The calls that replies asked for and that no tool span has carried out, the newest reply's first."""

    def named(self, name: str, call_id: str) -> list[tuple[ToolCall, T]]:
        """Where both have an id, only that counts."""
        return [
            (call, step)
            for call, step in self
            if (call.id == call_id if call.id and call_id else call.name == name)
        ]

    def take(self, name: str, call_id: str, input: str | None) -> T | None:
        if not (candidates := self.named(name, call_id)):
            return None
        same = (one for one in candidates if parsed(one[0].arguments) == parsed(input))
        chosen = next(same, candidates[0]) if len(candidates) > 1 else candidates[0]
        self.remove(chosen)
        return chosen[1]
