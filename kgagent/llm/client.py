"""One client for every model."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, replace
from typing import Any, TypedDict, Unpack
lazy import asyncio

from kgagent import current
from kgagent.errors import BadInput
from kgagent.llm.conversation import FORMAT
from kgagent.llm.endpoint import Endpoint
from kgagent.llm.mock import Mock, Script
from kgagent.llm.prices import GivenPrice, ListedPrice, Price
from kgagent.llm.remote import PROVIDERS, Remote, posted_body
from kgagent.messages import Message, Reply, Request

Messages = str | Iterable[Message | Mapping[str, Any]]
ROLES = ("system", "user", "assistant", "tool")
TIMEOUT_S = 120.0


class Options(TypedDict, total=False):
    """What every provider takes; `LLMClient.named` has the defaults."""

    timeout: float | None
    api_key: str | None
    price: Price | None
    native_tools: bool
    concurrency: int | None


class LLMClient:
    """A model to call, from any number of threads."""

    def __init__(self, backend: Mock | Remote) -> None:
        self._backend = backend
        #: Everything beside a Request that decides what is posted; it holds no secret and no URL.
        self.description: dict[str, Any] = backend.description
        self.model: str = backend.description["model"]

    @classmethod
    def named(
        cls,
        name: str,
        base_url: str | None = None,
        price: Price | None = None,
        *,
        timeout: float | None = None,
        api_key: str | None = None,
        native_tools: bool = True,
        concurrency: int | None = None,
        cache: bool = True,
    ) -> LLMClient:
        """The model PROVIDER:NAME. `price` is dollars per million tokens; `timeout` is for one attempt."""
        provider_name, _, model = (part.strip() for part in name.partition(":"))
        provider = PROVIDERS.get(provider_name)
        if provider is None or not model:
            raise BadInput(f"The model {name!r} must be PROVIDER:NAME, with one of {', '.join(PROVIDERS)}.")
        if timeout is not None and not 0 < timeout <= 86400:
            raise BadInput(f"A model's timeout must be above 0 and at most 86400 seconds, not {timeout}.")
        if concurrency is not None and concurrency < 1:
            raise BadInput(f"A model's concurrency must be at least 1, not {concurrency}.")
        if price is None and provider.free:
            price = (0, 0)
        endpoint = Endpoint(provider.address, base_url, api_key)
        description = {
            "format": FORMAT,
            "provider": provider_name,
            "model": model,
            "cache": cache,
            "native_tools": native_tools,
            **provider.describe(model, endpoint),
        }
        prices = ListedPrice(model, endpoint.url) if price is None else GivenPrice.parse(price)
        return cls(
            Remote(description, endpoint, prices, timeout or TIMEOUT_S, concurrency or provider.concurrency)
        )

    @classmethod
    def anthropic(
        cls,
        model: str = "claude-sonnet-5-6",
        *,
        cache: bool = True,
        base_url: str | None = None,
        **options: Unpack[Options],
    ) -> LLMClient:
        """Claude, with the key in ANTHROPIC_API_KEY. `cache` turns prompt caching on."""
        return cls.named(f"anthropic:{model}", base_url, cache=cache, **options)

    @classmethod
    def ollama(cls, model: str, *, base_url: str | None = None, **options: Unpack[Options]) -> LLMClient:
        """A model that Ollama serves, by default on this machine."""
        return cls.named(f"ollama:{model}", base_url, **options)

    @classmethod
    def openai(cls, model: str, *, base_url: str | None = None, **options: Unpack[Options]) -> LLMClient:
        """OpenAI, with the key in OPENAI_API_KEY, or a compatible server whose URL ends in /v1."""
        return cls.named(f"openai:{model}", base_url, **options)

    @classmethod
    def mock(cls, response: Script = "", cost_usd: float | None = 0.0) -> LLMClient:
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
        request = Request(as_messages(messages), None, max_tokens, temperature)
        return current.recorder(ctx).record_completion(self, request)

    async def acomplete(
        self,
        messages: Messages,
        max_tokens: int = Request.max_tokens,
        temperature: float | None = None,
        ctx: current.Recorder | None = None,
    ) -> Reply:
        """`complete` on a thread."""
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
    if description["provider"] != "mock":
        return posted_body(description, request)
    body: dict[str, Any] = {"model": description["model"], "max_tokens": request.max_tokens}
    if request.temperature is not None:
        body["temperature"] = request.temperature
    if request.tools:
        body["tools"] = [asdict(replace(tool, schema=dict(tool.schema))) for tool in request.tools]
    body["messages"] = [
        {key: value for key, value in asdict(message).items() if value or key == "content"}
        for message in request.messages
    ]
    return body


def as_messages(messages: Messages) -> tuple[Message, ...]:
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
