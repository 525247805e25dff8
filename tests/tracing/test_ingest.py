import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kgagent
from kgagent.history.pruning import remove_run
from kgagent.store.base import Query, View
from kgagent.tracing import otlp
from kgagent.tracing.ingest import ingest, run_of_trace
from tests.support.traces import RECORDS, TRACE, agent, assert_conforms, chat, outline, request, span, tool

ME = "urn:me"
RUN = run_of_trace(ME, TRACE)
CALLS = [{"type": "tool_call", "id": f"c{n}", "name": "look", "arguments": {"n": n}} for n in (1, 2)]
SPANS = [
    span(1, 0, "invoke_agent boss", 0, 100, agent("boss", input_tokens=70, output_tokens=7)),
    span(2, 1, "chat m", 1, 10, chat(10, 1, ["a"], CALLS)),
    span(3, 2, "sdk call", 2, 9, chat(10, 1)),
    span(4, 1, "execute_tool look", 11, 60, tool("look", "c2")),
    span(5, 1, "execute_tool look", 12, 20, tool("look", "c1"), status={"code": 2, "message": "No luck."}),
    span(6, 4, "invoke_agent aide", 13, 50, agent("aide", input_tokens=20, output_tokens=2)),
    span(7, 6, "chat m", 14, 30, chat(20, 2, ["b"])),
    span(8, 4, "SELECT", 51, 55, {"db.system": "sqlite"}),
    span(9, 1, "chat m", 61, 90, chat(40, 4, ["a", "c"], [{"type": "text", "content": "Done."}])),
]


def send(kg, spans):
    batch = otlp.read(otlp.parse(json.dumps(request(spans)).encode(), is_json=True))
    ingest(kg.workspace, ME, batch)
    return batch


def lines(kg):
    return set(b"".join(kg.store.query(Query(RECORDS, View.OWN)).chunks).splitlines())


def test_spans_become_runs_and_steps_and_each_token_counts_once(kg):
    send(kg, SPANS)
    assert outline(kg, RUN) == ["m", "look", ("look", ["SELECT", ("aide", ["m"])]), "sdk call", "m"]
    result, record = kg.result(RUN), kg.run(RUN)
    assert (result.total_input_tokens, result.total_output_tokens, record.input_tokens) == (70, 7, 50)
    assert [(step.action_input, step.observation) for step in result.steps[:2]] == [
        ({"n": 1}, "error: No luck."),
        ({"n": 2}, "null"),
    ]
    assert [one["content"] for one in kg.prompt(f"{RUN}/3")["messages"]] == ["a", "c"]
    assert kg.query('ASK { ?step a trails:Span ; trails:attributes \'{"db.system":"sqlite"}\' }')
    assert kg.query("ASK { ?run trails:day '2023-11-14'^^xsd:date }", run=kgagent.IRI(RUN))
    assert_conforms(kg)


@pytest.fixture(scope="module")
def at_once():
    with kgagent.open() as kg:
        send(kg, SPANS)
        return lines(kg)


@settings(max_examples=10)
@given(order=st.permutations(SPANS + SPANS[::3]), size=st.integers(1, 4))
def test_any_order_split_or_repeat_gives_the_same_triples(at_once, order, size):
    with kgagent.open() as kg:
        for start in range(0, len(order), size):
            send(kg, order[start : start + size])
        assert lines(kg) == at_once


def test_a_trace_is_running_until_its_root_or_a_span_called_from_elsewhere_arrives(kg):
    send(kg, SPANS[1:])
    assert (kg.run(RUN).status, kg.result(RUN).total_input_tokens) == ("Running", 70)
    send(kg, [SPANS[0] | {"parentSpanId": "f" * 16, "flags": 0x300}])
    assert (kg.run(RUN).status, kg.run(RUN).task.agent) == ("Succeeded", "boss")


def test_an_agent_whose_calls_are_not_reported_keeps_its_own_tokens(kg):
    send(kg, SPANS[:1])
    assert kg.run(RUN).input_tokens == 70


