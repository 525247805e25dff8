"""Goals on three real workers, through a real Temporal. The model is scripted, on loopback."""

import json
import signal
import threading
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from temporalio import activity

import kgagent
from kgagent import capability
from kgagent.errors import BadInput, Refused, StoreUnavailable
from kgagent.llm import LLMClient
from kgagent.runtime.temporal.connection import connect, start
from kgagent.server.tokens import create_token
from tests.support.providers import ModelServer, call, results_in, texts_in
from tests.support.scripts import count, endless, until
from tests.support.server import Server
from tests.support.services import Oxigraph, free_port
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


RELEASED = threading.Event()


def model(body):
    goal = next(text for text in reversed(texts_in(body)) if text.startswith("goal"))
    turn = len(results_in(body))
    if "hang" in goal:
        RELEASED.wait(60)
    if "pay" in goal:
        return call("pay", tag=goal) if not turn else "Paid."
    if "count" in goal:
        return str(sum(text.startswith("goal") for text in texts_in(body)))
    return call("charge", tag=f"{goal}/{turn}") if turn < 4 else "Done."


@pytest.fixture(scope="module")
def address():
    with temporal_server() as found:
        yield found


@pytest.fixture(scope="module")
def cluster(address, tmp_path_factory):
    """Its workers reach the store over HTTP, as on other machines. Only the server is told the heartbeat."""
    folder = tmp_path_factory.mktemp("cluster")
    (folder / "tools").mkdir()
    (folder / "tools" / "shop.py").write_text(TOOLS)
    log = folder / "log"
    log.touch()
    shared = {"temporal": address, "temporal_queue": "cluster"}
    with ExitStack() as stack:
        provider = stack.enter_context(ModelServer("openai", model))
        stack.callback(RELEASED.set)
        token = create_token(folder / "data", "workers", "admin")
        server = stack.enter_context(Server(folder / "data", temporal_heartbeat=2, **shared))
        server.settings["port"] = server.http.base_url.port  # the same after a kill
        server.http.auth = ("", token)
        given = shared | {"store": server.url, "store_token": token, "capabilities": folder / "tools"}
        given |= {"model": f"openai:{provider.model}", "model_url": provider.url, "workers": 2}
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in given.items()]
        started = []

        def at_least(count):
            """The workers that are alive."""
            missing = count - sum(one.poll() is None for one in started)
            started.extend(stack.enter_context(workers(missing, flags, {"LOG": str(log)})))
            return [one for one in started if one.poll() is None]

        def effects():
            return [line.rsplit(" ", 1) for line in log.read_text().splitlines()]

        yield SimpleNamespace(server=server, workers=at_least, effects=effects)


@pytest.fixture
def nearby(address, tmp_path):
    """Opens graphs in this process that share a queue: one that dispatches or, given a model, a worker."""
    queue = uuid.uuid4().hex
    with ThreadPoolExecutor() as pool, ExitStack() as stack:

        def join(source=tmp_path / "data", llm=None, **settings):
            kg = stack.enter_context(kgagent.open(source, temporal=address, temporal_queue=queue, **settings))
            if llm:
                ready = threading.Event()
                working = pool.submit(kg.work, llm, ready.set)
                until(lambda: ready.is_set() or (working.done() and working.result()))
            else:
                kg.serve_goals()
            return kg

        yield join


def insert(server, names, rest=""):
    goals = (f'<urn:{name}> a trails:Goal ; trails:goalText "goal-{name}" ; {rest} .' for name in names)
    server.update(f"INSERT DATA {{ {' '.join(goals)} }}")


def statuses(server, *names):
    rows = server.select("SELECT ?goal ?status { ?run trails:goal ?goal ; trails:status ?status }")
    found = [(row["goal"][4:], row["status"].split("#")[1]) for row in rows]
    return [status for name in names for goal, status in found if goal == name]


def at_rest(server):
    until(lambda: threading.Event().wait(0.1) or not server.ask(OPEN), 60)  # each look costs the server


def in_temporal(address, run):
    """All that it holds of a run."""

    async def history():
        return await (await connect(address)).get_workflow_handle(run).fetch_history()

    return b"".join(event.SerializeToString() for event in start(history()).result().events)


def test_approval_cancelling_session_order_and_events_work_across_workers(cluster):
    server = cluster.server
    cluster.workers(3)
    insert(server, ["pay", "hang"])
    insert(server, [f"count{n}" for n in range(4)], "trails:session <urn:session>")
    until(lambda: statuses(server, "pay", "hang") == ["Waiting", "Running"])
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
    at_rest(server)
    answers = server.select(
        "SELECT ?a { ?run trails:session <urn:session> ; trails:goal ?g ; trails:answer ?a } ORDER BY ?g"
    )
    assert [row["a"] for row in answers] == ["1", "2", "3", "4"]
    assert statuses(server, "pay", "hang") == ["Succeeded", "Cancelled"]
    assert [tag for tag, _ in cluster.effects()].count("goal-pay") == 1


