import threading
from datetime import UTC, datetime

import pyoxigraph
import pytest

import kgagent
from kgagent import Agent, capability
from kgagent.errors import Refused, TimedOut
from kgagent.llm import LLMClient
from kgagent.runtime.pruning import prune
from kgagent.store.base import Update
from tests.support.providers import Fault, ModelServer
from tests.support.scripts import Script, call, count, endless, results, script, until

parrot = LLMClient.mock(lambda seen: "|".join(message.content for message in seen[1:]))


def insert(kg, *goals):
    """Each goal is a name and its other properties."""
    triples = (f'<urn:g:{name}> a trails:Goal ; trails:goalText "{name}" ; {rest} .' for name, rest in goals)
    kg.update(f"INSERT DATA {{ {' '.join(triples)} }}")


def wait(kg, name):
    return kg.wait(f"urn:g:{name}", timeout=30)


GOAL = 'a trails:Goal ; trails:goalText "Go."'
ARRIVALS = {
    "insert": lambda kg: kg.update(f"INSERT DATA {{ <urn:g> {GOAL} }}"),
    "named graph": lambda kg: kg.update(f"INSERT DATA {{ GRAPH <urn:x> {{ <urn:g> {GOAL} }} }}"),
    "two graphs": lambda kg: kg.update(
        f"INSERT DATA {{ <urn:g> {GOAL} GRAPH <urn:x> {{ <urn:g> {GOAL} }} }}"
    ),
    "blank": lambda kg: kg.update(f"INSERT DATA {{ [] {GOAL} }}"),
    "where": lambda kg: kg.update(f"INSERT {{ ?g {GOAL} }} WHERE {{ BIND(<urn:g> AS ?g) }}"),
    "file": lambda kg: kg.load(data=f"@prefix trails: <urn:kgagent:trails#> . [] {GOAL} ."),
    "python": lambda kg: kg.submit("Go."),
    "twice": lambda kg: [kg.update(f"INSERT DATA {{ <urn:g> {GOAL} }}") for _ in range(2)],
    "by the triple": lambda kg: [kg.update(f"INSERT DATA {{ <urn:g> {part} }}") for part in GOAL.split(";")],
}


@pytest.mark.parametrize("arrive", ARRIVALS.values(), ids=ARRIVALS)
def test_a_goal_starts_exactly_one_run_however_it_arrives(kg, arrive):
    model = Script("Done.")
    kg.serve_goals(model.llm)
    arrive(kg)
    (row,) = kg.query("SELECT DISTINCT ?run { ?run trails:goal ?goal }")
    assert kg.wait(row["run"], 30).answer == "Done."
    kg.update("INSERT { ?s ?p ?o } WHERE { ?s ?p ?o }")
    assert (count(kg, "?run a trails:Run"), len(model.prompts)) == (1, 1)


def test_opening_never_runs_a_goal_and_a_server_takes_it_later(tmp_path):
    with kgagent.open(tmp_path / "data") as kg:
        goal = kg.submit("Go.", principal="ann")
        with pytest.raises(TimedOut, match=r"still Queued.*No server"):
            kg.wait(goal, 0.05)
    with kgagent.open(tmp_path / "data") as kg:
        kg.serve_goals(parrot)
        assert kg.wait(goal, 30).answer == "Go."
        assert kg.run(goal).principal == "urn:kgagent:principal:ann"


def test_waiting_with_no_server_says_so(kg):
    with pytest.raises(Refused, match="No server"):
        kg.wait(kg.submit("Go."))


def test_a_goal_that_a_host_application_wrote_is_found_at_the_start():
    store = pyoxigraph.Store()
    store.update(f"PREFIX trails: <urn:kgagent:trails#> INSERT DATA {{ <urn:g> {GOAL} }}")
    with kgagent.open(store) as kg:
        kg.serve_goals(parrot)
        assert kg.wait("urn:g", 30).answer == "Go."


