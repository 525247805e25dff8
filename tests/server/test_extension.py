import time
from contextlib import closing

import pytest
from flask import Flask

import kgagent
from kgagent.agent.planners import react
from kgagent.errors import BadInput
from kgagent.llm import LLMClient
from kgagent.server import KGAgent
from kgagent.server.tokens import FILE, create_token, revoke_token
from kgagent.store.base import Query
from kgagent.store.results import boolean
from kgagent.terms import principal_iri
from tests.support.scripts import call, count, script

ASK = "/sparql?query=ASK{}"
REPLIES = "SELECT ?text { ?step a trails:LLMCompletion OPTIONAL { ?step trails:text ?text } }"


@pytest.fixture
def mount():
    mounted = []

    def mount(app=None, **arguments):
        app = app or Flask(__name__)
        mounted.append(KGAgent(app, **arguments))
        return mounted[-1], app.test_client()

    yield mount
    for extension in mounted:
        extension.close()


@pytest.fixture
def kg():
    graph = kgagent.open(None)
    yield graph
    graph.close()


def test_it_serves_under_a_prefix_and_leaves_the_rest_to_the_application(mount, kg):
    app = Flask(__name__)
    app.add_url_rule("/", "home", lambda: "home")
    extension, client = mount(app, url_prefix="/kg", kg=kg)
    assert client.post("/kg/sparql", data={"update": "INSERT DATA { <a> <urn:b> 1 }"}).status_code == 204
    home = client.get("/", headers={"Origin": "https://other.example"})
    assert (home.text, "Content-Security-Policy" in home.headers) == ("home", False)
    extension.close()
    assert client.get("/kg/health").status_code == 503
    assert boolean(kg.store.query(Query("ASK { <http://localhost/kg/a> <urn:b> 1 }")))


def test_arguments_win_over_the_applications_config(mount, tmp_path):
    app = Flask(__name__)
    app.config.update(KGAGENT_DATA=tmp_path / "data", KGAGENT_MAX_STEPS=3, KGAGENT_WORKERS=3)
    extension, _ = mount(app, workers=2)
    assert extension.kg.folder == tmp_path / "data"
    assert (extension.kg.settings.max_steps, extension.kg.settings.workers) == (3, 2)


def test_without_tokens_it_answers_only_this_machine_wherever_the_application_listens(mount, kg):
    _, client = mount(kg=kg)
    assert client.get(ASK, environ_base={"REMOTE_ADDR": "::ffff:127.0.0.1"}).status_code == 200
    assert client.get(ASK, environ_base={"REMOTE_ADDR": "192.0.2.1"}).status_code == 403


def test_set_to_an_open_address_it_answers_nobody_without_a_token(mount, kg):
    _, client = mount(kg=kg, host="0.0.0.0")
    assert client.get(ASK).status_code == 401


def test_the_first_token_locks_it_names_the_principal_and_no_loss_of_tokens_opens_it(mount, tmp_path):
    extension, client = mount(data=tmp_path / "data")
    assert client.get(ASK).status_code == 200
    headers = {"Authorization": "Bearer " + create_token(tmp_path / "data", "ada", "write")}
    assert client.get(ASK).status_code == 401
    changes = []
    extension.kg.store.watch(changes.append)
    client.post("/sparql", data={"update": "INSERT DATA { <urn:a> <urn:b> 1 }"}, headers=headers)
    client.post("/store", data="<urn:a> <urn:b> 2 .", content_type="text/turtle", headers=headers)
    client.delete("/store", headers=headers)
    assert [change.principal for change in changes] == [principal_iri("ada")] * 3
    revoke_token(tmp_path / "data", "ada")
    assert (client.get(ASK).status_code, client.get(ASK, headers=headers).status_code) == (401, 401)
    (tmp_path / "data" / FILE).write_text("{")
    assert client.get(ASK).status_code == 500


