"""Tool calls as JSON in text, for the mock and for models with no tool calling of their own."""

import json
import random
import re
from collections.abc import Iterator, Sequence
from typing import Any

from kgagent.messages import Tool, ToolCall

FINISH = "finish"
_KEYS = {"thought", "action", "action_input", "final_answer"}
_OBJECT = re.compile(r"""\{\s*(?:"\w+"|'\w+'|thought|action)\s*:""")
_ACTION = re.compile(r"""\baction["']?\s*:\s*["']?([^\s"',}]+)""")
_ONLY_IN_CALLS = re.compile(r"""\b(?:thought|action_input|final_answer)["']?\s*:""")
_ANSWER = re.compile(r"""\bfinal_answer["']?\s*:\s*["']?""")
_decode = json.JSONDecoder(strict=False).raw_decode  # models put real line breaks in strings
_encode = json.JSONEncoder(ensure_ascii=False).encode
_random = random.Random()  # our own, so that a user's random.seed() cannot make ids repeat


def new_call_id() -> str:
    return f"call_{_random.getrandbits(48):012x}"


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else _encode(value)


def read_calls(text: str, tools: Sequence[Tool]) -> tuple[str, tuple[ToolCall, ...]]:
    """A thought and its calls, or an answer and none."""
    thoughts: list[str] = []
    calls: list[ToolCall] = []
    for start, step in _steps(text, tools):
        if step["action"] == FINISH:
            if calls:
                break  # it cannot know the answer before it has seen the results
            return as_text(step.get("final_answer", step.get("action_input", step.get("thought", "")))), ()
        if start and not calls:
            thoughts.append(text[:start].rstrip("[ \r\n").removesuffix("```json").removesuffix("```").strip())
        thoughts.append(as_text(step.get("thought") or ""))
        arguments = step.get("action_input")
        if arguments is None:
            arguments = {key: value for key, value in step.items() if key not in _KEYS}
        calls.append(ToolCall(step["action"], as_text(arguments), new_call_id()))
    return ("\n".join(filter(None, thoughts)), tuple(calls)) if calls else (text, ())


def _steps(text: str, tools: Sequence[Tool]) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each object in the text that is meant as an action, and where it starts."""
    end = 0
    while found := _OBJECT.search(text, end):
        try:
            step, end = _decode(text, found.start())
        except ValueError, RecursionError:
            if step := _broken_step(text[found.start() :].rstrip("` \r\n"), tools):
                yield found.start(), step
            return
        if "final_answer" in step and step.keys() <= _KEYS:
            step.setdefault("action", FINISH)
        action = step.get("action")
        # An answer may be data that happens to have an "action".
        if isinstance(action, str) and (
            "action_input" in step or step.keys() <= _KEYS or _is_action(action, tools)
        ):
            yield found.start(), step


def _broken_step(text: str, tools: Sequence[Tool]) -> dict[str, Any] | None:
    """A call whose arguments are the broken text, so that it fails and the model is told why."""
    found = _ACTION.search(text)
    action = found[1] if found else "invalid_json"
    if not (_ONLY_IN_CALLS.search(text) or _is_action(action, tools)):
        return None
    if action == FINISH or not found:
        if answer := _ANSWER.search(text):
            return {"action": FINISH, "final_answer": text[answer.end() :].rstrip("\"'} \r\n")}
        action = "invalid_json"
    return {"action": action, "action_input": text}


def _is_action(name: str, tools: Sequence[Tool]) -> bool:
    return name == FINISH or any(tool.id == name for tool in tools)