def test_a_server_works_through_a_folder_that_another_opener_holds(tmp_path):
    with kgagent.open(tmp_path / "data") as notebook, kgagent.open(tmp_path / "data") as server:
        server.serve_goals(parrot)
        assert notebook.wait(notebook.submit("Go."), 30).answer == "Go."
        with pytest.raises(Refused, match="Another server"):
            notebook.serve_goals(parrot)


@pytest.mark.parametrize(
    ("properties", "cause"),
    [
        ('trails:planner "reakt"', "did you mean 'react'"),
        ('trails:agent "nobody"', "no agent 'nobody'"),
        ('trails:tool "kg.quer"', "did you mean 'kg.query'"),
        ('trails:maxSteps "many"', "trails:maxSteps must be a whole number"),
        ("trails:maxSteps 1, 2", "2 values for trails:maxSteps"),
        ("trails:maxStep 1", "did you mean 'maxSteps'"),
        ('trails:goalText "Again."', "2 values for trails:goalText"),
        ('trails:about "urn:x"', "takes an IRI"),
        ("trails:targetGraph <urn:kgagent:history>", "your own graphs"),
        ("trails:sourceGraph <urn:misspelt>", "has no triples"),
        ("trails:after <urn:g:none>", "not a goal"),
        ("trails:after <urn:g:1>", "cycle"),
        ("trails:plan []", "no trails:step"),
        ("trails:maxCostUsd 2", "model_price"),
    ],
)
def test_a_goal_that_is_wrong_gets_a_failed_run_that_says_why(kg, properties, cause):
    kg.serve_goals(script("Done.", cost_usd=None))
    insert(kg, (1, properties))
    result = wait(kg, 1)
    assert result.stopped == "error" and cause in result.error


def test_a_run_records_the_default_limits_that_it_ran_with(kg):
    kg.serve_goals(parrot)
    insert(kg, (1, 'trails:maxTokens "9000"'))
    wait(kg, 1)
    assert kg.query(
        """ASK { ?run trails:goal ?goal ; trails:goalText "1" ; trails:maxSteps 20 ; trails:maxTokens 9000 ;
           trails:maxCostUsd 1.0 ; trails:maxWallTimeSeconds 600.0 }"""
    )


def test_the_pool_is_bounded_and_a_single_goal_does_not_wait_for_a_batch():
    release = threading.Event()
    llm = script(lambda seen: "Quick." if seen[-1].content == "single" else str(release.wait(60)))
    with kgagent.open(workers=2) as kg:
        kg.serve_goals(llm)
        insert(kg, *((n, "trails:batch <urn:batch>") for n in range(6)))
        until(lambda: count(kg, "?run trails:status trails:Running") == 2)
        insert(kg, ("single", ""))
        assert wait(kg, "single").answer == "Quick."
        assert count(kg, "?run trails:status trails:Queued") == 4
        release.set()
        assert [wait(kg, n).answer for n in range(6)] == ["True"] * 6


def test_a_goal_with_its_own_plan_needs_no_model(kg):
    capability(lambda n: {"twice": n * 2}, id="double")
    kg.serve_goals()
    kg.update(
        """INSERT DATA { <urn:g:1> a trails:Goal ; trails:plan [ trails:step <urn:p#a>, <urn:p#b> ] .
           <urn:p#a> trails:tool "double" ; trails:input '{"n": 2}' .
           <urn:p#b> trails:tool "double" ; trails:input '{"n": "{{a.twice}}"}' }"""
    )
    assert wait(kg, 1).answer == '{"twice":8}'


def test_goals_choose_agents_declared_in_python_or_turtle(kg):
    Agent(name="poet", system_prompt="Rhyme.")
    kg.update('INSERT DATA { [] a trails:Agent ; trails:name "clerk" ; trails:systemPrompt "File." }')

    def model(seen):
        if seen[0].content.startswith("You lead"):
            return " ".join(results(seen)) or [call(f"agent.{name}", task="x") for name in ("clerk", "poet")]
        return seen[0].content.split()[0]

    kg.serve_goals(LLMClient.mock(model))
    insert(kg, (1, 'trails:agent "poet"'), (2, 'trails:agent "clerk"'), (3, 'trails:planner "supervisor"'))
    assert [wait(kg, n).answer for n in (1, 2, 3)] == ["Rhyme.", "File.", "File. Rhyme."]


