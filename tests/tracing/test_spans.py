import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import kgagent
from kgagent import capability
from kgagent.agent.planners import react
from kgagent.errors import BadInput, ModelUnavailable, Refused
from kgagent.history.queries import named_queries
from kgagent.llm import LLMClient
from kgagent.tools.rows import to_python
from tests.support.providers import Fault, ModelServer
from tests.support.server import eventually
from tests.support.traces import assert_conforms, outline, top_runs


def calling(name, **arguments):
    return LLMClient.mock(response=[json.dumps({"action": name, "action_input": arguments}), "Done."])


def test_a_trace_is_a_run_that_every_reader_understands(kg):
    @capability(id="double", description="Doubles.")
    def double(n: int) -> int:
        return 2 * n

    with kgagent.trace("loop", principal="ada") as run:
        run.set_input("What is twice 2?")
        run.set_attribute("release", 3)
        assert kg.run(run.iri).status == "Running"
        with kgagent.span("think", kind="llm") as call:
            call.set_input([{"role": "user", "content": "Twice 2?"}])
            call.set_output("Let me see.")
            for key, value in {"model": "m", "input_tokens": 7, "output_tokens": 3, "cost_usd": 0.5}.items():
                call.set_attribute(key, value)
        with kgagent.span("search", kind="tool") as search:
            search.set_input({"q": "two"})
            search.set_output(["a\ud800"])
            with kgagent.span("parse"):
                assert kgagent.invoke("double", {"n": 2}).result == 4
            with kgagent.span("helper", kind="agent"):
                LLMClient.mock(response="Four.").complete("Say it.")
        run.set_output("4")

    assert outline(kg, run.iri) == ["m", ("search", [("parse", ["double"]), ("helper", ["mock"])])]
    record, result = kg.run(run.iri), kg.result(run.iri)
    assert (record.task.text, record.principal) == ("What is twice 2?", "urn:kgagent:principal:ada")
    assert (record.input_tokens, record.output_tokens, record.cost_usd) == (7, 3, 0.5)
    assert (result.answer, result.stopped) == ("4", "goal_achieved")
    assert [(step.action_input, step.observation) for step in result.steps] == [({"q": "two"}, '["a\ufffd"]')]
    assert kg.prompt(f"{run.iri}/1")["messages"] == [{"role": "user", "content": "Twice 2?"}]
    assert kg.query("ASK { ?run trails:attributes '{\"release\":3}' }", run=kgagent.IRI(run.iri))
    rows = to_python(kg.store.query(named_queries()["trace"].query(run=run.iri)))
    assert [row["tool"] or row["model"] for row in rows] == ["m", "search", "parse", "double"]
    assert len(kg.query("SELECT ?call { ?call a trails:Invocation }")) == 2
    assert_conforms(kg)


def test_an_exception_is_recorded_and_raised_again(kg):
    raised = KeyError("x")
    with pytest.raises(KeyError) as caught, kgagent.trace("loop") as run, kgagent.span("t", kind="tool"):
        raise raised
    result = kg.result(run.iri)
    assert caught.value is raised
    assert (result.stopped, result.error, result.records[0].error) == ("error", *["KeyError: 'x'"] * 2)


def test_a_value_is_taken_as_it_was_and_never_refused(kg):
    loop, changing = [], [1]
    loop.append(loop)
    for value, expected in (
        (loop, "[[...]]"),
        (changing, [1]),
        ("x" * 3_000_000, "x" * 2_000_000 + " [cut]"),
    ):
        with kgagent.span("t", kind="tool") as span:
            span.set_output(value)
            if value is changing:
                changing.append(2)
        assert kg.result(span.iri).records[0].result == expected


def test_an_unknown_kind_is_refused():
    with pytest.raises(BadInput, match="agent, llm, tool, plain"):
        kgagent.span("x", kind="tools")


def test_concurrent_traces_keep_their_own_tasks(kg):
    async def branch(name):
        with kgagent.span(name):
            await asyncio.sleep(0)
            with kgagent.span(f"{name}.inner"):
                await asyncio.sleep(0)

    async def loop(name):
        with kgagent.trace(name) as run:
            await asyncio.gather(branch(f"{name}1"), branch(f"{name}2"))
        return run.iri

    async def both():
        return await asyncio.gather(loop("a"), loop("b"))

    for name, run in zip("ab", asyncio.run(both()), strict=True):
        assert outline(kg, run) == [(f"{name}{n}", [f"{name}{n}.inner"]) for n in (1, 2)]


def test_a_thread_is_in_the_span_that_carries_it_and_in_no_other(kg):
    def work():
        with kgagent.span("work"):
            pass

    with kgagent.trace("loop") as run, kgagent.span("fan") as fan, ThreadPoolExecutor(2) as pool:
        carried = fan.carry(work)
        [job.result() for job in [pool.submit(carried) for _ in range(4)]]
        pool.submit(work).result()
    assert outline(kg, run.iri) == [("fan", ["work"] * 4)]
    assert len(top_runs(kg)) == 2


