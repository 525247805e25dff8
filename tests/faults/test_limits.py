"""Input past each stated limit, sent to a server whose store has little memory."""

import pytest

from kgagent.store import limits
from tests.support.faults import metrics
from tests.support.folders import HOG
from tests.support.server import Server

QUERY, UPDATE = "application/sparql-query", "application/sparql-update"
PAST = {
    "query length": (QUERY, lambda: "ASK { " + "?s ?p ?o . " * (limits.QUERY_CHARACTERS // 11 + 1) + "}"),
    "nesting": (QUERY, lambda: "ASK " + "{" * 1_000_000 + "}" * 1_000_000),
    "operators": (QUERY, lambda: "ASK { FILTER(" + "1+" * 1_000_000 + "1) }"),
    "nesting in an update": (
        UPDATE,
        lambda: "INSERT DATA { <x:s> <x:p> " + "(" * 1_000_000 + ")" * 1_000_000 + "}",
    ),
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("limits") / "data", memory_mb=128) as server:
        yield server


@pytest.mark.parametrize("name", PAST)
def test_text_past_a_limit_is_refused_and_costs_the_store_no_restart(server, name):
    media_type, text = PAST[name]
    restarts = metrics(server)["store_restarts_total"]
    response = server.http.post("/sparql", content=text(), headers={"Content-Type": media_type})
    assert response.status_code == 413 and "memory" not in response.text
    assert metrics(server)["store_restarts_total"] == restarts


def test_a_result_that_must_be_held_whole_stops_at_the_memory_cap(server):
    response = server.query(HOG)
    assert response.status_code == 413 and "memory cap of 128 MB" in response.text
    assert server.ask("ASK {}")
