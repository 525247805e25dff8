import pytest

import kgagent
from kgagent.cli import main
from kgagent.errors import Refused
from kgagent.llm import LLMClient
from kgagent.runtime import requests
from tests.runtime.test_goals import insert, parrot, queued_because, wait
from tests.support import writing
from tests.support.scripts import Script, call, count, script, until


def limit_batch(kg, limit):
    kg.update(f"DELETE WHERE {{ <urn:b> ?limit ?value }} ; INSERT DATA {{ <urn:b> {limit} }}")


def test_a_batch_shares_a_budget_across_a_restart_and_goes_on_when_it_is_raised(tmp_path):
    model = Script("Done.", cost_usd=0.1)
    for restart in range(2):
        with kgagent.open(tmp_path / "data", workers=1) as kg:
            limit_batch(kg, "trails:maxCostUsd 0.3")
            kg.serve_goals(model.llm)
            insert(kg, *((f"{restart}.{n}", "trails:batch <urn:b>") for n in range(5)))
            until(lambda kg=kg, restart=restart: queued_because(kg, "has spent") == 2 + 5 * restart)
            insert(kg, (restart, ""))
            assert (wait(kg, restart).answer, len(model.prompts)) == ("Done.", 4 + restart)
            if restart:
                limit_batch(kg, "trails:maxCostUsd 5")
                assert [wait(kg, f"1.{n}").answer for n in range(5)] == ["Done."] * 5


def test_a_wrong_limit_on_a_batch_holds_its_goals_until_it_is_mended(kg):
    limit_batch(kg, 'trails:maxCostUsd "lots"')
    kg.serve_goals(parrot)
    insert(kg, *((n, "trails:batch <urn:b>") for n in range(3)))
    until(lambda: queued_because(kg, "must be a number") == 3)
    limit_batch(kg, "trails:maxCostUsd 1")
    assert [wait(kg, n).answer for n in range(3)] == ["0", "1", "2"]


def test_batches_take_turns():
    order = []
    with kgagent.open(workers=1) as kg:
        insert(kg, *((f"{batch}{n}", f"trails:batch <urn:{batch}>") for batch in "ab" for n in range(3)))
        kg.serve_goals(LLMClient.mock(lambda seen: order.append(seen[-1].content) or "Done."))
        wait(kg, "b2")
    assert order == ["a0", "b0", "a1", "b1", "a2", "b2"]


RETRIES = {
    "function": lambda kg, run: requests.retry(kg.store, [run]),
    "triple on the run": lambda kg, run: kg.update(f"INSERT DATA {{ <{run.iri}> trails:retry true }}"),
    "triple on the goal": lambda kg, run: kg.update("INSERT DATA { <urn:g:1> trails:retry true }"),
}


@pytest.mark.parametrize("ask", RETRIES.values(), ids=RETRIES)
def test_a_retry_is_one_new_run_of_the_goal_as_it_now_stands(kg, ask):
    kg.serve_goals(parrot)
    insert(kg, (1, 'trails:planner "none"'))
    failed = kg.run(wait(kg, 1).iri)
    kg.update("DELETE WHERE { ?goal trails:planner ?name }")
    ask(kg, failed)
    assert wait(kg, 1).answer == "1"
    kg.update("INSERT { ?s ?p ?o } WHERE { ?s ?p ?o }")
    rows = kg.query("SELECT ?old { ?run trails:goal <urn:g:1> OPTIONAL { ?run trails:retryOf ?old } }")
    assert (rows, count(kg, "?run a trails:Run")) == ([{"old": failed.iri}], 2)


def test_undoing_a_goal_takes_in_the_runs_that_were_retried(kg):
    adds = [{"action": "kg.add", "action_input": {"turtle": f"<urn:x> rdfs:comment {n} ."}} for n in (1, 2)]
    kg.update("INSERT DATA { <urn:x> rdfs:label 'X' }")
    kg.serve_goals(LLMClient.mock([adds[0], "Done.", adds[1], "Done."]))
    goal = kg.submit("Add one.", target_graph="urn:found")
    kg.wait(goal)
    newest = kg.wait(kg.retry(goal))
    assert [len(kg.undo(name, dry_run=True).removed) for name in (newest, goal)] == [1, 2]


def test_a_retry_of_a_run_that_has_not_ended_does_nothing_then_or_later(kg):
    insert(kg, (1, ""))
    with pytest.raises(Refused, match="still Queued"):
        requests.retry(kg.store, [kg.run("urn:g:1")])
    kg.update("INSERT DATA { <urn:g:1> trails:retry true }")
    kg.serve_goals(parrot)
    wait(kg, 1)
    kg.update("INSERT { ?s ?p ?o } WHERE { ?s ?p ?o }")
    assert count(kg, "?run a trails:Run") == 1


def test_a_cancelled_goal_can_be_retried(kg):
    kg.serve_goals(parrot)
    insert(kg, (1, "trails:cancel true"))
    requests.retry(kg.store, [kg.run(wait(kg, 1).iri)])
    assert wait(kg, 1).answer == "1"


def test_a_cancelled_blank_goal_in_a_named_graph_can_be_retried(kg):
    kg.serve_goals(parrot)
    kg.update('INSERT DATA { GRAPH <urn:x> { [] a trails:Goal ; trails:goalText "1" ; trails:cancel true } }')
    (row,) = kg.query("SELECT ?run { ?run trails:goal ?goal }")
    assert kg.wait(kg.retry(kg.wait(row["run"], 30).iri), 30).answer == "1"


@pytest.mark.parametrize("name", ["cancel", "retry", "approved"])
@pytest.mark.parametrize("form", ["INSERT DATA { %s }", "INSERT { GRAPH <urn:x> { %s } } WHERE {}"])
def test_steering_that_is_written_on_a_batch_is_warned_of(kg, caplog, name, form):
    insert(kg, *((n, "trails:batch <urn:b>") for n in range(2)))
    kg.update(form % f"<urn:g:1> trails:{name} true")
    assert not caplog.messages
    kg.update(form % f"<urn:b> trails:{name} true")
    (warning,) = caplog.messages
    assert f"trails:{name} does nothing on the batch <urn:b>" in warning


def test_a_command_warns_of_it_too(tmp_path, capsys):
    with kgagent.open(tmp_path) as kg:
        insert(kg, (1, "trails:batch <urn:b>"))
    main(["update", "INSERT DATA { <urn:b> trails:cancel true }", "--data", str(tmp_path)])
    assert "`kgagent cancel --batch urn:b`" in capsys.readouterr().err


@pytest.mark.parametrize("subject", ["?proposal", "?run", "?parent"])
def test_the_reason_for_a_no_in_sparql_is_kept_with_the_proposal(kg, subject):
    writing.suppliers(kg)
    aide = kgagent.Agent(name="aide", llm=script(writing.add("ex:bolt ex:city ex:Oslo"), "Done."))
    boss = kgagent.Agent(
        name="boss", llm=script(call("agent.aide", task="Add."), "Done."), tools=[aide.as_tool()]
    )
    boss.run("Delegate.", target_graph="default", review=True)
    kg.update(
        f"""INSERT {{ {subject} trails:approved false ; trails:reason "Wrong." . ?run rdfs:comment "Slow." }}
            WHERE {{ GRAPH <urn:kgagent:history> {{
              ?proposal a trails:Proposal ; trails:inRun ?run . ?run trails:parentRun ?parent }} }}"""
    )
    (origin,) = kg.why("ex:bolt", "ex:city", "ex:Oslo").origins
    assert (origin.review_status, origin.reason) == ("Rejected", "Wrong.")
