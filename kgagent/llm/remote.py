"""A model behind HTTP: the steps of a call that are the same for every provider."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from kgagent.errors import BadInput, ModelError
from kgagent.llm import anthropic, conversation, ollama, openai, retry, transport
from kgagent.llm.endpoint import Endpoint
from kgagent.llm.failures import explain
from kgagent.llm.prices import GivenPrice, ListedPrice
from kgagent.llm.provider import Json, Provider
from kgagent.llm.text_calls import read_calls
from kgagent.messages import CHARS_PER_TOKEN, Reply, Request

PROVIDERS: dict[str, Provider] = {
    "anthropic": anthropic.PROVIDER,
    "ollama": ollama.PROVIDER,
    "openai": openai.PROVIDER,
}
_MAY_BE_A_CALL = re.compile(r"[{\[`]")


def posted_body(description: Mapping[str, Any], request: Request) -> Json:
    if description["provider"] not in PROVIDERS or description["format"] > conversation.FORMAT:
        raise BadInput(
            "This request was recorded by a later version or with another provider; upgrade kgagent."
        )
    body = PROVIDERS[description["provider"]].body(description, conversation.prepare(description, request))
    try:
        text = json.dumps(body, ensure_ascii=False, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise ModelError(f"The request is not JSON ({error}); check the schemas and temperature.") from None
    cleaned: Json = json.loads(text.encode(errors="replace"))  # no API takes a lone surrogate
    return cleaned


class Remote:
    def __init__(
        self,
        description: Json,
        endpoint: Endpoint,
        price: GivenPrice | ListedPrice,
        timeout_s: float,
        concurrency: int,
    ) -> None:
        self.description = description
        self._provider = PROVIDERS[description["provider"]]
        self._endpoint = endpoint
        self._price = price
        self._timeout_s = timeout_s
        self._limiter = retry.Limiter(concurrency)

    @property
    def rates(self) -> tuple[float, float] | None:
        return self._price.rates

    def send(
        self,
        request: Request,
        timeout_s: float | None,
        on_text: Callable[[str], None] | None,
        abandoned: Callable[[], bool] | None,
    ) -> Reply:
        patience = retry.Patience(timeout_s, abandoned)
        self._endpoint.check_key()
        body = posted_body(self.description, request)
        calls_in_text = request.tools is not None and not self.description["native_tools"]
        relay = _Relay(on_text, calls_in_text) if on_text else None
        reply = self._with_retries(body | self._provider.streaming if relay else body, patience, relay)
        reply = conversation.restore(self.description, request, self._with_usage(request, reply))
        if calls_in_text and not reply.calls:
            text, calls = read_calls(reply.text, request.tools or ())
            reply = replace(reply, text=text, calls=calls)
        if reply.stop == "refusal" or request.tools is None:
            reply = replace(reply, calls=())
        if relay:
            relay.finish(reply.text)
        return replace(reply, cost_usd=self._price.cost(reply.usage), model=self.description["model"])

    def _with_retries(self, body: Json, patience: retry.Patience, relay: _Relay | None) -> Reply:
        attempt = 1
        while True:
            with self._limiter.slot(patience):
                try:
                    reply = self._attempt(body, patience, relay)
                except transport.Failed as failed:
                    error, may_retry = explain(
                        failed, self.description["model"], self._provider, self._endpoint
                    )
                    wait_s = retry.wait_before_retry(attempt, failed.retry_after)
                    if may_retry and failed.status == 429:
                        self._limiter.throttled(wait_s)
                else:
                    self._limiter.succeeded()
                    return reply
            can_wait = wait_s <= min(retry.LONGEST_WAIT_S, patience.left_s)
            # Raised out here, so that it does not carry the failure's unredacted text as its context.
            if not may_retry or attempt == retry.ATTEMPTS or not can_wait:
                raise error
            patience.sleep(wait_s)
            attempt += 1

    def _attempt(self, body: Json, patience: retry.Patience, relay: _Relay | None) -> Reply:
        timeout_s = min(self._timeout_s, patience.left_s)
        open_response = partial(self._provider.post, self._endpoint, body, timeout_s)
        seen = []
        if relay:
            relay.restart()
        with closing(transport.events(open_response, timeout_s, patience)) as events:
            for event in events:
                seen.append(event)
                if relay:
                    with _or_garbage():
                        text = self._provider.text_in(event)
                    relay.add(text)
        with _or_garbage():
            reply = self._provider.read(seen, body)
            if not all(isinstance(part, str) for call in reply.calls for part in (call.name, call.id)):
                raise TypeError("a call's name and id must be text")
        return reply

    @staticmethod
    def _with_usage(request: Request, reply: Reply) -> Reply:
        """Estimates what the server did not count, since a budget that sees no tokens never binds."""
        prompt = reply.usage.prompt_tokens or sum(
            part.estimated_tokens for parts in (request.messages, request.tools or ()) for part in parts
        )
        written = len(reply.text) + sum(len(call.name + call.arguments) for call in reply.calls)
        completion = reply.usage.completion_tokens or min(-(-written // CHARS_PER_TOKEN), request.max_tokens)
        return replace(reply, usage=replace(reply.usage, prompt_tokens=prompt, completion_tokens=completion))


@contextmanager
def _or_garbage() -> Iterator[None]:
    """Readers assume the documented shape; any other is the server's fault."""
    try:
        yield
    except LookupError, TypeError, ValueError, AttributeError, OverflowError:
        raise transport.Failed("garbage", "cut short, or not in this provider's format") from None


class _Relay:
    """Passes text on once. After a retry it goes on only if the new reply starts as the old one did."""

    def __init__(self, on_text: Callable[[str], None], calls_in_text: bool) -> None:
        self._on_text = on_text
        self._calls_in_text = calls_in_text
        self._shown: list[str] = []
        self._to_skip = ""
        self._muted = False

    def restart(self) -> None:
        self._to_skip = "".join(self._shown)
        self._muted = False

    def add(self, text: str) -> None:
        held = _MAY_BE_A_CALL.search(text) if self._calls_in_text else None
        self._show(text[: held.start()] if held else text)
        self._muted |= bool(held)

    def finish(self, whole: str) -> None:
        """Shows what was held back, now that it is known to be a thought or an answer."""
        self.restart()
        self._show(whole)

    def _show(self, text: str) -> None:
        overlap = min(len(text), len(self._to_skip))
        self._muted |= text[:overlap] != self._to_skip[:overlap]
        self._to_skip = self._to_skip[overlap:]
        if text[overlap:] and not self._muted:
            self._shown.append(text[overlap:])
            self._on_text(text[overlap:])
