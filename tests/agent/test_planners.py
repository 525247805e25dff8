import json
import threading

import pytest

import kgagent
from kgagent import IRI, Agent, capability
from kgagent.agent import Session
from kgagent.agent.planners import plan_and_execute, reflexion, supervisor
from kgagent.errors import CapabilityError, Diverged
from kgagent.history.records import PlanStep
from kgagent.llm import LLMClient, ToolCall
from tests.support.scripts import Script, call, count, results, script, until


@pytest.fixture(autouse=True)
def ran(kg):
    ran = []

    @capability
    def add(a: int, b: int):
        ran.append((a, b))
        return {"sum": a + b}

    @capability
    def fail():
        raise CapabilityError("out of order.")

    return ran


def plan(**steps):
    return {"steps": [{"id": name, **step} for name, step in steps.items()]}


def test_a_plan_runs_with_no_model_between_its_steps(kg, ran):
    steps = plan(one=call("add", a=1, b=2), two=call("add", a="{{one.sum}}", b=4))
    model = Script(f"Here it is:\n```json\n{json.dumps(steps)}\n```", lambda seen: seen[-1].content)
    result = plan_and_execute.run("Add.", llm=model.llm)
    assert (ran, len(model.prompts)) == ([(1, 2), (3, 4)], 2)
    assert '{"sum":7}' in result.answer
    assert kg.query(
        """ASK { ?plan a trails:Plan ; prov:wasGeneratedBy/trails:index 1 ; trails:step ?two .
           ?two trails:name "two" ; trails:after/trails:name "one" .
           [] trails:planStep ?two ; trails:output ?out }"""
    )


def test_independent_steps_of_a_plan_run_side_by_side():
    together = threading.Barrier(2, timeout=20)
    capability(lambda n: together.wait(), id="meet")
    result = plan_and_execute.run("Meet.", llm=script(plan(a=call("meet", n=1), b=call("meet", n=2)), "Met."))
    assert sorted(step.observation for step in result.steps) == ["0", "1", "Met."]


def test_a_failure_replans_and_keeps_finished_work(kg, ran):
    first = plan(one=call("add", a=1, b=2), two={**call("fail"), "after": ["one"]})
    second = plan(again=call("add", a=1, b=2), three=call("add", a="{{one.sum}}", b="{{again.sum}}"))
    model = Script(first, second, "Six.")
    assert plan_and_execute.run("Add.", llm=model.llm).answer == "Six."
    assert ran == [(1, 2), (3, 3)]
    assert "out of order" in model.prompts[1][-1].content
    assert count(kg, "?new a trails:Plan ; prov:wasRevisionOf [ a trails:Plan ]") == 1


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ("I have no plan.", "no JSON plan"),
        (plan(a=call("nothing")), "the tools are"),
        (plan(a=call("add", a="{{b}}"), b=call("add", a="{{a}}")), "wait for each other"),
        (plan(a=call("add", a=1, b=1), b=call("add", a="{{a.total}}", b=1)), "has no 'total'"),
        (plan(a=call("fail")), "out of order"),
    ],
)
def test_a_plan_that_always_fails_stops_at_the_cap(bad, cause):
    model = Script(bad)
    result = plan_and_execute.run("Go.", llm=model.llm, max_replans=2)
    assert (result.stopped, len(model.prompts)) == ("max_replans", 3)
    assert cause in model.prompts[1][-1].content


def test_the_steps_of_a_plan_count_against_the_limit_also_after_a_resume(kg, ran):
    steps = plan(**{f"s{n}": call("add", a=n, b=f"{{{{s{n - 1}.sum}}}}" if n else 0) for n in range(6)})
    result = plan_and_execute.run("Add.", llm=script(steps, "Done."), max_steps=3)
    assert (result.stopped, len(ran)) == ("max_steps", 2)
    assert (kg.resume(result.iri, max_steps=5).stopped, len(ran)) == ("max_steps", 4)
    assert (kg.resume(result.iri, max_steps=8).answer, len(ran)) == ("Done.", 6)


