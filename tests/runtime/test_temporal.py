"""Goals on three real workers, through a real Temporal. The model is scripted, on loopback."""

import json
import signal
import socket
import subprocess
import threading
import uuid
from collections import Counter
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

import kgagent
from kgagent.errors import Refused, StoreUnavailable
from kgagent.server.tokens import create_token
from tests.support.providers import ModelServer, call, results_in, texts_in
from tests.support.scripts import until
from tests.support.server import Server
from tests.support.services import Oxigraph
from tests.support.temporal import TEMPORAL, temporal_server, workers

pytestmark = pytest.mark.skipif(not TEMPORAL, reason="needs the `temporal` command on PATH")

TOOLS = """
import os, time
from kgagent import capability

def log(tag):
    with open(os.environ["LOG"], "a") as file:
        file.write(f"{tag} {os.getpid()}\\n")

@capability
def charge(tag: str):
    log(tag)
    time.sleep(0.1)
    return tag

@capability(approval=True)
def pay(tag: str):
    log(tag)
    return "paid"
"""
OPEN = "ASK { VALUES ?status { trails:Queued trails:Running } ?run trails:status ?status }"


def model(body):
    goal, turn = (
        next(text for text in reversed(texts_in(body)) if text.startswith("goal")),
        len(results_in(body)),
    )
    if "hang" in goal:
        threading.Event().wait(20)
    if "pay" in goal:
        return call("pay", tag=goal) if not turn else "Paid."
    if "count" in goal:
        return str(sum(text.startswith("goal") for text in texts_in(body)))
    return call("charge", tag=f"{goal}/{turn}") if turn < 4 else "Done."


@pytest.fixture(scope="module")
def address():
    with temporal_server() as found:
        yield found


@pytest.fixture
def cluster(request, address, tmp_path):
    """Its workers reach the store over HTTP, as on other machines, unless a test asks for "folder"."""
    (tmp_path / "tools").mkdir()
    (tmp_path / "tools" / "shop.py").write_text(TOOLS)
    log = tmp_path / "log"
    log.touch()
    shared = {"temporal": address, "temporal_queue": uuid.uuid4().hex, "temporal_heartbeat": 2}
    with ExitStack() as stack:
        provider = stack.enter_context(ModelServer("openai", model))
        token = create_token(tmp_path / "data", "workers", "admin")
        server = stack.enter_context(Server(tmp_path / "data", **shared))
        server.settings["port"] = server.http.base_url.port  # the same after a kill
        server.http.auth = ("", token)
        reach = {"data": server.data}
        if getattr(request, "param", None) != "folder":
            reach = {"store": server.url, "store_token": token}

        def start(count, **settings):
            given = shared | reach | {"capabilities": tmp_path / "tools", "workers": 2}
            given |= {"model": f"openai:{provider.model}", "model_url": provider.url} | settings
            flags = [f"--{name.replace('_', '-')}={value}" for name, value in given.items()]
            return stack.enter_context(
                workers(count, flags, {"LOG": str(log), "XDG_STATE_HOME": str(tmp_path)})
            )

        def effects():
            return [line.rsplit(" ", 1) for line in log.read_text().splitlines()]

        yield SimpleNamespace(server=server, start=start, effects=effects, provider=provider)


def insert(server, names, rest=""):
    goals = (f'<urn:{name}> a trails:Goal ; trails:goalText "goal-{name}" ; {rest} .' for name in names)
    server.update(f"INSERT DATA {{ {' '.join(goals)} }}")


def statuses(server):
    rows = server.select("SELECT ?goal ?status { ?run trails:goal ?goal ; trails:status ?status }")
    return sorted((row["goal"][4:], row["status"].split("#")[1]) for row in rows)


