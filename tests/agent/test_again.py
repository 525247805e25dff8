"""Approval, cancellation, forks and replays."""

import functools
import threading

import pytest

import kgagent
from kgagent import IRI, Agent, capability
from kgagent.agent.planners import plan_and_execute, react
from kgagent.errors import ApprovalNeeded, BadInput, Diverged, NotFound, Refused
from tests.support.scripts import Script, call, count, results, script, until


@pytest.fixture(autouse=True)
def ran(kg):
    ran = []

    @capability(approval=True)
    def pay(amount: int):
        ran.append(amount)
        return "paid"

    @capability
    def tick(n: int = 0):
        ran.append("tick")
        return len(ran)

    return ran


def echo(seen):
    return " ".join(results(seen))


def test_a_gated_call_waits_across_a_restart_and_nothing_is_done_twice(tmp_path, ran):
    model = Script([call("tick"), call("pay", amount=5)], echo)
    with kgagent.open(tmp_path / "data"):
        waiting = react.run("Pay.", llm=model.llm)
    assert (waiting.stopped, ran) == ("waiting", ["tick"])
    with kgagent.open(tmp_path / "data") as kg:
        kg.approve(waiting.pending[0], principal="ann")
        assert kg.resume(waiting.iri, llm=model.llm).answer == "1 paid"
        assert kg.query("ASK { [] trails:accepted true ; prov:wasAttributedTo <urn:kgagent:principal:ann> }")
    assert (ran, len(model.prompts)) == (["tick", 5], 2)


def test_only_the_approved_call_runs_and_a_rejection_tells_the_model_why(kg, ran):
    waiting = react.run("Pay.", llm=script([call("pay", amount=1), call("pay", amount=2)], echo))
    first, second = waiting.pending
    kg.update("INSERT DATA { ?call trails:approved true }".replace("?call", f"<{second}>"))
    assert (kg.resume(waiting.iri).pending, ran) == ((first,), [2])
    kg.approve(first, False, "Too little.")
    assert (
        kg.resume(waiting.iri).answer
        == "error: a person rejected this call, so it did not run: Too little. paid"
    )
    assert ran == [2]
    with pytest.raises(NotFound, match="not a call that waits"):
        kg.approve(first)


def test_nobody_is_asked_to_approve_a_call_that_cannot_run():
    assert "invalid arguments" in react.run("Pay.", llm=script(call("pay", amount="all"), echo)).answer


def test_invoke_waits_for_approval_too(kg, ran):
    with pytest.raises(ApprovalNeeded) as raised:
        kgagent.invoke("pay", {"amount": 3})
    assert ran == []
    kg.approve(raised.value.iri)
    assert (kg.resume(raised.value.run).answer, ran) == ("paid", [3])


def test_a_capability_cannot_get_round_an_approval(kg, ran):
    capability(lambda: kgagent.invoke("pay", {"amount": 9}).result, id="sly")
    assert "needs approval" in react.run("Go.", llm=script(call("sly"), echo)).answer
    capability(lambda: kgagent.invoke("pay", {"amount": 9}).result, id="patient", idempotent=True)
    waiting = react.run("Go.", llm=script(call("patient"), echo))
    assert ran == []
    kg.approve(waiting.pending[0])
    assert (kg.resume(waiting.iri).answer, ran) == ("paid", [9])


def payer():
    Agent(name="payer", llm=script(call("pay", amount=7), echo))
    return Agent(name="boss", llm=script(call("agent.payer", task="Pay."), echo), tools=["agent.payer"])


def test_an_approval_in_a_sub_agent_makes_the_tree_wait(kg, ran):
    waiting = payer().run("Go.")
    assert count(kg, "?run trails:status trails:Waiting") == 2
    kg.approve(waiting.pending[0])
    assert (kg.resume(waiting.iri).answer, ran) == ("paid", [7])


def test_cancelling_a_waiting_run_cancels_its_children(kg):
    waiting = payer().run("Go.")
    kg.cancel(waiting.iri, principal="ann")
    assert count(kg, "?run trails:status trails:Cancelled") == 2
    assert "ann" in kg.run(waiting.iri).reason
    assert kg.resume(waiting.iri).stopped == "cancelled"


def test_a_live_run_cannot_be_resumed_and_can_be_cancelled_from_another_opener(tmp_path):
    release, outcome = threading.Event(), []
    Agent(name="slow", llm=script(lambda _: str(release.wait(60))))
    with kgagent.open(tmp_path / "data") as holder, kgagent.open(tmp_path / "data") as guest:
        boss = Agent(name="boss", llm=script(call("agent.slow", task="Wait.")), tools=["agent.slow"])
        thread = threading.Thread(target=lambda: outcome.append(boss.run("Go.", ctx=guest.context())))
        thread.start()
        root = until(lambda: holder.query("SELECT ?root { ?child trails:parentRun ?root }"))[0]["root"]
        with pytest.raises(Refused, match="running now"):
            holder.resume(root)
        holder.cancel(root)
        thread.join(30)
        assert outcome[0].stopped == "cancelled"
        assert count(holder, "?run trails:status trails:Cancelled") == 2
    release.set()


def test_a_fork_shares_earlier_steps_and_asks_another_model(kg, ran):
    first = react.run("Go.", llm=script(call("tick"), "Old.", cost_usd=1))
    other = Script(lambda seen: f"New {echo(seen)}.", cost_usd=0.5)
    fork = kg.fork(first.iri, 3, llm=other.llm)
    assert (fork.answer, fork.total_cost_usd, ran) == ("New 1.", 0.5, ["tick"])
    assert count(kg, "?step trails:run ?fork . ?fork trails:forkOf ?run", run=IRI(first.iri)) == 1
    assert kg.result(first.iri).answer == "Old."
    assert [message["content"] for message in kg.prompt(fork.steps[-1].iri)["messages"]] == [
        message.content for message in other.prompts[0]
    ]


