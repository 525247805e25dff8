import threading

import pytest

import kgagent
from kgagent import IRI, capability
from kgagent.agent import Session
from kgagent.agent.planners import react
from kgagent.errors import BadInput, Refused
from kgagent.llm import LLMClient, Reply
from tests.support.providers import Fault, ModelServer, results_in
from tests.support.providers import call as wire_call
from tests.support.scripts import Script, call, count, endless, results, script


@pytest.fixture(autouse=True)
def ran(kg):
    ran = []

    @capability(id="math.double", description="Doubles a number.")
    def double(n: int):
        ran.append(n)
        return n * 2

    return ran


def test_a_run_calls_a_tool_and_answers_from_its_result(kg):
    llm = script(
        call("math.double", "Doubling.", n=21), lambda seen: f"It is {results(seen)[0]}.", cost_usd=0.01
    )
    result = react.run("Double 21.", llm=llm)
    assert (result.answer, result.stopped, result.total_cost_usd) == ("It is 42.", "goal_achieved", 0.02)
    step = result.steps[0]
    assert (step.thought, step.action, step.action_input, step.observation) == (
        "Doubling.",
        "math.double",
        {"n": 21},
        "42",
    )
    assert kg.query(
        """ASK { ?run a trails:ReActPlan, prov:Activity ; trails:status trails:Succeeded ;
             trails:totalCostUsd 0.02 .
           ?answer trails:run ?run ; trails:index 3 ; trails:text "It is 42." ;
             prov:wasInformedBy [ trails:output "42" ; prov:wasInformedBy [ trails:text "Doubling." ] ] }""",
        run=IRI(result.iri),
    )


def test_each_step_can_be_queried_while_the_run_goes_on(tmp_path):
    with kgagent.open(tmp_path / "data") as kg:
        pattern = "?run trails:status trails:Running . ?step trails:run ?run ; prov:startedAtTime ?time"
        capability(lambda: count(kg, pattern), id="look", idempotent=True)
        assert react.run("Go.", llm=script(call("look"), "Done.")).steps[0].observation == "2"


def test_bad_calls_become_observations_and_run_nothing(ran):
    broken = [{"action": "math.double", "action_input": text} for text in ('{"q":', "[]")]
    result = react.run(
        "Go.", llm=script(*broken, call("math.triple", n=1), call("math.double", n=1), "Done.")
    )
    first, second, third, fourth = (step.observation for step in result.steps[:4])
    assert first.startswith("error: the arguments are not valid JSON")
    assert second.startswith("error: the arguments must be a JSON object")
    assert third.startswith("error: there is no tool 'math.triple'") and "math.double" in third
    assert (fourth, ran, result.answer) == ("2", [1], "Done.")


def test_the_calls_of_one_turn_run_side_by_side_and_keep_their_order():
    together = threading.Barrier(3, timeout=20)
    capability(lambda n: [together.wait(), n][1], id="meet")
    result = react.run(
        "Go.", llm=script([call("meet", n=n) for n in range(3)], lambda seen: str(results(seen)))
    )
    assert result.answer == "['0', '1', '2']"


@pytest.mark.parametrize(
    ("limit", "stopped", "term"),
    [
        ({"max_steps": 3}, "max_steps", "MaxSteps"),
        ({"max_cost_usd": 0.03}, "max_cost", "MaxCost"),
        ({"max_tokens": 700}, "max_tokens", "MaxTokens"),
    ],
)
def test_a_limit_stops_the_run_with_the_best_answer_so_far(kg, ran, limit, stopped, term):
    model = endless("math.double", cost_usd=0.01)
    result = react.run("Go.", llm=model.llm, tools=["math.double"], **limit)
    assert (result.stopped, result.answer) == (stopped, str(ran[-1] * 2))
    assert len(model.prompts) == 3 or result.total_tokens <= limit["max_tokens"]
    assert kg.query(f"ASK {{ ?run trails:status trails:Stopped ; trails:wasTerminatedBy trails:{term} }}")


def test_ten_steps_is_the_default():
    assert len(react.run("Go.", llm=endless("math.double").llm).steps) == 10


