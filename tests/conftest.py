import os

import pytest
from hypothesis import settings

import kgagent
from kgagent.agent.agent import agents
from kgagent.agent.planner import planners
from kgagent.capability import registry

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

#: These start other programs: triple stores, Temporal, Chromium and Compose.
SERVICES = (
    "tests/remote/",
    "tests/runtime/test_temporal.py",
    "tests/console/test_browser.py",
    "tests/test_docker.py",
)


def pytest_addoption(parser):
    parser.addoption("--services", action="store_true", help="run only the tests that need other programs")


def pytest_collection_modifyitems(config, items):
    of_services = [item for item in items if item.nodeid.startswith(SERVICES)]
    if config.getoption("services"):
        items[:] = of_services
    else:
        for item in of_services:
            item.add_marker(pytest.mark.skip("It needs other programs; `make test-services` runs it."))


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
