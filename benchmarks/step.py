"""A durable agent step in kgagent, LangGraph and DBOS, side by side.

A step is a scripted model's reply that asks for one tool call with 100 bytes of arguments, and that call's
500-byte result. A round is 100 runs of 10 steps and a last reply, in a fresh folder and a fresh process.
The systems take turns, and each figure is the median of the rounds.

    python benchmarks/step.py [ROUNDS]
"""

import hashlib
import json
import operator
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Annotated, TypedDict

RUNS, STEPS, WARM_UP = 100, 10, 3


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


def timed(run):
    for n in range(WARM_UP):
        run(f"warm-up {n}")
    began = time.perf_counter()
    for n in range(RUNS):
        run(f"goal {n}")
    return {"ms": (time.perf_counter() - began) * 1000 / (RUNS * STEPS)}


def ours(folder, idempotent=False, as_goal=False):
    import pyoxigraph

    import kgagent
    from kgagent.agent.planners import react
    from kgagent.llm import LLMClient

    kgagent.capability(look, idempotent=idempotent)
    llm = LLMClient.mock(lambda seen: reply(seen[1].content, len(seen) // 2 - 1))

    def from_python(goal):
        assert react.run(goal, llm=llm, max_steps=STEPS + 1).answer == "Done."

    def from_goal(goal):
        assert kg.wait(kg.submit(goal)).answer == "Done."

    with kgagent.open(folder) as kg:
        if as_goal:
            kg.serve_goals(llm)
        figures = timed(from_goal if as_goal else from_python)
        calls = kg.query("SELECT (COUNT(*) AS ?n) { ?call trails:output ?output }")[0]["n"]
        assert calls == (RUNS + WARM_UP) * STEPS
    database = next(folder.rglob("CURRENT")).parent
    pyoxigraph.Store(database).flush()
    return figures | {"bytes": sum(path.stat().st_size for path in database.glob("*.sst")) / calls}


def growth(folder):
    """How long the steps around the 200th of a run take, over those around the 10th."""
    import kgagent
    from kgagent.agent.planners import react
    from kgagent.llm import LLMClient

    kgagent.capability(look)
    early, late, times = [], [], []

    def model(seen):
        times.append(time.perf_counter())
        return reply(seen[1].content, len(times) - 1, 206)

    with kgagent.open(folder):
        for n in range(10):
            times.clear()
            assert react.run(f"goal {n}", llm=LLMClient.mock(model), max_steps=300).answer == "Done."
            early.append(times[15] - times[5])
            late.append(times[205] - times[195])
    return {"ratio": statistics.median(late) / statistics.median(early)}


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


PEERS = {"LangGraph, minimal StateGraph, sync": langgraph, "DBOS, SQLite WAL": dbos}
SYSTEMS = {
    "kgagent": ours,
    "kgagent, idempotent tool": lambda folder: ours(folder, idempotent=True),
    "kgagent, from a goal": lambda folder: ours(folder, as_goal=True),
    **PEERS,
}


def measure(name):
    done = subprocess.run([sys.executable, __file__, "--one", name], stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def main(rounds):
    found = [{name: measure(name) for name in [*SYSTEMS, "growth"]} for _ in range(rounds)]

    def median(name, figure):
        return statistics.median(one[name][figure] for one in found)

    best_peer = min(median(name, "ms") for name in PEERS)
    print(f"{'':38}{'ms a step':>10}{'range':>14}{'x best peer':>13}")
    for name in SYSTEMS:
        times = sorted(one[name]["ms"] for one in found)
        spread = f"{times[0]:.2f}-{times[-1]:.2f}"
        print(f"{name:38}{median(name, 'ms'):10.2f}{spread:>14}{best_peer / median(name, 'ms'):13.2f}")
    print(f"kgagent stores {median('kgagent', 'bytes'):,.0f} bytes a step in SST files.")
    print(f"Its step 200 takes {median('growth', 'ratio'):.2f} times its step 10.")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--one"]:
        with tempfile.TemporaryDirectory() as folder:
            print(json.dumps({**SYSTEMS, "growth": growth}[sys.argv[2]](Path(folder))))
    else:
        main(int(sys.argv[1]) if sys.argv[1:] else 5)
