"""The scripted model. Benchmarks run on it, so it does no Python work for each message."""

import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any

from kgagent.errors import BadInput
from kgagent.llm.text_calls import as_text, new_call_id, read_calls
from kgagent.messages import CHARS_PER_TOKEN, Message, Reply, Request, Usage

Scripted = str | Mapping[str, Any] | Reply | Sequence[Mapping[str, Any]]
Script = Scripted | Sequence[Scripted] | Callable[[list[Message]], Scripted]

_tokens = attrgetter("estimated_tokens")
_WORD = re.compile(r"\S+\s*|\s+")


class Mock:
    def __init__(self, response: Script, cost_usd: float | None) -> None:
        self.description: dict[str, Any] = {"provider": "mock", "model": "mock"}
        self.rates = None if cost_usd is None else (0.0, 0.0)
        self._cost_usd = cost_usd
        self._script: Callable[[list[Message]], Any]
        if callable(response):
            self._script = response
            return
        replies = list(response) if isinstance(response, list | tuple) else [response]
        if not replies:
            raise BadInput("The mock's list of replies is empty; give it at least one.")
        turns = itertools.chain(replies, itertools.repeat(replies[-1]))  # next() on it is atomic
        self._script = lambda _: next(turns)

    def send(
        self,
        request: Request,
        timeout_s: float | None,
        on_text: Callable[[str], None] | None,
        abandoned: Callable[[], bool] | None,
    ) -> Reply:
        scripted = self._script(list(request.messages))
        if isinstance(scripted, Reply):
            reply = replace(
                scripted,
                calls=tuple(call if call.id else replace(call, id=new_call_id()) for call in scripted.calls),
                usage=scripted.usage if scripted.usage.total_tokens else _usage(request, scripted.text),
                cost_usd=self._cost_usd if scripted.cost_usd is None else scripted.cost_usd,
                model=scripted.model or "mock",
            )
        else:
            written = as_text(scripted)
            text, calls = (written, ()) if request.tools is None else read_calls(written, request.tools)
            reply = Reply(text, calls, _usage(request, written), self._cost_usd, "mock")
        if on_text:
            for word in _WORD.findall(reply.text):
                if abandoned and abandoned():
                    break
                on_text(word)
        return reply


def _usage(request: Request, written: str) -> Usage:
    prompt = sum(map(_tokens, request.messages)) + sum(map(_tokens, request.tools or ()))
    return Usage(prompt, min(len(written) // CHARS_PER_TOKEN + 1, request.max_tokens))
