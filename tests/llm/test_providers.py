import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kgagent.errors import BadInput
from kgagent.llm import LLMClient, Message, Reply, Request, Tool, ToolCall, Usage, request_body
from kgagent.llm.conversation import wire_names
from tests.support.provider_apis import APIS
from tests.support.providers import Raw, call, results_in

TOOLS = [Tool("kg.query", "Runs a query.", {"properties": {"q": {"type": "string"}}, "anyOf": [{}]})]
START = [Message("system", "Be brief."), Message("user", "Go")]
both_ways = pytest.mark.parametrize("on_text", [None, lambda text: None], ids=["whole", "streamed"])


def answered(reply):
    return [reply.message, *(Message("tool", f"result {c.arguments}", answers=c) for c in reply.calls)]


def openai_stream(*deltas):
    choices = [{"delta": delta} for delta in deltas] + [{"delta": {}, "finish_reason": "stop"}]
    return Raw(
        "".join(f"data: {json.dumps({'choices': [c]})}\n\n" for c in choices).encode(), "text/event-stream"
    )


@both_ways
def test_several_calls_go_out_and_their_results_come_back(server, on_text):
    calls = (ToolCall.of("kg.query", q="å"), ToolCall("nosuch"))
    server.script = [Reply("Let me look.", calls, Usage(70, 9)), "Done."]
    client = server.client(price="2,10")
    first = client.send(Request(START, TOOLS), on_text=on_text)
    assert [(c.name, c.arguments) for c in first.calls] == [("kg.query", '{"q": "å"}'), ("nosuch", "{}")]
    assert (first.text, first.usage, first.model, first.stop) == (
        "Let me look.",
        Usage(70, 9),
        "scripted",
        "end",
    )
    assert first.cost_usd == pytest.approx(230e-6)
    request = Request(START + answered(first), TOOLS)
    assert client.send(request, on_text=on_text).text == "Done."
    assert results_in(server.bodies[1]) == ['result {"q": "å"}', "result {}"]
    rebuilt = request_body(json.loads(json.dumps(client.description)), request)
    switch = {"stream", "stream_options"} if on_text else set()
    assert {k: v for k, v in server.bodies[1].items() if k not in switch} == {
        k: v for k, v in rebuilt.items() if k not in switch
    }


def test_text_streams_in_pieces_whatever_it_holds(server):
    server.script, pieces = "a\u2028b \x85 data: ü\nend", []
    reply = server.client().send(Request(START), on_text=pieces.append)
    assert "".join(pieces) == reply.text == "a\u2028b \x85 data: ü\nend"
    assert len(pieces) > 3


@both_ways
def test_a_cut_reply_says_so(server, on_text):
    server.script = Reply("Once upon", stop="max_tokens")
    assert server.client().send(Request(START), on_text=on_text).stop == "max_tokens"


def test_call_ids_are_unique_though_the_server_repeats_them(server):
    server.script = Reply("", (ToolCall("kg.query", id="call_0"),) * 2)
    first = server.client().send(Request(START, TOOLS))
    second = server.client().send(Request(START + answered(first), TOOLS))
    assert len({c.id for c in first.calls + second.calls}) == 4


def test_ids_that_differ_only_in_punctuation_stay_apart(server):
    tools = [Tool(name, name, {}) for name in ("a.b", "a_b", "a/b")]
    server.script = lambda body: Reply(
        "", tuple(ToolCall(t.get("function", t)["name"]) for t in body["tools"])
    )
    assert [c.name for c in server.client().send(Request(START, tools)).calls] == ["a.b", "a_b", "a/b"]


def test_without_native_tools_calls_travel_in_text_and_their_json_is_not_streamed(server):
    server.script = [
        '{"thought": "I look.", "action": "kg.query", "action_input": {"q": "x"}}',
        "It is [3] m.",
    ]
    client, pieces = server.client(native_tools=False), []
    first = client.send(Request(START, TOOLS), on_text=pieces.append)
    assert (pieces, first.calls[0].name, first.calls[0].arguments) == (["I look."], "kg.query", '{"q": "x"}')
    client.send(Request(START + answered(first), TOOLS), on_text=pieces.append)
    assert pieces[1:] == ["It ", "is ", "[3] m."]
    assert "tools" not in server.bodies[1]
    assert "- kg.query: Runs a query." in str(server.bodies[1]) and "Result of kg.query" in str(
        server.bodies[1]
    )


