"""What the tests of tracing share."""

import json

import pyshacl
from rdflib import Graph

from kgagent import shipped
from kgagent.cli.traces import trace
from kgagent.vocabulary import HISTORY

TRACE = "0af7651916cd43dd8448eb211c80319c"
START = 1_700_000_000 * 10**9
RECORDS = f"""CONSTRUCT {{ ?s ?p ?o }} {{ GRAPH <{HISTORY}> {{
  ?s ?p ?o FILTER(!STRSTARTS(STR(?s), "urn:kgagent:trails")) }} }}"""


def outline(kg, run):
    """The names in a run as `kgagent trace` nests them: NAME for a leaf, else (NAME, what is below it)."""

    def below(node):
        return [named(step.get("tool") or step["model"], step) for step in node.get("steps", ())] + [
            (child["agent"], below(child)) for child in node.get("runs", ())
        ]

    def named(name, node):
        return (name, inner) if (inner := below(node)) else name

    return below(trace(kg.store, kg.run(run)))


def top_runs(kg):
    rows = kg.query("SELECT ?run { ?run a trails:Run FILTER NOT EXISTS { ?run trails:parentRun [] } }")
    return [row["run"] for row in rows]


def assert_conforms(kg):
    conforms, _, report = pyshacl.validate(kg.query(RECORDS), shacl_graph=Graph().parse(shipped.SHAPES))
    assert conforms, report


def span(id, parent, name, start, end, attributes=(), *, trace=TRACE, **more):
    """In OTLP's JSON. Ids are small numbers, 0 for no parent, and times are milliseconds."""
    kinds = {int: "intValue", float: "doubleValue", str: "stringValue"}
    pairs = [
        {
            "key": key,
            "value": {kinds[type(value)]: value}
            if type(value) in kinds
            else {"stringValue": json.dumps(value)},
        }
        for key, value in dict(attributes).items()
    ]
    return {
        "traceId": trace,
        "spanId": f"{id:016x}",
        "parentSpanId": f"{parent:016x}" if parent else "",
        "name": name,
        "startTimeUnixNano": str(START + start * 10**6),
        "endTimeUnixNano": str(START + end * 10**6),
        "attributes": pairs,
        **more,
    }


def request(spans):
    return {"resourceSpans": [{"scopeSpans": [{"spans": list(spans)}]}]}


def chat(input_tokens, output_tokens, asked=None, said=None, model="m"):
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": model,
        "gen_ai.usage.input_tokens": input_tokens,
        "gen_ai.usage.output_tokens": output_tokens,
    }
    if asked:
        attributes["gen_ai.input.messages"] = [
            {"role": "user", "parts": [{"type": "text", "content": text}]} for text in asked
        ]
    if said:
        attributes["gen_ai.output.messages"] = [{"role": "assistant", "parts": said}]
    return attributes


def tool(name, call_id=""):
    return {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name, "gen_ai.tool.call.id": call_id}


def agent(name, **usage):
    tokens = {f"gen_ai.usage.{key}": value for key, value in usage.items()}
    return {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": name, **tokens}
