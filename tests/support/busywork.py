"""Work for a server that will be killed: a scripted model for every planner, and tools that keep a log."""

import os
import time

from kgagent import Agent, capability
from kgagent.llm import LLMClient
from tests.support.scripts import call, results

PLANNERS = ("react", "plan_and_execute", "reflexion", "supervisor")


def note(kind, tag):
    with open(os.environ["BUSYWORK_LOG"], "a") as log:
        log.write(f"{kind} {tag}\n")
    time.sleep(0.01)
    return tag


def install():
    capability(lambda tag: note("charge", tag), id="charge")
    capability(lambda tag: note("read", tag), id="read", idempotent=True)
    Agent(name="helper", tools=["charge", "read"])


def reply(seen):
    time.sleep(0.005)
    system, goal = seen[0].content, seen[1].content
    turn = sum(message.role == "assistant" for message in seen)
    if system.startswith("You are a critic"):
        return {"verdict": "accept" if "Answer: Done 4" in goal else "retry", "critique": "Again."}
    if system.startswith("You lead"):
        return " ".join(results(seen)) or [call("agent.helper", task=f"{goal}/{n}") for n in range(2)]
    if system.startswith("Make a short plan"):
        if "has run" in seen[-1].content:
            return "Done."
        steps = [{"id": f"s{turn}{n}", **call("charge", tag=f"{goal}/{turn}/{n}")} for n in range(4)]
        steps[2]["after"] = steps[3]["after"] = [f"s{turn}0", f"s{turn}1"]
        return {"steps": steps if turn < 3 else []}
    if turn in (2, 4):
        return f"Done {turn}."
    return [call("charge", tag=f"{goal}/{turn}"), call("read", tag=f"{goal}/{turn}")]


llm = LLMClient.mock(reply, cost_usd=0.0001)