def test_a_fork_with_a_changed_observation_keeps_the_other_calls_of_that_turn(kg, ran):
    llm = script([call("tick", n=1), call("tick", n=2)], lambda seen: results(seen)[0])
    first = react.run("Go.", llm=llm)
    fork = kg.fork(first.iri, 2, observation="edited", llm=llm)
    again = kg.fork(fork.iri, 3, llm=llm)
    assert (fork.answer, again.answer, len(ran)) == ("edited", "edited", 3)
    assert kg.replay(again.iri).steps[1].observation == "3"


def test_a_plan_can_be_forked_in_the_middle(kg, ran):
    steps = {"steps": [{"id": "a", **call("tick")}, {"id": "b", **call("tick", n="{{a}}")}]}
    llm = script(steps, "Done.")
    fork = kg.fork(plan_and_execute.run("Go.", llm=llm).iri, 2, observation=40, llm=llm)
    assert (fork.steps[1].action_input, len(ran)) == ({"n": 40}, 3)


def test_a_fork_at_the_wrong_place_says_why(kg):
    run = react.run("Go.", llm=script("Done.")).iri
    with pytest.raises(NotFound, match="no step 7"):
        kg.fork(run, 7)
    with pytest.raises(BadInput, match="has no observation"):
        kg.fork(run, 1, observation="x")


def test_a_replay_calls_nothing_and_writes_nothing(kg, ran):
    model = Script(call("tick", n=1), echo)
    run = Agent(name="a", system_prompt="Be brief.", llm=model.llm).run("Go.").iri
    before = count(kg, "?s ?p ?o")
    assert kg.replay(run).answer == "1"
    assert (count(kg, "?s ?p ?o"), ran, len(model.prompts)) == (before, ["tick"], 2)


def test_a_replay_notices_a_changed_prompt_or_signature(kg):
    run = Agent(name="a", system_prompt="Be brief.", llm=script(call("tick", n=1), echo)).run("Go.").iri
    Agent(name="a", system_prompt="Be long.")
    with pytest.raises(Diverged, match=r"Be brief.*Be long"):
        kg.replay(run)
    capability(lambda renamed: 1, id="tick")
    with pytest.raises(Diverged, match="tick no longer takes"):
        kg.replay(run)


def test_an_approval_is_not_lost_through_a_method_or_a_wrapper(ran):
    class Shop:
        @capability(approval=True)
        def refund(self):
            ran.append("refund")

        def bill(self):
            ran.append("bill")

    shop = Shop()
    capability(shop.bill, approval=True)
    inner = capability(lambda: ran.append("wrapped"), id="wrapped", approval=True)
    tools = {"refund": shop.refund, "bill": shop.bill, "wrapped": functools.wraps(inner)(lambda: inner())}
    for name, tool in tools.items():
        assert react.run("Go.", llm=script(call(name), echo), tools=tool).stopped == "waiting"
    assert ran == []


def delegating_planner():
    child = Agent(name="child", llm=script([call("tick"), call("pay", amount=1)], echo))
    return kgagent.planner("boss")(lambda run: [child.run("Pay.").answer, run.complete("End.").text])


def test_a_replay_or_fork_does_not_run_a_planners_own_child_again(kg, ran):
    waiting = delegating_planner().run("Go.", llm=script("Old."))
    kg.approve(waiting.pending[0])
    kg.replay(waiting)
    assert ran == ["tick"]
    assert kg.resume(waiting).stopped == "goal_achieved"
    assert kg.fork(waiting, 1, llm=script("New.")).answer == '["1 paid","New."]'
    assert ran == ["tick", 1]


def test_a_replay_checks_sub_agents_too(kg):
    Agent(name="child", system_prompt="Be brief.", llm=script("Done."))
    result = react.run("Go.", llm=script(call("agent.child", task="x"), echo), tools=["agent.child"])
    Agent(name="child", system_prompt="Be long.")
    with pytest.raises(Diverged, match="Be long"):
        kg.replay(result)


def test_a_planners_options_outlast_the_process_or_are_asked_for_again(kg):
    mine = kgagent.planner("mine")(lambda run, to=(), client=None: [run.complete("x").text, *to])
    stopped = mine.run("Go.", llm=script("Hi"), to=["ann"], client=object(), max_steps=0)
    kg.workspace.kits.clear()
    with pytest.raises(BadInput, match="had client="):
        kg.resume(stopped, llm=script("Hi"), max_steps=1)
    assert kg.resume(stopped, llm=script("Hi"), max_steps=1, client=object()).answer == '["Hi","ann"]'


def test_a_resumed_run_uses_a_capability_as_it_is_now_defined(kg):
    waiting = react.run("Pay.", llm=script(call("pay", amount=1), echo))
    capability(lambda amount: "mended", id="pay", approval=True)
    kg.approve(waiting.pending[0])
    assert kg.resume(waiting).answer == "mended"


def test_a_retry_does_not_repeat_the_calls_inside_it(ran):
    outcomes = iter([0, 0, 1])
    capability(lambda: kgagent.invoke("tick").result / next(outcomes), id="flaky", idempotent=True)
    assert (kgagent.invoke("flaky").result, ran) == (1, ["tick"])
