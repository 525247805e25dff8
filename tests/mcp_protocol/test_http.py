"""/mcp on a real server, with the SDK's client and a scripted model."""

import re
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from werkzeug import exceptions

from kgagent.server.mcp import mcp

READING = {"kg_search", "kg_describe", "kg_schema", "kg_query"}
LABELS = "SELECT ?label { <urn:ex:oslo> rdfs:label ?label }"
LIST = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
ACCEPT = {"Accept": "application/json, text/event-stream"}


@pytest.fixture(scope="module")
def ada(connected_as):
    with connected_as("ada") as peer:
        yield peer


def approve(server, waiting, answer="true"):
    server.update(f"INSERT DATA {{ <{waiting['pending'][0]}> trails:approved {answer} }}")


def test_tools_have_portable_names_and_say_what_they_may_do(ada):
    tools = ada.tools()
    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) for name in tools)
    assert tools["math_add"].title == "math/add"
    hints = {
        name: (said.read_only_hint, said.idempotent_hint, said.destructive_hint)
        for name, tool in tools.items()
        if (said := tool.annotations)
    }
    assert hints["kg_query"] == (True, True, False)
    assert hints["kg_add"] == (False, True, False)
    assert hints["kg_remove"] == hints["math_add"] == (False, True, True)
    assert hints["bank_pay"] == hints["run_goal"] == (False, False, True)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_a_call_is_recorded_as_its_callers(server, connected_as, mode):
    with connected_as("bob", mode=mode) as bob:
        said = bob.call("math_add", a=1, b=2)
    assert said.structured_content == {"sum": 3}
    call = said.meta["kgagent/invocation"]
    pattern = f"<{call}> trails:output ?output ; trails:run/prov:wasAssociatedWith ?who"
    assert server.select(f"SELECT * {{ {pattern} }}") == [
        {"output": '{"sum":3}', "who": "urn:kgagent:principal:bob"}
    ]


def test_failures_are_tool_errors_with_our_sentence(server, ada):
    assert "math/add takes a, b" in ada.error("math_add", a="one")
    assert ada.error("broken") == "broken failed: ValueError: no luck"
    assert "did you mean 'kg_query'?" in ada.error("kg_querry")
    assert "wait_s" in ada.error("run_goal", text="Hello", wait_s=3600)
    assert "no capability 'nothing'" in ada.error("run_goal", text="Hello", tools=["nothing"])
    assert server.ask('ASK { ?call a trails:Invocation ; trails:error "ValueError: no luck" }')


def test_a_read_token_gets_only_the_built_in_reading_tools(connected_as, code):
    with connected_as("reader") as reader:
        assert set(reader.tools()) == READING | {"history_query"}
        assert "Oslo" in str(reader.result("kg.query", query=LABELS))
        for name in ("math_add", "math/add", "bank_pay", "kg_add", "run_goal", "run_result", "cancel_run"):
            assert "can only read" in reader.error(name)
        assert "invalid arguments" in reader.error("kg_query", query=LABELS, target_graph="default")
        assert "bank" not in reader.error("zzz")


def test_a_data_only_token_never_sees_the_history(connected_as, ada):
    ada.result("math_add", a=1, b=1)
    with connected_as("public") as public:
        assert set(public.tools()) == READING
        assert "limited to the data" in public.error("history_query", query="ASK {}")
        for rest in ("{ ?s a ?t }", "{ GRAPH ?g { ?s a ?t } }", "FROM <urn:kgagent:history> { ?s a ?t }"):
            assert "urn:kgagent:run" not in public.call("kg_query", query=f"SELECT * {rest}").content[0].text


