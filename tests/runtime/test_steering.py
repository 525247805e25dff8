"""Answers, cancellations and limits that arrive in an awkward order or form."""

import threading

import pytest

import kgagent
from kgagent import Agent, capability
from tests.runtime.test_goals import insert, set_steps, wait
from tests.support.scripts import call, endless, results, script, until

PAY = [call("pay", n=1), call("pay", n=2)]


@pytest.fixture(autouse=True)
def tools():
    capability(lambda n: n, id="pay", approval=True)
    capability(lambda n: n, id="work")


def test_an_answer_to_a_call_that_is_not_yet_awaited_does_not_wake_the_run(kg):
    @kgagent.planner("one_by_one")
    def one_by_one(run):
        return [run.invoke([one])[0].result for one in run.complete("Go.", run.tools).calls]

    kg.serve_goals(script(PAY))
    insert(kg, (1, 'trails:planner "one_by_one"'))
    (first,) = wait(kg, 1).pending
    kg.approve(first[:-1] + "1")
    assert (kg.run("urn:g:1").status, kg.run("urn:g:1").resumed) == ("Waiting", None)
    kg.approve(first)
    assert wait(kg, 1).answer == "[1,2]"


def test_a_run_goes_on_if_its_waiting_child_is_cancelled_while_it_still_works(kg):
    release = threading.Event()
    capability(lambda: release.wait(30), id="slow")
    Agent(name="payer", llm=script(PAY))
    kg.serve_goals(script([call("agent.payer", task="x"), call("slow")], lambda seen: results(seen)[0]))
    insert(kg, (1, 'trails:tool "agent.payer", "slow"'))
    (child,) = until(lambda: kg.query("SELECT ?run { ?run trails:status trails:Waiting }"))
    until(lambda: child["run"] not in kg.workspace.live)
    kg.cancel(child["run"])
    release.set()
    assert "cancelled" in until(lambda: kg.run("urn:g:1").answer)


def test_an_answer_that_is_not_true_or_false_decides_nothing(kg):
    kg.serve_goals(script(PAY[0], "Paid."))
    insert(kg, (1, ""))
    (pending,) = wait(kg, 1).pending
    kg.update(f'INSERT DATA {{ <{pending}> trails:approved "yes" }}')
    assert wait(kg, 1).pending == (pending,)
    kg.approve(pending)
    assert wait(kg, 1).steps[0].observation == "1"


def test_a_second_value_for_a_limit_fails_no_started_run_and_a_stopped_one_says_what_is_wrong(kg):
    kg.serve_goals(script(PAY[0], call("work", n=1), "Done."))
    insert(kg, (1, "trails:maxSteps 2"))
    (pending,) = wait(kg, 1).pending
    kg.update("INSERT DATA { <urn:g:1> trails:maxSteps 9 }")
    kg.approve(pending)
    assert wait(kg, 1).stopped == "max_steps"
    assert "2 values for trails:maxSteps" in until(lambda: kg.run("urn:g:1").reason)
    set_steps(kg, 9)
    assert until(lambda: wait(kg, 1).answer == "Done.")


def test_a_limit_that_is_raised_while_the_run_is_stopping_is_not_lost(kg):
    @kgagent.planner("slow_to_stop")
    def slow_to_stop(run):
        try:
            return [run.complete(str(n)).text for n in range(2)]
        finally:
            set_steps(kg, 5)

    kg.serve_goals(script("Hi"))
    insert(kg, (1, 'trails:planner "slow_to_stop" ; trails:maxSteps 1'))
    assert until(lambda: kg.run("urn:g:1").answer == '["Hi","Hi"]')


def test_resuming_a_goal_with_no_model_leaves_it_queued(tmp_path):
    with kgagent.open(tmp_path / "data") as kg:
        kg.serve_goals(endless("work").llm)
        insert(kg, (1, "trails:maxSteps 1"))
        wait(kg, 1)
    with kgagent.open(tmp_path / "data") as kg:
        assert kg.resume("urn:g:1", max_steps=5).stopped == "queued"


@pytest.mark.parametrize(
    ("step", "cause"),
    [('trails:inputs "{}"', "did you mean 'input'"), ('trails:position "first"', "must be a whole number")],
)
def test_a_wrong_step_in_a_users_plan_fails_the_goal_and_says_why(kg, step, cause):
    kg.serve_goals()
    insert(kg, (1, f'trails:plan [ trails:step [ trails:tool "work" ; {step} ] ]'))
    assert cause in wait(kg, 1).error
