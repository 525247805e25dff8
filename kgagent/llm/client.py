"""One client for every model."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict
from typing import Any

from kgagent import current
from kgagent.errors import BadInput
from kgagent.llm.mock import Mock, Script
from kgagent.messages import Message, Reply, Request

Messages = str | Iterable[Message | Mapping[str, Any]]
ROLES = ("system", "user", "assistant", "tool")


class LLMClient:
    """A model to call, from any number of threads."""

    def __init__(self, backend: Mock) -> None:
        self._backend = backend
        #: Everything beside a Request that decides what is posted; it holds no secret and no URL.
        self.description: dict[str, Any] = backend.description
        self.model: str = backend.description["model"]

    @classmethod
    def mock(cls, response: Script = "", cost_usd: float | None = 0.0) -> "LLMClient":
        """A scripted model: one reply, a list (the last repeats), or a function of the messages."""
        return cls(Mock(response, cost_usd))

    @property
    def rates(self) -> tuple[float, float] | None:
        """The most that an input and an output token can cost, in dollars; None when unknown."""
        return self._backend.rates

    def complete(
        self,
        messages: Messages,
        max_tokens: int = Request.max_tokens,
        temperature: float | None = None,
        ctx: current.Recorder | None = None,
    ) -> Reply:
        """Text in, text out: recorded in the history, and under the budget of the run around it."""
        if max_tokens < 1:
            raise BadInput(f"max_tokens must be at least 1, not {max_tokens}.")
        request = Request(_as_messages(messages), None, max_tokens, temperature)
        return current.recorder(ctx).record_completion(self, request)

    async def acomplete(
        self,
        messages: Messages,
        max_tokens: int = Request.max_tokens,
        temperature: float | None = None,
        ctx: current.Recorder | None = None,
    ) -> Reply:
        """`complete` on a thread."""
        import asyncio

        return await asyncio.to_thread(self.complete, messages, max_tokens, temperature, ctx)

    def send(
        self,
        request: Request,
        *,
        timeout_s: float | None = None,
        on_text: Callable[[str], None] | None = None,
        abandoned: Callable[[], bool] | None = None,
    ) -> Reply:
        """One unrecorded call. `timeout_s` caps all of it, retries included; `on_text` streams it."""
        return self._backend.send(request, timeout_s, on_text, abandoned)

    def __repr__(self) -> str:
        return f"<LLMClient {self.description['provider']}:{self.model}>"


def request_body(description: Mapping[str, Any], request: Request) -> dict[str, Any]:
    """The JSON that a client with this description posts, apart from the streaming switch."""
    return asdict(request)


def _as_messages(messages: Messages) -> tuple[Message, ...]:
    given = [Message("user", messages)] if isinstance(messages, str) else list(messages)
    if not given:
        raise BadInput("There are no messages to send; give at least one.")
    return tuple(map(_as_message, given))


def _as_message(given: Any) -> Message:
    if isinstance(given, Mapping):
        given = Message(given.get("role", ""), given.get("content", ...))
    if not (isinstance(given, Message) and given.role in ROLES and isinstance(given.content, str)):
        raise BadInput(f"Each message needs a role ({', '.join(ROLES)}) and text as its content.")
    return given
