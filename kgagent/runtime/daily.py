"""The cap on what all goals together spend in a UTC day, since one update can create a million of them."""

from kgagent.agent.budget import Budget, Spent
from kgagent.agent.halts import Halt, Pause
from kgagent.history.goals import spent_on_day
from kgagent.history.rdf import now
from kgagent.history.records import Limits
from kgagent.llm import LLMClient
from kgagent.messages import Reply
from kgagent.runtime.settings import Settings
from kgagent.store.base import Store


class DailyCap(Budget):
    """The budget above every goal's. Its token limit counts only calls whose price is unknown."""

    is_servers = True

    def __init__(self, store: Store, settings: Settings) -> None:
        self._day = now().date()
        usd, tokens = spent_on_day(store, self._day)
        super().__init__(
            Limits(None, settings.daily_tokens, settings.daily_cost_usd), spent=Spent(0, tokens, usd)
        )
        self.needs_price = False

    def binds(self, llm: LLMClient) -> bool:
        if (today := now().date()) != self._day:
            self._day, self.spent = today, Spent()
        return True

    def token_limit(self, llm: LLMClient) -> int | None:
        return None if llm.rates else self.limits.max_tokens

    def tokens_in(self, reply: Reply) -> int:
        return reply.usage.total_tokens if reply.cost_usd is None else 0

    def exhausted(self, limit: str) -> Halt:
        if limit == "MaxCost":
            cap, setting = f"${self.limits.max_cost_usd:g}", "daily_cost_usd"
        else:
            cap, setting = f"{self.limits.max_tokens:,} tokens", "daily_tokens"
        return Pause(
            f"The daily spending cap of {cap} is reached; goals go on at 00:00 UTC, or raise {setting}."
        )
