"""Packages with real metadata on the path. The model is scripted, on loopback."""

import json
import os
import subprocess
import sys

import pytest

import kgagent
from kgagent.errors import BadInput
from kgagent.llm.remote import PROVIDERS
from kgagent.runtime.loading import load_once
from tests.support.commands import started
from tests.support.providers import ModelServer

SHOP = """
from dataclasses import replace
import kgagent
from kgagent.llm import Message, openai

PROVIDER = replace(openai.PROVIDER, free=True)

@kgagent.capability(id="shop.price")
def price() -> int:
    return 7

@kgagent.planner("shout")
def shout(run):
    return run.complete([Message("user", "Speak.")]).text.upper()
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    def install(code, entry_points):
        metadata = tmp_path / "site" / "acme_shop-1.0.dist-info"
        metadata.mkdir(parents=True)
        (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: acme-shop\nVersion: 1.0\n")
        (metadata / "entry_points.txt").write_text(entry_points)
        (metadata.parent / "acme_shop.py").write_text(code)
        monkeypatch.syspath_prepend(metadata.parent)
        return metadata.parent

    yield install
    sys.modules.pop("acme_shop", None)
    PROVIDERS.pop("acme", None)


def test_a_package_adds_a_capability_a_planner_and_a_provider(install):
    groups = {"capabilities": "acme_shop", "planners": "acme_shop:shout", "providers": "acme_shop:PROVIDER"}
    install(SHOP, "".join(f"[kgagent.{group}]\nacme = {value}\n" for group, value in groups.items()))
    with ModelServer("openai", ["hello"]) as model:
        with kgagent.open(model=f"acme:{model.model.partition(':')[2]}", model_url=model.url) as kg:
            assert kgagent.invoke("shop.price", {}).result == 7
            kg.serve_goals()
            assert kg.wait(kg.submit("Greet.", planner="shout"), 20).answer == "HELLO"
        assert len(model.bodies) == 1


def test_a_prompt_is_laid_out_by_the_package_that_sent_it(install, tmp_path):
    site = install(SHOP, "[kgagent.providers]\nacme = acme_shop:PROVIDER\n")
    with ModelServer("openai", ["hello"]) as model:
        name = f"acme:{model.model.partition(':')[2]}"
        with kgagent.open(tmp_path / "data", model=name, model_url=model.url) as kg:
            kg.serve_goals()
            run = kg.wait(kg.submit("Greet."), 20).iri
    with started("prompt", run, "--data", tmp_path / "data", path=site) as command:
        assert command.process.wait(60) == 0, command.output
        assert [json.loads(command.output)] == model.bodies


@pytest.mark.parametrize(
    ("code", "group", "point", "cause"),
    [
        ("import gone", "capabilities", "acme = acme_shop", "No module named 'gone'"),
        ("raise SystemExit(2)", "planners", "acme = acme_shop", "SystemExit"),
        ("PROVIDER = 1", "providers", "acme = acme_shop:PROVIDER", "not a kgagent.llm.provider.Provider"),
        (SHOP, "providers", "anthropic = acme_shop:PROVIDER", "another provider has that name"),
    ],
    ids=["import", "exit", "type", "name"],
)
def test_a_broken_one_is_named_every_time(install, code, group, point, cause):
    install(code, f"[kgagent.{group}]\n{point}\n")
    for _ in range(2):
        with pytest.raises(BadInput, match=f"{point} in kgagent.{group} .*{cause}.*package acme-shop"):
            kgagent.open()


def test_help_and_commands_that_only_read_do_not_load_them(install, tmp_path):
    kgagent.open(tmp_path / "data").close()
    site = install("1 / 0", "[kgagent.capabilities]\nacme = acme_shop\n")
    commands = [["--help"], ["runs"], ["query", "ASK {}"], ["run", "Hello", "--model", "unknown:x"]]
    script = f"from kgagent.cli import main; print([main(command) for command in {commands}])"
    env = os.environ | {"PYTHONPATH": str(site), "KGAGENT_DATA": str(tmp_path / "data")}
    done = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True, timeout=60)
    assert done.stdout.endswith("[0, 0, 0, 1]\n")
    assert done.stderr.count("uninstall the package acme-shop") == 1


def test_the_folder_and_the_files_of_a_start_may_be_in_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "tools").mkdir()
    (tmp_path / "a.ttl").write_text("<x:s> <x:p> 1 .")
    with kgagent.open(capabilities="~/tools", load="~/a.ttl") as kg:
        load_once(kg.store, kg.settings.load)
        assert kg.query("ASK { <x:s> <x:p> 1 }")