def test_a_wildcard_origin_is_refused(mount, kg):
    with pytest.raises(BadInput, match="name each origin"):
        mount(kg=kg, allow_origins=["*"])


def test_two_applications_of_one_factory_each_record_into_their_own_store(tmp_path):
    extension = KGAgent()

    @kgagent.capability
    def echo(text: str):
        return text

    def create_app(name):
        app = Flask(__name__)
        app.config.update(KGAGENT_DATA=tmp_path / name, KGAGENT_URL_PREFIX=f"/{name}")
        app.config["KGAGENT_LLM"] = LLMClient.mock(name)
        extension.init_app(app)
        app.add_url_rule("/run", "run", lambda: react.run("Who?").answer)
        app.add_url_rule("/call", "call", lambda: kgagent.invoke("echo", {"text": name}).result)
        return app

    with closing(extension):
        apps = {name: create_app(name) for name in ("one", "two")}
        for name, app in apps.items():
            client = app.test_client()
            assert (client.get("/run").text, client.get("/call").text) == (name, name)
            assert client.get(f"/{name}/health").status_code == 200
        for name, app in apps.items():
            with app.app_context():
                kg = extension.kg
            assert kg.wait(kg.submit("Who?"), 20).answer == name
            assert [row["text"] for row in kg.query(REPLIES)] == [name, name]
            assert count(kg, "?call a trails:Invocation") == 1
        with pytest.raises(BadInput, match="app_context"):
            extension.kg.query("ASK {}")


def test_a_capability_that_enters_the_application_stays_inside_its_run(mount, kg):
    _, client = mount(kg=kg)

    @kgagent.capability
    def summarise():
        with client.application.app_context():
            return LLMClient.mock("inner").complete("Sum up.").text

    react.run("Go.", llm=script(call("summarise"), "Done."))
    assert (count(kg, "?run a trails:Run"), len(kg.query(REPLIES))) == (1, 3)


def test_under_an_unknown_program_goals_wait_for_a_request_or_for_start(mount, tmp_path):
    first, client = mount(data=tmp_path, llm=LLMClient.mock("first"))
    second, _ = mount(data=tmp_path, llm=LLMClient.mock("second"))
    assert not first.kg.is_served
    client.get("/a/page/of/the/host")
    second.start()
    assert second.kg.wait(second.kg.submit("Who?"), 20).answer == "first"
    first.close()
    assert second.kg.wait(second.kg.submit("Who?"), 20).answer == "second"


def test_a_goal_starts_even_if_its_taker_hears_of_it_before_it_has_a_run(mount, tmp_path):
    with kgagent.open(tmp_path) as holder:
        taker, _ = mount(data=tmp_path, llm=LLMClient.mock("Done."))
        taker.start()
        watchers = holder.store._watchers.listening
        # As when the taker joins a holder that is still opening: it is told first.
        watchers[:] = [watchers[-1], lambda change: time.sleep(0.1), *watchers[:-1]]
        assert holder.wait(holder.submit("Go."), 10).answer == "Done."


def test_a_stream_from_a_process_without_the_goals_ends_so_that_its_client_reconnects(mount, tmp_path):
    taker, _ = mount(data=tmp_path)
    taker.start()
    _, client = mount(data=tmp_path)
    run = taker.kg.run(taker.kg.submit("Wait for a model.")).iri
    assert client.get("/events", query_string={"run": run}, buffered=True).text == ": connected\n\n"


@pytest.mark.parametrize(
    ("key", "value", "fix"),
    [("MAX_STEP", 1, "did you mean"), ("URL_PREFIX", "kg", "slash"), ("LLM", "ollama:x", "setting model")],
)
def test_a_mistake_in_the_config_is_refused_with_its_fix(mount, kg, key, value, fix):
    app = Flask(__name__)
    app.config[f"KGAGENT_{key}"] = value
    with pytest.raises(BadInput, match=fix):
        mount(app, kg=kg)
