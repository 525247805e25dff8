"""Plans as data: reading one from a model's text, checking it, and filling in earlier steps' outputs."""

import json
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from typing import Any

from kgagent.agent.planners.structured import json_in
from kgagent.errors import BadInput
from kgagent.history.records import PlanStep

_REFERENCE = re.compile(r"\{\{ ?(\w(?:[\w -]*\w)?)((?:\.\w(?:[\w -]*\w)?)*) ?\}\}")


def parse(text: str) -> list[PlanStep]:
    for value in json_in(text):
        steps = value.get("steps", value.get("plan")) if isinstance(value, dict) else value
        if (
            isinstance(steps, list)
            and all(isinstance(step, dict) for step in steps)
            and (steps or steps is not value)
        ):
            return [_step(step, n) for n, step in enumerate(steps, 1)]
    raise BadInput('The reply holds no JSON plan of the form {"steps": [...]}.')


def _step(given: Mapping[str, Any], n: int) -> PlanStep:
    after = given.get("after") or ()
    return PlanStep(
        str(given.get("id", f"s{n}")),
        str(given.get("action") or given.get("tool") or ""),
        json.dumps(given.get("action_input", given.get("input")) or {}, ensure_ascii=False),
        tuple(map(str, after if isinstance(after, list | tuple) else [after])),
        str(given.get("description") or ""),
    )


def checked(steps: Sequence[PlanStep], tools: Collection[str], done: Collection[str] = ()) -> list[PlanStep]:
    """The steps, each after those whose outputs it uses. `done` names the steps of earlier plans."""
    names = {step.name for step in steps}
    complete = []
    for step in steps:
        if step.tool not in tools:
            raise BadInput(
                f"Step {step.name} uses {step.tool!r}, but the tools are: {', '.join(tools) or 'none'}."
            )
        try:
            json.loads(step.input)
        except (ValueError, RecursionError) as error:
            raise BadInput(f"The input of step {step.name} is not JSON: {error}.") from None
        after = {*step.after, *(match[1] for match in _REFERENCE.finditer(step.input))}
        if unknown := sorted(after - names - set(done)):
            raise BadInput(f"Step {step.name} needs {unknown[0]!r}, which is no step of the plan.")
        complete.append(replace(step, after=tuple(sorted(after & names))))
    try:
        TopologicalSorter({step.name: step.after for step in complete}).prepare()
    except CycleError as error:
        raise BadInput(f"The plan's steps wait for each other: {' -> '.join(error.args[1])}.") from None
    return complete


def arguments(step: PlanStep, output_of: Callable[[str], Any]) -> str:
    """The step's input, with each {{name.path}} filled in. One that is a whole string keeps its type."""

    def look_up(match: re.Match[str]) -> Any:
        value = output_of(match[1])
        for part in match[2].split(".")[1:]:
            try:
                value = value[int(part)] if isinstance(value, list) else value[part]
            except LookupError, TypeError, ValueError:
                raise BadInput(
                    f"Step {step.name} needs {match[0]}, but that output has no {part!r}."
                ) from None
        return value

    def as_text(match: re.Match[str]) -> str:
        value = look_up(match)
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

    def fill(value: Any) -> Any:
        if isinstance(value, str):
            whole = _REFERENCE.fullmatch(value)
            return look_up(whole) if whole else _REFERENCE.sub(as_text, value)
        if isinstance(value, dict):
            return {key: fill(one) for key, one in value.items()}
        return [fill(one) for one in value] if isinstance(value, list) else value

    return json.dumps(fill(json.loads(step.input)), ensure_ascii=False)
