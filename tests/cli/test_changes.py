import json
import os
from pathlib import Path

import kgagent
from kgagent.history.listing import short_id
from tests.support.scripts import until
from tests.support.server import Server
from tests.support.writing import DATA, EX, add, holds, remove, run, suppliers

LINK = "ex:bolt ex:city ex:Oslo"
ACCEPT_ALL = (
    "INSERT { ?s trails:approved true } WHERE { GRAPH <urn:kgagent:history> { ?s a trails:Proposal } }"
)


def prepared(*scripts, **options):
    """The short ids of runs in the default data folder, which is closed again."""
    with kgagent.open("kgagent-data", approve_removals=False) as kg:
        suppliers(kg)
        return [short_id(run(*calls, **options).iri) for calls in scripts]


def test_a_change_is_explained_exported_and_undone(cli):
    (name,) = prepared([add(f'{LINK} ; ex:note "\\u001b[31mred"@en'), remove("ex:acme ex:staff 12")])
    told = cli("why", "ex:bolt", f"<{EX}city>", "ex:Oslo").out
    assert f"{name}/1/0" in told and "Improve the graph." in told and "no tool result held it" in told
    assert (
        json.loads(cli("why", "ex:acme", "ex:staff", "12", "--json").out)["origins"][0]["change"] == "removed"
    )
    assert "No run added it." in cli("why", "ex:acme", "ex:note", '"old"').out
    assert "foo" in cli("why", "foo bar", "ex:note", "x", status=1).err

    cli("export", "--run", name, "-o", "run.jsonld")
    cli("load", "run.jsonld", "--data", "other")
    assert "Oslo" in cli("query", f"SELECT * {{ GRAPH <{DATA}> {{ ?s ?p ?o }} }}", "--data", "other").out
    saved = Path("run.jsonld").read_bytes()
    cli("export", "--run", "nope", "-o", "run.jsonld", status=1)
    assert Path("run.jsonld").read_bytes() == saved
    assert "urn:kgagent:history" not in cli("export").out

    planned = cli("undo", name, "--dry-run").out
    assert "Would undo 1 run: 2 triples removed, 1 restored." in planned and "\x1b" not in planned
    assert len(json.loads(cli("undo", name, "--json").out)["removed"]) == 2
    assert "nothing to undo" in cli("undo", name).out
    assert "Name a run or a batch" in cli("undo", status=1).err


def test_proposals_are_listed_accepted_and_rejected(cli):
    first, second = prepared([add(LINK)], [add("ex:bolt ex:city ex:Bergen")], review=True)
    assert "Would accept 1 proposal; 0 refused." in cli("accept", first, "--dry-run").out
    proposal = cli("query", "proposals", "-f", "csv").out.split(f"urn:kgagent:run:{first}")[1].split(",")[0]
    assert f"accepted  add {LINK}" in cli("accept", first + proposal).out
    assert "would break the graph's shapes" in cli("accept", second, status=1).out
    assert "Rejected 1 proposal." in cli("reject", second, "--reason", "Wrong port.").out
    assert "No open proposal" in cli("accept", first, second).out


def test_an_update_with_no_server_applies_its_acceptances_before_it_ends(cli, monkeypatch):
    prepared([add(LINK)], review=True)
    cli("update", ACCEPT_ALL)
    monkeypatch.setattr("kgagent.runtime.reviews.Reviews.open", lambda *_, **__: None)  # or opening would
    with kgagent.open("kgagent-data") as kg:
        assert holds(kg, LINK)


def test_a_server_applies_what_an_update_over_http_accepts(cli):
    (name,) = prepared([add(LINK)], review=True)
    with Server("kgagent-data") as server:
        linked = f"SELECT ?city {{ GRAPH <{DATA}> {{ <{EX}bolt> <{EX}city> ?city }} }}"
        server.update(ACCEPT_ALL)
        until(lambda: server.select(linked))
        cli("undo", name)
        assert not server.select(linked)


def test_an_export_goes_through_a_link_or_a_pipe_and_replaces_neither(cli):
    prepared()
    whole = cli("export").out
    Path("link.trig").symlink_to("real.trig")
    cli("export", "-o", "link.trig")
    assert Path("real.trig").read_text() == whole

    os.mkfifo("pipe")
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)) as reader:
        cli("export", "-o", "pipe")
        assert reader.read() == whole
