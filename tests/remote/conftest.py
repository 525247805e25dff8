import pytest

from kgagent.server.tokens import create_token
from tests.support.server import Server


@pytest.fixture(scope="session")
def peer(tmp_path_factory):
    """A kgagent server with a scripted model, and a token for each role."""
    data = tmp_path_factory.mktemp("peer") / "data"
    tokens = {role: create_token(data, role, role) for role in ("read", "write", "admin")}
    tokens["data"] = create_token(data, "data", "read", data_only=True)
    with Server(data, llm="LLMClient.mock(response='Done.')") as server:
        server.tokens = tokens
        yield server