texts = st.sampled_from(["", " \n", "text", "lone \ud800"])
calls = st.builds(
    ToolCall,
    st.sampled_from(["kg.query", "kg_query", "", "no such"]),
    st.sampled_from(["{}", '{"q":', "[]", '{"n": NaN}']),
    st.sampled_from(["", "a", "call_1", "functions.f:0", "x" * 50]),
)
steps = st.one_of(
    st.builds(lambda role, text: [Message(role, text)], st.sampled_from(["system", "user", "tool"]), texts),
    st.builds(lambda text, c: [Message("tool", text, answers=c, is_error=True)], texts, calls),
    st.builds(
        lambda text, cs, kept: answered(Reply(text, tuple(cs)))[:kept],
        texts,
        st.lists(calls, max_size=3),
        st.integers(1, 4),
    ),
)


@given(st.lists(steps, max_size=6), st.sampled_from([TOOLS, TOOLS, (), None]), st.booleans())
def test_every_provider_accepts_any_conversation_and_no_result_is_lost(steps, tools, native_tools):
    messages = [message for step in steps for message in step]
    headers = {"anthropic-version": "1", "Authorization": "key", "Content-Type": "application/json"}
    for provider, api in APIS.items():
        description = LLMClient.named(f"{provider}:m", native_tools=native_tools).description
        body = request_body(description, Request(messages, tools))
        api(thinking=False).check(body, headers)
        posted = json.dumps(body, ensure_ascii=False, allow_nan=False).encode()
        assert posted.count(b"result {}") == sum(message.content == "result {}" for message in messages)


@given(st.lists(st.text("a._", max_size=3) | st.text(min_size=60, max_size=70), unique=True, max_size=8))
def test_wire_names_are_legal_and_distinct(ids):
    names = wire_names(Request([], [Tool(each, "", {}) for each in ids]))
    assert len(set(names.values())) == len(ids)
    assert all(name.isascii() and "." not in name and 0 < len(name) <= 64 for name in names.values())


def test_a_request_from_a_later_version_is_not_guessed_at():
    with pytest.raises(BadInput, match="upgrade"):
        request_body(LLMClient.ollama("m").description | {"format": 99}, Request(START))


def thinking_in(body):
    return [b for m in body["messages"] for b in m["content"] if b["type"] == "thinking"]


@both_ways
def test_thinking_goes_back_only_to_its_model_and_after_its_own_prefix(serve, on_text):
    server = serve("anthropic", replace(call("kg.query"), text="Next \ud7ff."), thinking=True)
    client, messages = server.client(), [*START, Message("user", "lone \ud800")]
    for _ in range(3):
        messages += answered(client.send(Request(messages, TOOLS), on_text=on_text))
    window = messages[:3] + messages[5:]
    window += answered(client.send(Request(window, TOOLS)))
    client.send(Request(window, TOOLS))
    server.client("another").send(Request(messages, TOOLS))
    assert [len(thinking_in(body)) for body in server.bodies] == [0, 1, 2, 0, 1, 0]
    assert "signature" not in str(
        request_body(LLMClient.openai("scripted").description, Request(messages, TOOLS))
    )


@both_ways
def test_anthropic_counts_cached_tokens_in_the_prompt_and_prices_them_apart(serve, on_text):
    server = serve("anthropic", Reply("ok", usage=Usage(1000, 100, 600, 300)))
    reply = server.client("claude-sonnet-4-6").send(Request(START), on_text=on_text)
    assert reply.usage == Usage(1000, 100, 600, 300)
    assert reply.cost_usd == pytest.approx((100 * 3 + 600 * 0.3 + 300 * 3.75 + 100 * 15) / 1e6)


