import subprocess
import sys

import pytest

import kgagent
from kgagent import Agent
from kgagent.errors import NotFound
from kgagent.history.queries import named_queries
from kgagent.llm import LLMClient
from kgagent.store.base import Update
from kgagent.tools.rows import to_python
from tests.support.scripts import call, count, results, script, until
from tests.support.writing import DATA, EX, add, holds, load, quads, remove, run, said, suppliers

LINK = "ex:bolt ex:city ex:Oslo"


@pytest.fixture
def kg(kg):
    return suppliers(kg)


def answer(value="true", pattern=""):
    return f"""PREFIX ex: <{EX}> INSERT {{ ?s trails:approved {value} }}
        WHERE {{ GRAPH <urn:kgagent:history> {{ ?s a trails:Proposal . {pattern} }} }}"""


def propose(*calls):
    return run(*calls, review=True).iri


def listing(kg):
    return to_python(kg.store.query(named_queries()["proposals"].query()))


def test_a_run_under_review_ends_with_proposals_and_no_change(kg):
    before = quads(kg)
    done = run(remove("ex:acme ex:city ex:Oslo"), add("ex:acme ex:city ex:Bergen"), review=True)
    assert done.stopped == "goal_achieved" and quads(kg) == before
    assert [(row["change"], row["object"]) for row in listing(kg)] == [
        ("remove", EX + "Oslo"),
        ("add", EX + "Bergen"),
    ]
    assert len(kg.accept(done.iri, dry_run=True).accepted) == 2 and quads(kg) == before

    assert len(kg.accept(done.iri, principal="did:local:ann").accepted) == 2
    assert holds(kg, "ex:acme ex:city ex:Bergen") and not holds(kg, "ex:acme ex:city ex:Oslo")
    assert count(kg, "?run trails:triplesAdded 1 ; trails:triplesRemoved 1") == 1 and not listing(kg)
    (origin,) = kg.why("ex:acme", "ex:city", "ex:Bergen").origins
    assert (origin.change, origin.decided_by, origin.run) == ("added", "did:local:ann", done.iri)
    kg.undo(done.iri)
    assert quads(kg) == before


def test_a_proposal_is_checked_with_those_before_it(kg):
    assert "would break" in said(add(LINK), add("ex:bolt ex:city ex:Bergen"), review=True)
    assert said(add("new:t a ex:City"), add("ex:cog ex:city new:t"), review=True) == '{"proposed":1}'


def test_updates_accept_and_reject_in_their_authors_name(kg):
    propose(add(f"{LINK} . ex:cog ex:city ex:Oslo"))
    kg.store.update(Update(answer("false", "?s rdf:subject ex:cog"), principal="did:local:bo"))
    kg.store.update(Update(answer(), principal="did:local:ann"))
    until(lambda: holds(kg, LINK))
    assert not holds(kg, "ex:cog ex:city ?any")
    rows = kg.query(
        "SELECT ?status ?who { ?s trails:reviewStatus ?status ; trails:decidedBy ?who } ORDER BY ?who"
    )
    assert [(row["status"].partition("#")[2], row["who"]) for row in rows] == [
        ("Accepted", "did:local:ann"),
        ("Rejected", "did:local:bo"),
    ]


def test_a_value_that_is_neither_true_nor_false_decides_nothing(kg):
    proposing = propose(add(LINK))
    kg.update(answer('"yes"'))
    kg.update(f'INSERT DATA {{ <{proposing}> trails:approved "yes" }}')
    assert [row["status"] for row in listing(kg)] == ["Proposed"]


def test_of_two_proposals_that_clash_one_is_refused_with_the_reason(kg):
    propose(add(LINK))
    propose(add("ex:bolt ex:city ex:Bergen . ex:cog ex:staff 3"))
    kg.update(answer())
    (row,) = listing(kg)
    assert row["status"] == "Refused" and "would break the graph's shapes" in row["reason"]
    assert count(kg, f"GRAPH <{DATA}> {{ <{EX}bolt> <{EX}city> ?city }}") == 1
    assert holds(kg, "ex:cog ex:staff 3")


@pytest.mark.parametrize(
    ("step", "meanwhile", "reason"),
    [
        (remove('ex:acme ex:note "old"'), "ex:acme ex:note ?any", 'no longer has ex:acme ex:note "old"'),
        (add('ex:cog ex:note "new"'), "ex:cog ?p ?any", "ex:cog is not in the graph"),
        (add("ex:cog ex:city ex:Oslo"), "ex:Oslo a ?any", "shapes"),
    ],
)
def test_a_proposal_that_the_data_has_outrun_is_refused(kg, step, meanwhile, reason):
    proposing = propose(step)
    kg.update(f"PREFIX ex: <{EX}> DELETE WHERE {{ GRAPH <{DATA}> {{ {meanwhile} }} }}")
    before = quads(kg)
    (refused,) = kg.accept(proposing).refused
    assert reason in refused.reason and quads(kg) == before