def test_a_killed_and_a_frozen_worker_lose_no_goal_and_repeat_nothing(cluster, address):
    server, names = cluster.server, [f"{n:02}" for n in range(8)]  # more than the workers have places
    killed, frozen, _ = cluster.workers(3)
    earlier = len(cluster.effects())

    def goals_in(*, here, process):
        return {tag[:7] for tag, pid in cluster.effects()[earlier:] if (pid == str(process.pid)) is here}

    insert(server, names, "trails:batch <urn:blows>")
    blows = {frozen: signal.SIGSTOP, killed: signal.SIGKILL}

    def both_are_struck():
        for process in [one for one in blows if goals_in(here=True, process=one)]:
            process.send_signal(blows.pop(process))
        return not blows

    try:
        until(both_are_struck)
        until(lambda: goals_in(here=True, process=frozen) & goals_in(here=False, process=frozen), 60)
    finally:
        frozen.send_signal(signal.SIGCONT)  # while the run that it thinks it has is going on elsewhere
    at_rest(server)
    assert statuses(server, *names) == ["Succeeded"] * len(names)
    assert max(Counter(tag for tag, _ in cluster.effects()).values()) == 1
    ours = "?run trails:goal/trails:batch <urn:blows>"
    ends = server.select(f"SELECT ?step {{ {ours} . ?step trails:run? ?run ; prov:endedAtTime ?end }}")
    assert len(ends) == len({row["step"] for row in ends}) == len(names) * (1 + 5 + 4)
    (row, *_) = server.select(f"SELECT ?run {{ {ours} ; trails:resumedAt ?time }}")
    held = in_temporal(address, row["run"])
    assert row["run"].encode() in held and b"goal-" not in held


def test_a_goal_that_no_worker_takes_can_be_cancelled(nearby, monkeypatch):
    monkeypatch.setattr("kgagent.runtime.temporal.dispatching.CANCEL_WAIT_S", 0)
    kg = nearby(None)
    goal = kg.submit("Never.")
    kg.cancel(goal)
    kg.wait(goal, 30)
    assert kg.run(goal).status == "Cancelled"


def test_a_worker_that_has_not_heard_of_a_cancellation_is_shut_out(nearby, monkeypatch, caplog):
    monkeypatch.setattr("kgagent.runtime.temporal.dispatching.CANCEL_WAIT_S", 0)
    asked, cancelled = threading.Event(), threading.Event()
    kg = nearby()
    worker = nearby(llm=LLMClient.mock(lambda _: (asked.set(), cancelled.wait(30), "Late.")[-1]))
    goal = kg.submit("Go.")
    assert asked.wait(30)
    worker.workspace.live.clear()  # so that no steering reaches the run, as when its worker is frozen
    kg.cancel(goal)
    kg.wait(goal, 30)
    cancelled.set()
    until(lambda: "was cut off" in caplog.text or kg.run(goal).status != "Cancelled")
    assert (kg.run(goal).status, count(kg, "?step trails:text ?text")) == ("Cancelled", 0)


def test_a_worker_beats_at_the_servers_pace_whatever_its_own_setting(nearby, monkeypatch):
    beats, beat = Counter(), activity.heartbeat
    monkeypatch.setattr(activity, "heartbeat", lambda: (beats.update([activity.info().attempt]), beat()))
    kg = nearby(temporal_heartbeat=1)
    slow = LLMClient.mock(lambda _: until(lambda: max(beats.values(), default=0) > 2) and "Done.")
    nearby(llm=slow, temporal_heartbeat=3600)
    assert kg.wait(kg.submit("Go."), 20).answer == "Done."


@pytest.mark.parametrize(("servers", "own"), [(2, 10), (10, 2)])
def test_the_workers_share_the_lower_of_the_servers_daily_cap_and_their_own(nearby, servers, own):
    capability(lambda n: n, id="charge")
    kg = nearby(daily_cost_usd=servers)
    for _ in range(3):
        nearby(llm=endless("charge", cost_usd=0.25).llm, daily_cost_usd=own, max_cost_usd=5, workers=1)
    for _ in range(3):
        kg.submit("Spend.", tools=["charge"])
    until(lambda: count(kg, '?run trails:goal [] ; trails:reason ?why FILTER(CONTAINS(?why, "daily"))') == 3)
    spent = kg.query("SELECT (SUM(?usd) AS ?all) { ?step trails:costUsd ?usd }")[0]["all"]
    assert 1 < spent <= 2 + 2 * 0.25  # the other two may each have had a call under way


def test_a_worker_on_another_store_says_so_and_writes_nothing(nearby, caplog):
    goal = (kg := nearby(None)).submit("Go.")
    stray = nearby(None, LLMClient.mock("Done."))
    until(lambda: "give this worker its server's store" in caplog.text)
    assert not stray.query("ASK { ?run ?p ?o }", run=kgagent.IRI(kg.run(goal).iri))
    assert "Traceback" not in caplog.text


@pytest.mark.parametrize(
    ("place", "error", "words"),
    [
        ("127.0.0.1:{closed}", StoreUnavailable, "Cannot reach Temporal"),
        ("{address}/nope", StoreUnavailable, "nope is not found"),
        ("http://{address}", BadInput, "not a URL"),
    ],
)
def test_a_wrong_address_stops_the_start(address, place, error, words):
    with kgagent.open(temporal=place.format(address=address, closed=free_port())) as kg:
        for begin in (kg.serve_goals, kg.work):
            with pytest.raises(error, match=words):
                begin()


def test_a_store_that_cannot_fence_a_worker_is_refused(address, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    with (
        Oxigraph(tmp_path) as bare,
        kgagent.open(bare.url, store_update=bare.update_url, temporal=address) as kg,
    ):
        for begin in (kg.serve_goals, kg.work):
            with pytest.raises(Refused, match="serve a data folder"):
                begin()
