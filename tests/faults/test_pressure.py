"""Too much work at once. KGAGENT_TEST_LONG=1 puts 10,000 goals under the spending cap."""

import os
from contextlib import ExitStack

import pytest

from tests.support.faults import busy_server, charges, finished, goals, metrics, statuses
from tests.support.folders import ENDLESS, cross_product, in_background
from tests.support.providers import ModelServer
from tests.support.server import Server, eventually

GOALS = 10_000 if os.environ.get("KGAGENT_TEST_LONG") else 200
PATIENCE_S = 60 + GOALS / 20
FEW_PLACES = "from kgagent.server import limits; limits.REQUESTS, limits.TURN_WAIT_S = 4, 0.5"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pressure")
    with busy_server(folder / "data", folder / "log", FEW_PLACES, query_timeout=1) as server:
        yield server


def test_a_stream_of_runaway_queries_starves_neither_runs_nor_readers(server):
    streams = [in_background(lambda: [server.query(ENDLESS).status_code for _ in range(2)]) for _ in range(2)]
    rounds = 0
    while not all(stream.done() for stream in streams):
        rounds += 1
        server.update(goals([f"beside-{rounds}"]))
        assert set(finished(server)) == {"Succeeded"}  # and each of its queries must get a 200
    runaways = [status for stream in streams for status in stream.result()]
    assert rounds > 1
    figures = metrics(server)
    assert set(runaways) == {504}
    assert figures["store_timeouts_total"] == figures['http_requests_total{status="504"}'] == len(runaways)
    assert 1 <= figures["store_restarts_total"] < len(runaways)


def test_runs_go_on_through_overload_and_clients_that_leave_mid_answer_free_their_places(server):
    server.update(goals(f"overload-{n}" for n in range(10)))
    with ExitStack() as clients:
        for _ in range(4):
            stream = server.http.stream(
                "POST", "/sparql", data={"query": f"SELECT * {{ {cross_product(12)} }}"}
            )
            assert clients.enter_context(stream).status_code == 200
        refused = server.query("ASK {}")
        assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")
        assert server.http.get("/health").status_code == 200
        eventually(lambda: "charge overload-9/1" in charges(server.data.parent / "log"))
    eventually(lambda: server.query("ASK {}").status_code == 200)
    assert set(finished(server)) == {"Succeeded"}


@pytest.mark.timeout(3 * PATIENCE_S)
def test_the_daily_cap_holds_under_many_goals_from_one_update_and_across_a_restart(tmp_path):
    numbers = " ".join(map(str, range(GOALS)))
    flood = f"""INSERT {{ ?goal a trails:Goal ; trails:goalText "Hello." }}
                WHERE {{ VALUES ?n {{ {numbers} }} BIND(IRI(CONCAT("urn:goal:", STR(?n))) AS ?goal) }}"""
    explained = """SELECT (COUNT(*) AS ?n) { { ?run trails:status trails:Succeeded } UNION
                   { ?run trails:reason ?why FILTER(CONTAINS(?why, "daily spending cap")) } }"""
    with ModelServer("openai", "Done.") as provider:
        # The provider bills 5 output tokens a call, so at this price $1 buys 20 calls.
        model = {"model": provider.model, "model_url": provider.url, "model_price": "0,10000"}
        with Server(tmp_path / "data", daily_cost_usd=1, **model) as server:
            server.update(flood)
            eventually(lambda: server.select(explained) == [{"n": str(GOALS)}], PATIENCE_S)
            assert len(provider.bodies) == 20
            server.kill()
            server.start()
            server.update(goals(["late"]))
            late = "SELECT ?why { ?run trails:goal <urn:goal:late> ; trails:reason ?why }"
            assert "daily spending cap of $1 " in server.wait_for(late, PATIENCE_S)[0]["why"]
            figures = metrics(server)
            assert statuses(server)["Succeeded"] == len(provider.bodies) == 20
    assert figures["daily_spent_usd"] == figures["daily_cap_usd"] == figures["cost_usd"] == 1
    assert figures['runs{status="Succeeded"}'] == 20 and figures['tokens{kind="output"}'] == 100