def test_a_crew_sees_the_earlier_answers_and_stops_at_a_failure(kg):
    kg.serve_goals(parrot)
    insert(
        kg,
        (1, "trails:after <urn:g:2>"),
        (2, ""),
        (3, 'trails:planner "none"'),
        (4, "trails:after <urn:g:3>"),
        (5, "trails:after <urn:g:6>"),
        (6, "trails:after <urn:g:5>"),
    )
    assert wait(kg, 1).answer == "1\n\nAn earlier goal: 2\nIts answer: 2"
    assert "<urn:g:3>, which did not succeed" in wait(kg, 4).error
    assert all("cycle" in wait(kg, n).error for n in (5, 6))


def test_goals_in_a_session_run_in_order_unless_one_is_after_a_later_one(kg):
    kg.serve_goals(LLMClient.mock("."))
    insert(
        kg, *((n, "trails:session <urn:s> ;" + "trails:after <urn:g:12>" * (n == 11)) for n in range(1, 13))
    )
    wait(kg, 11)
    assert [message.content for message in kg.session("urn:s").history[::2]] == [
        *map(str, range(1, 11)),
        "12",
        "11",
    ]


def test_a_goal_cannot_use_another_principals_session(kg):
    kg.serve_goals(parrot)
    assert kg.wait(kg.submit("Secret.", session="urn:s", principal="ann"), 30).answer == "Secret."
    assert "another principal" in kg.wait(kg.submit("Tell.", session="urn:s", principal="bob"), 30).error


def test_a_waiting_goal_holds_no_thread_and_no_clock_and_goes_on_when_approved():
    capability(lambda: "paid", id="pay", approval=True)
    with kgagent.open(workers=1) as kg:
        kg.serve_goals(script(call("pay"), lambda seen: results(seen)[0]))
        insert(kg, (1, "trails:maxWallTimeSeconds 1"), (2, "trails:maxWallTimeSeconds 0"))
        assert (wait(kg, 1).stopped, wait(kg, 2).stopped) == ("waiting", "max_wall_time")
        threading.Event().wait(1)
        kg.update(
            """INSERT { ?call trails:approved true }
               WHERE { GRAPH <urn:kgagent:history> { ?call trails:needsApproval true } }"""
        )
        assert wait(kg, 1).answer == "paid"


def test_cancel_stops_a_live_run_and_a_queued_one():
    release = threading.Event()
    model = Script(lambda _: str(release.wait(60)))
    with kgagent.open(workers=1) as kg:
        kg.serve_goals(model.llm)
        insert(kg, (1, ""), (2, ""), (3, "trails:cancel true"))
        until(lambda: model.prompts)
        kg.update("INSERT DATA { <urn:g:2> trails:cancel true }")
        assert wait(kg, 2).stopped == "cancelled"
        kg.update("INSERT { ?goal trails:cancel true } WHERE { ?goal a trails:Goal }")
        assert [wait(kg, n).stopped for n in (1, 3)] == ["cancelled"] * 2
        assert len(model.prompts) == 1
    release.set()


def set_steps(kg, steps):
    kg.update(
        f"DELETE WHERE {{ ?g trails:maxSteps ?n }} ; INSERT DATA {{ <urn:g:1> trails:maxSteps {steps} }}"
    )


def test_changing_a_limit_steers_a_live_run_and_raising_it_continues_a_stopped_one(kg):
    capability(lambda n: set_steps(kg, 3) if n == 4 else n, id="work")
    model = endless("work")
    kg.serve_goals(model.llm)
    insert(kg, (1, "trails:maxSteps 50"))
    assert (wait(kg, 1).stopped, len(model.prompts)) == ("max_steps", 3)
    assert kg.run("urn:g:1").task.limits.max_steps == 3
    set_steps(kg, 5)
    assert (wait(kg, 1).stopped, len(model.prompts)) == ("max_steps", 5)


