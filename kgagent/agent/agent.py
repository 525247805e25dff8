"""An agent: a system prompt, tools, a planner and a model, under a name that goals can choose."""

import json
import re
from collections.abc import AsyncIterator, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from kgagent.agent import scoping
from kgagent.agent.budget import require_price
from kgagent.agent.context import Context, context
from kgagent.agent.events import Event
from kgagent.agent.execution import Kit
from kgagent.agent.launch import DEFAULT_MAX_STEPS, Launch, checked_limits, checked_text, graphs, iris, launch
from kgagent.agent.planner import Planner, find_planner
from kgagent.agent.result import PlanResult
from kgagent.agent.session import Session
from kgagent.agent.streaming import astream, stream
from kgagent.agent.workspace import Workspace
from kgagent.capability import Capability
from kgagent.capability.decorator import build
from kgagent.capability.threads import off_loop
from kgagent.errors import BadInput, CapabilityError
from kgagent.history.catalogue import agent_version
from kgagent.history.declarations import agent_fields, declared_agents
from kgagent.history.rdf import Resource
from kgagent.history.records import Task
from kgagent.llm import LLMClient
from kgagent.terms import storable

#: The agents declared in Python, by name. Declaring a name again replaces it.
agents: dict[str, Agent] = {}


@dataclass(frozen=True)
class Agent:
    name: str
    system_prompt: str | None = None
    tools: Any = None  # as for `run`; other agents too
    planner: str | Planner = "react"
    llm: LLMClient | str | None = None  # a client or PROVIDER:NAME; None is the caller's or the settings'
    temperature: float | None = None
    max_output_tokens: int | None = None
    description: str | None = None  # what a supervisor is told of it
    register: bool = field(default=True, repr=False)

    def __post_init__(self) -> None:
        if not (
            self.max_output_tokens is None
            or (isinstance(self.max_output_tokens, int) and self.max_output_tokens > 0)
        ):
            raise BadInput(
                f"max_output_tokens must be a whole number above zero, not {self.max_output_tokens!r}."
            )
        if self.register:
            if not isinstance(self.name, str) or not self.name.strip():
                raise BadInput("An agent needs a name.")
            agents[self.name] = self

    @classmethod
    def anonymous(cls, planner: str | Planner) -> Agent:
        return cls("", planner=planner, register=False)

    def run(self, goal: str, **options: Any) -> PlanResult:
        """Work on `goal` until the run ends or waits. See `prepare` for the options."""
        return self.prepare(goal, **options).go()

    async def arun(self, goal: str, **options: Any) -> PlanResult:
        """`run` on a thread of its own. Async capabilities run on the caller's loop."""
        ready = await off_loop(lambda: self.prepare(goal, **options))
        try:
            return await off_loop(ready.go)
        finally:
            ready.cancel()  # does nothing unless the caller's task was cancelled

    def stream(self, goal: str, **options: Any) -> Iterator[Event]:
        """The run's events as they happen. Leaving the loop early cancels the run."""
        return stream(self.prepare(goal, **options))

    def astream(self, goal: str, **options: Any) -> AsyncIterator[Event]:
        return astream(lambda: self.prepare(goal, **options))

    def prepare(
        self,
        goal: str,
        *,
        ctx: Context | None = None,
        max_steps: int | None = None,
        max_tokens: int | None = None,
        max_cost_usd: float | None = None,
        max_wall_time_s: float | None = None,
        about: str | Iterable[str] | None = None,
        source_graphs: str | Iterable[str] | None = None,
        target_graph: str | None = None,
        review: bool = False,
        **equipment: Any,
    ) -> Launch:
        """Check a run's options; the rest of them are those of `equip`."""
        ctx = context(ctx)
        above = ctx.position and ctx.position.execution
        if max_steps is None and not above:
            max_steps = DEFAULT_MAX_STEPS
        limits = {"max_steps": max_steps, "max_tokens": max_tokens, "max_cost_usd": max_cost_usd}
        task = Task(
            storable(checked_text(goal)),
            limits=checked_limits(limits | {"max_wall_time_s": max_wall_time_s}),
            about=iris(about),
            source_graphs=graphs(source_graphs),
            target_graph=next(iter(graphs(target_graph)), above.task.target_graph if above else None),
            review=review,
        )
        task, kit = self.equip(ctx.workspace, task, **equipment)
        if kit.llm is None:
            kit = replace(kit, llm=above.kit.llm if above else ctx.workspace.models(None))
        if kit.llm and max_cost_usd is not None:
            require_price(kit.llm)
        return launch(ctx, task, kit)

    def equip(
        self,
        workspace: Workspace,
        task: Task,
        *,
        llm: LLMClient | str | None = None,
        session: Session | str | None = None,
        temperature: float | None = None,
        tools: Any = None,
        tool_filter: scoping.ToolFilter = None,
        agents: Iterable[Agent | str] | None = None,
        **options: Any,
    ) -> tuple[Task, Kit]:
        """Fill in what this agent brings to a task. `options` are the planner's own."""
        planner = find_planner(self.planner)
        planner.check(options, _RUN_OPTIONS)
        offered = self.offer(workspace, task, tools, tool_filter, agents)
        temperature = self.temperature if temperature is None else temperature
        if not (temperature is None or (isinstance(temperature, int | float) and 0 <= temperature <= 100)):
            raise BadInput(f"temperature must be a number that is not negative, not {temperature!r}.")
        if isinstance(session, str):
            session = Session(iri=session)
        plain = {name: value for name, value in options.items() if _is_json(value)}
        task = replace(
            task,
            planner=planner.name,
            agent=self.name or None,
            system_prompt=self.system_prompt,
            tools=tuple(one.tool for one in offered.values()),
            temperature=temperature,
            max_output_tokens=self.max_output_tokens,
            options=plain,
            unstored=tuple(name for name in options if name not in plain),
        )
        if self.name:
            self.describe_in(workspace)
        model = llm or self.llm
        client = workspace.models(model) if isinstance(model, str) else model
        return task, Kit(planner.function, client, offered, options, session)

    def describe_in(self, workspace: Workspace) -> None:
        planner = self.planner if isinstance(self.planner, str) else self.planner.name
        workspace.catalogue.ensure(*agent_version(self.name, self._purpose, planner, self.system_prompt))

    def as_tool(self) -> Capability:
        """A capability that hands a task to this agent, as a child run under the caller's budget."""

        def delegate(ctx: Context, task: str) -> str | None:
            result = self.run(task, ctx=ctx)
            if result.stopped != "goal_achieved":
                so_far = f" Its answer so far: {result.answer}" if result.answer else ""
                raise CapabilityError(
                    f"{self.name} did not finish ({result.error or result.stopped}).{so_far}"
                )
            return result.answer

        # Its run is durable, so entering it again goes on with that run rather than doing anything twice.
        made = build(delegate, _tool_id(self.name), self._purpose, _TASK_SCHEMA, idempotent=True, attempts=1)
        return replace(made, timeout_s=None, offered="on_request")

    @property
    def _purpose(self) -> str:
        brief = self.description or (self.system_prompt or "")[:300]
        return f"Hand a task to the agent {self.name}. {brief}".strip()

    def offer(
        self,
        workspace: Workspace,
        task: Task,
        tools: Any = None,
        tool_filter: scoping.ToolFilter = None,
        team: Any = None,
    ) -> dict[str, Capability]:
        """The capabilities for one run: `tools` or else this agent's own, and the agents of `team`."""
        tools, team = _listed(self.tools if tools is None else tools), _listed(team)
        if team is None and tools is None and find_planner(self.planner).delegates:
            team = [name for name in agent_names(workspace) if name != self.name]
            if not team:
                raise BadInput("A supervisor needs agents to delegate to; declare some, or pass agents=.")
        named: list[Any] = []
        if team is not None or not (tools is None or isinstance(tools, int)):
            named = list(tools or ())
            named += [find_agent(workspace, one) if isinstance(one, str) else one for one in team or ()]
            tools = [one.as_tool() if isinstance(one, Agent) else one for one in named]
        known = capabilities_with_agents(workspace, named)
        return scoping.select(known, tools, tool_filter, has_target=task.target_graph is not None)


