import io
import json
import os
import pty
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import kgagent
from kgagent.cli.app import app, flag
from kgagent.cli.terminal import plain
from kgagent.runtime.settings import Settings
from tests.support.server import ROOT

KGAGENT = [sys.executable, "-m", "kgagent"]
VALUES = "SELECT ?o { <urn:a> ?p ?o } ORDER BY ?o"


@pytest.fixture
def kg():
    """Holds the default folder, so that commands need not start a store each."""
    with kgagent.open("kgagent-data") as opened:
        opened.update("INSERT DATA { <urn:a> <urn:p> 1, 2 }")
        yield opened


def test_help_imports_nothing_heavy():
    heavy = {"flask", "pydantic", "httpx", "rdflib", "rich", "anthropic", "kgagent.runtime.graph"}
    code = "import sys; from kgagent.cli import main; main(['--help']); print(*sys.modules)"
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "Commands:" in printed
    assert not heavy & set(printed.split())


def test_serve_has_every_setting_and_others_only_theirs(cli):
    words = cli("serve", "--help").out.split()
    assert {flag(setting.name) for setting in fields(Settings)} | {"--allow-host", "--load"} <= set(words)
    assert "--data" in (runs := cli("runs", "--help").out) and "--port" not in runs


def test_every_command_is_in_the_manual(cli):
    cli("--help")
    manual = "".join(page.read_text() for page in ROOT.glob("docs/*.md")).replace("kgagent ", "`")
    assert [one.name for one in app.registered_commands if f"`{one.name}" not in manual] == []


@pytest.mark.parametrize(
    "line", ["query ASK{}", "runs", "trace", "prompt x", "approve", "cancel x", "backup b", "token list"]
)
def test_reading_creates_no_folder(cli, line):
    assert "no data folder" in cli(*line.split(), status=1).err
    assert os.listdir() == []


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["query", "--colour"], 2, "No such option"),
        (["serve", "--port", "70000"], 1, "port cannot be 70000"),
        (["load", "nowhere.ttl"], 1, "no file nowhere.ttl"),
        (["update", "my change.ru"], 1, "neither SPARQL nor a file"),
        (["query", "cost-by-modle"], 1, "did you mean cost-by-model?"),
        (["query", "ASK {}", "-p", "x"], 1, "NAME=VALUE"),
        (["run", "Hello"], 1, "No model is set"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_nothing(cli, arguments, status, words):
    outcome = cli(*arguments, status=status)
    assert words in outcome.err and outcome.err.count("\n") == 1 and not outcome.out
    assert os.listdir() == []


def test_flags_win_over_variables_and_the_file(cli, monkeypatch):
    Path("kgagent.toml").write_text('data = "from-file"')
    assert "from-file" in cli("runs", status=1).err
    monkeypatch.setenv("KGAGENT_DATA", "from-variable")
    assert "from-variable" in cli("runs", status=1).err
    assert "from-flag" in cli("runs", "--data", "from-flag", status=1).err


def test_load_creates_the_folder_and_a_backup_restores_it(cli):
    Path("[b]a.ttl").write_text("<urn:a> <urn:p> 1, 2 .")
    assert cli("load", "[b]a.ttl", "--graph", "urn:g").out == "Loaded 2 statements from [b]a.ttl.\n"
    cli("backup", "copy")
    assert cli("query", VALUES.replace("{", "FROM <urn:g> {"), "--data", "copy").out == "?o\n1\n2\n"


def test_each_format(cli, kg):
    assert cli("query", VALUES, "-f", "csv").out == "o\r\n1\r\n2\r\n"
    assert json.loads(cli("query", "ASK {}", "-f", "json").out)["boolean"] is True
    assert cli("query", VALUES, "-f", "table").out.split() == ["o", "1", "2"]
    assert cli("query", "DESCRIBE <urn:a>", "-f", "nt").out.count("<urn:a> <urn:p>") == 2
    assert "cannot be csv" in cli("query", "DESCRIBE <urn:a>", "-f", "csv", status=1).err


def test_files_and_stdin_as_windows_saves_them(cli, kg, monkeypatch):
    Path("my change.ru").write_bytes('\ufeff# é\r\nINSERT DATA { <urn:b> <urn:p> """é\r\nx""" }\r\n'.encode())
    cli("update", "my change.ru")
    monkeypatch.setattr(
        sys, "stdin", io.TextIOWrapper(io.BytesIO(b"\xef\xbb\xbfSELECT ?o\r\n{ <urn:b> ?p ?o }"))
    )
    assert cli("query", "-").out == '?o\n"é\\nx"\n'
    Path("old.rq").write_text("ASK {}", encoding="utf-16")
    assert "save it as UTF-8" in cli("query", "old.rq", status=1).err


def test_params_are_bound_not_pasted(cli, kg):
    for value in ("<urn:x>", "7", '"7"', '" } ; DROP ALL #', "1, 2"):
        cli("update", "INSERT { ?s <urn:q> ?v } WHERE {}", "-p", "s=<urn:b>", "-p", f"v={value}")
    found = {row["o"] for row in kg.query("SELECT ?o { <urn:b> <urn:q> ?o }")}
    assert found == {"urn:x", 7, "7", '" } ; DROP ALL #', "1, 2"}


def test_named_queries_are_listed_and_run(cli, kg):
    assert "-p since=" in cli("query").out
    assert cli("query", "cost-by-model", "-p", "since=2020-01-01").out.startswith("?model\t")


def test_a_terminal_gets_no_escape_from_the_data(kg):
    kg.update(r'INSERT DATA { <urn:c> <urn:p> "[red]\u001b]0;title\u0007\u009b" }')
    for format in ([], ["-f", "csv"]):
        ours, theirs = pty.openpty()
        subprocess.run([*KGAGENT, "query", "SELECT ?o { <urn:c> ?p ?o }", *format], stdout=theirs, check=True)
        assert r"[red]\u001b]0;title\u0007\u009b" in os.read(ours, 10_000).decode()
        os.close(ours), os.close(theirs)


def test_a_table_too_wide_for_the_terminal_becomes_blocks(cli, kg, monkeypatch):
    monkeypatch.setattr("kgagent.cli.terminal._WIDE", 40)
    query = f"SELECT ?a ?b {{ VALUES (?a ?b) {{ ('{'x' * 30}' '{'y' * 30}') }} }}"
    assert cli("query", query, "-f", "table").out.split() == ["a", "x" * 30, "b", "y" * 30]


@given(st.text())
def test_filtered_json_keeps_its_meaning(text):
    shown = plain(json.dumps(text, ensure_ascii=False))
    assert json.loads(shown) == text
    assert not any(c < " " or "\x7f" <= c <= "\x9f" for c in shown)


def test_a_closed_pipe_is_quiet(kg):
    read, write = os.pipe()
    os.close(read)
    done = subprocess.run([*KGAGENT, "query", VALUES], stdout=write, stderr=subprocess.PIPE)
    os.close(write)
    assert (done.returncode, done.stderr) == (1, b"")


def test_tokens(cli):
    secret = cli("token", "create", "ci", "--role", "write").out
    listed = cli("token", "list").out
    assert secret.startswith("kga_") and "write" in listed and secret.strip() not in listed
    cli("token", "revoke", "ci")
    assert "no token named" in cli("token", "revoke", "ci", status=1).err
