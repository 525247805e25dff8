"""Limits on steps, tokens, cost and time. A budget's spending also counts against every budget above it."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from operator import attrgetter

from kgagent.agent.halts import Cancel, Halt, Stop
from kgagent.capability.threads import POLL_S
from kgagent.errors import BadInput
from kgagent.history.records import Limits
from kgagent.llm import LLMClient
from kgagent.messages import Reply, Request

_settled = threading.Condition()  # guards every budget's sums, and wakes calls that wait for room
_size = attrgetter("estimated_tokens")
_ROUNDING_USD = 1e-9


@dataclass
class Spent:
    steps: int = 0
    tokens: int = 0
    cost_usd: float = 0.0

    def add(self, tokens: int, cost_usd: float | None) -> None:
        self.tokens += tokens
        self.cost_usd += cost_usd or 0.0


def require_price(llm: LLMClient) -> None:
    if llm.rates is None:
        raise BadInput(
            f"A cost limit needs a price, and none is known for {llm.model}; give the client "
            "price=(INPUT, OUTPUT) or use the setting model_price, in dollars per million tokens."
        )


class Budget:
    is_servers = False

    def __init__(self, limits: Limits, parent: Budget | None = None, spent: Spent | None = None) -> None:
        self.limits = limits  # may be replaced while the run is live
        self.spent = spent or Spent()
        self.chain: tuple[Budget, ...] = (self, *(parent.chain if parent else ()))
        self.halt: Halt | None = None  # set from outside: raised at once
        self.halt_after_step: Halt | None = None  # raised before the next step begins
        self.needs_price = limits.max_cost_usd is not None  # a default limit does not
        self.is_orphan: Callable[[], bool] = bool  # for a child run: whether nobody waits for it any more
        self.goal: str | None = None  # whose triples steer it
        self.steering = threading.Lock()
        self.paused_by: object = None  # the client, or its name, that the run waits for
        self.replies = 0
        self._held = Spent()  # the most that the calls in flight can spend
        self._began = time.monotonic()

    @property
    def elapsed_s(self) -> float:
        return time.monotonic() - self._began

    def start_clock(self, already_s: float) -> None:
        self._began = time.monotonic() - already_s

    def seconds_left(self) -> float:
        timed = (
            one.limits.max_wall_time_s - one.elapsed_s for one in self.chain if one.limits.max_wall_time_s
        )
        return min(timed, default=math.inf)

    def check_halt(self) -> None:
        for one in reversed(self.chain):
            if one.halt:
                raise one.halt

    def check(self) -> None:
        """Raise if even the step under way must be given up."""
        self.check_halt()
        for one in reversed(self.chain):
            if one.limits.max_wall_time_s is not None and one.elapsed_s >= one.limits.max_wall_time_s:
                raise one.exhausted("MaxWallTime")
            if one.is_orphan():
                raise Cancel("The call that started it has timed out or returned.", one)

    def begin(self, *, counts: bool) -> None:
        """Raise unless a call may begin. One that `counts` is a step."""
        self.check()
        with _settled:
            for one in reversed(self.chain):
                if one.halt_after_step:
                    raise one.halt_after_step
                if counts and one.limits.max_steps is not None and one.spent.steps >= one.limits.max_steps:
                    raise one.exhausted("MaxSteps")
            for one in self.chain:
                one.spent.steps += counts

    @contextmanager
    def reserve(self, llm: LLMClient, request: Request) -> Iterator[int]:
        """Gives the output tokens that the call can afford, and holds its worst case until it is over."""
        self.begin(counts=True)
        bound = [one for one in reversed(self.chain) if one.binds(llm)]
        if not bound:
            yield request.max_tokens
            return
        prompt = sum(map(_size, request.messages)) + sum(map(_size, request.tools or ()))
        input_rate, output_rate = llm.rates or (0, 0)
        with _settled:
            while True:
                room, limit, tightest = min(
                    (one._room(llm, prompt) for one in bound), key=lambda found: found[0]
                )
                if room >= request.max_tokens or not tightest._held.tokens:
                    break
                _settled.wait(POLL_S)  # calls in flight usually spend far less than they hold
                self.check()
            if room < 1:
                raise tightest.exhausted(limit)
            output = int(min(room, request.max_tokens))
            tokens, cost = prompt + output, prompt * input_rate + output * output_rate
            for one in bound:
                one._held.add(tokens, cost)
        try:
            yield output
        finally:
            with _settled:
                for one in bound:
                    one._held.add(-tokens, -cost)
                _settled.notify_all()

    def charge(self, reply: Reply) -> None:
        for one in self.chain:
            one.replies += 1
            one.add_spending(one.tokens_in(reply), reply.cost_usd)
            one.charged(reply)

    def add_spending(self, tokens: int, cost_usd: float | None) -> None:
        with _settled:
            self.spent.add(tokens, cost_usd)

    def charged(self, reply: Reply) -> None:
        """For a budget that must tell others."""

    def binds(self, llm: LLMClient) -> bool:
        """Whether this budget limits the tokens or cost of a call to `llm`."""
        if self.needs_price:
            require_price(llm)
        return self.token_limit(llm) is not None or self.limits.max_cost_usd is not None

    def token_limit(self, llm: LLMClient) -> int | None:
        return self.limits.max_tokens

    def tokens_in(self, reply: Reply) -> int:
        return reply.usage.total_tokens

    def exhausted(self, limit: str) -> Halt:
        stop = Stop(limit, self)
        stop.limits = self.limits
        return stop

    def _room(self, llm: LLMClient, prompt: int) -> tuple[float, str, Budget]:
        """How many output tokens fit after `prompt`, and under which limit."""
        by_tokens = by_cost = math.inf
        if (max_tokens := self.token_limit(llm)) is not None:
            by_tokens = max_tokens - self.spent.tokens - self._held.tokens - prompt
        if self.limits.max_cost_usd is not None and llm.rates:
            left = (
                self.limits.max_cost_usd - self.spent.cost_usd - self._held.cost_usd - prompt * llm.rates[0]
            )
            is_free = not (any(llm.rates) or self.spent.cost_usd)
            if left < _ROUNDING_USD and not is_free:
                by_cost = 0
            elif llm.rates[1]:
                by_cost = left / llm.rates[1]
        return (by_cost, "MaxCost", self) if by_cost <= by_tokens else (by_tokens, "MaxTokens", self)
