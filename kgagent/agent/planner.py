"""Planners by name. A planner is a deterministic function of a `Run` that returns the answer."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from kgagent.agent.scoping import suggestion
from kgagent.capability.base import parameters_of
from kgagent.errors import BadInput
lazy from kgagent.agent.agent import Agent
lazy from kgagent.agent.result import PlanResult


@dataclass(frozen=True)
class Planner:
    name: str
    function: Callable[..., Any]
    delegates: bool = False  # whether its usual tools are the agents

    def run(self, goal: str, **options: Any) -> PlanResult:
        """Work on `goal` until the run ends or waits. The options are those of `Agent.run`."""
        return Agent.anonymous(self).run(goal, **options)

    async def arun(self, goal: str, **options: Any) -> PlanResult:
        return await Agent.anonymous(self).arun(goal, **options)

    def __call__(self, run: Any, **options: Any) -> Any:
        """Use it as a part of another planner."""
        return self.function(run, **options)

    @cached_property
    def _parameters(self) -> list[inspect.Parameter]:
        return list(parameters_of(self.function).values())[1:]

    def check(self, options: Mapping[str, Any], others: Iterable[str] = ()) -> None:
        names = [parameter.name for parameter in self._parameters]
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in self._parameters):
            for name in options.keys() - names:
                fix = suggestion(name, [*names, *others], "options")
                raise BadInput(f"{name!r} is no option of a run or of the planner {self.name}; {fix}")


planners: dict[str, Planner] = {}


def planner(name: str, *, delegates: bool = False) -> Callable[[Callable[..., Any]], Planner]:
    """Register `function(run, **options)`, so that goals and agents can name it."""
    if not isinstance(name, str):
        raise BadInput('A planner needs a name, as in @kgagent.planner("mine").')

    def register(function: Callable[..., Any]) -> Planner:
        if inspect.iscoroutinefunction(function):
            raise BadInput(
                f"The planner {name} is async; write it as a plain function and call it with arun."
            )
        planners[name] = Planner(name, function, delegates)
        return planners[name]

    return register


def find_planner(name: str | Planner) -> Planner:
    if isinstance(name, Planner):
        return name
    if name not in planners:
        raise BadInput(f"There is no planner {name!r}; {suggestion(str(name), planners, 'planners')}")
    return planners[name]
