import pytest
from flask import Flask

import kgagent
from kgagent.errors import BadInput
from kgagent.server import KGAgent
from kgagent.server.tokens import FILE, create_token, revoke_token
from kgagent.store.base import Query
from kgagent.store.results import boolean
from kgagent.terms import principal_iri

ASK = "/sparql?query=ASK{}"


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
