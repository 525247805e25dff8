"""A bounded soak on loopback: queries, updates, loads, goals and kills, against a real server.

    python -m benchmarks.soak --seconds 600

It stops by itself, and exits with 1 if an acknowledged write is missing, a write is doubled or half applied,
a goal has not succeeded, or a request failed while the server was up. Only the model is scripted.
"""

import argparse
import itertools
import random
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import httpx
import psutil

from tests.support.faults import busy_server, charges, finished, goals, main_worker
from tests.support.folders import ENDLESS
from tests.support.server import eventually

LOAD_TRIPLES = 2000
READS = (
    "SELECT ?n { ?s <urn:once> ?n } LIMIT 50",
    "SELECT ?run { ?run trails:status trails:Running }",
    "SELECT ?step ?n { ?run trails:goal <urn:goal:0> . ?step trails:run ?run ; trails:index ?n }",
    "CONSTRUCT WHERE { ?s <urn:loaded> 0 }",
)


class Soak:
    def __init__(self, server, seed):
        self.server, self.chance = server, random.Random(seed)
        self.url = server.url
        server.settings["port"] = server.http.base_url.port  # the same after each kill
        self.over = threading.Event()
        self.epoch = 0  # odd while the server is down on purpose
        self.acknowledged = {kind: set() for kind in ("updates", "loads", "goals", "queries", "runaways")}
        self.kills, self.surprises, self.cut_off = Counter(), [], []

    def client(self, kind, pause_s):
        with httpx.Client(base_url=self.url, timeout=120, trust_env=False) as http:
            for n in itertools.takewhile(lambda _: not self.over.wait(pause_s), itertools.count()):
                epoch = self.epoch
                try:
                    response = self.send(http, kind, n)
                    failure = None if response.status_code in (200, 204) else response.text.strip()
                    if kind == "runaways" and response.status_code == 504:
                        failure = None
                except httpx.TransportError as error:
                    failure = repr(error)
                if failure is None:
                    self.acknowledged[kind].add(n)
                else:
                    was_down = epoch % 2 or epoch != self.epoch
                    (self.cut_off if was_down else self.surprises).append(f"{kind} {n}: {failure}")

    def send(self, http, kind, n):
        if kind == "loads":  # blank nodes, so that a write that was applied twice shows
            body = f"[] <urn:loaded> {n} .\n" * LOAD_TRIPLES
            return http.post("/store?default", content=body, headers={"Content-Type": "text/turtle"})
        forms = {
            "updates": {"update": f"INSERT DATA {{ [] <urn:once> {n} }}"},
            "goals": {"update": goals([n])},
            "queries": {"query": READS[n % len(READS)]},
            "runaways": {"query": ENDLESS},
        }
        return http.post("/sparql", data=forms[kind])

    def kill(self, every_s, spare_server_after):
        """The server is spared at the end, so that its memory has time to show a leak."""
        while not self.over.wait(self.chance.uniform(0.5, 1.5) * every_s):
            if self.kills.total() % 2 and time.monotonic() < spare_server_after:
                self.epoch += 1
                self.server.kill()
                self.server.start()
                self.epoch += 1
                self.kills["server"] += 1
            else:
                with suppress(psutil.NoSuchProcess):
                    eventually(lambda: main_worker(self.server)).kill()
                    self.kills["child"] += 1

    def memory_mb(self):
        """Of the server's process, and of its children together."""
        sizes = []
        with suppress(psutil.Error):
            parent = psutil.Process(self.server.pid)
            for process in (parent, *parent.children()):
                with suppress(psutil.Error):
                    sizes.append(process.memory_info().rss >> 20)
        return sum(sizes[:1]), sum(sizes[1:])

    def faults(self, log):
        self.server.stop()
        self.server.start(query_timeout=600)  # the checks read everything, as a new process finds it
        found = [f"failed while the server was up: {one}" for one in self.surprises]
        if set(statuses := finished(self.server, 600)) != {"Succeeded"}:
            found.append(f"goals ended as {statuses}")
        for kind, size, pattern in (
            ("updates", 1, "?s <urn:once> ?n"),
            ("loads", LOAD_TRIPLES, "?s <urn:loaded> ?n"),
            ("goals", 1, "?goal a trails:Goal ; trails:goalText ?n . ?run trails:goal ?goal"),
        ):
            rows = self.server.select(f"SELECT ?n (COUNT(*) AS ?count) {{ {pattern} }} GROUP BY ?n")
            counts = {int(row["n"]): int(row["count"]) for row in rows}
            found += [f"{kind} {n} is lost" for n in self.acknowledged[kind] - set(counts)]
            found += [f"{kind} {n} has {count} of {size}" for n, count in counts.items() if count != size]
        return found + [f"{call} ran {times} times" for call, times in charges(log).items() if times > 1]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--kill-every", type=float, default=15, help="seconds, on average")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    pauses_s = {"updates": 0.02, "loads": 2, "goals": 0.2, "queries": 0.01, "runaways": options.seconds / 4.5}
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log")
        with busy_server(Path(folder, "data"), log, query_timeout=5) as server, ThreadPoolExecutor(8) as pool:
            soak, began = Soak(server, options.seed), time.monotonic()
            work = [pool.submit(soak.client, kind, pause_s) for kind, pause_s in pauses_s.items()]
            work.append(pool.submit(soak.kill, options.kill_every, began + options.seconds / 2))
            print("seconds  server MB  children MB  (the most in each tenth of the time)")
            try:
                for tenth in range(1, 11):
                    samples = [soak.memory_mb()]
                    while time.monotonic() < began + options.seconds * tenth / 10:
                        time.sleep(0.25)
                        samples.append(soak.memory_mb())
                    parent, children = map(max, zip(*samples, strict=True))
                    print(f"{time.monotonic() - began:7.0f}  {parent:9}  {children:11}", flush=True)
            finally:
                soak.over.set()
            for one in work:
                one.result()
            faults = soak.faults(log)
    print("acknowledged:", ", ".join(f"{len(some):,} {kind}" for kind, some in soak.acknowledged.items()))
    print(f"kills: {dict(soak.kills)}; requests that met a killed server: {len(soak.cut_off):,}")
    print(*faults[:50] or ["Every acknowledged write is present, whole and once."], sep="\n")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
