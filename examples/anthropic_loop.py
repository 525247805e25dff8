"""A plain Anthropic tool loop, recorded by kgagent. It needs ANTHROPIC_API_KEY.

python examples/anthropic_loop.py "How many days are there from 2027-01-02 to 2027-03-01?"
kgagent runs
"""

import sys
from datetime import date

import anthropic

import kgagent

MODEL = "claude-haiku-5-5"
MAX_TURNS = 10
DATE = {"type": "string", "format": "date"}
TOOLS = [
    {
        "name": "days_between",
        "description": "The number of days from one date to another.",
        "input_schema": {
            "type": "object",
            "properties": {"start": DATE, "end": DATE},
            "required": ["start", "end"],
        },
    }
]


def days_between(start, end):
    return (date.fromisoformat(end) - date.fromisoformat(start)).days


def run_tool(block):
    result = {"type": "tool_result", "tool_use_id": block.id}
    try:
        with kgagent.span(block.name, kind="tool") as span:
            span.set_input(block.input)
            days = days_between(**block.input)
            span.set_output(days)
    except (TypeError, ValueError) as error:  # the span has recorded it
        return result | {"content": str(error), "is_error": True}
    return result | {"content": str(days)}


def ask(client, question):
    with kgagent.trace("tool-loop", principal="did:local:me") as run:
        run.set_input(question)
        messages = [{"role": "user", "content": question}]
        for _ in range(MAX_TURNS):
            reply = client.messages.create(model=MODEL, max_tokens=1024, tools=TOOLS, messages=messages)
            calls = [block for block in reply.content if block.type == "tool_use"]
            if not calls:
                answer = "".join(block.text for block in reply.content if block.type == "text")
                run.set_output(answer)
                return answer
            messages.append({"role": "assistant", "content": reply.content})
            messages.append({"role": "user", "content": [run_tool(block) for block in calls]})
        raise RuntimeError(f"There was no answer after {MAX_TURNS} turns.")


if __name__ == "__main__":
    question = " ".join(sys.argv[1:]) or "How many days are there from 2027-01-02 to 2027-03-01?"
    with kgagent.open("kgagent-data"):
        print(ask(kgagent.instrument(anthropic.Anthropic()), question))
