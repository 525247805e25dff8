"""The manual's examples run, and its links lead somewhere."""

import os
import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from tests.support.providers import ModelServer, call

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RUNNABLE = (
    "README.md",
    "goals.md",
    "capabilities.md",
    "planners.md",
    "agents.md",
    "reading.md",
    "writing.md",
    "tracing.md",
)


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if page.name in RUNNABLE], ids=lambda page: page.name
)
def test_the_examples_run(page, kg, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example", "kg": kg}
    assert blocks(page)
    for language, code in blocks(page):
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
        elif language == "turtle":
            kg.load(data=code)
        elif language == "sparql":
            (kg.update if re.search(r"^(INSERT|DELETE)", code, re.MULTILINE) else kg.query)(code)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


def test_the_tutorial_works_as_typed(tmp_path):
    """With a scripted model, which the variables put in place of the page's."""
    script = [
        call("kg.query", query="SELECT ?s { ?s ex:city ex:Bergen }"),
        "Bolt.",
        call("kg.add", turtle="ex:acme ex:city ex:Oslo ."),
        "Recorded.",
    ]
    page = blocks(ROOT / "docs/tutorial.md")
    for language, name in (("toml", "kgagent.toml"), ("turtle", "graph.ttl")):
        (tmp_path / name).write_text(dict(page)[language])
    with ModelServer("openai", script) as model:
        env = os.environ | {"KGAGENT_MODEL": f"openai:{model.model}", "KGAGENT_MODEL_URL": model.url}
        env["PATH"] = f"{Path(sys.executable).parent}:{env['PATH']}"
        run = partial(subprocess.check_output, cwd=tmp_path, env=env, text=True)
        _, asked, written, history, undone = (run(["sh", "-ec", code]) for kind, code in page if kind == "sh")
    assert asked.startswith("Bolt.") and "kg.query" in asked
    assert "Record Acme's city." in written and model.model in written
    assert '"Acme"' in history and '"Bolt"' in history
    assert "ex:acme ex:city ex:Oslo" in undone
