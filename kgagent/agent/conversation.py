"""The window: as much of a conversation as a model is shown."""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace

from kgagent.messages import CHARS_PER_TOKEN, Message

# Dropping more than is needed keeps the prompt's start the same for a while, which providers can cache.
_FILL_AFTER_DROP = 0.75
_LEAST_SHOWN_BYTES = 200


class Conversation:
    """Keeps the head and the goal, and drops whole steps, oldest first. The history keeps everything."""

    def __init__(
        self, head: Sequence[Message], past: Sequence[Message], goal: Message, max_tokens: int
    ) -> None:
        self._head, self._goal = list(head), goal
        self._room = max_tokens - _size([*head, goal])
        self._past = deque(past)
        self._steps: deque[Sequence[Message]] = deque()
        self._tokens = _size(past)
        self.messages: list[Message] = []
        self._lay_out(self._room)

    def add(self, *step: Message) -> None:
        """Add messages that stay or go together, such as a reply and the results of its calls."""
        if _size(step) > self._room:
            step = self._cut(step)
        self._steps.append(step)
        self._tokens += _size(step)
        if self._tokens > self._room:
            self._lay_out(self._room * _FILL_AFTER_DROP)
        else:
            self.messages = [*self.messages, *step]

    def _lay_out(self, room: float) -> None:
        while self._tokens > room and (self._past or len(self._steps) > 1):
            self._tokens -= _size([self._past.popleft()] if self._past else self._steps.popleft())
        steps = (message for step in self._steps for message in step)
        self.messages = [*self._head, *self._past, self._goal, *steps]

    def _cut(self, step: Sequence[Message]) -> tuple[Message, ...]:
        results = [message for message in step if message.role != "assistant"]
        room = self._room * _FILL_AFTER_DROP - (_size(step) - _size(results))
        share = int(room * CHARS_PER_TOKEN / (len(results) or 1))
        return tuple(message if message.role == "assistant" else _cut(message, share) for message in step)


def cut(text: str, size: int) -> str:
    """`text` within about `size` bytes, with a mark if some is left out."""
    shown = text.encode(errors="replace")[: max(size - 80, _LEAST_SHOWN_BYTES)].decode(errors="ignore")
    if len(shown) == len(text):
        return text
    return f"{shown}\n[cut: this is the first {len(shown):,} of {len(text):,} characters]"


def _cut(message: Message, size: int) -> Message:
    content = cut(message.content, size)
    return message if content is message.content else replace(message, content=content)


def _size(messages: Sequence[Message]) -> int:
    return sum(message.estimated_tokens for message in messages)
