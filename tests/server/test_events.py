"""Runs, followed over HTTP. The model is scripted."""

import json

import pytest
import rdflib
from rdflib.plugins.stores.sparqlstore import SPARQLUpdateStore

from kgagent.vocabulary import TRAILS
from tests.support.server import Server

#: Its one call waits until the test makes the file that the goal's text names.
SETUP = """
import json, os, time
from kgagent import capability

@capability(id="gate", description="Wait for a file.")
def gate(path: str) -> str:
    while not os.path.exists(path):
        time.sleep(0.01)
    return "gate-opened"

def script(messages):
    said = " ".join(message.content for message in messages)
    if "gate-opened" in said:
        return "Done."
    return json.dumps({"action": "gate", "action_input": {"path": said.split("|")[-2]}})
"""


@pytest.fixture(scope="module")
def agents(tmp_path_factory):
    data = tmp_path_factory.mktemp("agents") / "data"
    with Server(data, setup=SETUP, llm="LLMClient.mock(response=script)") as server:
        yield server


def start(server, gate):
    server.update(f"INSERT DATA {{ <{gate.as_uri()}> a trails:Goal ; trails:goalText '|{gate}|' }}")
    return server.wait_for(f"SELECT ?run {{ ?run trails:goal <{gate.as_uri()}> }}")[0]["run"]


def events(response):
    assert response.headers["Content-Type"].startswith("text/event-stream")
    for line in response.iter_lines():
        if line.startswith("data: ") and (event := json.loads(line[6:]))["kind"] != "text":
            yield event


def kinds(seen):
    return [event["kind"] for event in seen]


def test_a_run_is_replayed_then_followed_to_its_end(agents, tmp_path):
    run = start(agents, tmp_path / "gate")
    agents.wait_for(f"SELECT ?step {{ ?step a trails:Invocation ; trails:run <{run}> }}")
    with agents.http.stream("GET", "/events", params={"run": run}) as response:
        stream = events(response)
        seen = [next(stream)]
        (tmp_path / "gate").touch()
        seen += stream
    assert kinds(seen) == ["call", "result", "answer", "end"]
    assert seen[2]["text"] == "Done."

    again = agents.http.get("/events", params={"run": run})
    assert list(events(again)) == seen
    last_id = again.text.rpartition("id: ")[2].partition("\n")[0]
    assert (
        agents.http.get("/events", params={"run": run}, headers={"Last-Event-ID": last_id}).status_code == 204
    )


def test_whenever_a_subscriber_joins_it_sees_each_event_once(agents, tmp_path):
    for number in range(15):
        run = start(agents, tmp_path / str(number))
        (tmp_path / str(number)).touch()
        seen = events(agents.http.get("/events", params={"run": run}, timeout=10))
        assert kinds(seen) == ["call", "result", "answer", "end"]


def test_with_no_run_named_every_run_is_followed(agents, tmp_path):
    with agents.http.stream("GET", "/events", timeout=10) as response:
        for name in "ab":
            (tmp_path / name).touch()
        waiting = {start(agents, tmp_path / name) for name in "ab"}
        stream = events(response)
        while waiting:
            if (event := next(stream))["kind"] == "end":
                waiting.discard(event["run"])


def test_an_unknown_run_is_not_found(agents):
    assert agents.http.get("/events", params={"run": "urn:no:run"}).status_code == 404


def test_a_goal_that_rdflib_adds_one_triple_at_a_time_runs_once(agents, tmp_path):
    (tmp_path / "gate").touch()
    trails, goal = rdflib.Namespace(TRAILS), rdflib.URIRef("urn:goal:rdflib")
    graph = rdflib.Graph(SPARQLUpdateStore(agents.url + "/sparql", agents.url + "/sparql"), "urn:goals")
    graph.add((goal, rdflib.RDF.type, trails.Goal))
    graph.add((goal, trails.maxSteps, rdflib.Literal(5)))
    graph.add((goal, trails.goalText, rdflib.Literal(f"|{tmp_path / 'gate'}|")))
    answers = agents.wait_for(f"SELECT ?answer {{ ?run trails:goal <{goal}> ; trails:answer ?answer }}")
    assert answers == [{"answer": "Done."}]
