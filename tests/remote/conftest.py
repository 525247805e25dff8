from contextlib import closing
from dataclasses import dataclass

import pytest

from kgagent.server.tokens import create_token
from kgagent.store.base import Options
from kgagent.store.remote import RemoteStore
from tests.support.server import Server
from tests.support.services import Oxigraph, Virtuoso

DEFAULTS = Options()


@pytest.fixture(scope="package", autouse=True)
def _own_state_folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(scope="package")
def peer(tmp_path_factory):
    """A kgagent server with a scripted model, and a token for each role."""
    data = tmp_path_factory.mktemp("peer") / "data"
    tokens = {role: create_token(data, role, role) for role in ("read", "write", "admin")}
    tokens["data"] = create_token(data, "data", "read", data_only=True)
    with Server(data, llm="LLMClient.mock(response='Done.')") as server:
        server.tokens = tokens
        server.settings["port"] = int(server.url.rpartition(":")[2])  # to come back there after a kill
        yield server


@pytest.fixture(scope="package")
def oxigraph(tmp_path_factory):
    with Oxigraph(tmp_path_factory.mktemp("oxigraph")) as service:
        yield service


@pytest.fixture(scope="package")
def virtuoso(tmp_path_factory):
    with Virtuoso(tmp_path_factory.mktemp("virtuoso")) as service:
        yield service


@dataclass
class Remote:
    kind: str
    service: object

    @property
    def settings(self):
        if self.kind == "peer":
            return {"store": self.service.url, "store_token": self.service.tokens["admin"]}
        return {"store": self.service.url, "store_update": self.service.update_url}

    def connect(self, options=DEFAULTS):
        url, update_url, token = map(self.settings.get, ("store", "store_update", "store_token"))
        return closing(RemoteStore(url, options, update_url=update_url, token=token))


@pytest.fixture(scope="module", params=["peer", "oxigraph", "virtuoso"])
def remote(request):
    return Remote(request.param, request.getfixturevalue(request.param))


@pytest.fixture(scope="module", params=["oxigraph", "virtuoso"])
def endpoint(request):
    return Remote(request.param, request.getfixturevalue(request.param))