@pytest.mark.parametrize("slow", ["model", "tool"])
def test_the_wall_time_limit_cuts_a_call_short(slow):
    release = threading.Event()
    capability(lambda: release.wait(60), id="hang")
    llm = script(call("hang") if slow == "tool" else lambda _: str(release.wait(60)))
    assert react.run("Go.", llm=llm, max_wall_time_s=0.2).stopped == "max_wall_time"
    release.set()


def test_a_cost_limit_caps_the_output_tokens_and_is_never_passed():
    with ModelServer("openai", lambda body: wire_call("math.double", n=len(results_in(body)))) as server:
        llm = server.client(price=(10, 100))
        result = react.run("Go.", llm=llm, tools=["math.double"], max_cost_usd=0.02, max_steps=100)
    asked = [body.get("max_tokens") or body["max_completion_tokens"] for body in server.bodies]
    assert result.stopped == "max_cost" and 0 < result.total_cost_usd <= 0.02
    assert asked == sorted(asked, reverse=True) and asked[0] < 200


def test_a_cost_limit_on_a_model_with_no_price_names_the_setting():
    with pytest.raises(BadInput, match="model_price"):
        react.run("Go.", llm=script("Done.", cost_usd=None), max_cost_usd=1)


def test_an_unknown_price_is_absent_and_not_zero(kg):
    assert react.run("Go.", llm=script("Done.", cost_usd=None)).total_cost_usd is None
    assert not kg.query("ASK { ?s trails:costUsd|trails:totalCostUsd ?cost }")


def test_model_calls_inside_a_capability_share_the_budget(kg):
    inner = LLMClient.mock("Summary.", cost_usd=0.1)
    capability(lambda n: [inner.complete("Sum up.").text for _ in range(2)], id="summarise")
    result = react.run("Go.", llm=endless("summarise").llm, max_cost_usd=0.3)
    assert (result.stopped, result.total_cost_usd) == ("max_cost", 0.3)
    assert count(kg, '?step trails:text "Summary." ; trails:run ?run', run=IRI(result.iri)) == 3


def test_a_stopped_run_goes_on_without_paying_again(kg, ran):
    model = Script(*(call("math.double", n=n) for n in range(4)), "Done.", cost_usd=0.01)
    first = react.run("Go.", llm=model.llm, max_steps=2)
    assert kg.resume(first.iri).stopped == "max_steps"
    result = kg.resume(first.iri, max_steps=10)
    assert (result.iri, result.answer, result.total_cost_usd) == (first.iri, "Done.", 0.05)
    assert (len(model.prompts), ran) == (5, [0, 1, 2, 3])
    rows = kg.query(
        "SELECT ?s ?n ?usd { ?run trails:status ?s ; trails:maxSteps ?n ; trails:totalCostUsd ?usd }"
    )
    assert rows == [{"s": "urn:kgagent:trails#Succeeded", "n": 10, "usd": 0.05}]
    assert not kg.query("ASK { ?run trails:wasTerminatedBy ?limit }")


def test_a_reply_that_the_budget_cut_short_is_asked_again_with_more_room(kg):
    llm = LLMClient.mock(
        [Reply("The ans", stop="max_tokens", usage=kgagent.llm.Usage(200, 100)), "The answer."]
    )
    first = react.run("Go.", llm=llm, tools=[], max_tokens=300)
    assert (first.stopped, first.answer) == ("max_tokens", "The ans")
    assert kg.resume(first.iri, max_tokens=10_000).answer == "The answer."


def test_a_refused_or_cut_reply_is_no_success():
    assert react.run("Go.", llm=script(Reply("No.", stop="refusal"))).stopped == "error"
    cut = react.run("Go.", llm=script(Reply("The ans", stop="max_tokens")))
    assert (cut.stopped, cut.answer) == ("max_output_tokens", "The ans")


def test_a_model_that_repeats_itself_is_told_and_then_stopped():
    model = Script(call("math.double", n=1))
    result = react.run("Go.", llm=model.llm, max_steps=50)
    assert (result.stopped, len(model.prompts)) == ("repetition", 4)
    assert ["repeating" in prompt[-1].content for prompt in model.prompts] == [False, False, True, True]


def test_an_outage_ends_a_python_run_with_its_cause_and_it_can_be_resumed(kg):
    with ModelServer("anthropic", lambda _: Fault(401)) as server:
        failed = react.run("Go.", llm=server.client())
        assert failed.stopped == "error" and "key" in failed.error
        server.script = lambda _: "Done."
        assert kg.resume(failed.iri).answer == "Done."


