import os

import pytest
from hypothesis import settings

import kgagent
from kgagent.agent.agent import agents
from kgagent.agent.planner import planners
from kgagent.capability import registry

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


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