def test_a_call_that_outlasts_its_trace_is_in_the_totals(kg):
    with kgagent.trace("loop") as run:
        late = threading.Thread(
            target=run.carry(LLMClient.mock(response="Hi.", cost_usd=0.25).complete), args=["?"]
        )
    late.start()
    late.join()
    assert kg.run(run.iri).cost_usd == 0.25


def test_an_agent_in_a_trace_is_its_child(kg):
    with kgagent.trace("loop") as run:
        result = react.run("Hello?", llm=LLMClient.mock(response="Hi.", cost_usd=0.25))
    assert kg.run(result.iri).parent == run.iri
    assert kg.result(run.iri).total_cost_usd == 0.25


def test_a_model_that_is_down_raises_what_it_would_outside_a_trace(kg):
    with ModelServer("openai", Fault(401)) as server, kgagent.trace("loop"), pytest.raises(ModelUnavailable):
        server.client().complete("Hello?")


def test_a_span_in_a_capability_lands_in_its_run_and_the_run_still_resumes_and_replays(kg):
    asked = []
    inner = LLMClient.mock(response=lambda messages: asked.append(1) or "Sure.")

    @capability(id="send", description="Sends.", approval=True)
    def send() -> str:
        return "sent"

    @capability(id="draft", description="Drafts.", idempotent=True)
    def draft(topic: str) -> str:
        with kgagent.span("draft", kind="tool") as span:
            span.set_input({"other": "arguments"})
            inner.complete(topic)
            span.set_output(kgagent.invoke("send").result)
        return "ok"

    waiting = react.run("Go.", llm=calling("draft", topic="x"), tools=["draft"])
    kg.approve(waiting.pending[0])
    result = kg.resume(waiting.iri)
    assert (result.answer, len(asked)) == ("Done.", 1)
    assert outline(kg, result.iri) == ["mock", ("draft", [("draft (span)", ["mock", "send"])]), "mock"]
    assert kg.replay(result.iri).answer == "Done."


def test_a_span_in_a_planner_leaves_its_steps_where_they_are(kg):
    @kgagent.planner("spanning")
    def spanning(run):
        with kgagent.span("around"):
            return run.complete(run.goal).text

    result = spanning.run("Hello?", llm=LLMClient.mock(response="Hi."))
    assert [step.key for step in result.records] == ["1"]
    assert kg.replay(result.iri).answer == "Hi."


def test_a_traced_run_is_never_taken_for_a_native_one(kg):
    with kgagent.trace("loop") as run, kgagent.span("t", kind="tool"):
        kg.serve_goals(LLMClient.mock(response="Hi."))
        assert kg.wait(kg.submit("Hello?")).answer == "Hi."
        assert kg.run(run.iri).status == "Running"
    for again in (kg.resume, kg.replay, lambda iri: kg.fork(iri, 1)):
        with pytest.raises(Refused, match="run that code again"):
            again(run.iri)
    assert len(top_runs(kg)) == 2


def test_a_closed_store_breaks_no_loop_and_is_reported_once(tmp_path, caplog):
    kg = kgagent.open(tmp_path / "data")
    ctx = kg.context()
    with kgagent.trace("first"):
        kg.close()
        with kgagent.span("t", kind="tool"):
            assert LLMClient.mock(response="Hi.").complete("Hello?").text == "Hi."
    with kgagent.trace("second", ctx=ctx), kgagent.span("plain"):
        pass
    assert ["Tracing could not record" in record.message for record in caplog.records] == [True]


def test_cancelling_a_trace_closes_its_record_and_not_its_loop(kg):
    with kgagent.trace("loop") as run:
        kg.cancel(run.iri)
        assert eventually(lambda: kg.run(run.iri).status == "Cancelled", 5)
    assert kg.run(run.iri).status == "Succeeded"
    assert_conforms(kg)


def test_a_generator_that_outlasts_its_trace_does_not_capture_later_runs(kg):
    def chunks():
        with kgagent.span("stream"):
            yield from "ab"

    with kgagent.trace("first", principal="ada") as first:
        stream = chunks()
        next(stream)
    stream.close()
    with kgagent.trace("second") as second:
        pass
    assert set(top_runs(kg)) == {first.iri, second.iri}
    assert kg.run(second.iri).principal != kg.run(first.iri).principal


def test_an_exception_with_no_message_is_recorded_by_its_name(kg):
    with pytest.raises(TimeoutError), kgagent.trace("slow") as run:
        raise TimeoutError
    assert kg.run(run.iri).error == "TimeoutError"
