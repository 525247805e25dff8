import gc
import os

import pytest
from hypothesis import settings

import kgagent
from kgagent.agent.agent import agents
from kgagent.agent.planner import planners
from kgagent.capability import registry

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

_ON_OTHER_PROGRAMS = (
    *("remote/", "runtime/test_temporal.py", "console/test_browser.py", "test_docker.py"),
    *("server/test_clients.py", "server/test_extension_hosts.py"),
)
_LONG = (
    "faults/",
    "mcp_protocol/",
    "cli/test_processes.py",
    "store/test_folder_faults.py",
    "server/test_faults.py",
    "server/test_serve.py",
    "server/test_w3c.py",
    "runtime/test_kills.py",
    "runtime/test_walkthrough.py",
)


def pytest_addoption(parser):
    parser.addoption(
        "--slow", choices=("skip", "only"), help="the tests that are long or need other programs"
    )


def pytest_collection_modifyitems(config, items):
    slow = [
        item for item in items if item.nodeid.removeprefix("tests/").startswith(_ON_OTHER_PROGRAMS + _LONG)
    ]
    if config.getoption("slow") == "only":
        items[:] = slow
    elif config.getoption("slow") == "skip":
        for item in slow:
            item.add_marker(
                pytest.mark.skip("It is long or needs another program; `make test-slow` runs it.")
            )
    gc.freeze()  # or each collection walks all the libraries that the tests import


@pytest.fixture(autouse=True)
def isolated(monkeypatch):
    """No test sees another's capabilities, agents or planners, or the developer's own settings."""
    for name in list(os.environ):
        if name.startswith("KGAGENT_") and not name.startswith("KGAGENT_TEST_"):
            monkeypatch.delenv(name)
    saved = [(table, dict(table)) for table in (registry, agents, planners)]
    yield
    for table, before in saved:
        table.clear()
        table.update(before)


@pytest.fixture
def kg():
    with kgagent.open() as opened:
        yield opened
