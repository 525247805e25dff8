import pytest

from tests.support.server import Server


@pytest.fixture(scope="session")
def _running(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server") / "data", allow_origins=["https://App.example/"]) as server:
        yield server


@pytest.fixture
def server(_running):
    """One server with no model and no tokens, whose user's graphs are empty at the start of each test."""
    _running.update("DROP ALL")
    return _running