def test_the_next_attempt_sees_the_critique_of_another_model(kg):
    actor = Script(call("add", a=1, b=1), "Three.", lambda seen: f"Two, as {seen[-1].content!r}")
    critic = LLMClient.mock([{"verdict": "retry", "critique": "The tool said 2."}, {"verdict": "accept"}])
    session = Session()
    result = reflexion.run("Add.", llm=actor.llm, critic=critic, session=session)
    assert result.stopped == "goal_achieved" and "The tool said 2." in result.answer
    assert session.metadata["critiques"] == ["The tool said 2.", "accept"]
    assert count(kg, "[] a trails:Critique ; trails:accepted false ; prov:wasGeneratedBy ?step") == 1
    assert kg.replay(result.iri).answer == result.answer


@pytest.mark.parametrize("verdict", [{"verdict": "retry", "critique": "No."}, "I cannot accept this."])
def test_a_critic_that_always_rejects_stops_the_run_with_the_last_attempt(verdict):
    actor = script(lambda seen: f"Attempt {sum(message.role == 'user' for message in seen)}.")
    result = reflexion.run("Try.", llm=actor, critic=LLMClient.mock(verdict))
    assert (result.stopped, result.answer) == ("max_outer_iterations", "Attempt 3.")


def test_two_tasks_for_one_agent_are_two_child_runs_that_share_no_messages(kg):
    together = threading.Barrier(2, timeout=20)
    worker = Script(lambda seen: [together.wait(), seen[-1].content.upper()][1], cost_usd=0.1)
    Agent(name="shouter", system_prompt="Shout.", llm=worker.llm, tools=[])
    boss = script(
        [call("agent.shouter", task=task) for task in "ab"], lambda seen: "".join(results(seen)), cost_usd=1
    )
    result = supervisor.run("Shout a and b.", llm=boss)
    assert (result.answer, result.total_cost_usd) == ("AB", 2.2)
    assert sorted([message.content for message in prompt[1:]] for prompt in worker.prompts) == [["a"], ["b"]]
    assert count(kg, '?child trails:parentRun ?run ; trails:agent "shouter"', run=IRI(result.iri)) == 2
    assert kg.query("SELECT (SUM(?usd) AS ?all) { ?run trails:totalCostUsd ?usd }") == [{"all": 2.2}]


def mutual_agents():
    models = {name: Script(call(f"agent.{other}", task="Yours.")) for name, other in ("ab", "ba")}
    for name, other in ("ba", "ab"):
        agent = Agent(name=name, llm=models[name].llm, tools=[f"agent.{other}"])
    return agent, models.values()


def test_agents_that_delegate_to_each_other_share_one_budget(kg):
    agent, models = mutual_agents()
    result = agent.run("Go.", max_steps=6)
    assert (result.stopped, sum(len(model.prompts) for model in models)) == ("max_steps", 6)
    assert count(kg, "?run a trails:Run") == count(kg, "?run trails:status trails:Stopped")


def test_delegation_has_a_depth_limit(kg):
    mutual_agents()[0].run("Go.", max_steps=7)
    assert count(kg, "?run a trails:Run") == 6
    assert kg.query('ASK { ?call trails:error ?error FILTER(CONTAINS(?error, "5 levels deep")) }')


def test_a_stopped_tree_goes_on_inside_its_child(kg, ran):
    worker = Script(call("add", a=1, b=1), call("add", a=2, b=2), "Four.")
    tool = Agent(name="adder", llm=worker.llm).as_tool()
    boss = Agent(
        name="boss", llm=script(call("agent.adder", task="Add."), lambda seen: results(seen)[0]), tools=[tool]
    )
    stopped = boss.run("Go.", max_steps=2)
    assert kg.resume(stopped.iri, max_steps=5).answer == "Four."
    assert (ran, len(worker.prompts), count(kg, "?run a trails:Run")) == ([(1, 1), (2, 2)], 3, 2)


