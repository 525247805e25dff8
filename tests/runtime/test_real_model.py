"""The whole path with a real model. It proves the wire and the loop, not the quality of answers."""

import json
import os
from pathlib import Path

import pytest
from SPARQLWrapper import JSON, POST, SPARQLWrapper

import kgagent
from kgagent.agent import Session
from tests.support.scripts import until
from tests.support.server import Server

URL = os.environ.get("KGAGENT_TEST_MODEL_URL")  # an Ollama, which speaks all three protocols
MODEL = os.environ.get("KGAGENT_TEST_MODEL", "smol360")
SHARED = os.environ.get("KGAGENT_TEST_SHARED")

pytestmark = pytest.mark.skipif(
    not (URL and SHARED), reason="needs KGAGENT_TEST_MODEL_URL and KGAGENT_TEST_SHARED"
)

TOOL = '''
from kgagent import capability

@capability(idempotent=True)
def manager_of(ctx, name: str):
    """The manager of an employee."""
    rows = ctx.kg.query("""PREFIX pv: <http://ld.company.org/prod-vocab/>
        SELECT ?boss { [] rdfs:label ?name ; pv:hasManager/rdfs:label ?boss }""", name=name)
    return {"manager": rows[0]["boss"] if rows else None}
'''
MANAGERS = """PREFIX pv: <http://ld.company.org/prod-vocab/>
    SELECT ?name ?boss { [] rdfs:label ?name ; pv:hasManager/rdfs:label ?boss } ORDER BY ?name"""


def select(server, query):
    client = SPARQLWrapper(f"{server.url}/sparql", returnFormat=JSON)
    client.setQuery(query)
    rows = client.queryAndConvert()["results"]["bindings"]
    return [{name: term["value"] for name, term in row.items()} for row in rows]


def with_worked_examples(server, examples):
    """A model this small calls a tool only when it has seen that done, here in its own chat format."""
    with kgagent.open(server.data):
        session = Session()
        for row in examples:
            call = json.dumps({"name": "manager_of", "arguments": {"name": row["name"]}})
            result = json.dumps({"manager": row["boss"]}, separators=(",", ":"))
            session.append("user", f"Who is the manager of {row['name']}?")
            session.append("assistant", f"<tool_call>\n{call}\n</tool_call>")
            session.append("user", f"<tool_response>\n{result}\n</tool_response>")
            session.append("assistant", f"The manager is {row['boss']}.")
    return session.iri


@pytest.mark.timeout(400)
@pytest.mark.parametrize(("provider", "path"), [("ollama", ""), ("openai", "/v1"), ("anthropic", "")])
def test_a_goal_from_sparqlwrapper_makes_a_real_model_read_the_graph(tmp_path, provider, path):
    (tmp_path / "tools").mkdir()
    (tmp_path / "tools" / "staff.py").write_text(TOOL)
    settings = {"model": f"{provider}:{MODEL}", "model_url": URL + path, "capabilities": tmp_path / "tools"}
    graph = Path(SHARED) / "ck25" / "prod-inst.ttl"
    with Server(tmp_path / "data", load=[graph], env={"ANTHROPIC_API_KEY": "unused"}, **settings) as server:
        managers = select(server, MANAGERS)
        boss = next(row["boss"] for row in managers if row["name"] == "Heinrich Hoch")
        examples = [row for row in managers if row["boss"] != boss][:2]
        client = SPARQLWrapper(f"{server.url}/sparql")
        client.setMethod(POST)
        client.setQuery(
            f"""INSERT DATA {{ <urn:goal:1> a trails:Goal ; trails:tool "manager_of" ; trails:maxSteps 3 ;
                trails:session <{with_worked_examples(server, examples)}> ; trails:temperature 0 ;
                trails:goalText "Who is the manager of Heinrich Hoch?" }}"""
        )
        client.query()
        run = "?run trails:goal <urn:goal:1>"
        (ended,) = until(
            lambda: select(server, f"SELECT * {{ {run} ; prov:endedAtTime ?end ; trails:answer ?a }}"), 360
        )
        completions = select(
            server, f"SELECT * {{ {run} . [] trails:run ?run ; trails:inputTokens ?tokens }}"
        )
        calls = select(
            server, f"SELECT * {{ {run} . [] trails:run ?run ; trails:input ?in ; trails:output ?out }}"
        )
    print(provider, calls[0]["in"], calls[0]["out"], repr(ended["a"]))
    assert json.loads(calls[0]["out"]) == {"manager": boss}
    assert len(completions) >= 2 and all(int(row["tokens"]) > 0 for row in completions)
    assert ended["a"]
