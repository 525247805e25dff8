"""Other servers' tools as capabilities: the SDK's server over stdio and on loopback, and a scripted model."""

import logging
import shlex
import socket
import sys
import threading
from contextlib import contextmanager

import psutil
import pytest
import uvicorn

import kgagent
from kgagent.agent.planners import react
from kgagent.cli import main
from kgagent.errors import BadInput, CapabilityError, KGAgentError
from kgagent.runtime.mcp_client import link
from kgagent.runtime.mcp_client.address import parse
from tests.support import mcp_shop
from tests.support.scripts import call, script, until

SECRET = "s3cret-t0ken"


@pytest.fixture
def port():
    """Bound but not listening: ours throughout the test, and refusing connections while no shop is up."""
    with bound(0) as held:
        yield held.getsockname()[1]


def bound(port):
    made = socket.socket()
    made.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    made.bind(("127.0.0.1", port))
    return made


@contextmanager
def shop_on(port):
    """Gives the Authorization header and query of each request."""
    app, seen = mcp_shop.shop().streamable_http_app(), set()

    async def recording(scope, receive, send):
        if scope["type"] == "http":
            seen.add((dict(scope["headers"]).get(b"authorization"), scope["query_string"]))
        await app(scope, receive, send)

    server = uvicorn.Server(uvicorn.Config(recording, log_config=None, access_log=False, ws="none"))
    thread = threading.Thread(target=server.run, args=([bound(port)],), daemon=True)
    thread.start()
    until(lambda: server.started)
    try:
        yield seen
    finally:
        server.should_exit = True
        thread.join()


def everything_in(kg):
    return str(list(kg.query("SELECT * { ?s ?p ?o }")))


def test_a_command_is_started_restarted_and_ended_and_its_secret_kept(monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setenv("OUR_TOKEN", SECRET)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "not-for-the-shop")
    command = shlex.join([sys.executable, mcp_shop.__file__])
    with kgagent.open(mcp_servers=f"shop=SHOP_TOKEN=$OUR_TOKEN {command}") as kg:
        first, token, key = kgagent.invoke("shop.about").result.split()
        assert (token, key) == ("**********", "None")
        with pytest.raises(CapabilityError, match="outcome is unknown"):
            kgagent.invoke("shop.crash")
        second = kgagent.invoke("shop.about").result.split()[0]
        assert second != first and psutil.pid_exists(int(second))
        assert SECRET not in everything_in(kg)
    assert not psutil.pid_exists(int(second))
    assert "started with **********" in caplog.text and SECRET not in caplog.text


