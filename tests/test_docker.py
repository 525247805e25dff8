"""The image's own commands, run here on loopback without a container, and the compose files."""

import json
import os
import re
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path

import httpx
import pytest

from kgagent.runtime.settings import Settings
from kgagent.server import tokens
from tests.support.server import eventually
from tests.support.services import free_port, program

DOCKER = Path(__file__).parents[1] / "docker"


def instruction(name):
    text = (DOCKER / "Dockerfile").read_text().replace("\\\n", "")
    words = json.loads(re.search(rf"^{name} [^[]*(\[.*)", text, re.MULTILINE)[1])
    here = {"python": sys.executable, "/opt/kgagent/start.py": str(DOCKER / "start.py")}
    return [here.get(word, word) for word in words]


def services(file, *flags):
    compose = program("docker-compose", "install it from conda-forge")
    command = [compose, "-f", DOCKER / file, *flags, "config", "--format", "json"]
    done = subprocess.run(command, capture_output=True, text=True, env={"PATH": os.environ["PATH"]})
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)["services"]


@pytest.mark.parametrize("file", ["compose.yaml", "compose.temporal.yaml"])
def test_a_compose_file_publishes_only_kgagent_on_loopback_and_names_real_settings(file):
    found = services(file, "--profile", "ollama")
    ports = [(name, port["host_ip"]) for name, one in found.items() for port in one.get("ports", ())]
    assert ports == [("kgagent", "127.0.0.1")]
    variables = {name for one in found.values() for name in one.get("environment", ())}
    settings = {f"KGAGENT_{setting.name.upper()}" for setting in fields(Settings)}
    assert {name for name in variables if name.startswith("KGAGENT_")} <= settings
    build = found["kgagent"]["build"]
    assert Path(build["context"], build["dockerfile"]).samefile(DOCKER / "Dockerfile")


def test_ollama_starts_only_on_request():
    assert list(services("compose.yaml")) == ["kgagent"]


@contextmanager
def container(env, log):
    def is_healthy():
        return subprocess.run(instruction("HEALTHCHECK"), env=env, capture_output=True).returncode == 0

    assert not is_healthy()
    with log.open("a") as output:
        command = instruction("ENTRYPOINT") + instruction("CMD")
        process = subprocess.Popen(command, env=env, stdout=output, stderr=output)
    try:
        eventually(lambda: log.read_text().count("is serving"))
        assert is_healthy()
        yield
        process.terminate()
        assert process.wait(30) == 0
    finally:
        process.kill()


def test_the_first_start_is_locked_shares_a_token_with_workers_and_logs_no_secret(tmp_path):
    data, shared, log, port = tmp_path / "data", tmp_path / "workers", tmp_path / "log", free_port()
    env = {"KGAGENT_DATA": str(data), "KGAGENT_PORT": str(port), "WORKER_TOKEN_FILE": str(shared)}
    tokens.create_token(data, "workers", "admin")  # whose file has been lost

    def ask(**options):
        url = f"http://127.0.0.1:{port}/sparql?query=ASK{{}}"
        return httpx.get(url, trust_env=False, verify=False, **options).status_code

    with container(os.environ | env, log):
        assert (ask(), ask(auth=("", shared.read_text()))) == (401, 200)
    assert shared.stat().st_mode & 0o777 == 0o600
    assert "kgagent token create" in log.read_text()
    assert "kga_" not in log.read_text()


def test_an_empty_volume_gets_a_token_that_nobody_holds_and_a_restart_changes_none(tmp_path):
    start = {"__name__": "start"}
    exec((DOCKER / "start.py").read_text(), start)
    start["prepare_server"](tmp_path / "data", tmp_path / "workers")
    first = tokens.read_tokens(tmp_path / "data" / tokens.FILE)
    assert [(one.name, one.role) for one in first.values()] == [("nobody", "read"), ("workers", "admin")]
    start["prepare_server"](tmp_path / "data", tmp_path / "workers")
    assert tokens.read_tokens(tmp_path / "data" / tokens.FILE) == first
