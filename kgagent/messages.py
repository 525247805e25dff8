"""What goes to a model and what comes back, in no provider's format."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

CHARS_PER_TOKEN = 3  # low on purpose: budgets and windows should err on the safe side


@dataclass(frozen=True)
class Tool:
    """A capability as a model sees it."""

    id: str
    description: str
    schema: Mapping[str, Any] = field(hash=False)

    @cached_property
    def estimated_tokens(self) -> int:
        return len(self.id + self.description + json.dumps(self.schema)) // CHARS_PER_TOKEN + 10


@dataclass(frozen=True)
class ToolCall:
    """A request to run a capability. `arguments` is JSON text as the model wrote it, so maybe malformed."""

    name: str
    arguments: str = "{}"
    id: str = ""

    @classmethod
    def of(cls, name: str, /, **arguments: Any) -> ToolCall:
        return cls(name, json.dumps(arguments, ensure_ascii=False))


@dataclass(frozen=True)
class Message:
    """One message. `role` is system, user, assistant or tool."""

    role: str
    content: str
    calls: tuple[ToolCall, ...] = ()  # an assistant's
    answers: ToolCall | None = None  # the call that a tool message answers
    is_error: bool = False  # whether that call failed
    native: str = ""  # JSON that the provider needs back unchanged, such as thinking blocks

    @cached_property
    def estimated_tokens(self) -> int:
        calls = sum(len(call.name) + len(call.arguments) + 20 for call in self.calls)
        return (len(self.content.encode(errors="replace")) + calls) // CHARS_PER_TOKEN + 4


@dataclass(frozen=True)
class Request:
    """`tools` is None for plain text in and out; an agent's turn has a sequence, even an empty one."""

    messages: Sequence[Message]
    tools: Sequence[Tool] | None = None
    max_tokens: int = 4096
    temperature: float | None = None


@dataclass(frozen=True)
class Usage:
    """`prompt_tokens` includes the cached ones."""

    prompt_tokens: int = 0
    completion_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0

    @property
    def total_tokens(self) -> int:
        return self.prompt_tokens + self.completion_tokens


@dataclass(frozen=True)
class Reply:
    """A model's reply. With calls, `text` is its thought; without, its answer."""

    text: str
    calls: tuple[ToolCall, ...] = ()
    usage: Usage = Usage()
    cost_usd: float | None = None  # None when the price is unknown
    model: str = ""
    stop: str = "end"  # end, max_tokens (cut short) or refusal
    native: str = ""

    @cached_property
    def message(self) -> Message:
        """The reply as the next message of the conversation."""
        return Message("assistant", self.text, self.calls, native=self.native)
