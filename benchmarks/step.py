"""A durable agent step in kgagent, LangGraph and DBOS, side by side.

A step is a scripted model's reply that asks for one tool call with 100 bytes of arguments, and that call's
500-byte result. A round is 100 runs of 10 steps and a last reply, in a fresh folder and a fresh process.
The systems take turns, and each figure is the median of the rounds.

Both peers sync SQLite's log at each commit, which is twice a step. kgagent syncs before each call that is
not idempotent, and at the end of a run; a goal is also synced when it is inserted. Its time ends with a
query, which waits until the engine has every step.

    python -m benchmarks.step [compare [ROUNDS] | grow [QUADS]]
"""

import hashlib
import json
import operator
import os
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from itertools import product
from pathlib import Path
from typing import Annotated, TypedDict

from benchmarks.targets import at_least, at_most, in_turns

RUNS, STEPS, WARM_UP = 100, 10, 3
PLANNERS = ("react", "reflexion", "supervisor", "plan_and_execute")


def text(seed, size):
    """Different on every step, and as compressible as hexadecimal is."""
    return hashlib.shake_128(str(seed).encode()).hexdigest(size // 2)


def reply(goal, turn, steps=STEPS):
    if turn == steps:
        return {"action": "finish", "final_answer": "Done."}
    return {"thought": "Looking.", "action": "look", "action_input": {"q": text((goal, turn), 92)}}


def look(q: str):
    """Look something up."""
    return text(q, 500)


def timed(run, steps=STEPS, finish=lambda: None):
    for n in range(WARM_UP):
        run(f"warm-up {n}")
    began = time.perf_counter()
    for n in range(RUNS):
        run(f"goal {n}")
    finish()
    return {"ms": (time.perf_counter() - began) * 1000 / (RUNS * steps)}


def scripted(seen):
    """The model for every planner, which it tells apart by the system prompt."""
    system, goal, turn = seen[0].content, seen[1].content, len(seen) // 2 - 1
    if system.startswith("You are a critic"):
        return '{"verdict": "accept"}'
    if system.startswith("You lead a team"):
        return "Done." if turn else {"action": "agent.worker", "action_input": {"task": goal}}
    if system.startswith("Make a short plan"):
        steps = [reply(goal, n) | {"id": n + 1, "after": [n] if n else []} for n in range(STEPS)]
        return "Done." if turn else json.dumps({"steps": steps})
    return reply(goal, turn)


def ours(folder, planner="react", door="Python", tool="plain", quads=0):
    import pyoxigraph

    import kgagent
    from kgagent.llm import LLMClient

    kgagent.capability(look, idempotent=tool == "idempotent")
    llm, tools = LLMClient.mock(scripted), ["look"]
    if planner == "supervisor":  # which hands the ten steps to one agent; that is an eleventh step
        tools = [kgagent.Agent(name="worker", tools=tools).as_tool()]
    agent = kgagent.Agent(name="timed", planner=planner, tools=tools)

    def from_python(goal):
        assert agent.run(goal, llm=llm, max_steps=2 * STEPS).answer == "Done."

    def from_goal(goal):
        assert kg.wait(kg.submit(goal, agent="timed")).answer == "Done."

    if quads:
        fill(folder, int(quads))
    with kgagent.open(folder) as kg:
        if door == "goal":
            kg.serve_goals(llm)
        steps = STEPS + (planner == "supervisor")
        figures = timed(from_goal if door == "goal" else from_python, steps, lambda: kg.query("ASK {}"))
        calls = kg.query("SELECT (COUNT(*) AS ?n) { ?call trails:output ?output }")[0]["n"]
        assert calls == (RUNS + WARM_UP) * steps
    database = next(folder.rglob("CURRENT")).parent
    pyoxigraph.Store(database).flush()
    return figures | {"bytes": sum(path.stat().st_size for path in database.glob("*.sst")) / calls}


def fill(folder, quads):
    """In a named graph, which shares its indexes with the history."""
    import kgagent
    from benchmarks.endpoint import write_triples

    with tempfile.TemporaryDirectory() as scratch, kgagent.open(folder) as kg:
        kg.load(write_triples(Path(scratch, "data.nt"), quads // 5), graph="urn:data")
    os.sync()


def growth(folder):
    """How long the steps around the 200th and the 1,000th of a run take, over those around the 10th."""
    import kgagent
    from kgagent.agent.planners import react
    from kgagent.llm import LLMClient

    kgagent.capability(look)
    spans, times = {10: [], 200: [], 1000: []}, []

    def model(seen):
        times.append(time.perf_counter())
        return reply(seen[1].content, len(times) - 1, 1010)

    with kgagent.open(folder):
        for n in range(9):
            times.clear()
            assert react.run(f"goal {n}", llm=LLMClient.mock(model), max_steps=2000).answer == "Done."
            for step, found in spans.items():
                found.append(times[step + 9] - times[step - 9])
    return {step: statistics.median(found) / statistics.median(spans[10]) for step, found in spans.items()}


def langgraph(folder):
    from langgraph.checkpoint.sqlite import SqliteSaver
    from langgraph.graph import END, START, StateGraph

    class State(TypedDict):
        messages: Annotated[list, operator.add]

    def model(state):
        return {"messages": [reply(state["messages"][0], len(state["messages"]) // 2)]}

    def tool(state):
        return {"messages": [look(**state["messages"][-1]["action_input"])]}

    graph = (
        StateGraph(State).add_node(model).add_node(tool).add_edge(START, "model").add_edge("tool", "model")
    )
    graph.add_conditional_edges(
        "model", lambda state: END if state["messages"][-1]["action"] == "finish" else "tool"
    )
    app = graph.compile(
        checkpointer=SqliteSaver(sqlite3.connect(folder / "db.sqlite", check_same_thread=False))
    )

    def run(goal):
        state = app.invoke({"messages": [goal]}, {"configurable": {"thread_id": goal}}, durability="sync")
        assert len(state["messages"]) == 2 * STEPS + 2

    return timed(run)


def dbos(folder):
    from dbos import DBOS

    path = folder / "db.sqlite"
    sqlite3.connect(path).execute("PRAGMA journal_mode=WAL").connection.close()
    DBOS(config={"name": "bench", "system_database_url": f"sqlite:///{path}", "log_level": "ERROR"})
    model, tool = DBOS.step()(reply), DBOS.step()(look)

    @DBOS.workflow()
    def agent(goal):
        seen = []
        while (said := model(goal, len(seen)))["action"] != "finish":
            seen.append(tool(**said["action_input"]))
        return len(seen)

    def run(goal):
        assert agent(goal) == STEPS

    DBOS.launch()
    try:
        return timed(run)
    finally:
        DBOS.destroy()


def measure(function, *arguments):
    command = [sys.executable, "-m", "benchmarks.step", "--one", function.__name__, *map(str, arguments)]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.splitlines()[-1])


def ms(*what):
    return measure(*what)["ms"]


def compare(rounds=5):
    ways = list(product(PLANNERS, ("Python", "goal"), ("plain", "idempotent")))
    systems = [partial(ms, langgraph), partial(ms, dbos), *(partial(ms, ours, *way) for way in ways)]
    first, second, *times = in_turns(rounds, *systems)
    print(f"A step takes {first:.2f} ms in LangGraph and {second:.2f} ms in DBOS. Over the faster:")
    for (planner, door, tool), mine in zip(ways, times, strict=True):
        target = 3 if tool == "idempotent" else 2
        at_least(f"{planner} from {door}, {tool} tool", min(first, second) / mine, target, f"{mine:.2f} ms")


def grow(quads=10_000_000):
    at_most("KB a step in SST files", measure(ours)["bytes"] / 1000, 12)
    ratios = measure(growth)
    for step in ("200", "1000"):
        at_most(f"Step {step} of a run, over step 10", ratios[step], 1.2)
    full, (empty,) = ms(ours, "react", "Python", "plain", quads), in_turns(3, partial(ms, ours))
    at_most(f"A step beside {quads:,} quads, over none", full / empty, 1.5, f"{full:.2f} and {empty:.2f} ms")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--one"]:
        with tempfile.TemporaryDirectory() as folder:
            print(json.dumps(globals()[sys.argv[2]](Path(folder), *sys.argv[3:])))
    else:
        for part in sys.argv[1:2] or ("compare", "grow"):
            {"compare": compare, "grow": grow}[part](*map(int, sys.argv[2:]))
