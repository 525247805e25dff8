from contextlib import ExitStack

import pytest

from kgagent.llm import Message, Request, retry
from kgagent.llm.remote import PROVIDERS
from tests.support.providers import ModelServer


@pytest.fixture(autouse=True)
def no_real_settings_and_short_waits(monkeypatch):
    for provider in PROVIDERS.values():
        monkeypatch.delenv(provider.address.key_variable, raising=False)
        monkeypatch.delenv(provider.address.url_variable, raising=False)
    monkeypatch.setattr(retry, "FIRST_WAIT_S", 0.001)


@pytest.fixture
def serve():
    with ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(ModelServer(*arguments, **options))


@pytest.fixture(params=PROVIDERS)
def server(request, serve):
    server = serve(request.param)
    server.client().send(
        Request([Message("user", "Hello")])
    )  # so that no test's time limit pays for an import
    server.bodies.clear()
    server.headers.clear()
    return server