def _listed(given: Any) -> Any:
    return [given] if isinstance(given, str | Agent | Capability) or callable(given) else given


def _is_json(value: Any) -> bool:
    try:
        return json.dumps(value, allow_nan=False) is not None
    except TypeError, ValueError:
        return False


_RUN_OPTIONS = [*(Agent.prepare.__kwdefaults__ or ()), *(Agent.equip.__kwdefaults__ or ())]
_TASK_SCHEMA = {
    "type": "object",
    "properties": {"task": {"type": "string", "description": "What to do, in full: it sees nothing else."}},
    "required": ["task"],
    "additionalProperties": False,
}


def _tool_id(name: str) -> str:
    return "agent." + re.sub(r"[^\w.-]", "_", name)[:100]


def capabilities_with_agents(workspace: Workspace, ids: list[Any]) -> dict[str, Capability]:
    """The workspace's capabilities, and the agents that `ids` name as tools."""
    wanted = {one for one in ids if isinstance(one, str) and one.startswith("agent.")}
    names = [name for name in agent_names(workspace) if _tool_id(name) in wanted] if wanted else []
    return workspace.capabilities() | {
        _tool_id(name): find_agent(workspace, name).as_tool() for name in names
    }


def agent_names(workspace: Workspace) -> list[str]:
    return list({**_declared(workspace), **agents})


def find_agent(workspace: Workspace, name: str) -> Agent:
    """Python's declarations win over the capabilities folder's Turtle, and that over the graph's."""
    if name in agents:
        return agents[name]
    if declaration := _declared(workspace).get(name):
        return Agent(name, register=False, **agent_fields(declaration))
    raise BadInput(
        f"There is no agent {name!r}; {scoping.suggestion(name, agent_names(workspace), 'agents')}"
    )


def _declared(workspace: Workspace) -> dict[str, Resource]:
    return declared_agents(workspace.store) | declared_agents(workspace.declarations)
