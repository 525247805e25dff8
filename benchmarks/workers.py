"""Runs per second through Temporal, by one worker and by three, with a scripted model of fixed latency.

Needs `temporal` on PATH. From the project's root: python -m benchmarks.workers [SLOTS SECONDS]
"""

import sys
import tempfile
import time
from pathlib import Path

from tests.support.providers import ModelServer
from tests.support.server import Server
from tests.support.temporal import temporal_server, workers

SLOTS, LATENCY_S = map(int, sys.argv[1:] or (4, 2))  # runs at once in a worker; the model's time
GOALS_PER_SLOT = 10
DONE = "SELECT (COUNT(*) AS ?n) { ?run trails:status trails:Succeeded }"


def rate(address, count):
    shared = {"temporal": address, "temporal_queue": f"bench-{count}"}
    with (
        tempfile.TemporaryDirectory() as folder,
        ModelServer("openai", lambda _: time.sleep(LATENCY_S) or "Done.") as model,
        Server(Path(folder), **shared) as server,
    ):
        given = shared | {
            "data": folder,
            "workers": SLOTS,
            "model": f"openai:{model.model}",
            "model_url": model.url,
        }
        with workers(count, [f"--{name.replace('_', '-')}={value}" for name, value in given.items()]):
            finished = 0
            for goals in (count * SLOTS, count * SLOTS * GOALS_PER_SLOT):  # the first round warms up
                names = range(finished, finished := finished + goals)
                triples = " ".join(
                    f'<urn:goal:{count}:{n}> a trails:Goal ; trails:goalText "Go." .' for n in names
                )
                began = time.monotonic()
                server.update(f"INSERT DATA {{ {triples} }}")
                while int(server.select(DONE)[0]["n"]) < finished:
                    assert time.monotonic() - began < 300, "the workers are stuck"
                    time.sleep(0.05)
            return goals / (time.monotonic() - began)


if __name__ == "__main__":
    with temporal_server() as address:
        one, three = rate(address, 1), rate(address, 3)
    print(f"One worker: {one:.1f} runs/s. Three: {three:.1f} runs/s, {three / one:.2f} times as many.")
