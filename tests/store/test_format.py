"""A data folder of each released format version must open, whole, in every later release.

An archive is never made again. Add one for a new format: python -m tests.store.test_format NAME
"""

import json
import sys
import tarfile
import tempfile
from pathlib import Path

import pytest

import kgagent
from kgagent.agent import Session
from kgagent.agent.planners import plan_and_execute, react
from tests.support.providers import ModelServer, results_in
from tests.support.providers import call as wire_call
from tests.support.scripts import call, results, script

FIXTURES = Path(__file__).parents[1] / "fixtures"
DATA = """@prefix ex: <http://example.org/> . ex:kiln a ex:Oven ; ex:part [ ex:name "Tür"@de ] .
          ex:annex { ex:kiln ex:heat 900 }"""
COUNT = "SELECT (COUNT(*) AS ?n) { ?step trails:run ?run ; ?p ?o }"


def tools():
    kgagent.capability(lambda n: n * 2, id="double", description="Doubles.")
    kgagent.capability(lambda: "paid", id="pay", description="Pays.", approval=True)
    heat = "<http://example.org/kiln> <http://example.org/heat> 1200 ."
    kgagent.capability(lambda ctx: ctx.kg.add(heat), id="stoke", description="Stokes.")


def paying():
    return script(call("pay"), lambda seen: results(seen)[0])


@pytest.fixture(params=sorted(FIXTURES.glob("format-*.tar.xz")), ids=lambda path: path.name)
def old(request, tmp_path):
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    tools()
    with kgagent.open(tmp_path / "data") as kg:
        yield kg, json.loads((tmp_path / "expected.json").read_text())


def test_its_data_history_and_prompts_are_whole(old):
    kg, expected = old
    assert kg.query('ASK { ?s <http://example.org/part> [ ?name "Tür"@de ] GRAPH ?g { ?s ?heat 900 } }')
    assert kg.query(COUNT) == expected["steps"]
    assert {iri: kg.prompt(iri) for iri in expected["prompts"]} == expected["prompts"]
    assert {iri: kg.result(iri).answer for iri in expected["answers"]} == expected["answers"]
    assert [message.content for message in kg.session("urn:ex:chat").history] == ["Double 4.", "Eight."]


def test_its_unfinished_work_goes_on_and_its_changes_can_be_undone(old):
    kg, expected = old
    kg.serve_goals(paying())
    for goal in ("urn:ex:waiting", "urn:ex:queued"):
        kg.approve(kg.wait(goal, 30).pending[0])
        assert kg.wait(goal, 30).answer == "paid"
    assert kg.query("ASK { ?s ?p 1200 FILTER(isIRI(?s) && STRENDS(STR(?s), 'kiln')) }")
    kg.undo([expected["writer"]])
    assert not kg.query("ASK { <http://example.org/kiln> ?p 1200 }")


def make(folder):
    tools()
    with kgagent.open(folder / "live") as kg:
        kg.load(data=DATA, format="trig")
        with ModelServer(
            "anthropic", lambda body: "Eight." if results_in(body) else wire_call("double", n=4)
        ) as model:
            first = react.run(
                "Double 4.", llm=model.client(), tools=["double"], session=Session(iri="urn:ex:chat")
            )
        fork = kg.fork(first.iri, 2, observation=9, llm=script("Nine."))
        plan = script({"steps": [call("stoke")]}, "Stoked.")
        writer = plan_and_execute.run("Stoke.", llm=plan, tools=["stoke"], target_graph="default")
        kg.serve_goals(paying(), only=["urn:ex:waiting"])
        kg.wait(kg.submit("Pay.", iri="urn:ex:waiting", tools="pay"), 30)
        kg.submit("Pay.", iri="urn:ex:queued", tools="pay")
        expected = {
            "steps": kg.query(COUNT),
            "prompts": {f"{first.iri}/{n}": body for n, body in enumerate(model.bodies, 1)},
            "answers": {run.iri: run.answer for run in (first, fork, writer)},
            "writer": writer.iri,
        }
        kg.store.backup(folder / "data")
    (folder / "expected.json").write_text(json.dumps(expected))


def without_engine_logs(entry):
    return None if Path(entry.name).name.startswith("LOG") else entry


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, tarfile.open(FIXTURES / sys.argv[1], "x:xz") as archive:
        make(Path(scratch))
        for name in ("data", "expected.json"):
            archive.add(Path(scratch, name), name, filter=without_engine_logs)