@pytest.mark.parametrize("provider", ["anthropic", "ollama", "openai"])
def test_the_exact_request_of_every_completion_can_be_rebuilt(kg, provider):
    def model(body):
        turn = len(server.bodies)
        return wire_call("text", n=turn) if turn < 9 else "Done."

    capability(lambda n: 'é"\n' * 300 * n, id="text")
    session = Session(max_tokens=2000)
    session.append("user", "Earlier.")
    with ModelServer(provider, model) as server:
        result = react.run("Go.", llm=server.client(), session=session, tools=["text"], temperature=0.5)
    rows = kg.query("SELECT ?step { ?step a trails:LLMCompletion ; trails:index ?n } ORDER BY ?n")
    sent = [{key: value for key, value in body.items() if key != "stream"} for body in server.bodies]
    assert result.answer == "Done."
    assert [
        {key: value for key, value in kg.prompt(row["step"]).items() if key != "stream"} for row in rows
    ] == sent


def test_stored_size_is_linear_in_the_steps():
    def size(steps):
        with kgagent.open() as kg:
            query = "SELECT (SUM(STRLEN(STR(?o))) AS ?size) { ?step trails:run ?run ; ?p ?o }"
            react.run("Go.", llm=endless("math.double").llm, max_steps=steps)
            return kg.query(query)[0]["size"]

    assert 1.9 < size(40) / size(20) < 2.1


@pytest.mark.parametrize(
    ("options", "offered"),
    [
        ({"tools": ["b.second"]}, ["b.second"]),
        ({"tools": 2}, ["a.first", "b.second"]),
        ({"tool_filter": ["WEATHER", "double"]}, ["math.double", "a.first"]),
        ({"tool_filter": lambda tool: tool["id"].startswith("b.")}, ["b.second"]),
        ({"tools": []}, []),
    ],
)
def test_tools_can_be_scoped(kg, options, offered):
    capability(lambda: 1, id="a.first", description="The weather.")
    capability(lambda: 2, id="b.second")
    result = react.run("Go.", llm=script("Done."), **options)
    assert [tool.id for tool in kg.run(result.iri).task.tools] == offered


def test_a_tool_that_was_not_offered_cannot_be_called(ran):
    def plain(word: str):
        """Not registered."""
        return word

    result = react.run(
        "Go.", llm=script([call("math.double", n=1), call("plain", word="hi")], "Done."), tools=[plain]
    )
    assert [step.observation[:23] for step in result.steps[:2]] == ["error: there is no tool", "hi"]
    assert ran == []


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"max_steps": -1}, "max_steps must be a whole number"),
        ({"max_step": 3}, "'max_step' is no option"),
        ({"about": ["not an iri"]}, "not a full IRI"),
        ({"target_graph": "urn:kgagent:history"}, "your own graphs"),
    ],
)
def test_a_wrong_option_is_named_before_anything_is_recorded(kg, options, cause):
    with pytest.raises(BadInput, match=cause):
        react.run("Go.", llm=script("Done."), **options)
    assert not kg.query("ASK { ?run a trails:Run }")


def test_a_model_call_outside_any_run_is_recorded_too(kg):
    reply = LLMClient.mock("Hello.", cost_usd=0.5).complete(
        [{"role": "user", "content": "Hi."}], ctx=kg.context("ann")
    )
    assert (reply.text, reply.cost_usd) == ("Hello.", 0.5)
    rows = kg.query(
        "SELECT ?who ?usd { [] trails:run [ prov:wasAssociatedWith ?who ; trails:totalCostUsd ?usd ] }"
    )
    assert rows == [{"who": "urn:kgagent:principal:ann", "usd": 0.5}]


def test_a_rejected_request_fails_the_run_and_a_fork_asks_again(kg):
    with ModelServer("openai", lambda _: Fault(400)) as server:
        failed = react.run("Go.", llm=server.client())
    with pytest.raises(Refused, match="fork the run at 1"):
        kg.resume(failed.iri)
    assert kg.fork(failed.iri, 1, llm=script("Done.")).answer == "Done."
