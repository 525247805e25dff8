import asyncio
import runpy
from pathlib import Path

import anthropic
import pytest

import kgagent
from kgagent.errors import BadInput
from kgagent.llm import Reply, ToolCall, Usage
from kgagent.llm.prices import ListedPrice
from tests.support.providers import NOTHING, Fault, ModelServer, Partly, call, results_in
from tests.support.traces import RECORDS, assert_conforms, outline, top_runs

MODEL = "claude-haiku-5-5"
HELLO = {"role": "user", "content": [{"type": "text", "text": "Hello?"}]}
ASK = {"model": MODEL, "max_tokens": 50, "messages": [HELLO]}
HI = Reply("Hi there.", usage=Usage(1000, 20, 400))
TOOLS = [{"name": "look", "description": "Looks.", "input_schema": {"type": "object"}}]


@pytest.fixture(scope="module")
def server():
    with ModelServer("anthropic") as started:
        yield started


@pytest.fixture(scope="module")
def client(server):
    with anthropic.Anthropic(api_key="none", base_url=server.url, max_retries=0) as plain:
        kgagent.instrument(kgagent.instrument(plain))
        yield plain


def only_completion(kg):
    (run,) = top_runs(kg)
    (step,) = kg.result(run).records
    return step


def whole(client):
    return client.with_options(timeout=5).messages.create(**ASK).content[0].text


def raw_events(client):
    events = client.messages.create(**ASK, stream=True)
    return "".join(event.delta.text for event in events if event.type == "content_block_delta")


def text_stream(client):
    with client.messages.stream(**ASK) as stream:
        return "".join(stream.text_stream)


@pytest.mark.parametrize("ask", [whole, raw_events, text_stream])
def test_each_way_to_call_is_recorded_once_even_outside_a_trace(kg, server, client, ask):
    server.script = HI
    assert ask(client) == "Hi there."
    step = only_completion(kg)
    assert (step.reply.model, step.reply.text, step.reply.usage) == (MODEL, "Hi there.", HI.usage)
    assert 0 < step.reply.cost_usd == ListedPrice(MODEL, "https://api.anthropic.com").cost(HI.usage)
    assert kg.prompt(step.iri) == ASK | {"messages": [{"role": "user", "content": "Hello?"}]}


def test_each_way_to_call_an_async_client_is_recorded_in_its_trace(kg, server):
    server.script = HI

    async def ask():
        async with kgagent.instrument(
            anthropic.AsyncAnthropic(api_key="none", base_url=server.url)
        ) as client:
            await client.messages.create(**ASK)
            [event async for event in await client.messages.create(**ASK, stream=True)]
            async with client.messages.stream(**ASK) as stream:
                return await stream.get_final_text()

    with kgagent.trace("loop") as run:
        assert asyncio.run(ask()) == "Hi there."
    assert [(step.reply.text, step.reply.usage) for step in kg.result(run.iri).records] == [
        (HI.text, HI.usage)
    ] * 3


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        (Fault(400, "too long"), "too long"),
        (NOTHING, "Connection"),
        (Partly("a b", 1, "error"), "Overloaded"),
    ],
)
def test_a_failed_call_is_recorded_with_its_prompt_and_raised(kg, server, client, answer, said):
    server.script = [answer]
    with pytest.raises(anthropic.APIError):
        text_stream(client)
    step = only_completion(kg)
    assert said in step.error
    assert kg.prompt(step.iri)["messages"][0]["content"] == "Hello?"


def test_a_stream_that_is_left_early_keeps_what_came(kg, server, client):
    server.script = Partly("one two three", 1, "hang")
    with client.messages.stream(**ASK) as stream:
        first = next(stream.text_stream)
    step = only_completion(kg)
    assert (step.reply.text, "closed before" in step.error) == (first, True)


def test_an_llm_span_around_a_recorded_call_counts_no_token_twice(kg, server, client):
    server.script = HI
    with kgagent.trace("loop") as run, kgagent.span("ask", kind="llm") as span:
        span.set_attribute("input_tokens", client.messages.create(**ASK).usage.input_tokens)
    assert (outline(kg, run.iri), kg.run(run.iri).input_tokens) == ([("ask", [MODEL])], 1000)


def test_tool_spans_carry_out_the_calls_that_were_asked_for_in_any_order(kg, server, client):
    server.script = Reply("Both.", (ToolCall.of("look", n=1), ToolCall.of("look", n=2)))
    with kgagent.trace("loop") as run:
        for block in client.messages.create(**ASK, tools=TOOLS).content[:0:-1]:
            with kgagent.span(block.name, kind="tool") as span:
                span.set_input(block.input)
                span.set_output(block.input["n"] * 10)
    steps = [
        (step.iri, step.thought, step.action_input, step.observation) for step in kg.result(run.iri).steps
    ]
    assert steps == [(f"{run.iri}/1/0", "Both.", {"n": 1}, "10"), (f"{run.iri}/1/1", "Both.", {"n": 2}, "20")]


def test_a_loop_twice_as_long_stores_twice_as_much(server, client):
    server.script = lambda body: call("look", turn=len(body["messages"]))

    def size(turns):
        with kgagent.open() as kg, kgagent.trace("loop") as run:
            messages = [HELLO]
            for turn in range(turns):
                content = client.messages.create(**ASK | {"messages": messages}, tools=TOOLS).content
                result = {"type": "tool_result", "tool_use_id": content[-1].id, "content": f"{turn} " * 20}
                messages += [{"role": "assistant", "content": content}, {"role": "user", "content": [result]}]
            last = kg.prompt(f"{run.iri}/{turns}")["messages"]
            assert [one["content"] for one in last if one["role"] == "tool"] == results_in(server.bodies[-1])
            return sum(len(value) for _, _, value in kg.query(RECORDS))

    assert size(24) < 2.05 * size(12)


def test_the_example_runs_and_leaves_a_native_history(tmp_path, server, monkeypatch, capsys):
    server.script = [
        call("days_between", start="soon", end="2027-03-01"),
        call("days_between", start="2027-01-02", end="2027-03-01"),
        "58 days.",
    ]
    monkeypatch.setattr(server.api, "check", lambda *_: None)  # it knows only content as blocks
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "none")
    monkeypatch.setattr("sys.argv", ["example", "How long?"])
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(Path(__file__).parents[2] / "examples/anthropic_loop.py"), run_name="__main__")
    assert capsys.readouterr().out == "58 days.\n"
    with kgagent.open("kgagent-data") as kg:
        (run,) = top_runs(kg)
        result = kg.result(run)
        assert [step.observation[:17] for step in result.steps] == ["error: ValueError", "58", "58 days."]
        assert (result.answer, result.total_input_tokens) == ("58 days.", 90)
        assert_conforms(kg)


def test_another_kind_of_client_is_refused():
    with pytest.raises(BadInput, match='kind="llm"'):
        kgagent.instrument(object())