def test_writing_needs_a_graph_that_the_call_names(server, ada):
    turtle = '<urn:ex:oslo> rdfs:comment "A city" .'
    assert "target_graph" in ada.tools()["kg_add"].input_schema["required"]
    assert "needs target_graph" in ada.error("kg_add", turtle=turtle)
    assert "not the history" in ada.error("kg_add", turtle=turtle, target_graph="urn:kgagent:history")
    assert "target" in ada.error("label", target_graph="its own argument")
    assert not server.ask("ASK { GRAPH <urn:ex:notes> { ?s ?p ?o } }")
    ada.result("kg_add", turtle=turtle, target_graph="urn:ex:notes")
    ada.result("label", target_graph="its own argument", kg_target_graph="urn:ex:notes")
    assert server.ask('ASK { GRAPH <urn:ex:notes> { ?a ?b "A city" . ?c ?d "its own argument" } }')


def test_a_capability_declared_in_the_graph_is_offered_at_once(server, ada):
    assert "places_count" not in ada.tools()
    server.update(
        'INSERT DATA { <urn:ex:count> a trails:Capability ; trails:id "places.count" ; '
        f'trails:description "Labels." ; trails:query "{LABELS}" }}'
    )
    assert ada.tools()["places_count"].annotations.read_only_hint
    assert "Oslo" in str(ada.result("places_count"))


def test_a_gated_call_waits_for_a_person_and_then_runs_once(server, ada, code):
    said = ada.call("bank_pay", to="eve")
    waiting = said.structured_content
    assert said.is_error and waiting["status"] == "Waiting" and "kgagent approve" in waiting["next"]
    approval = f"<{waiting['pending'][0]}> trails:approved true ."
    ada.error("kg_add", turtle=approval, target_graph="default")
    assert ada.result("run_result", run=waiting["run"])["status"] == "Waiting"
    assert not (code / "paid-eve").exists()
    approve(server, waiting)
    with ThreadPoolExecutor() as pool:
        results = pool.map(lambda _: ada.result("run_result", run=waiting["run"])["result"], range(4))
    assert list(results) == ["paid eve"] * 4
    assert (code / "paid-eve").read_text() == "x"


def test_a_call_that_is_rejected_or_withdrawn_never_runs(server, ada, code):
    rejected, withdrawn = (ada.call("bank_pay", to="mallory").structured_content for _ in range(2))
    approve(server, rejected, "false")
    assert "a person rejected this call" in ada.error("run_result", run=rejected["run"])
    assert ada.result("cancel_run", run=withdrawn["run"])["status"] == "Cancelled"
    approve(server, withdrawn)
    assert ada.result("run_result", run=withdrawn["run"])["status"] == "Cancelled"
    assert not (code / "paid-mallory").exists()


def test_a_long_goal_is_followed_by_its_own_principal_alone(connected_as, ada, code):
    started = ada.goal("hold", {"until": "go"}, wait_s=0)
    assert started["status"] in ("Queued", "Running") and "run_result" in started["next"]
    with connected_as("bob") as bob:
        for tool, name in [("run_result", "run"), ("run_result", "goal"), ("cancel_run", "run")]:
            assert bob.error(tool, run=started[name]).startswith("You have no run")
    (code / "go").touch()
    assert ada.result("run_result", run=started["run"])["answer"] == "Got released"


def test_a_goal_that_waits_goes_on_once_approved(server, ada):
    waiting = ada.goal("bank.pay", {"to": "carol"})
    assert waiting["status"] == "Waiting"
    approve(server, waiting)
    assert ada.result("run_result", run=waiting["run"])["answer"] == "Got paid carol"


def test_the_route_has_the_checks_of_every_other(server):
    def status(headers=(), **options):
        return server.http.post("/mcp", headers=ACCEPT | dict(headers), **options).status_code

    assert status(json=LIST) == 200
    assert status({"Origin": "https://app.example"}, json=LIST) == 403
    assert status({"Authorization": "Bearer wrong"}, json=LIST) == 401
    assert status({"Content-Type": "application/json"}, content=b"{") == 400
    assert status(content=bytes(4 * 2**20 + 1)) == 413
    assert server.http.get("/mcp").status_code == 405
    assert "Traceback" not in server.output


def test_without_the_sdk_the_route_gives_the_install_command(kg, monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp", None)
    with pytest.raises(exceptions.NotImplemented, match=r"the extra \[mcp\]"):
        mcp(kg, threading.Event(), None, None)
