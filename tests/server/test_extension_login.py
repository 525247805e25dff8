"""The host application's own login, with a real session cookie."""

from contextlib import closing
from types import SimpleNamespace

import flask
import pytest

import kgagent
from kgagent.server import KGAgent, access
from kgagent.server.tokens import create_token
from kgagent.store.process import messages

ASK = "/kg/sparql?query=ASK{}"
GOAL = {"update": 'INSERT DATA { <urn:goal> a trails:Goal ; trails:goalText "Hello" }'}
ALLOWED = "https://editor.example"


@pytest.fixture
def host(kg):
    """Its `nobody` is what the login does when the session has no user."""
    app = flask.Flask(__name__)
    app.secret_key = "for tests"
    app.register_error_handler(403, lambda _: ("the host's own page", 403))
    client = app.test_client()

    def log_in(*user):
        with client.session_transaction() as session:
            session["user"] = user

    def login():
        return flask.session.get("user") or host.nobody()

    host = SimpleNamespace(client=client, log_in=log_in, nobody=lambda: None)
    with closing(KGAgent(app, "/kg", kg=kg, login=login, allow_origins=[ALLOWED])):
        yield host


def test_nobody_gets_401_everywhere_but_at_health_even_from_this_machine(host):
    paths = (ASK, "/kg/", "/kg/console/inbox", "/kg/store", "/kg/events", "/kg/metrics")
    answers = [*map(host.client.get, paths), *map(host.client.post, ("/kg/mcp", "/kg" + messages.PATH))]
    assert {(one.status_code, one.headers["WWW-Authenticate"].split()[0]) for one in answers} == {
        (401, "Bearer")
    }
    assert host.client.get("/kg/health").status_code == 200


def test_the_hosts_redirect_and_error_page_are_sent_as_they_are(host):
    host.nobody = lambda: flask.redirect("/login")
    assert [host.client.get(path).location for path in (ASK, "/kg/console/")] == ["/login"] * 2
    host.nobody = lambda: flask.abort(403)
    assert host.client.get(ASK).text == "the host's own page"


def test_the_user_is_the_principal_and_has_the_role(host, kg):
    host.log_in("bob", "read")
    assert [host.client.get(path).status_code for path in (ASK, "/kg/console/")] == [200, 200]
    assert host.client.post("/kg/sparql", data=GOAL).status_code == 403
    assert host.client.post("/kg/console/do/submit", data={"text": "Hi"}).status_code == 403
    host.log_in(7, "write")
    assert host.client.post("/kg/sparql", data=GOAL).status_code == 204
    assert host.client.post("/kg/console/do/submit", data={"text": "Hi"}).status_code == 303
    rows = kg.query("SELECT ?who { ?run a trails:Run ; prov:wasAssociatedWith ?who }")
    assert [row["who"] for row in rows] == ["urn:kgagent:principal:7"] * 2


def test_an_mcp_call_is_the_users(host, kg):
    kgagent.capability(lambda ctx: ctx.principal, id="whoami")
    host.log_in("ada", "write")
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "whoami"}}
    answer = host.client.post("/kg/mcp", json=message, headers={"Accept": "application/json"})
    assert answer.json["result"]["content"][0]["text"] == "urn:kgagent:principal:ada"


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://other.example"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site"},
        {"Origin": ALLOWED},
        {"Origin": ALLOWED, "Authorization": "Bearer anything"},
    ],
)
def test_a_cookie_does_not_let_another_origin_act_even_an_allowed_one(host, kg, headers):
    host.log_in("ada", "write")
    assert host.client.post("/kg/sparql", data=GOAL, headers=headers).status_code == 403
    assert host.client.get(ASK, headers=headers).status_code == 403
    assert not kg.query("ASK { <urn:goal> ?p ?o }")


@pytest.mark.parametrize(
    ("user", "status"), [(True, 500), (("ada", "owner"), 500), ((None, "read"), 500), (("", "read"), 403)]
)
def test_a_wrong_answer_from_the_login_lets_nobody_in(host, user, status):
    host.nobody = lambda: user
    assert host.client.get(ASK).status_code == status


def test_a_stream_lasts_only_as_long_as_a_login_is_trusted(host, monkeypatch):
    monkeypatch.setattr(access, "LOGIN_LASTS_S", 0.9)
    host.log_in("ada", "read")
    assert list(host.client.get("/kg/events").response)[-1] in (b": connected\n\n", b"")


def test_tokens_work_beside_it_and_only_they_can_be_admin(tmp_path):
    app = flask.Flask(__name__)
    with closing(KGAgent(app, "/kg", data=tmp_path, login=lambda: ("ada", "admin"))) as extension:
        client = app.test_client()
        assert client.get(ASK, auth=("", "kga_unknown")).status_code == 401
        token = create_token(tmp_path, "script", "read")
        assert client.get(ASK, auth=("", token)).status_code == 200
        assert client.post("/kg/sparql", data=GOAL, auth=("", token)).status_code == 403
        assert client.post("/kg/sparql", data=GOAL, auth=("ada", "the host's password")).status_code == 204
        gate = access.Access(extension.kg.settings, tmp_path, lambda: ("ada", "admin"))
        assert gate.identify(flask.Request.from_values()).role == "write"
