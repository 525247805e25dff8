"""The demo's scripted model. Its questions are fixed; all that it says comes from the tools' real results."""

import json
import re
from dataclasses import replace
from typing import Any

from kgagent.messages import Message, Reply, ToolCall
from kgagent.terms import to_term

Rows = list[dict[str, Any]]

PREFIX = "PREFIX : <https://example.org/orm/>"
QUESTION = "Which lighthouse runs out of fuel first, and which boat can get there in time?"
TASK = "Add the :nextBoat of {light}."
OTHER_GOAL = (
    "This is the demo's scripted model, which knows only the demo's own goals. To attach a real one, run "
    "`kgagent demo --model anthropic:claude-sonnet-5-6` with ANTHROPIC_API_KEY set, or "
    "`kgagent demo --model ollama:NAME`."
)


def reply(messages: list[Message]) -> Reply:
    return replace(_next(messages), model="scripted")


def _next(messages: list[Message]) -> Reply:
    start = max(n for n, message in enumerate(messages) if message.role == "user")
    goal = messages[start].content.strip()
    task = re.search(TASK.format(light=r"(<[^<>\s]+>)"), goal)  # beside what the graph says of it
    if not (task or goal == QUESTION):
        return Reply(OTHER_GOAL)
    results = [message for message in messages[start:] if message.role == "tool"]
    if results and results[-1].is_error:
        return Reply(f"The scripted model cannot go on: {results[-1].content}")
    rows = [json.loads(message.content).get("rows") for message in results]
    return _next_boat(task[1], rows) if task else _fuel(rows)


def _query(thought: str, sparql: str) -> Reply:
    return Reply(thought, (ToolCall.of("kg.query", query=f"{PREFIX} {sparql}"),))


def _fuel(results: list[Rows]) -> Reply:
    if not results:
        return _query(
            "First, the lighthouse with the least fuel.",
            "SELECT ?light ?days ?island { ?l rdfs:label ?light ; :daysOfFuel ?days ; "
            ":standsOn/rdfs:label ?island } ORDER BY ?days LIMIT 1",
        )
    if not results[0]:
        return Reply("The graph gives no lighthouse's fuel.")
    light, days, island = (results[0][0][name] for name in ("light", "days", "island"))
    if len(results) == 1:
        return _query(
            f"That is {light}. Now the boats that call at {island}.",
            f"SELECT ?boat ?sailsIn {{ ?b :callsAt/rdfs:label {to_term(island)} ; rdfs:label ?boat ; "
            ":sailsInDays ?sailsIn } ORDER BY ?sailsIn",
        )
    first = f"{light}, on {island}, runs out first, in {_days(days)}."
    if in_time := [boat for boat in results[1] if float(boat["sailsIn"]) < float(days)]:
        return Reply(
            f"{first} {in_time[0]['boat']} sails in {_days(in_time[0]['sailsIn'])}, which is in time."
        )
    return Reply(f"{first} No boat that calls there sails before then.")


def _next_boat(light: str, results: list[Rows]) -> Reply:
    if not results:
        return _query(
            "Which boat calls there first?",
            f"SELECT ?boat ?name {{ {light} :standsOn/^:callsAt ?boat . "
            "?boat rdfs:label ?name ; :sailsInDays ?days } ORDER BY ?days LIMIT 1",
        )
    if not results[0]:
        return Reply("No boat calls there.")
    boat, name = results[0][0]["boat"], results[0][0]["name"]
    if len(results) == 1:
        return Reply("", (ToolCall.of("kg.add", turtle=f"{light} :nextBoat {boat} ."),))
    return Reply(f"Its next boat is {name}.")


def _days(number: object) -> str:
    return f"{number} day{'' if str(number) == '1' else 's'}"
