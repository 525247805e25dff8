"""What one caller is offered through MCP, and what becomes of a call."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from kgagent.agent.scoping import suggestion
from kgagent.agent.single import invoke
from kgagent.capability import Capability, output, registry
from kgagent.errors import ApprovalNeeded, BadInput, NotFound, Refused
from kgagent.llm.conversation import wire_names
from kgagent.messages import Request
from kgagent.server.mcp.runs import Runs, run_tools

_TARGET = {"type": "string", "description": 'The IRI of the graph that this call may change, or "default".'}


@dataclass(frozen=True)
class Outcome:
    value: Any
    has_run: bool = True
    meta: dict[str, str] | None = None


class Tools:
    def __init__(self, runs: Runs) -> None:
        self._runs, self._caller, self._workspace = runs, runs.caller, runs.kg.workspace

    def listing(self) -> list[dict[str, Any]]:
        """Each tool as the protocol describes it."""
        declared = self._workspace.declared.capabilities()
        return [
            {
                "name": name,
                "title": one.id,
                "description": one.description + ("\n\nA person must approve each call." * one.approval),
                "inputSchema": _schema(one),
                "annotations": _annotations(one, is_declared=declared.get(one.id) is one),
            }
            for name, one in self._by_name().items()
            if self._is_offered(one)
        ]

    def call(self, name: str, given: Mapping[str, Any]) -> Outcome:
        """`name` may also be a capability's id."""
        tools = self._by_name()
        found = tools.get(name) or {one.id: one for one in tools.values()}.get(name)
        if found is None:
            offered = [name for name, one in tools.items() if self._is_offered(one)]
            raise NotFound(f"There is no tool {name[:200]!r}; {suggestion(name[:200], offered, 'tools')}")
        self._check(found)
        if found.id in run_tools():
            return Outcome(found.function(self._runs, found.arguments(output.to_json(given))))
        arguments, parameter = dict(given), _target_parameter(found)
        target = arguments.pop(parameter, None) if parameter else None
        if not (isinstance(target, str) and target) and (target or _writes(found)):
            raise BadInput(f'{name} needs {parameter}: the IRI of the graph to change, or "default".')
        ctx = self._runs.kg.context(self._caller.principal)
        try:
            envelope = invoke(found.id, arguments, target_graph=target or None, ctx=ctx)
        except ApprovalNeeded as waiting:
            return Outcome(self._runs.report(self._runs.own(waiting.run)), has_run=False)
        return Outcome(
            envelope.result, meta={"kgagent/run": envelope.run, "kgagent/invocation": envelope.iri}
        )

    def _by_name(self) -> dict[str, Capability]:
        """MCP allows dots in names, but clients hand the names on to models' APIs, which do not."""
        known = self._workspace.capabilities() | run_tools()
        names = wire_names(Request((), tools=tuple(one.tool for one in known.values())))
        return {names[id]: one for id, one in known.items()}

    def _check(self, one: Capability) -> None:
        if not _is_built_in(one) or _writes(one):
            self._caller.must_write()
        if one.id.startswith("history."):
            self._caller.must_see_history()

    def _is_offered(self, one: Capability) -> bool:
        try:
            self._check(one)
        except Refused:
            return False
        return True


def _is_built_in(one: Capability) -> bool:
    return one.id.startswith(("kg.", "history."))  # namespaces that users cannot declare in


def _writes(one: Capability) -> bool:
    return one.offered == "with_target"


def _target_parameter(one: Capability) -> str | None:
    """Any Python capability may write, through its `ctx`."""
    if not _writes(one) and one.id not in registry:
        return None
    name = "target_graph"
    while name in one.schema.get("properties", {}):
        name = f"kg_{name}"
    return name


def _schema(one: Capability) -> dict[str, Any]:
    schema = dict(one.schema)
    if parameter := _target_parameter(one):
        schema["properties"] = {**schema.get("properties", {}), parameter: _TARGET}
        if _writes(one):
            schema["required"] = [*schema.get("required", ()), parameter]
    return schema


def _annotations(one: Capability, *, is_declared: bool) -> dict[str, bool]:
    """What a Python function does cannot be known, so it is said to be able to do anything."""
    only_reads = (_is_built_in(one) or is_declared) and not _writes(one)
    only_adds = is_declared or one.id == "kg.add"
    return {
        "readOnlyHint": only_reads,
        "idempotentHint": one.idempotent,
        "destructiveHint": not (only_reads or only_adds),
    }
