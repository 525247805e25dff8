"""How soon a goal reaches its model, and many runs at once, on a real server with a scripted model.

The crowd's runs are those of step.py, and its server has `workers` raised to their number.

python -m benchmarks.goals [latency [EARLIER_GOALS] | crowd]
"""

import http.client
import statistics
import sys
import tempfile
import time
from itertools import count
from pathlib import Path

from benchmarks.step import STEPS
from benchmarks.targets import at_most, peak_memory, seconds
from tests.support.server import Server

ROUNDS, CROWD, MODEL_S = 200, 500, 1
OPEN = "ASK { { ?run trails:status trails:Queued } UNION { ?run trails:status trails:Running } }"

#: Its answer is the time at which it was called, on a clock that all processes share.
CLOCK = "LLMClient.mock(lambda _: str(__import__('time').monotonic()))"

SLOW = f"""
import time, kgagent
from benchmarks.step import look, reply
kgagent.capability(look)
slow = lambda seen: time.sleep({MODEL_S}) or reply(seen[1].content, len(seen) // 2 - 1)
"""

_numbers = count()


def goals(many):
    names = [next(_numbers) for _ in range(many)]
    triples = " ".join(f'<urn:goal:{n}> a trails:Goal ; trails:goalText "Goal {n}" .' for n in names)
    return f"INSERT DATA {{ {triples} }}", f"<urn:goal:{names[-1]}>"


def drain(server, pause_s):
    while server.ask(OPEN):
        time.sleep(pause_s)


def time_to_model(server, name):
    connection = http.client.HTTPConnection(server.url.removeprefix("http://"))

    def send(update):
        connection.request("POST", "/sparql", update.encode(), {"Content-Type": "application/sparql-update"})
        with connection.getresponse() as response:
            assert response.status == 204, response.read()

    plain, to_model = [], []
    for _ in range(ROUNDS):
        insert = f'INSERT DATA {{ <urn:thing:{next(_numbers)}> a <urn:Thing> ; rdfs:label "A thing" }}'
        plain.append(seconds(lambda insert=insert: send(insert)))
        update, goal = goals(1)
        began = time.monotonic()
        send(update)
        time.sleep(0.02)  # so that looking for the answer does not delay it
        (row,) = server.wait_for(f"SELECT ?time {{ ?run trails:goal {goal} ; trails:answer ?time }}")
        to_model.append(float(row["time"]) - began)
    mine, base = statistics.median(to_model) * 1000, statistics.median(plain) * 1000
    at_most(f"Goal to model over a plain insert, {name}", mine / base, 3, f"{mine:.2f} and {base:.2f} ms")


def latency(root, earlier=100_000):
    with Server(root / "latency", llm=CLOCK) as server:
        time_to_model(server, "new store")
        for _ in range(earlier // 1000):
            server.update(goals(1000)[0])
            drain(server, 0.2)
        time_to_model(server, f"after {earlier:,} goals")


def crowd(root):
    ideal = (STEPS + 1) * MODEL_S
    with Server(root / "crowd", llm="LLMClient.mock(slow)", setup=SLOW, workers=CROWD) as server:
        server.update(goals(1)[0])
        drain(server, 0.1)
        with peak_memory(server.pid) as memory:
            took = seconds(
                lambda: server.update(goals(CROWD)[0]) or time.sleep(ideal - 1) or drain(server, 0.1)
            )
        assert len(server.select("SELECT ?run { ?run trails:answer 'Done.' }")) == CROWD + 1
    at_most(f"{CROWD} runs at once, over the ideal", took / ideal, 1.2, f"{took:.2f} and {ideal} s")
    at_most("Their memory in MB, the store's included", max(memory), 500)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        for part in sys.argv[1:2] or ("crowd", "latency"):
            {"latency": latency, "crowd": crowd}[part](Path(directory), *map(int, sys.argv[2:]))