def test_a_retried_call_takes_up_its_child_and_counts_it_once(kg):
    worker, faults = Script("Four.", cost_usd=0.5), [OSError("a blip")]
    adder = Agent(name="adder", llm=worker.llm, tools=[])

    @capability(idempotent=True)
    def ask():
        answer = adder.run("Add.").answer
        if faults:
            raise faults.pop()
        return answer

    boss = Agent(name="boss", llm=script(call("ask"), lambda seen: results(seen)[0]), tools=["ask"])
    result = boss.run("Go.")
    assert (result.answer, result.total_cost_usd, len(worker.prompts)) == ("Four.", 0.5, 1)


def test_a_plan_with_two_steps_of_one_name_is_refused():
    twice = kgagent.planner("twice")(lambda run: run.adopt([PlanStep("a", "add")] * 2))
    assert "same name" in twice.run("Go.", llm=script("")).error


def define_planner(greeting="Pick a number.", second=2):
    @kgagent.planner("mine")
    def mine(run, times: int = 1):
        number = int(run.complete(greeting).text) + run.remember("offset", lambda: next(offsets))
        (added,) = run.invoke([ToolCall.of("add", a=number * times, b=second)])
        return run.complete(f"Say {added.result['sum']}.").text

    offsets = iter(range(100, 200))
    return mine


def test_a_users_planner_gets_budgets_and_resume_for_nothing(kg, ran):
    llm = LLMClient.mock(lambda seen: "5" if "Pick" in seen[0].content else seen[0].content)
    stopped = define_planner().run("Go.", llm=llm, max_steps=2, times=2)
    assert stopped.stopped == "max_steps"
    assert (kg.resume(stopped.iri, max_steps=3).answer, ran) == ("Say 212.", [(210, 2)])


@pytest.mark.parametrize(
    ("change", "where"),
    [
        ({"greeting": "Pick a colour."}, "At step 1 .* was 'Pick a number.' and is now 'Pick a colour.'"),
        ({"second": 3}, 'At step 2 the planner runs add {"a": 105, "b": 3}'),
    ],
)
def test_a_planner_that_has_changed_fails_and_says_where(kg, ran, change, where):
    stopped = define_planner().run("Go.", llm=script("5"), max_steps=2)
    assert kg.replay(stopped.iri).stopped == "max_steps"
    define_planner(**change)
    with pytest.raises(Diverged, match=where):
        kg.replay(stopped.iri)
    failed = kg.resume(stopped.iri, max_steps=5)
    assert failed.stopped == "error" and failed.error.startswith(where[:9])
    assert len(ran) == 1


def test_a_planner_that_raises_fails_its_run(kg):
    result = kgagent.planner("broken")(lambda run: 1 / 0).run("Go.", llm=script(""))
    assert (result.stopped, result.error) == ("error", "ZeroDivisionError: division by zero")


def test_a_planner_can_give_up_and_a_wrong_reason_fails_cleanly():
    stop = kgagent.planner("stop")(lambda run, reason: run.stop(reason))
    assert stop.run("Go.", llm=script(""), reason="GaveUp").stopped == "gave_up"
    assert "no reason to stop" in stop.run("Go.", llm=script(""), reason="too long").error


def test_a_child_run_is_cancelled_when_the_call_that_started_it_times_out(kg):
    release = threading.Event()
    slow = Agent(name="slow", llm=script(lambda _: str(release.wait(60))))
    capability(lambda: slow.run("Wait.").answer, id="ask", timeout=0.2)
    with pytest.raises(TimeoutError):
        kgagent.invoke("ask")
    until(lambda: kg.query("ASK { [] trails:parentRun ?run ; trails:status trails:Cancelled }"))
    release.set()


def test_a_new_plan_reads_again_after_a_step_that_may_have_changed_the_answer(ran):
    capability(lambda: len(ran), id="read")
    first = plan(a=call("read"), b={**call("fail"), "after": ["a"]})
    second = plan(c=call("add", a=1, b=1), d={**call("read"), "after": ["c"]})
    result = plan_and_execute.run("Go.", llm=script(first, second, "Done."))
    assert [step.observation for step in result.steps if step.action == "read"] == ["0", "1"]
