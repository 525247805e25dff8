from dataclasses import dataclass

import pytest

from kgagent.cli import main
from tests.support.providers import ModelServer


@dataclass
class Outcome:
    status: int
    out: str
    err: str


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def cli(capsys):
    """Runs a command in this process, and checks its exit status."""

    def run(*arguments, status=0):
        capsys.readouterr()
        outcome = Outcome(main([str(one) for one in arguments]), *capsys.readouterr())
        assert outcome.status == status, outcome
        assert "Traceback" not in outcome.err and "Unexpected" not in outcome.err
        return outcome

    return run


@pytest.fixture
def model():
    """A scripted model server; `model.flags` point a command at it."""
    with ModelServer("openai") as server:
        server.flags = ("--model", server.model, "--model-url", server.url, "--model-price", "3,15")
        yield server