@both_ways
@pytest.mark.parametrize("stop", ["max_tokens", "model_context_window_exceeded", "pause_turn"])
def test_a_call_that_anthropic_cut_cannot_run(serve, on_text, stop):
    server = serve("anthropic", Reply("", (ToolCall.of("a", n=1), ToolCall.of("b", n=2)), stop=stop))
    reply = server.client().send(Request(START, TOOLS), on_text=on_text)
    assert (reply.stop, [c.arguments for c in reply.calls]) == ("max_tokens", ['{"n": 1}', '{"n": 2'])


@pytest.mark.parametrize("provider", ["anthropic", "openai"])
def test_a_refusal_has_no_calls(serve, provider):
    reply = serve(provider, replace(call("kg.query"), stop="refusal")).client().send(Request(START, TOOLS))
    assert (reply.stop, reply.calls) == ("refusal", ())


@pytest.mark.parametrize(
    ("provider", "model", "sent"),
    [
        ("anthropic", "claude-sonnet-5-6", False),
        ("anthropic", "claude-opus-4-7", False),
        ("anthropic", "claude-haiku-4-5", True),
        ("openai", "gpt-5.4", False),
        ("openai", "llama", True),
    ],
)
def test_temperature_goes_only_to_models_that_take_it(serve, provider, model, sent):
    server = serve(provider)
    server.client(model).send(Request(START, temperature=0.2))
    assert server.bodies[0].get("temperature") == (0.2 if sent else None)


def test_caching_can_be_turned_off_and_skips_a_lone_question():
    assert "cache_control" not in str(
        request_body(LLMClient.anthropic(cache=False).description, Request(START, TOOLS))
    )
    assert "cache_control" not in str(
        request_body(LLMClient.anthropic().description, Request(START))["messages"]
    )


def test_openai_itself_gets_the_newer_limit_field_and_other_servers_the_older(serve):
    assert "max_completion_tokens" in request_body(LLMClient.openai("gpt-4o").description, Request(START))
    assert "max_tokens" in request_body(serve("openai").client("llama").description, Request(START))


@both_ways
def test_openai_passes_malformed_arguments_on_and_reports_cached_tokens(serve, on_text):
    server = serve("openai", Reply("", (ToolCall("kg.query", '{"q":'),), Usage(50, 5, 30)))
    reply = server.client().send(Request(START, TOOLS), on_text=on_text)
    assert (reply.calls[0].arguments, reply.usage) == ('{"q":', Usage(50, 5, 30))


def test_missing_usage_is_estimated_and_unnumbered_calls_stay_apart(serve):
    deltas = [{"tool_calls": [{"function": {"name": "kg_query", "arguments": {"q": q}}}]} for q in "ab"]
    reply = serve("openai", openai_stream(*deltas)).client().send(Request(START, TOOLS), on_text=print)
    assert [c.arguments for c in reply.calls] == ['{"q": "a"}', '{"q": "b"}']
    assert reply.usage.prompt_tokens > 10 and reply.usage.completion_tokens > 5


def test_a_compatible_server_gets_its_reasoning_and_signatures_back(serve):
    piece = {"index": 0, "id": "a", "function": {"name": "kg_query"}, "extra_content": {"signature": "s"}}
    server = serve("openai", [openai_stream({"reasoning_content": "Hm."}, {"tool_calls": [piece]}), "ok"])
    first = server.client().send(Request(START, TOOLS), on_text=print)
    server.client().send(Request(START + answered(first), TOOLS))
    sent = server.bodies[1]["messages"][2]
    assert (sent["reasoning_content"], sent["tool_calls"][0]["extra_content"]) == ("Hm.", {"signature": "s"})


def test_ollamas_context_grows_in_few_steps_and_it_is_told_never_to_cut(serve):
    server = serve("ollama")
    for words in (1, 3000, 20000):
        assert server.client().send(Request([Message("user", "word " * words)])).cost_usd == 0
    assert [body["options"]["num_ctx"] for body in server.bodies] == [16384, 16384, 65536]
    assert not any(body["truncate"] or body["shift"] for body in server.bodies)
