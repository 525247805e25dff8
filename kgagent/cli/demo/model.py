"""The demo's scripted model. Its questions are fixed; all that it says comes from the tools' real results."""

import json
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from kgagent.messages import Message, Reply, ToolCall
from kgagent.terms import to_term

Rows = list[dict[str, Any]]

PREFIX = "PREFIX : <https://example.org/orm/>"
QUESTION = "Which lighthouse runs out of fuel first, and which boat can get there in time?"
OTHER_GOAL = (
    "This is the demo's scripted model, which knows only the demo's own question. To attach a real one, run "
    "`kgagent demo --model anthropic:claude-sonnet-5-6` with ANTHROPIC_API_KEY set, or "
    "`kgagent demo --model ollama:NAME`."
)


def reply(messages: list[Message]) -> Reply:
    return replace(_next(messages), model="scripted")


def _next(messages: list[Message]) -> Reply:
    start = max(n for n, message in enumerate(messages) if message.role == "user")
    script = SCRIPTS.get(messages[start].content.strip())
    if script is None:
        return Reply(OTHER_GOAL)
    results = [message for message in messages[start:] if message.role == "tool"]
    if results and results[-1].is_error:
        return Reply(f"The scripted model cannot go on: {results[-1].content}")
    return script([json.loads(message.content)["rows"] for message in results])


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


def _days(number: object) -> str:
    return f"{number} day{'' if str(number) == '1' else 's'}"


#: By the goal's text: the next reply, given the rows of each call so far.
SCRIPTS: dict[str, Callable[[list[Rows]], Reply]] = {QUESTION: _fuel}
