import gzip
import json
from types import SimpleNamespace

import pytest
from google.rpc.status_pb2 import Status
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from werkzeug.exceptions import HTTPException

import kgagent
from kgagent import capability
from kgagent.agent.planners import react
from kgagent.errors import BadInput
from kgagent.llm import LLMClient
from kgagent.runtime.exporter import Exporter
from kgagent.server import otlp
from kgagent.server.tokens import create_token
from kgagent.tracing.export import otlp_request
from kgagent.tracing.ingest import run_of_trace
from tests.support.server import Server
from tests.support.traces import TRACE, agent, chat, outline, request, span

ADA = "urn:kgagent:principal:ada"
JSON, PROTOBUF = {"Content-Type": "application/json"}, {"Content-Type": "application/x-protobuf"}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    data = tmp_path_factory.mktemp("traces") / "data"
    roles = {"ada": "write", "bob": "write", "eve": "read"}
    tokens = {
        name: {"Authorization": f"Bearer {create_token(data, name, role)}"} for name, role in roles.items()
    }
    with Server(data) as server:
        yield SimpleNamespace(server=server, **tokens)


@pytest.fixture
def served(site):
    with kgagent.open(site.server.data) as kg:
        yield kg


def post(site, headers, **body):
    return site.server.http.post("/v1/traces", headers=headers, **body)


def run_of(kg, name):
    (row,) = kg.query("SELECT ?run { ?run trails:agent ?name }", name=name)
    return row["run"]


def test_a_pydantic_ai_agent_with_the_stock_exporter_is_recorded(site, served):
    from pydantic_ai import Agent, InstrumentationSettings
    from pydantic_ai.models.test import TestModel

    provider = TracerProvider()
    url = f"{site.server.url.rstrip('/')}/v1/traces"
    provider.add_span_processor(
        SimpleSpanProcessor(OTLPSpanExporter(url, headers=site.ada, compression=Compression.Gzip))
    )
    expert = Agent(TestModel(custom_output_text="Cold."), name="expert")
    guide = Agent(TestModel(custom_output_text="Take a coat."), name="guide", instructions="Be brief.")
    expert.instrument = guide.instrument = InstrumentationSettings(tracer_provider=provider)

    @guide.tool
    async def weather(ctx, city: str) -> str:
        return (await expert.run(city, usage=ctx.usage)).output

    usage = guide.run_sync("What to wear?").usage
    provider.shutdown()
    run = run_of(served, "guide")
    result, record = served.result(run), served.run(run)
    assert outline(served, run) == ["test", ("weather", [("expert", ["test"])]), "test"]
    assert (result.total_input_tokens, result.total_output_tokens) == (
        usage.input_tokens,
        usage.output_tokens,
    )
    assert (record.task.text, record.answer, record.principal) == ("What to wear?", "Take a coat.", ADA)
    assert [(step.action, step.observation) for step in result.steps] == [
        ("weather", "Cold."),
        ("finish", "Take a coat."),
    ]
    assert [one["role"] for one in served.prompt(f"{run}/2")["messages"]] == [
        "system",
        "user",
        "assistant",
        "tool",
    ]


def test_two_principals_with_one_trace_id_have_a_run_each(site, served):
    for who, tokens in ((site.ada, 1), (site.bob, 2)):
        response = post(site, who, json=request([span(1, 0, "chat", 0, tokens, chat(tokens, 0))]))
        assert (response.status_code, response.json()) == (200, {})
    runs = [served.run(run_of_trace(f"urn:kgagent:principal:{name}", TRACE)) for name in ("ada", "bob")]
    assert [run.input_tokens for run in runs] == [1, 2]


def test_errors_are_otlp_statuses(site):
    assert post(site, {}, json={}).status_code == 401
    refused = post(site, site.eve, json={})
    assert (refused.status_code, "role write" in refused.json()["message"]) == (403, True)
    garbled = post(site, site.ada | PROTOBUF, content=b"\xff\xff")
    assert (garbled.status_code, "not an OTLP" in Status.FromString(garbled.content).message) == (400, True)
    for body in ([], request([span(1, 0, "x", 0, 1, trace="not hex")]), {"resourceSpans": [1]}):
        assert post(site, site.ada, json=body).status_code == 400
    assert post(site, site.ada, content=b"{}").status_code == 415
    inflating = gzip.compress(b" " * (otlp.MAX_BYTES + 1), 1)
    assert post(site, site.ada | JSON | {"Content-Encoding": "gzip"}, content=inflating).status_code == 413
    assert post(site, site.ada | PROTOBUF, content=b"").status_code == 200
    partly = post(site, site.ada, json=request([span(0, 0, "no id", 0, 1)]))
    assert (partly.status_code, partly.json()["partialSuccess"]["rejectedSpans"]) == (200, "1")


