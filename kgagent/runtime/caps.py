"""Budgets that many goals share. When one is spent, its goals wait rather than stop."""

import threading

from kgagent.agent.budget import Budget, Spent
from kgagent.agent.halts import Halt, Pause
from kgagent.errors import BadInput
from kgagent.history import goals
from kgagent.history.rdf import now
from kgagent.history.records import Limits
from kgagent.history.spending import spent_in_batch, spent_on_day
from kgagent.llm import LLMClient
from kgagent.messages import Reply
from kgagent.runtime.goals import own_limits
from kgagent.runtime.settings import Settings
from kgagent.store.base import Store


class DailyCap(Budget):
    """Above every goal, since one update can create a million. Only unpriced tokens count as tokens."""

    is_servers = True

    def __init__(self, store: Store, settings: Settings) -> None:
        self._day = now().date()
        usd, tokens = spent_on_day(store, self._day)
        limits = Limits(None, settings.daily_tokens, settings.daily_cost_usd)
        super().__init__(limits, spent=Spent(0, tokens, usd))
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


class BatchCap(Budget):
    def __init__(self, store: Store, iri: str, daily: DailyCap) -> None:
        usd, tokens = spent_in_batch(store, iri)
        super().__init__(Limits(), daily, Spent(0, tokens, usd))
        self._store, self._iri = store, iri

    def refresh(self) -> None:
        """Take the limits that the user's graphs now give the batch."""
        limits = own_limits(goals.read(self._store, self._iri))
        if limits.max_steps is not None or limits.max_wall_time_s is not None:
            raise BadInput("it takes trails:maxCostUsd and trails:maxTokens; put other limits on its goals.")
        self.limits, self.needs_price = limits, limits.max_cost_usd is not None

    def exhausted(self, limit: str) -> Halt:
        name = "maxCostUsd" if limit == "MaxCost" else "maxTokens"
        return Pause(f"The batch <{self._iri}> has spent its trails:{name}; raise that to go on.", self)


class Caps:
    def __init__(self, store: Store, settings: Settings) -> None:
        self._store = store
        self._batches: dict[str, BatchCap] = {}
        self._lock = threading.Lock()
        self.daily = DailyCap(store, settings)

    def above(self, batch: str | None) -> DailyCap | BatchCap:
        """The budget directly above a goal in `batch`."""
        if batch is None:
            return self.daily
        with self._lock:
            if batch not in self._batches:
                self._batches[batch] = BatchCap(self._store, batch, self.daily)
            return self._batches[batch]
