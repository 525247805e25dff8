import asyncio
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kgagent.errors import BadInput
from kgagent.llm import LLMClient, Message, Reply, Request, Tool, ToolCall, request_body

TURN = Request([Message("user", "Go")], [Tool("kg.query", "Runs a query.", {})])
CALL = '{"thought": "Look.", "action": "kg.query", "action_input": {"q": 1}}'


def read(response):
    reply = LLMClient.mock(response).send(TURN)
    return reply.text, [(call.name, call.arguments) for call in reply.calls]


def test_importing_and_constructing_load_no_heavy_library():
    code = (
        "import sys; from kgagent.llm import LLMClient as C; C.anthropic(); C.ollama('a'); C.openai('b');"
        "print({'anthropic', 'httpx', 'genai_prices'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_a_list_is_used_once_across_threads_and_its_last_reply_repeats():
    client = LLMClient.mock([str(n) for n in range(200)])
    with ThreadPoolExecutor(4) as pool:
        texts = list(pool.map(lambda _: int(client.send(TURN).text), range(202)))
    assert sorted(texts) == [*range(200), 199, 199]


def test_a_function_gets_the_messages_and_the_reply_has_usage_and_the_flat_cost():
    client = LLMClient.mock(lambda messages: messages[-1].content * 2, cost_usd=0.25)
    reply = client.send(TURN)
    assert (reply.text, reply.cost_usd, reply.model, client.rates) == ("GoGo", 0.25, "mock", (0, 0))
    assert reply.usage.prompt_tokens > 0 and reply.usage.completion_tokens > 0


def test_a_scripted_reply_gets_new_call_ids_each_time():
    client = LLMClient.mock(Reply("", (ToolCall("a"), ToolCall("a")), stop="max_tokens"))
    replies = [client.send(TURN), client.send(TURN)]
    assert len({call.id for reply in replies for call in reply.calls}) == 4
    assert replies[0].stop == "max_tokens"


def test_text_is_untouched_when_the_request_is_not_an_agents_turn():
    reply = LLMClient.mock(CALL).send(Request(TURN.messages))
    assert (reply.text, reply.calls) == (CALL, ())


def test_the_mock_streams_word_by_word():
    words = []
    LLMClient.mock("one two\nthree").send(TURN, on_text=words.append)
    assert words == ["one ", "two\n", "three"]


@pytest.mark.parametrize(
    ("response", "thought"),
    [
        (CALL, "Look."),
        (json.loads(CALL), "Look."),
        (f"```json\n{CALL}\n```", "Look."),
        (f"Sure, {{ex:a}} next.\n```json\n{CALL}\n```\nOK?", "Sure, {ex:a} next.\nLook."),
        (CALL + '\nObservation: 3\n{"action": "finish", "final_answer": "3"}', "Look."),
        ('{"action": "kg.query", "q": 1}', ""),
    ],
)
def test_json_in_text_is_a_call(response, thought):
    assert read(response) == (thought, [("kg.query", '{"q": 1}')])


def test_a_json_list_is_several_calls_and_text_arguments_pass_through():
    response = json.dumps([{"action": "a"}, {"action": "b", "action_input": '{"q":'}])
    assert read(response) == ("", [("a", "{}"), ("b", '{"q":')])


@pytest.mark.parametrize(
    ("response", "name"),
    [
        (CALL[:-1], "kg.query"),
        (CALL.replace('"', "'"), "kg.query"),
        ('{"thought": "I will', "invalid_json"),
        ('{"action": "kg.query", "action_input": ' + "[" * 5000, "kg.query"),
    ],
    ids=["unclosed", "single quotes", "cut early", "deep"],
)
def test_a_broken_call_is_a_call_with_malformed_arguments(response, name):
    assert read(response) == ("", [(name, response)])


@pytest.mark.parametrize(
    ("response", "answer"),
    [
        ('{"action": "finish", "final_answer": "a\nb"}', "a\nb"),
        ({"action": "finish", "final_answer": {"n": 1}}, '{"n": 1}'),
        ('{"action": "finish", "final_answer": "He said "no" twice"}', 'He said "no" twice'),
        ('{"action": "buy", "shares": 3}', None),
        ("Use {'action': 'buy', 'shares': 3} there.", None),
        ("SELECT * { ?s ?p ?o }", None),
    ],
)
def test_anything_else_is_the_answer(response, answer):
    assert read(response) == (answer or response, [])


@given(st.text(), st.dictionaries(st.text(), st.text() | st.integers()))
def test_any_thought_and_arguments_survive(thought, arguments):
    text, [(name, written)] = read({"thought": thought, "action": "a.b", "action_input": arguments})
    assert (text, name, json.loads(written)) == (thought, "a.b", arguments)


class Recorder:
    def record_completion(self, llm, request):
        self.request = request
        return llm.send(request)


def test_complete_hands_a_plain_request_to_the_recorder():
    ctx, client = Recorder(), LLMClient.mock("hi")
    assert (
        client.complete([{"role": "system", "content": "a"}, Message("user", "b")], 9, 0.5, ctx).text == "hi"
    )
    assert ctx.request == Request((Message("system", "a"), Message("user", "b")), None, 9, 0.5)
    assert asyncio.run(client.acomplete("c", ctx=ctx)).text == "hi"
    assert ctx.request == Request((Message("user", "c"),))


@pytest.mark.parametrize("messages", [[], ["hi"], [{"role": "user"}], [{"role": "me", "content": "a"}]])
def test_complete_refuses_malformed_messages(messages):
    with pytest.raises(BadInput):
        LLMClient.mock("hi").complete(messages, ctx=Recorder())


def test_the_mocks_request_can_be_shown_too():
    assert request_body(LLMClient.mock().description, TURN) == {
        "model": "mock",
        "max_tokens": 4096,
        "tools": [{"id": "kg.query", "description": "Runs a query.", "schema": {}}],
        "messages": [{"role": "user", "content": "Go"}],
    }