def test_without_the_extra_the_answer_is_the_install_command(kg, monkeypatch):
    monkeypatch.setattr(otlp, "has_extra", lambda: False)
    with pytest.raises(HTTPException, match=r"501.*the extra \[otel\]"):
        otlp.traces(kg, None, None)


def native_run(kg, name):
    @capability(id="ask", description="Asks an aide.")
    def ask(question: str) -> str:
        LLMClient.mock(response="secret thought", cost_usd=0.125).complete(question)
        return (
            kgagent.Agent(name=f"{name}-aide", llm=LLMClient.mock(response="secret reply"))
            .run(question)
            .answer
        )

    script = [json.dumps({"action": "ask", "action_input": {"question": "secret?"}}), "secret answer"]
    llm = LLMClient.mock(response=script, cost_usd=0.25)
    return kgagent.Agent(name=name, llm=llm, tools=["ask"]).run("A secret goal.", ctx=kg.context())


@pytest.mark.parametrize("content", [False, True])
def test_a_round_trip_keeps_model_tokens_and_structure(site, kg, served, content):
    native = native_run(kg, f"trip-{content}")
    body = otlp_request(kg.store, native.iri, content=content).SerializeToString()
    assert (b"secret" in body) == content
    assert post(site, site.ada | PROTOBUF, content=body).status_code == 200
    copy = served.result(run_of(served, f"trip-{content}"))
    assert outline(served, copy.iri) == outline(kg, native.iri)
    assert outline(kg, native.iri) == ["mock", ("ask", ["mock", (f"trip-{content}-aide", ["mock"])]), "mock"]
    for total in ("total_input_tokens", "total_output_tokens", "total_cost_usd"):
        assert getattr(copy, total) == getattr(native, total) > 0
    if content:
        assert [(s.action, s.observation) for s in copy.steps] == [
            (s.action, s.observation) for s in native.steps
        ]


def test_the_exporter_sends_a_run_with_its_children_once(site, kg, served, monkeypatch):
    monkeypatch.setenv(
        "OTEL_EXPORTER_OTLP_HEADERS", "Authorization=" + site.bob["Authorization"].replace(" ", "%20")
    )
    native, exporter = native_run(kg, "sent"), Exporter(kg.store, site.server.url)
    for name in ("sent-aide", "sent"):
        exporter.hear(kg.run(run_of(kg, name)))
    exporter.close()
    copy = served.run(run_of(served, "sent"))
    assert (served.run(run_of(served, "sent-aide")).parent, copy.answer) == (copy.iri, "")
    assert served.result(copy.iri).total_tokens == native.total_tokens


def test_with_otlp_endpoint_a_run_is_sent_when_it_ends(site, served, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "Authorization=" + site.bob["Authorization"])
    with kgagent.open(otlp_endpoint=site.server.url) as kg:
        native = native_run(kg, "setting")
    assert served.result(run_of(served, "setting")).total_tokens == native.total_tokens


def test_a_collector_that_refuses_is_reported_once(site, kg, caplog):
    exporter = Exporter(kg.store, site.server.url)
    for _ in range(2):
        exporter.hear(kg.run(react.run("Hello?", llm=LLMClient.mock(response="Hi.")).iri))
    exporter.close()
    assert [record.message for record in caplog.records if record.name == "kgagent"] == [
        "Runs are not reaching otlp_endpoint, as it answered 401; they are still in the history."
    ]
    with pytest.raises(BadInput, match="collector's URL"):
        Exporter(kg.store, "localhost:4318")


def test_spans_that_were_answered_survive_a_kill_and_their_trace_goes_on(site):
    def send(*spans):
        assert (
            post(site, site.ada, json=request(one | {"traceId": "b" * 32} for one in spans)).status_code
            == 200
        )

    send(span(2, 1, "chat", 1, 2, chat(10, 1)))
    site.server.kill()
    site.server.start()
    send(span(3, 1, "chat", 3, 4, chat(20, 2)), span(1, 0, "agent", 0, 5, agent("killed", input_tokens=30)))
    text = """SELECT ?n (COUNT(*) AS ?steps) {
        ?run trails:agent 'killed' ; trails:totalInputTokens ?n . ?step trails:run ?run } GROUP BY ?n"""
    assert site.server.select(text, headers=site.ada) == [{"n": "30", "steps": "2"}]
