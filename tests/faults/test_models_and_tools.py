"""A real server whose provider and capabilities misbehave. Only the provider's answers are scripted."""

import base64

import pytest

from kgagent.cli import main
from tests.support.faults import finished, goals
from tests.support.providers import GARBAGE, HANG, NOTHING, Fault, ModelServer, call, results_in, texts_in
from tests.support.server import Server, eventually

KEY, PASSWORD = "key-Zq81Lm0x", "pass-Wv73Kd9y"
SETUP = """
import threading
from kgagent import capability
from kgagent.llm import retry
from kgagent.runtime import outages
retry.FIRST_WAIT_S, retry.ATTEMPTS, outages.FIRST_WAIT_S = 0.01, 2, 0.05

loop = []
loop.append(loop)
capability(lambda: threading.Event().wait(), id="hangs", timeout=0.2)
capability(lambda: "x" * 50_000_000, id="huge")
capability(lambda: threading.Lock(), id="unserialisable")
capability(lambda: loop, id="circular")
capability(lambda: exit(3), id="exits")
"""


@pytest.fixture(scope="module")
def provider():
    with ModelServer("openai", key=KEY) as provider:
        yield provider


@pytest.fixture(scope="module")
def server(provider, tmp_path_factory):
    model = {"model": provider.model, "model_url": provider.url, "model_timeout": 0.4}
    with Server(
        tmp_path_factory.mktemp("models") / "data", setup=SETUP, env={"OPENAI_API_KEY": KEY}, **model
    ) as server:
        yield server
        assert server.stop() == 0  # though a capability still hangs


def wait_for(server, goal, pattern):
    (row,) = server.wait_for(f"SELECT * {{ ?run trails:goal <urn:goal:{goal}> ; {pattern} }}")
    return row


FAULTS = {"429": Fault(429), "500": Fault(500), "garbage": GARBAGE, "nothing": NOTHING, "silence": HANG}


@pytest.mark.parametrize("name", FAULTS)
def test_a_goal_waits_out_a_provider_that_fails_between_its_steps(server, provider, name):
    provider.script = lambda body: FAULTS[name] if results_in(body) else call("circular")
    server.update(goals([name]))
    paused = wait_for(server, name, "trails:status trails:Queued ; trails:reason ?reason")
    assert paused["reason"].isprintable()
    eventually(lambda: f"<{paused['run']}> is paused" in server.output)
    provider.script = "Done."
    assert wait_for(server, name, "trails:answer ?answer")["answer"] == "Done."
    assert len(server.select(f"SELECT ?step {{ ?step trails:run <{paused['run']}> }}")) == 3


def test_a_capability_that_misbehaves_is_an_error_that_the_model_sees(server, provider):
    provider.script = lambda body: " ".join(results_in(body)) or call(texts_in(body)[-1])
    causes = {
        "hangs": "timed out",
        "huge": "past the limit",
        "unserialisable": "cannot be written as JSON",
        "circular": "cannot be written as JSON",
        "exits": "SystemExit",
    }
    server.update(goals(causes))
    for name, cause in causes.items():
        answer = wait_for(server, name, "trails:answer ?answer")["answer"]
        assert answer.startswith("error: ") and cause in answer
    assert set(finished(server)) == {"Succeeded"}


def test_credentials_reach_neither_the_graph_nor_a_log_nor_an_export(tmp_path):
    basic = base64.b64encode(f"ada:{PASSWORD}".encode()).decode()
    with ModelServer("openai") as provider:
        url = provider.url.replace("://", f"://ada:{PASSWORD}@")
        echo = f"You sent {url}, Basic {basic} and {KEY}"
        provider.script = lambda body: Fault(int(texts_in(body)[-1]), echo)
        logs = "import logging; logging.basicConfig(level=logging.DEBUG)"
        model = {"model": provider.model, "model_url": url, "env": {"OPENAI_API_KEY": KEY}}
        with Server(tmp_path / "data", setup=logs, **model) as server:
            server.update(goals([400]))
            assert "You sent" in wait_for(server, 400, "trails:error ?error")["error"]
            server.update(goals([401]))
            wait_for(server, 401, "trails:reason ?reason")
            seen = server.query("SELECT * { ?s ?p ?o }").text + server.http.get("/metrics").text
            assert (
                main(["export", "--history", "--data", str(server.data), "-o", str(tmp_path / "all.nq")]) == 0
            )
            exported = (tmp_path / "all.nq").read_text()
        assert provider.headers[0]["Authorization"] == f"Basic {basic}"
    assert "You sent" in exported and "is paused" in server.output
    assert [secret for secret in (KEY, PASSWORD, basic) if secret in seen + exported + server.output] == []
