"""Signals to a real server and to its store's child, while clients write and goals run."""

import itertools
import signal
import threading
import time

import httpx
import pytest

from tests.support.faults import busy_server, charges, finished, goals, main_worker, metrics
from tests.support.folders import in_background
from tests.support.server import eventually

TRIPLES = 3000  # in each load


class Writers:
    """One client updates, each time with a counter and a goal, and another loads, until told to stop."""

    def __init__(self, server):
        self.updates, self.loads, self.failures = [], [], []
        self._server, self._stop = server, threading.Event()
        self._working = [
            in_background(self._repeat, self._update, self.updates),
            in_background(self._repeat, self._load, self.loads),
        ]

    def stop(self):
        self._stop.set()
        for work in self._working:
            work.result(60)

    def go_on(self):
        updates, loads = len(self.updates), len(self.loads)
        eventually(lambda: len(self.updates) > updates and len(self.loads) > loads)

    def _repeat(self, write, acknowledged):
        with httpx.Client(timeout=60, trust_env=False) as http:
            for n in itertools.takewhile(lambda _: not self._stop.wait(0.01), itertools.count()):
                try:
                    write(http, n).raise_for_status()
                    acknowledged.append(n)
                except httpx.HTTPError as error:
                    self.failures.append(error)

    def _update(self, http, n):
        text = f"{goals([n])} ; INSERT DATA {{ [] <urn:once> {n} }}"  # a repeat would make a second node
        return http.post(f"{self._url}/sparql", data={"update": text})

    def _load(self, http, n):
        body = "".join(f"[] <urn:loaded> {n} .\n" for _ in range(TRIPLES))
        return http.post(f"{self._url}/store?default", content=body, headers={"Content-Type": "text/turtle"})

    @property
    def _url(self):
        return f"http://127.0.0.1:{self._server.settings['port']}"


def counts(server, predicate):
    rows = server.select(f"SELECT ?n (COUNT(*) AS ?count) {{ ?s <{predicate}> ?n }} GROUP BY ?n")
    return {int(row["n"]): int(row["count"]) for row in rows}


def kill_child(server):
    eventually(lambda: main_worker(server)).kill()


def kill_server(server):
    server.kill()
    server.start()


@pytest.mark.parametrize("kill", [kill_child, kill_server])
def test_a_kill_during_writes_loads_and_runs_loses_nothing_and_leaves_nothing_half_done(tmp_path, kill):
    with busy_server(tmp_path / "data", tmp_path / "log") as server:
        server.settings["port"] = server.http.base_url.port
        writers = Writers(server)
        try:
            for pause in (0.01, 0.03):
                writers.go_on()
                time.sleep(pause)
                kill(server)
            writers.go_on()
        finally:
            writers.stop()
        updates, loads = counts(server, "urn:once"), counts(server, "urn:loaded")
        assert set(writers.updates) <= set(updates) and set(updates.values()) == {1}
        assert set(writers.loads) <= set(loads) and set(loads.values()) == {TRIPLES}
        assert finished(server) == {"Succeeded": len(updates)}
        assert set(charges(tmp_path / "log").values()) == {1}
        if kill is kill_child:
            assert writers.failures == []
            assert metrics(server)["store_restarts_total"] == 2


def test_sigterm_lets_the_steps_under_way_finish_and_the_runs_go_on_at_the_next_start(tmp_path):
    log = tmp_path / "log"
    slow = "import time; note = busywork.note; busywork.note = lambda *a: [note(*a), time.sleep(0.5)][0]"
    with busy_server(tmp_path / "data", log, slow, workers=4) as server:
        server.update(goals(range(8)))
        eventually(lambda: len(charges(log)) >= 4)
        running = server.select("SELECT ?run { ?run trails:status trails:Running }")
        assert server.stop(signal.SIGTERM) == 0
        assert running and all(f"<{row['run']}> is paused" in server.output for row in running)
    with busy_server(tmp_path / "data", log) as server:
        assert finished(server) == {"Succeeded": 8}
        assert not server.ask("ASK { ?step trails:error ?error }")
    assert list(charges(log).values()) == [1] * 16