def test_a_refused_proposal_is_tried_again_when_an_update_names_it(kg):
    proposing = propose(add(LINK))
    clash = f"PREFIX ex: <{EX}> %s DATA {{ GRAPH <{DATA}> {{ ex:bolt ex:city ex:Bergen }} }}"
    kg.update(clash % "INSERT")
    (refused,) = kg.accept(proposing).refused
    kg.update(clash % "DELETE")
    kg.update(f"INSERT DATA {{ <{refused.iri}> trails:approved true }}")
    assert holds(kg, LINK)


def test_a_proposal_about_what_has_since_become_a_shape_is_refused(kg):
    proposing = propose(add('ex:cog ex:note "x"'))
    load(kg, "ex:cog a sh:NodeShape .")
    assert "SHACL shape" in kg.accept(proposing).refused[0].reason


def test_proposals_that_need_each_other_take_effect_once_all_are_accepted(kg):
    propose(add("ex:bolt ex:city new:t . new:t a ex:City"))
    link, town = (row["proposal"] for row in listing(kg))
    kg.update("INSERT DATA { ?s trails:approved true }", s=link)
    assert "accept that too" in listing(kg)[0]["reason"] and not holds(kg, "ex:bolt ex:city ?any")
    kg.update("INSERT DATA { ?s trails:approved true }", s=town)
    assert holds(kg, "ex:bolt ex:city [ a ex:City ]") and not listing(kg)


def test_a_run_can_build_on_what_its_child_proposed(kg):
    helper = Agent(name="helper", llm=script(add("new:t a ex:City"), "Done."))
    calls = call("agent.helper", task="Make a town."), add("ex:bolt ex:city new:t")
    done = run(*calls, tools=[helper.as_tool(), "kg.add"], review=True)
    assert [one.quad.subject.value for one in kg.accept(done.iri).accepted] == [
        "urn:kgagent:new:t",
        EX + "bolt",
    ]


def test_rejected_and_withdrawn_proposals_cannot_be_accepted(kg):
    rejected, undone = propose(add(LINK)), propose(add("ex:cog ex:staff 3"))
    assert len(kg.reject(f"{rejected}/1/0", reason="Wrong.").rejected) == 1
    assert len(kg.undo(undone).withdrawn) == 1
    kg.update(answer())
    assert not kg.accept([rejected, undone]).accepted
    assert not holds(kg, f"{{ {LINK} }} UNION {{ ex:cog ex:staff 3 }}")
    assert "Rejected, decided by urn:kgagent:principal:local: Wrong." in str(kg.why(*LINK.split()))
    with pytest.raises(NotFound):
        kg.accept(f"{rejected}/9/0")


def test_a_batch_is_accepted_less_what_a_query_picks_out_and_then_undone(kg):
    load(kg, "".join(f"ex:s{n} a ex:Supplier ." for n in range(12)))
    before = quads(kg)

    def model(messages):
        name = next(
            word for one in messages if one.role == "user" for word in one.content.split() if "ex:s" in word
        )
        return "Done." if results(messages) else add(f"{name} ex:city ex:Oslo")

    kg.serve_goals(LLMClient.mock(model))
    goals = [kg.submit(f"ex:s{n}", target_graph=DATA, review=True, batch="urn:batch") for n in range(12)]
    assert {kg.wait(goal, 20).stopped for goal in goals} == {"goal_achieved"}
    kg.update(answer("false", "?s rdf:subject ex:s3"))
    assert len(kg.accept(batch="urn:batch").accepted) == 11
    assert not kg.undo(batch="urn:batch", status="failed").removed
    assert len(kg.undo(batch="urn:batch").removed) == 11
    assert {quad for quad in quads(kg) if "example.org" in str(quad.graph_name)} == before


DYING = """
import os, sys, kgagent
from kgagent.runtime import acceptance, reviews
{stop} = lambda *_: os.kill(os.getpid(), 9)
kg = kgagent.open(sys.argv[1])
kg.store.update(kgagent.store.base.Update(sys.argv[2], principal="did:local:ann"))
kg.close()
"""


@pytest.mark.parametrize("stop", ["reviews._answered", "acceptance.judge"])
def test_an_acceptance_survives_a_kill_before_it_is_recorded_or_applied(tmp_path, stop):
    with kgagent.open(tmp_path) as kg:
        suppliers(kg)
        propose(add(LINK))
    assert (
        subprocess.run([sys.executable, "-c", DYING.format(stop=stop), tmp_path, answer()]).returncode == -9
    )
    with kgagent.open(tmp_path) as kg:
        assert holds(kg, LINK)
        assert kg.why(*LINK.split()).origins[0].decided_by == "did:local:ann"


@pytest.mark.parametrize("form", ["INSERT DATA { %s }", "INSERT { %s } WHERE {}"])
@pytest.mark.parametrize(("value", "status"), [("true", "Accepted"), ("false", "Rejected")])
def test_an_answer_to_a_run_decides_its_proposals_alone(kg, form, value, status):
    chosen, _ = propose(add(LINK)), propose(add("ex:cog ex:city ex:Oslo"))
    kg.update(form % f"<{chosen}> trails:approved {value}")
    assert count(kg, f"?s trails:reviewStatus trails:{status} ; trails:inRun <{chosen}>") == 1
    assert holds(kg, LINK) == (value == "true") and len(listing(kg)) == 1
