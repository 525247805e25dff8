"""Which capabilities a run is offered."""

import difflib
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from kgagent.capability import Capability, from_function, registry
from kgagent.errors import BadInput

Tools = int | str | Iterable[str | Capability | Callable[..., Any]] | None
ToolFilter = str | Iterable[str] | Callable[[Mapping[str, str]], Any] | None


def select(
    known: Mapping[str, Capability], tools: Tools, tool_filter: ToolFilter, *, has_target: bool
) -> dict[str, Capability]:
    """`tools` is ids or functions, or N for the newest N of the user's; None is the usual set."""
    if tools is None or isinstance(tools, int):
        usual = ("always", "with_target") if has_target else ("always",)
        chosen = [one for one in known.values() if one.offered in usual]
    else:
        chosen = [_resolve(known, tool) for tool in ([tools] if isinstance(tools, str) else tools)]
    if tool_filter is not None:
        keep = tool_filter if callable(tool_filter) else _by_keywords(tool_filter)
        chosen = [one for one in chosen if keep({"id": one.id, "description": one.description})]
    if isinstance(tools, int):
        if tools < 0:
            raise BadInput(f"tools={tools} is not a number of tools; give 0 or more.")
        chosen = [one for one in chosen if one.id in registry][-tools:] if tools else []
    offered = {one.id: one for one in chosen}
    for one in chosen:
        if offered[one.id] is not one:
            raise BadInput(f"Two different tools are called {one.id!r}; give one of them another id.")
        if one.offered == "with_target" and not has_target:
            raise BadInput(f"The tool {one.id} changes the graph, so the goal needs a target graph.")
    return offered


def _resolve(known: Mapping[str, Capability], tool: Any) -> Capability:
    if isinstance(tool, Capability):
        return tool
    if callable(tool):
        return from_function(tool)
    if tool in known:
        return known[tool]
    raise BadInput(f"There is no capability {tool!r}; {suggestion(str(tool), known, 'capabilities')}")


def suggestion(name: str, names: Iterable[str], plural: str) -> str:
    known = list(names)
    if near := difflib.get_close_matches(name, known, n=1):
        return f"did you mean {near[0]!r}?"
    return f"the {plural} are {', '.join(known[:30])}." if known else f"there are no {plural}."


def _by_keywords(keywords: str | Iterable[str]) -> Callable[[Mapping[str, str]], bool]:
    words = re.split(r"[\s,]+", keywords) if isinstance(keywords, str) else keywords
    wanted = [word.casefold() for word in words if word]
    return lambda tool: any(word in f"{tool['id']} {tool['description']}".casefold() for word in wanted)
