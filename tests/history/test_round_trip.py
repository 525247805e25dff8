"""Whatever a model and its tools say comes back from the graph as it was."""

from dataclasses import asdict

from hypothesis import given, settings
from hypothesis import strategies as st

import kgagent
from kgagent.agent import Session
from kgagent.agent.planners import react
from kgagent.history import prompts
from kgagent.llm import LLMClient, Reply, ToolCall, Usage
from kgagent.terms import storable

texts = st.text(st.characters(codec=None) | st.sampled_from('"\\\n\r\0<>{}#\ud800'), max_size=30)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=5,
)
calls = st.builds(ToolCall, st.just("give") | texts, st.just("{}") | texts, st.uuids().map(str))
usages = st.builds(Usage, *[st.integers(0, 10**6)] * 4)
turns = st.builds(Reply, texts, st.lists(calls, min_size=1, max_size=3).map(tuple), usages)


@settings(max_examples=40)
@given(texts, st.lists(turns, max_size=3), values, texts)
def test_a_run_reads_back_as_it_ran_and_replays(earlier, replies, value, answer):
    def give():
        return value

    sent, script = [], iter([*replies, Reply(f"A{answer}")])
    llm = LLMClient.mock(lambda seen: sent.append(list(seen)) or next(script))
    with kgagent.open() as kg:
        session = Session()
        session.append("user", earlier)
        live = react.run(f"G{answer}", llm=llm, tools=[give], session=session)
        stored = kg.replay(live.iri, tools=[give])
        completions = [step.iri for step in stored.records if hasattr(step, "reply")]
        rebuilt = [kg.prompt(iri)["messages"] for iri in completions]
    assert (stored.answer, repr(stored.steps), stored.total_tokens) == (
        storable(f"A{answer}"),
        repr(live.steps),  # an argument may be NaN
        live.total_tokens,
    )
    for messages, originals in zip(rebuilt, sent, strict=True):
        assert [message["content"] for message in messages] == [one.content for one in originals]
        assert [list(message.get("calls", ())) for message in messages] == [
            list(map(asdict, one.calls)) for one in originals
        ]


references = st.lists(st.sampled_from("abcdefg"), max_size=12)


@given(references, references)
def test_a_recipe_decodes_to_the_messages_that_it_encodes(messages, base):
    assert prompts.decode(prompts.encode(messages, base), base) == messages
