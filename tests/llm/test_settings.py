import base64
import logging
import traceback

import pytest

from kgagent.errors import BadInput, ModelUnavailable
from kgagent.llm import LLMClient, Message, Request
from kgagent.llm.endpoint import Endpoint
from kgagent.llm.remote import PROVIDERS
from tests.support.providers import Fault

ASK = Request([Message("user", "Hello")])


def test_a_name_may_hold_colons():
    assert LLMClient.named("ollama:qwen3:8b").model == "qwen3:8b"


@pytest.mark.parametrize(
    "options",
    [
        {"name": "claude"},
        {"name": "ollama:"},
        {"name": "acme:model"},
        *({"price": price} for price in ("3", "a,b", "-1,2", "nan,1", "1,2,3", 3)),
        *(
            {"base_url": url}
            for url in ("u:hunter2@host/v1", "http://u:hunter2@host:x", "http://h?key=hunter2")
        ),
        {"timeout": 0},
        {"concurrency": 0},
    ],
    ids=str,
)
def test_a_bad_setting_is_refused_at_once(options):
    with pytest.raises(BadInput) as raised:
        LLMClient.named(**{"name": "openai:m", **options})
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("name", "url", "per_million"),
    [
        ("anthropic:claude-sonnet-4-6", None, (3.75, 15)),
        ("openai:gpt-4o", None, (2.5, 10)),
        ("openai:gpt-4o-2024-08-06", "https://gateway.example/v1", (2.5, 10)),
        ("ollama:gpt-4o", None, (0, 0)),
        ("anthropic:claude-unheard-of", None, None),
        ("anthropic:claude-sonnet-4-5-distilled", "http://localhost:1", None),
        ("openai:gpt-oss-20b", "http://localhost:1/v1", None),
        ("openai:deepseek-chat", "http://localhost:1/v1", None),
    ],
)
def test_a_listed_price_is_used_only_for_its_own_seller(name, url, per_million):
    rates = LLMClient.named(name, url).rates
    assert rates == (per_million and pytest.approx([price / 1e6 for price in per_million]))


def test_an_unknown_price_is_none_and_a_given_one_wins(serve):
    assert serve("openai").client().send(ASK).cost_usd is None
    assert LLMClient.openai("gpt-4o", price=(1, 2)).rates == (1e-6, 2e-6)


@pytest.mark.parametrize("provider", ["anthropic", "openai"])
def test_a_missing_key_names_its_variable(provider):
    with pytest.raises(ModelUnavailable, match=f"set {provider.upper()}_API_KEY"):
        Endpoint(PROVIDERS[provider].address, None, None).check_key()


def test_a_key_that_is_set_later_is_used(server, monkeypatch):
    client = server.client()
    server.key = "right-key"
    with pytest.raises(ModelUnavailable):
        client.send(ASK)
    monkeypatch.setenv(f"{server.provider.upper()}_API_KEY", "right-key\n")
    assert client.send(ASK).text == "ok"


def test_the_usual_key_goes_to_another_host_only_when_the_url_variable_names_it(monkeypatch):
    address, other = PROVIDERS["openai"].address, "https://models.example/v1"
    monkeypatch.setenv("OPENAI_API_KEY", "secret")
    assert Endpoint(address, None, None).headers == {"Authorization": "Bearer secret"}
    for url in (other, "http://api.openai.com/v1", "https://api.openai.com.example/v1", "http://127.example"):
        assert Endpoint(address, url, None).headers == {}
    assert "OPENAI_BASE_URL" in Endpoint(address, other, None).key_fix
    monkeypatch.setenv("OPENAI_BASE_URL", other)
    assert Endpoint(address, other, None).headers == {"Authorization": "Bearer secret"}


@pytest.mark.parametrize(("host", "url"), [("box", "http://box:11434"), ("box:1", "http://box:1")])
def test_ollama_host_may_be_bare(monkeypatch, host, url):
    monkeypatch.setenv("OLLAMA_HOST", host)
    assert Endpoint(PROVIDERS["ollama"].address, None, None).url == url


def test_secrets_reach_the_server_and_nothing_else(server, caplog):
    caplog.set_level(logging.DEBUG)
    key, password = "key-4711-abcd", "pass/word"
    basic = base64.b64encode(f"me:{password}".encode()).decode()
    server.script = lambda body: Fault(403, f"no: {server.headers[-1]['Authorization']}")
    url = server.url.replace("://", "://me:pass%2Fword@")
    shown = []
    for client in (server.client(api_key=key), LLMClient.named(server.model, url)):
        with pytest.raises(ModelUnavailable) as raised:
            client.send(ASK)
        assert raised.value.__context__ is None
        shown += [repr(client), str(client.description), *traceback.format_exception(raised.value)]
    assert [headers["Authorization"] for headers in server.headers] == [f"Bearer {key}", f"Basic {basic}"]
    assert not [s for s in (key, password, "pass%2Fword", basic) if s in "".join(shown) + caplog.text]


def test_a_key_that_cannot_be_a_header_is_not_sent_or_shown(serve):
    server = serve("openai")
    with pytest.raises(ModelUnavailable, match="characters") as raised:
        server.client(api_key="top\nsecret").send(ASK)
    assert "secret" not in str(raised.value) and not server.bodies
