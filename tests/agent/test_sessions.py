import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

import kgagent
from kgagent import capability
from kgagent.agent import Session
from kgagent.agent.conversation import Conversation
from kgagent.agent.planners import react
from kgagent.errors import NotFound, Refused
from kgagent.llm import LLMClient, Message, ToolCall
from tests.support.scripts import Script, call, results, script

transcript = LLMClient.mock(lambda seen: "|".join(message.content for message in seen[1:]))


def test_a_second_goal_sees_the_first_after_a_restart(tmp_path):
    capability(lambda: 1, id="one")
    session = Session(principal="did:local:a", max_tokens=500)
    session.append("system", "Be brief.")
    session.metadata["topic"] = "numbers"
    with kgagent.open(tmp_path / "data"):
        react.run("First?", llm=script(call("one"), "One."), session=session)
    assert [message.content for message in session.history] == ["Be brief.", "First?", "One."]
    with kgagent.open(tmp_path / "data") as kg:
        again = kg.session(session.iri)
        result = react.run("Second?", llm=transcript, session=again)
        assert result.answer == "Be brief.|First?|One.|Second?"
        assert (again.principal, again.metadata["topic"], len(again.history)) == ("did:local:a", "numbers", 5)
        assert [step.call.name for step in again.invocations] == ["one"]
        assert kg.run(result.iri).principal == "did:local:a"


def test_a_resumed_run_sees_the_session_as_it_was(kg):
    session = Session()
    stopped = react.run("First?", llm=transcript, session=session, max_steps=0)
    session.append("user", "Later.")
    assert kg.resume(stopped.iri, max_steps=1).answer == "First?"


def test_a_session_belongs_to_its_principal(kg):
    session = Session(principal="ann")
    session.append("user", "Private.")
    with pytest.raises(Refused, match="another principal"):
        react.run("Tell.", llm=transcript, session=session, ctx=kg.context("bob"))
    with pytest.raises(Refused, match="another principal"):
        kg.session(session.iri, principal="bob")
    with pytest.raises(NotFound):
        kg.session("urn:ex:none")


def test_runs_in_one_session_take_turns(kg):
    session = Session()
    llm = LLMClient.mock(lambda seen: str(len(seen)))
    threads = [
        threading.Thread(target=lambda: react.run("Count.", llm=llm, session=session)) for _ in range(4)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert [message.content for message in session.history[1::2]] == ["2", "4", "6", "8"]


def test_the_window_keeps_the_head_and_the_goal_and_the_session_loses_nothing(kg):
    session = Session(max_tokens=300, pin_head=2)
    for n in range(50):
        session.append("user", f"message {n:02} " * 5)
    shown = react.run("Goal.", llm=transcript, session=session).answer.split("|")
    assert [text[:10] for text in (*shown[:2], *shown[-2:])] == [
        "message 00",
        "message 01",
        "message 49",
        "Goal.",
    ]
    assert len(shown) < 20 and len(session.history) == 52


def test_a_result_larger_than_the_window_is_cut_for_the_model_and_kept_whole(kg):
    capability(lambda: "x" * 50_000, id="big")
    model = Script(call("big"), "Done.")
    result = react.run("Goal.", llm=model.llm, session=Session(max_tokens=1000))
    assert model.prompts[1][1].content == "Goal."
    assert results(model.prompts[1])[0].endswith("of 50,000 characters]")
    assert sum(message.estimated_tokens for message in model.prompts[1]) <= 1000
    assert len(kg.result(result.iri).steps[0].observation) == 50_000


@given(st.integers(1, 3000), st.lists(st.lists(st.integers(0, 3000), min_size=1, max_size=3), max_size=12))
def test_at_any_window_size_each_kept_call_has_its_result(size, turns):
    head, goal = Message("system", "Head."), Message("user", "Goal.")
    talk = Conversation([head], [Message("user", "Past.")], goal, size)
    for turn, lengths in enumerate(turns):
        calls = tuple(ToolCall("t", "{}", f"{turn}.{n}") for n in range(len(lengths)))
        answers = [
            Message("tool", "é" * length, answers=one) for one, length in zip(calls, lengths, strict=True)
        ]
        talk.add(Message("assistant", "", calls), *answers)
        asked = [one for message in talk.messages for one in message.calls]
        assert asked == [message.answers for message in talk.messages if message.answers]
        assert asked[-len(calls) :] == list(calls) and talk.messages[0] is head and goal in talk.messages
        assert sum(message.estimated_tokens for message in talk.messages) <= max(size, 400)


def test_two_handles_on_a_session_keep_each_others_metadata(kg):
    first = Session()
    first.metadata["a"] = 1
    second = kg.session(first.iri)
    first.metadata["b"] = 2
    second.metadata["c"] = 3
    assert dict(first.metadata) == {"a": 1, "b": 2, "c": 3, "critiques": []}