def queued_because(kg, text):
    return count(
        kg, f'?run trails:status trails:Queued ; trails:reason ?why FILTER(CONTAINS(?why, "{text}"))'
    )


def test_with_no_model_goals_stay_queued_and_say_why(kg):
    kg.serve_goals()
    insert(kg, (1, ""))
    until(lambda: queued_because(kg, "--model"))


def test_an_outage_fails_nothing_and_goals_go_on_after_it():
    with ModelServer("openai", lambda _: Fault(401)) as server, kgagent.open(workers=2) as kg:
        kg.serve_goals(server.client())
        insert(kg, *((n, "") for n in range(20)))
        until(lambda: queued_because(kg, "key") == 20)
        assert len(server.bodies) < 15
        server.script = lambda _: "Done."
        assert {wait(kg, n).answer for n in range(20)} == {"Done."}
        assert count(kg, "?step a trails:LLMCompletion") == 20
        assert not kg.query("ASK { ?run trails:reason ?why }")


@pytest.mark.parametrize(("cost", "cap"), [(0.25, {"daily_cost_usd": 1}), (None, {"daily_tokens": 250})])
def test_the_daily_cap_holds_across_a_restart(tmp_path, cost, cap):
    model, calls = Script("Done.", cost_usd=cost), []
    for restart in range(2):
        with kgagent.open(tmp_path / "data", workers=1, **cap) as kg:
            kg.serve_goals(model.llm)
            insert(kg, *((f"{restart}.{n}", 'trails:toolKeyword "nothing-matches"') for n in range(10)))
            until(
                lambda kg=kg: (
                    queued_because(kg, "daily") + len(model.prompts) == count(kg, "?r trails:goal ?g")
                )
            )
            calls.append(len(model.prompts))
    assert 0 < calls[0] == calls[1] <= 4


def test_a_server_that_stops_lets_the_step_finish_and_the_run_goes_on_later(tmp_path):
    started, ran = threading.Event(), []
    capability(lambda: [started.set(), threading.Event().wait(0.3), ran.append(1), "slept"][-1], id="nap")
    model = Script(call("nap"), lambda seen: results(seen)[0])
    with kgagent.open(tmp_path / "data") as kg:
        kg.serve_goals(model.llm)
        insert(kg, (1, ""))
        assert started.wait(30)
    with kgagent.open(tmp_path / "data") as kg:
        kg.serve_goals(model.llm)
        assert (wait(kg, 1).answer, ran, len(model.prompts)) == ("slept", [1], 2)


EDITS = (
    "DELETE WHERE { ?g trails:goalText ?t } ; INSERT { ?g trails:goalText 'new' } WHERE { ?g a trails:Goal }",
    "INSERT DATA { <urn:g> trails:about <urn:secret> }",
)


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize(("editor", "stopped"), [("urn:ada", "goal_achieved"), ("urn:bob", "error")])
def test_only_its_own_principal_can_change_a_queued_goal(kg, edit, editor, stopped):
    kg.submit("an earlier one", principal=editor)
    kg.submit("old", iri="urn:g", principal="urn:ada")
    kg.store.update(Update(edit, principal=editor))
    kg.store.update(Update("INSERT DATA { <urn:a> <urn:b> 1 }", principal="urn:ada"))
    kg.serve_goals(parrot)
    assert kg.wait("urn:g", 30).stopped == stopped


def test_another_principals_goals_and_steering_do_not_spoil_a_queued_goal(kg):
    kg.submit("hers", iri="urn:g", principal="urn:ada")
    kg.submit("his", principal="urn:bob")
    kg.store.update(Update("INSERT DATA { <urn:g> trails:maxSteps 3 }", principal="urn:bob"))
    kg.serve_goals(parrot)
    assert kg.wait("urn:g", 30).answer == "hers"


def test_a_goal_after_a_pruned_one_is_told_so(kg):
    kg.serve_goals(parrot)
    insert(kg, (1, ""))
    wait(kg, 1)
    prune(kg.store, before=datetime.now(UTC))
    insert(kg, (2, "trails:after <urn:g:1>"))
    assert "has been pruned" in wait(kg, 2).error