def test_a_killed_and_a_frozen_worker_lose_no_goal_and_repeat_nothing(cluster, address):
    server, names = cluster.server, [f"{n:02}" for n in range(12)]
    killed, frozen, _ = cluster.start(3)
    insert(server, names)
    for process, blow in ((frozen, signal.SIGSTOP), (killed, signal.SIGKILL)):
        until(lambda process=process: str(process.pid) in (pid for _, pid in cluster.effects()))
        process.send_signal(blow)
    taken = {tag.split("/")[0] for tag, pid in cluster.effects() if pid == str(frozen.pid)}
    until(
        lambda: any(tag.split("/")[0] in taken and pid != str(frozen.pid) for tag, pid in cluster.effects()),
        60,
    )
    frozen.send_signal(signal.SIGCONT)  # while the run that it thinks it has is going on elsewhere
    until(lambda: not server.ask(OPEN), 60)
    assert statuses(server) == [(name, "Succeeded") for name in names]
    assert max(Counter(tag for tag, _ in cluster.effects()).values()) == 1
    ends = server.select("SELECT ?step { ?step prov:endedAtTime ?end }")
    assert len(ends) == len({row["step"] for row in ends}) == 12 * (1 + 5 + 4)
    (row, *_) = server.select("SELECT ?run { ?run trails:resumedAt ?time }")
    shown = subprocess.run(
        [
            TEMPORAL,
            "workflow",
            "show",
            "--address",
            address,
            "-w",
            row["run"],
            "-o",
            "json",
            "--no-json-shorthand-payloads=false",
        ],
        capture_output=True,
        text=True,
        check=True,
    )
    assert row["run"] in shown.stdout and "goal-" not in shown.stdout


def test_approval_cancelling_session_order_and_events_work_across_workers(cluster):
    server = cluster.server
    insert(server, ["never"])
    server.update("INSERT DATA { <urn:never> trails:cancel true }")
    until(lambda: statuses(server) == [("never", "Cancelled")])
    cluster.start(3)
    insert(server, ["pay", "hang"])
    insert(server, [f"count{n}" for n in range(4)], "trails:session <urn:session>")
    until(lambda: {("pay", "Waiting"), ("hang", "Running")} <= set(statuses(server)))
    auth = server.http.auth
    server.kill()
    server.start().http.auth = auth
    server.update(
        """INSERT DATA { <urn:hang> trails:cancel true } ; INSERT { ?call trails:approved true }
           WHERE { GRAPH <urn:kgagent:history> { ?call trails:needsApproval true } }"""
    )
    insert(server, ["watched"])
    (row,) = server.select("SELECT ?run { ?run trails:goal <urn:watched> }")
    lines = server.http.get("/events", params=row).text.splitlines()
    kinds = [json.loads(line[6:])["kind"] for line in lines if line.startswith("data: ")]
    assert kinds == ["call", "result"] * 4 + ["answer", "end"]
    until(lambda: not server.ask(OPEN))
    answers = server.select(
        "SELECT ?a { ?run trails:session <urn:session> ; trails:goal ?g ; trails:answer ?a } ORDER BY ?g"
    )
    assert [row["a"] for row in answers] == ["1", "2", "3", "4"]
    assert {("pay", "Succeeded"), ("hang", "Cancelled")} <= set(statuses(server))
    assert [tag for tag, _ in cluster.effects()].count("goal-pay") == 1


@pytest.mark.parametrize("cluster", ["folder"], indirect=True)
def test_the_daily_cap_is_shared_by_the_workers(cluster):
    server = cluster.server
    cluster.start(3, model_price="1000,0", daily_cost_usd=2, max_cost_usd=5, workers=1)
    insert(server, range(9), 'trails:tool "charge"')
    paused = "{ ?run trails:goal ?goal FILTER NOT EXISTS { ?run trails:reason|trails:answer ?why } }"
    until(lambda: not server.ask(f"ASK {paused}"), 60)
    (row,) = server.select("SELECT (SUM(?usd) AS ?all) (MAX(?usd) AS ?one) { ?step trails:costUsd ?usd }")
    assert (
        1 < float(row["all"]) <= 2 + 2 * float(row["one"])
    )  # the other two may each have had a call under way
    assert server.ask('ASK { ?run trails:reason ?why FILTER(CONTAINS(?why, "daily")) }')


def test_a_temporal_that_is_not_there_is_named():
    with socket.create_server(("127.0.0.1", 0)) as closed:
        port = closed.getsockname()[1]
    with (
        kgagent.open(temporal=f"127.0.0.1:{port}") as kg,
        pytest.raises(StoreUnavailable, match="Cannot reach Temporal"),
    ):
        kg.serve_goals()


def test_a_store_that_cannot_fence_a_worker_is_refused(address, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    with (
        Oxigraph(tmp_path) as bare,
        kgagent.open(bare.url, store_update=bare.update_url, temporal=address) as kg,
        pytest.raises(Refused, match="point --store at a kgagent server"),
    ):
        kg.serve_goals()
