"""Where a call is recorded when its caller does not say: in the run around it, else the innermost store."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, Protocol

from kgagent.messages import Reply, Request


class Recorder(Protocol):
    """A `ctx`, as the layers below the agents see it."""

    def record_completion(self, llm: Any, request: Request) -> Reply: ...


#: The `ctx` of the planner or capability that is running.
running: ContextVar[Recorder | None] = ContextVar("kgagent.running", default=None)

# The package's top level supplies these two, since they need the layers above their callers.
outermost: Callable[[], Recorder]  # a `ctx` on the innermost open store
in_memory: Callable[[], Any]  # a new workspace, for when no store is open


def recorder(ctx: Recorder | None = None) -> Recorder:
    return ctx or running.get() or outermost()  # noqa: F821
