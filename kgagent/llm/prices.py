"""What tokens cost: the price that the user gave, else genai-prices' list, else unknown."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

lazy import genai_prices

from kgagent.errors import BadInput
from kgagent.messages import Usage

MILLION = 1_000_000
Price = str | Sequence[float]
_SOLD_BY = {"anthropic": r"claude-", "openai": r"gpt-[3-9]|o\d"}  # models that nobody can host themselves


@dataclass(frozen=True)
class GivenPrice:
    rates: tuple[float, float]

    @classmethod
    def parse(cls, price: Price) -> GivenPrice:
        try:
            prompt, completion = map(float, price.split(",") if isinstance(price, str) else price)
        except TypeError, ValueError:
            prompt = completion = math.nan
        if not (0 <= prompt < math.inf and 0 <= completion < math.inf):
            raise BadInput(
                f"The price {price!r} must be dollars per million tokens as INPUT,OUTPUT, such as 3,15."
            )
        return cls((prompt / MILLION, completion / MILLION))

    def cost(self, usage: Usage) -> float:
        return usage.prompt_tokens * self.rates[0] + usage.completion_tokens * self.rates[1]


@dataclass(frozen=True)
class ListedPrice:
    model: str
    url: str

    @property
    def rates(self) -> tuple[float, float] | None:
        """At the dearest tier, with every prompt token written to the cache if that costs more."""
        if not self._entry:
            return None
        plain, written = (self._priced(Usage(MILLION, MILLION, 0, tokens)) for tokens in (0, MILLION))
        dearest = max(plain.input_price, written.input_price)
        return float(dearest) / MILLION, float(plain.output_price) / MILLION

    def cost(self, usage: Usage) -> float | None:
        return float(self._priced(usage).total_price) if self._entry else None

    def _priced(self, usage: Usage) -> Any:
        provider, model = self._entry
        tokens = genai_prices.Usage(
            input_tokens=usage.prompt_tokens,
            output_tokens=usage.completion_tokens,
            cache_read_tokens=usage.cache_read_tokens,
            cache_write_tokens=usage.cache_write_tokens,
        )
        return model.calc_price(tokens, provider)

    @cached_property
    def _entry(self) -> Any:
        """The seller's own entry. A name alone proves little: an open model costs what its host charges."""
        probe = genai_prices.Usage(input_tokens=1000, output_tokens=1000)
        try:
            found = genai_prices.calc_price(probe, self.model, provider_api_url=self.url)
        except LookupError:
            # An unknown server is taken for a gateway only if the name is exactly a closed model's.
            seller = next((name for name, sold in _SOLD_BY.items() if re.match(sold, self.model)), None)
            if seller is None:
                return None
            try:
                found = genai_prices.calc_price(probe, self.model, provider_id=seller)
            except LookupError:
                return None
            if not re.fullmatch(re.escape(found.model.id) + r"(-[\d-]{8,10})?", self.model):
                return None
        return (found.provider, found.model) if found.total_price else None  # some entries list no price