def test_openinference_spans_are_read(kg):
    llm = {
        "openinference.span.kind": "LLM",
        "llm.model_name": "gpt-4o",
        "llm.invocation_parameters": {"temperature": 0.5},
        "input.value": "the same again",
        "llm.input_messages.0.message.role": "system",
        "llm.input_messages.0.message.content": "Be brief.",
        "llm.input_messages.1.message.role": "user",
        "llm.input_messages.1.message.contents.0.message_content.type": "text",
        "llm.input_messages.1.message.contents.0.message_content.text": "Weather?",
        "llm.output_messages.0.message.role": "assistant",
        "llm.output_messages.0.message.tool_calls.0.tool_call.id": "c1",
        "llm.output_messages.0.message.tool_calls.0.tool_call.function.name": "weather",
        "llm.output_messages.0.message.tool_calls.0.tool_call.function.arguments": '{"city":"Oslo"}',
        "llm.tools.0.tool.json_schema": {"type": "function", "function": {"name": "weather"}},
        "llm.token_count.prompt": 1000,
        "llm.token_count.completion": 10,
        "llm.token_count.prompt_details.cache_read": 600,
    }
    used = {"openinference.span.kind": "TOOL", "tool.name": "weather", "output.value": "3 degrees"}
    chain = {"openinference.span.kind": "CHAIN", "input.value": "Weather?", "output.value": "Cold."}
    send(kg, [span(1, 0, "chain", 0, 9, chain), span(2, 1, "llm", 1, 2, llm), span(3, 1, "tool", 3, 4, used)])
    result, prompt = kg.result(RUN), kg.prompt(f"{RUN}/1")
    assert (kg.run(RUN).task.text, result.answer) == ("Weather?", "Cold.")
    assert [(s.action, s.action_input, s.observation) for s in result.steps] == [
        ("weather", {"city": "Oslo"}, "3 degrees")
    ]
    assert [one["content"] for one in prompt["messages"]] == ["Be brief.", "Weather?"]
    assert (prompt["temperature"], prompt["tools"][0]["id"]) == (0.5, "weather")
    assert (result.records[0].reply.usage.cache_read_tokens, result.total_cost_usd > 0) == (600, True)


def test_a_conversation_twice_as_long_stores_twice_as_much():
    def size(turns):
        texts = [f"message {n}" for n in range(turns)]
        with kgagent.open() as kg:
            send(kg, [span(n + 2, 1, "chat", n, n + 1, chat(1, 1, texts[: n + 1])) for n in range(turns)])
            return sum(map(len, lines(kg)))

    assert size(80) < 2.05 * size(40)


def test_odd_spans_are_kept_or_counted_as_rejected(kg):
    odd = chat(-5, "many") | {"gen_ai.input.messages": '[{"role": "user", "par', "operation.cost": "NaN"}
    odd |= {"gen_ai.output.messages": [{"role": 1, "parts": [{"type": "tool_call", "name": "a:b> c"}]}]}
    deep = [span(n, n - 1, "deep", n, 0, agent("deep") if n % 2 else {}) for n in range(10, 110)]
    loop = [span(2, 3, 'a\u2028"> b', 1, 2), span(3, 2, "", 1, 2), span(4, 4, "chat", 1, 2, odd)]
    assert (
        send(kg, [*loop, *deep, span(0, 0, "no id", 1, 2), span(5, 0, "short", 1, 2, trace="ab")]).rejected
        == 2
    )
    send(kg, [span(1, 0, "root", 0, 1)])
    assert len(kg.query("SELECT ?s { ?s prov:endedAtTime [] }")) == 104
    assert outline(kg, RUN)


def test_a_trace_past_its_limit_takes_no_more(kg, monkeypatch):
    monkeypatch.setattr("kgagent.tracing.ingest.MAX_SPANS_PER_TRACE", 8)
    assert (send(kg, SPANS[:8]).rejected, send(kg, SPANS[8:]).rejected) == (0, 1)


def test_pruning_leaves_no_text_of_a_trace(kg):
    send(kg, [span(1, 0, "chat", 0, 1, chat(1, 1, ["secret"], [{"type": "text", "content": "secret"}]))])
    for commit in remove_run(kg.store, RUN, keep_spending=False):
        kg.store.commit(commit)
    assert not [line for line in lines(kg) if b"secret" in line]


@pytest.mark.parametrize(
    "text",
    ['{"role": "user", "name": "Bob"}', '{"role": "cook", "content": "soup"}', '[{"type": "person"}]', "[]"],
)
def test_data_that_resembles_messages_is_kept_whole(kg, text):
    values = {"input.value": text, "output.value": text}
    send(
        kg,
        [
            span(1, 0, "extract", 0, 9, values | {"openinference.span.kind": "AGENT"}),
            span(2, 1, "ask", 1, 8, values | {"openinference.span.kind": "LLM"}),
        ],
    )
    record = kg.run(RUN)
    assert (record.task.text, record.answer) == (text, text)
    assert [one["content"] for one in kg.prompt(f"{RUN}/1")["messages"]] == [text]
    assert kg.query("ASK { ?call a trails:LLMCompletion ; ?says ?text }", text=text)


def test_a_tools_message_in_parts_is_a_result_and_not_the_users(kg):
    said = [{"role": "tool", "tool_call_id": "c1", "content": [{"type": "text", "text": "3 degrees"}]}]
    attributes = chat(1, 1) | {"gen_ai.input.messages": json.dumps(said), "llm.finish_reason": []}
    send(kg, [span(1, 0, "chat", 0, 1, attributes)])
    (message,) = kg.prompt(f"{RUN}/1")["messages"]
    assert (message["role"], "3 degrees" in message["content"]) == ("tool", True)
