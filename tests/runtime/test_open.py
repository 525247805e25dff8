import json
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pytest
import rdflib

import kgagent
from kgagent.errors import BadInput
from kgagent.runtime.settings import Settings, read_settings


def test_rows_are_json_ready_and_show_as_a_table(kg):
    kg.load(
        data='<urn:a> <urn:p> 1, 2.5, true, "<b>"@en, "2026-01-02"^^<http://www.w3.org/2001/XMLSchema#date> .'
    )
    rows = kg.query("SELECT ?s ?o ?none { ?s <urn:p> ?o }")
    assert sorted(json.dumps(row["o"]) for row in rows) == ['"2026-01-02"', '"<b>"', "1", "2.5", "true"]
    assert isinstance(rows[0]["s"], kgagent.IRI) and rows[0]["none"] is None
    assert "<td>&lt;b&gt;</td>" in rows._repr_html_()
    assert rows.to_dataframe().shape == (5, 3)


def test_a_construct_gives_an_rdflib_graph_and_updates_take_bindings(kg):
    kg.update("INSERT { ?s <urn:p> ?o } WHERE {}", s=kgagent.IRI("urn:a"), o='"quoted"')
    graph = kg.query("CONSTRUCT WHERE { ?s <urn:p> ?o }")
    assert set(graph) == {(rdflib.URIRef("urn:a"), rdflib.URIRef("urn:p"), rdflib.Literal('"quoted"'))}


def test_calls_go_to_the_innermost_open_store(kg):
    kgagent.capability(lambda: 1, id="one")
    with kgagent.open() as inner:
        kgagent.invoke("one")
        assert inner.query("ASK { ?call a trails:Invocation }")
    assert not kg.query("ASK { ?call a trails:Invocation }")


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)


def test_with_no_store_open_the_history_is_in_memory_and_that_is_said_once():
    done = python(
        "from kgagent.llm import LLMClient as L\nfor _ in 1, 2: print(L.mock('Hi').complete('x').text)"
    )
    assert (done.stdout, done.stderr.count("will not be kept")) == ("Hi\nHi\n", 1)


def test_importing_the_package_loads_no_heavy_library():
    loaded = python("import sys, kgagent; print(*sys.modules)").stdout.split()
    assert {"rdflib", "pydantic", "anthropic", "flask", "httpx"}.isdisjoint(loaded)


def test_a_keyword_wins_over_a_variable_and_that_over_the_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("kgagent.toml").write_bytes(
        b'\xef\xbb\xbfport = 1\r\nworkers = 1\r\nmax-steps = 1\r\nload = "a.ttl"\r\n'
    )
    monkeypatch.setenv("KGAGENT_WORKERS", "2")
    monkeypatch.setenv("KGAGENT_PORT", "2")
    settings = read_settings({"port": 3})
    assert (settings.max_steps, settings.workers, settings.port, settings.load) == (1, 2, 3, (Path("a.ttl"),))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("workrs = 2", "did you mean 'workers'"),
        ("workers = 0", "workers cannot be 0"),
        ("model = x", "line 1"),
    ],
)
def test_a_wrong_setting_is_named(tmp_path, monkeypatch, text, cause):
    monkeypatch.chdir(tmp_path)
    Path("kgagent.toml").write_text(text)
    with pytest.raises(BadInput, match=cause):
        read_settings({})


def test_every_setting_is_in_the_manual():
    manual = (Path(__file__).parents[2] / "docs" / "settings.md").read_text()
    assert [setting.name for setting in fields(Settings) if f"| `{setting.name}` |" not in manual] == []


def test_the_folder_can_be_named_as_a_setting(tmp_path):
    with kgagent.open(data=tmp_path / "data") as kg:
        kg.update("INSERT DATA { <x:a> <x:b> 1 }")
    with kgagent.open(tmp_path / "data") as kg:
        assert kg.query("ASK { <x:a> <x:b> 1 }")