def test_tools_come_with_their_schemas_and_errors_are_observations(port, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setattr(link, "CALL_S", 0.5)
    url = f"http://{SECRET}@127.0.0.1:{port}/mcp?key={SECRET}2"
    with shop_on(port) as seen, kgagent.open(mcp_servers=f"shop={url}") as kg:
        tools = kg.workspace.capabilities()
        assert tools["shop.price"].schema["required"] == ["item"]
        assert tools["shop.price"].idempotent and not tools["shop.hang"].idempotent
        calls = [call("shop.price", item=item) for item in (1, "coffee", "tea")]
        steps = react.run("Shop", llm=script(call("shop.hang"), *calls, "Done")).steps
        late, invalid, failed, found = (step.observation for step in steps[:4])
        assert late.startswith("error: shop.hang timed out after 0.5 s, so its outcome is unknown")
        assert invalid.startswith("error: invalid arguments: item")
        assert failed.startswith("error:") and "We have no coffee" in failed
        assert found == '{"cents":300}'
        assert SECRET not in everything_in(kg)
        kgagent.capability(lambda: "our own", id="shop.price")
        assert kgagent.invoke("shop.price").result == "our own"
        kg.close()
        assert seen == {(f"Bearer {SECRET}".encode(), f"key={SECRET}2".encode())}
        assert SECRET not in caplog.text


def test_a_goal_outlasts_a_server_that_is_down_at_the_start_and_dies_later(port, tmp_path, monkeypatch):
    monkeypatch.setattr(link, "LAST_RETRY_S", 0.25)
    settings = {"mcp_servers": f"shop=http://127.0.0.1:{port}/mcp"}
    kgagent.capability(lambda: "yes", id="ask", approval=True)
    model = script(call("ask"), call("shop.price", item="tea"), lambda messages: messages[-1].content)
    with shop_on(port), kgagent.open(tmp_path, **settings) as kg:
        kg.serve_goals(model)
        waiting = kg.wait(goal := kg.submit("Buy tea"))
    with kgagent.open(tmp_path, **settings) as kg:
        kg.serve_goals(model)
        kg.approve(waiting.pending[0])
        until(lambda: kg.run(goal).status != "Waiting")  # until then it has its old reason
        assert "shop.price" in until(lambda: kg.run(goal).reason)
        with shop_on(port):
            assert kg.wait(goal, timeout=30).answer == '{"cents":300}'
        with pytest.raises(CapabilityError, match=r"shop is unavailable .* did not run"):
            kgagent.invoke("shop.about")
        with shop_on(port):
            assert kgagent.invoke("shop.price", {"item": "tea"}).result == {"cents": 300}


def test_servers_are_started_on_first_need_and_one_that_fails_says_why(tmp_path, monkeypatch, caplog):
    started = tmp_path / "started"
    lines = f'touch {shlex.quote(str(started))}; echo "bad key $0" >&2; sleep 0.1'
    failing = f"failing=sh -c {shlex.quote(lines)} {SECRET}"
    monkeypatch.setenv("KGAGENT_MCP_SERVERS", f"{failing},absent={tmp_path}/nothing --token {SECRET}")
    with kgagent.open(tmp_path / "data") as kg:
        assert main(["runs", "--data", str(kg.folder)]) == 0
        assert main(["query", "ASK {}", "--data", str(kg.folder)]) == 0
        assert not started.exists()
        assert react.run("Hello", llm=script("Done")).answer == "Done"
    assert started.exists()
    assert "it printed: bad key **********" in caplog.text and "No such file" in caplog.text
    assert SECRET not in caplog.text


def test_one_kgagent_can_use_another(server, caplog):
    url = server.url.replace("//", f"//reader:{server.tokens['reader']}@")
    with kgagent.open(mcp_servers=[f"other={url}/mcp", f"tokenless={server.url}/mcp"]):
        assert "Oslo" in kgagent.invoke("other.kg_describe", {"iri": "urn:ex:oslo"}).result
    assert "tokenless is unavailable" in caplog.text and "status was 401" in caplog.text


@pytest.mark.parametrize(
    "entries",
    [
        [f"https://example.org/mcp?key={SECRET}"],
        [f"kg=serve {SECRET}"],
        [f"a=serve '{SECRET}"],
        [f"a=ftp://{SECRET}@example.org"],
        [f"a=http://example.org:{SECRET}"],
        [f"a=TOKEN={SECRET}"],
        ["a=one", "a=two"],
        {"a": f"https://{SECRET}@example.org"},
    ],
)
def test_a_wrong_entry_is_refused_without_being_repeated(entries):
    with pytest.raises(BadInput) as raised:
        kgagent.open(mcp_servers=entries)
    assert SECRET not in str(raised.value)


@pytest.mark.parametrize(
    "words", ["--api-key {}", "--token={}", "postgres://me:{}@db/x", "--header 'Authorization: Bearer {}'"]
)
def test_results_lose_credentials_but_keep_other_arguments(words):
    address = parse(f"a=serve /home/me/notes {words.format(SECRET)}")
    assert address.cleaned({"a": [f"/home/me/notes {SECRET}", 1]}) == {"a": ["/home/me/notes **********", 1]}


def test_without_the_sdk_a_run_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp", None)
    with kgagent.open(mcp_servers="a=serve"), pytest.raises(KGAgentError, match=r"the extra \[mcp\]"):
        react.run("Hello", llm=script("Done"))
