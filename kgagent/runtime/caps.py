"""Budgets that many goals share. When one is spent, its goals wait rather than stop."""

import threading
import uuid
from collections.abc import Callable

from kgagent.agent.budget import Budget, Spent
from kgagent.agent.halts import Halt, Pause
from kgagent.errors import BadInput
from kgagent.history import goals, spending
from kgagent.history.rdf import now
from kgagent.history.records import Limits
from kgagent.llm import LLMClient
from kgagent.messages import Reply
from kgagent.runtime.goals import own_limits
from kgagent.runtime.settings import Settings
from kgagent.store.base import Store

GRACE_S = 10  # for the steps under way when the process stops


class Cap(Budget):
    """If workers share it, each publishes what it spends and reads the others' figures before a call."""

    def __init__(self, store: Store, limits: Limits, parent: Cap | None, *, is_shared: bool) -> None:
        super().__init__(limits, parent)
        self.needs_price = False
        self._store, self._worker = store, uuid.uuid4().hex if is_shared else None
        self._lock = threading.Lock()

    def start(self, name: str, so_far: Callable[[], tuple[float, int]]) -> None:
        self._name, self._own = name, Spent()
        self._others = self._tallies()  # before `so_far`, so that a call in between counts twice, not never
        usd, tokens = so_far()
        self.spent = Spent(0, tokens, usd)

    def binds(self, llm: LLMClient) -> bool:
        if (is_bound := super().binds(llm)) and self._worker:
            with self._lock:
                before, self._others = self._others, self._tallies()
                self.add_spending(self._others[1] - before[1], self._others[0] - before[0])
        return is_bound

    def charged(self, reply: Reply) -> None:
        if self._worker:
            with self._lock:
                self._own.add(self.tokens_in(reply), reply.cost_usd)
                self._store.commit(
                    spending.tally(self._name, self._worker, self._own.cost_usd, self._own.tokens)
                )

    def _tallies(self) -> tuple[float, int]:
        return spending.tallies(self._store, self._name, self._worker) if self._worker else (0.0, 0)


class DailyCap(Cap):
    """Above every goal, since one update can create a million. Only unpriced tokens count as tokens."""

    is_servers = True

    def __init__(self, store: Store, settings: Settings, *, is_shared: bool) -> None:
        limits = Limits(None, settings.daily_tokens, settings.daily_cost_usd)
        super().__init__(store, limits, None, is_shared=is_shared)
        self._start_day()

    def binds(self, llm: LLMClient) -> bool:
        if now().date() != self._day:
            self._start_day()
        return super().binds(llm)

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

    def _start_day(self) -> None:
        self._day = now().date()
        self.start(str(self._day), lambda: spending.spent_on_day(self._store, self._day))


class BatchCap(Cap):
    def __init__(self, store: Store, iri: str, daily: DailyCap, *, is_shared: bool) -> None:
        super().__init__(store, Limits(), daily, is_shared=is_shared)
        self.start(str(iri), lambda: spending.spent_in_batch(store, iri))

    def refresh(self) -> None:
        """Take the limits that the user's graphs now give the batch."""
        try:
            limits = own_limits(goals.read(self._store, self._name))
            if limits.max_steps is not None or limits.max_wall_time_s is not None:
                raise BadInput("it takes trails:maxCostUsd and trails:maxTokens; put others on its goals.")
        except BadInput as error:
            raise Pause(f"The batch <{self._name}> has a wrong limit: {error}", self) from None
        self.limits, self.needs_price = limits, limits.max_cost_usd is not None

    def exhausted(self, limit: str) -> Halt:
        name = "maxCostUsd" if limit == "MaxCost" else "maxTokens"
        return Pause(f"The batch <{self._name}> has spent its trails:{name}; raise that to go on.", self)


class Caps:
    def __init__(self, store: Store, settings: Settings, *, is_shared: bool = False) -> None:
        self._store, self._is_shared = store, is_shared
        self._batches: dict[str, BatchCap] = {}
        self._lock = threading.Lock()
        self.daily = DailyCap(store, settings, is_shared=is_shared)

    def above(self, batch: str | None) -> Cap:
        """The budget directly above a goal in `batch`."""
        if batch is None:
            return self.daily
        with self._lock:
            if batch not in self._batches:
                self._batches[batch] = BatchCap(self._store, batch, self.daily, is_shared=self._is_shared)
            return self._batches[batch]

    def wind_down(self, are_all_at_rest: Callable[[float], bool]) -> None:
        """Pause every run, once its step is done or else after a while. The argument takes a time-out."""
        self.daily.halt_after_step = pause = Pause("Its process stopped; the run goes on in the next one.")
        if not are_all_at_rest(GRACE_S):
            self.daily.halt = pause
            are_all_at_rest(GRACE_S)
