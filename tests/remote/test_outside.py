"""Other clients of the store: ones that write straight into it, and other kgagent processes."""

import pyoxigraph as ox
import pytest

import kgagent
from kgagent import capability
from kgagent.cli import main
from kgagent.errors import Refused
from kgagent.history import runs
from kgagent.vocabulary import TRAILS, UNKNOWN_PRINCIPAL
from tests.support.scripts import Script, call, count, script, until
from tests.support.server import Server


@pytest.fixture(params=["pyoxigraph", "oxigraph", "virtuoso"])
def shared(request, monkeypatch):
    """A graph, and a way to insert triples into its store without its knowledge."""
    monkeypatch.setattr("kgagent.runtime.outside.POLL_S", 0.05)
    monkeypatch.setattr("kgagent.runtime.outside._IDLE_SHARE", 1)
    if request.param == "pyoxigraph":
        other = source = ox.Store()
        settings = {}
    else:
        other = request.getfixturevalue(request.param)
        source, settings = other.url, {"store_update": other.update_url}
    with kgagent.open(source, **settings) as kg:
        kg.update("DROP ALL")
        yield (
            kg,
            lambda triples: other.update(
                f"PREFIX trails: <{TRAILS}> INSERT {{ GRAPH <x:theirs> {{ {triples} }} }} WHERE {{}}"
            ),
        )


def test_goals_approvals_and_cancels_from_other_clients_are_acted_on(shared):
    kg, insert = shared
    capability(lambda: "sent", id="send", approval=True)
    kg.serve_goals(script(call("send"), "Done."))
    goals = "urn:outside:1", "urn:outside:2"
    insert(" ".join(f'<{goal}> a trails:Goal ; trails:goalText "Send." .' for goal in goals))
    until(lambda: all(runs.run_of_goal(kg.store, goal) for goal in goals))
    first, _ = (kg.wait(goal, 30) for goal in goals)
    insert(f"<{first.pending[0]}> trails:approved true . <{goals[1]}> trails:cancel true")
    until(lambda: [kg.run(goal).status for goal in goals] == ["Succeeded", "Cancelled"])
    assert kg.run(goals[0]).principal == UNKNOWN_PRINCIPAL
    assert UNKNOWN_PRINCIPAL in kg.run(goals[1]).reason
    decision = f"?decision trails:decides <{first.pending[0]}> ; ?by <{UNKNOWN_PRINCIPAL}>"
    assert count(kg, decision) == 1


def test_a_refresh_brings_search_up_to_date(shared):
    kg, insert = shared
    kg.update('INSERT DATA { <x:oslo> rdfs:label "Oslo" }')
    assert "x:oslo" in str(kgagent.invoke("kg.search", {"text": "Oslo"}).result)
    insert('<x:bergen> <http://www.w3.org/2000/01/rdf-schema#label> "Bergen"')
    kg.refresh()
    assert "x:bergen" in str(kgagent.invoke("kg.search", {"text": "Bergen"}).result)


def test_a_server_on_a_store_takes_goals_from_commands_and_passes_over_blank_ones(oxigraph, tmp_path, capsys):
    oxigraph.update(
        f'DROP SILENT GRAPH <x:theirs>; INSERT DATA {{ [] a <{TRAILS}Goal> ; <{TRAILS}goalText> "No." }}'
    )
    url = oxigraph.url.replace("//", "//ann:hunter2@")
    where = {"store": url, "store_update": oxigraph.update_url}
    with Server(tmp_path / "data", llm="LLMClient.mock(response='From the server.')", **where) as server:
        assert not main(["run", "Go.", "--store", url, "--store-update", oxigraph.update_url])
        assert server.ask('ASK { ?run trails:answer "From the server." }')
        assert server.http.put(
            "/store?default", content="", headers={"Content-Type": "text/turtle"}
        ).is_success
        with kgagent.open(**where) as kg, pytest.raises(Refused, match="Another server"):
            kg.serve_goals()
    shown = "".join(capsys.readouterr()) + server.output
    assert "From the server." in shown and "is a blank node" in server.output
    assert "hunter2" not in shown


def test_a_goal_that_outlasts_its_patience_is_parked_and_resumed(oxigraph, monkeypatch, caplog):
    monkeypatch.setattr("kgagent.store.remote.link.PATIENCE_S", 0.1)
    calls = []

    @capability
    def pay():
        calls.append(oxigraph.kill())
        return "paid"

    model = Script(call("pay"), lambda seen: seen[-1].content)
    with kgagent.open(oxigraph.url, store_update=oxigraph.update_url) as kg:
        kg.update("DROP ALL")
        kg.serve_goals(model.llm)
        goal = kg.submit("Pay.")
        try:
            until(lambda: "is held up" in caplog.text)
        finally:
            oxigraph.start()
        assert (kg.wait(goal, 30).answer, len(calls), len(model.prompts)) == ("paid", 1, 2)
