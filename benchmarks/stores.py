"""A durable agent step, as in step.py, on a data folder and on each kind of store at a URL.

Each store is new and on loopback. The figure is the median over runs of 10 steps.

    python -m benchmarks.stores
"""

import os
import statistics
import tempfile
import time
from pathlib import Path

import kgagent
from benchmarks.step import STEPS, look, reply
from kgagent.agent.planners import react
from kgagent.llm import LLMClient
from kgagent.server.tokens import create_token
from tests.support.server import Server
from tests.support.services import Oxigraph, Virtuoso

RUNS = 30


def report(name, source, **settings):
    llm = LLMClient.mock(lambda seen: reply(seen[1].content, len(seen) // 2 - 1))
    times = []
    with kgagent.open(source, **settings):
        for n in range(RUNS):
            began = time.perf_counter()
            assert react.run(f"goal {n}", llm=llm, max_steps=STEPS + 1).answer == "Done."
            times.append((time.perf_counter() - began) * 1000 / STEPS)
    print(f"{name:16} {statistics.median(times):6.1f} ms a step (load {os.getloadavg()[0]:.1f})")


def main(root):
    os.environ["XDG_STATE_HOME"] = str(root / "state")
    kgagent.capability(look)
    report("data folder", root / "folder")
    token = create_token(root / "peer", "worker", "admin")
    with Server(root / "peer") as server:
        report("another kgagent", server.url, store_token=token)
    for kind in (Oxigraph, Virtuoso):
        with kind(root / kind.__name__) as service:
            report(kind.__name__, service.url, store_update=service.update_url)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        main(Path(directory))
