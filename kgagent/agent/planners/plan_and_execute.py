"""Plan-and-Execute: one model call makes a plan, which runs with no model between its steps."""

import json
from graphlib import TopologicalSorter
from typing import Any

from kgagent.agent.conversation import cut
from kgagent.agent.planner import planner
from kgagent.agent.planners import plans
from kgagent.agent.planners.react import act
from kgagent.agent.run import Run
from kgagent.errors import BadInput, CapabilityError
from kgagent.history.records import Invocation, PlanStep
from kgagent.messages import CHARS_PER_TOKEN, Message, ToolCall

INSTRUCTIONS = """\
Make a short plan of tool calls that reaches the user's goal. Reply with JSON only:
{"steps": [{"id": "s1", "description": "why", "action": "a tool's id", "action_input": {...}, "after": []}]}
In an input, "{{s1}}" is the output of step s1, and "{{s1.rows.0.name}}" a part of it. Steps run side by \
side unless one uses another's output or lists it under "after". The tools:"""
REPLAN = "Make a new plan, with new ids, for what is left. The outputs of finished steps can still be used."
ANSWER = "The plan has run. Now give the answer to the goal in plain text, from these results."

Done = dict[str, Invocation]


@planner("plan_and_execute")
def plan_and_execute(run: Run, max_replans: int = 3) -> Any:
    tools = [tool.id for tool in run.tools]
    done: Done = {}
    if run.task.plan:
        return _follow(run, plans.checked(run.task.plan, tools), done)
    catalogue = (f"{tool.id}: {tool.description} Input: {json.dumps(tool.schema)}" for tool in run.tools)
    talk = run.conversation("\n".join([INSTRUCTIONS, *catalogue]))
    if not isinstance(max_replans, int) or max_replans < 0:
        raise BadInput("max_replans must be a whole number that is not negative.")
    for _ in range(max_replans + 1):
        reply = run.complete(talk)
        results: list[tuple[str, Invocation]] = []
        try:
            _execute(run, plans.checked(plans.parse(reply.text), tools, done), done, results)
        except (BadInput, CapabilityError) as failure:
            talk.add(
                reply.message, Message("user", f"{_report(run, results)}The plan failed: {failure}\n{REPLAN}")
            )
            continue
        talk.add(reply.message, Message("user", _report(run, results) + ANSWER))
        return act(run, talk, ()).text
    return run.stop("MaxReplans")


def _follow(run: Run, steps: list[PlanStep], done: Done) -> Any:
    """The user's own plan. Its answer is the output of the step that no other waits for, or of each."""
    _execute(run, steps, done, [])
    awaited = {name for step in steps for name in step.after}
    last = {step.name: done[step.name].result for step in steps if step.name not in awaited}
    return last if len(last) > 1 else last.popitem()[1]


def _execute(run: Run, plan: list[PlanStep], done: Done, results: list[tuple[str, Invocation]]) -> None:
    """Run the plan in waves of the steps that are ready, adding to `done` and `results` as it goes."""
    steps = {step.name: step for step in run.adopt(plan)}
    kept = {
        (one.call.name, one.call.arguments): one for one in done.values()
    }  # a new plan may list them again

    def output_of(name: str) -> Any:
        return done[name].result

    ran: set[str] = set()
    order = TopologicalSorter({name: step.after for name, step in steps.items()})
    order.prepare()
    while names := order.get_ready():
        calls = {}
        for name in names:
            call = ToolCall(steps[name].tool, plans.arguments(steps[name], output_of))
            finished = kept.get((call.name, call.arguments))
            if finished and ran.isdisjoint(steps[name].after):  # else its result could be out of date
                done[name] = finished
            else:
                calls[name] = call
        wave = list(
            zip(calls, run.invoke(list(calls.values()), [steps[name] for name in calls]), strict=True)
        )
        results += wave
        ran.update(calls)
        done.update((name, one) for name, one in wave if one.error is None)
        for name, one in wave:
            if one.error is not None:
                raise CapabilityError(f"Step {name} ({one.call.name}) failed: {one.error}")
        order.done(*names)


def _report(run: Run, results: list[tuple[str, Invocation]]) -> str:
    share = run.task.window.max_tokens * CHARS_PER_TOKEN // 2 // (len(results) or 1)
    return "".join(
        f"Result of {name}: {cut(one.observation, share)}\n" for name, one in results if one.error is None
    )
