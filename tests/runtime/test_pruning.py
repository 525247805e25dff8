"""Pruning histories that real planners made."""

from datetime import timedelta

import pyoxigraph as ox
import pyshacl
import pytest

import kgagent
from kgagent import shipped
from kgagent.agent import Session
from kgagent.agent.planners import react
from kgagent.errors import BadInput, KGAgentError, Refused
from kgagent.history import changes, needs, pruning
from kgagent.history.rdf import now
from kgagent.history.records import Completion
from kgagent.history.spending import spent_in_batch, spent_on_day
from kgagent.llm import LLMClient
from kgagent.runtime.pruning import prune
from kgagent.store.base import Commit, Until, View
from kgagent.vocabulary import HISTORY
from tests.support.histories import FIND, add_books, calling, declare_tools, model, record_every_path, reply
from tests.support.scripts import count

ENDED = "?run a trails:Run ; prov:endedAtTime ?end ."


def history(kg):
    return b"".join(kg.store.dump("application/n-triples", ox.NamedNode(HISTORY), View.OWN).chunks).decode()


def readable(kg, run):
    result = kg.result(run)
    prompts = [kg.prompt(step.iri) for step in result.records if isinstance(step, Completion)]
    return result.answer, result.steps, prompts


def assert_whole(kg):
    """It conforms, every run loads, and nothing points to what is gone."""
    graph = kg.query(f"CONSTRUCT {{ ?s ?p ?o }} {{ GRAPH <{HISTORY}> {{ ?s ?p ?o }} }}")
    conforms, _, text = pyshacl.validate(graph, shacl_graph=str(shipped.SHAPES))
    assert conforms, text
    ours = {str(o) for o in graph.objects() if o.startswith(("urn:kgagent:run:", "urn:kgagent:message:"))}
    assert {iri for iri in ours if " " not in iri} <= set(map(str, graph.subjects()))
    for row in kg.query("SELECT ?run { ?run a trails:Run }"):
        readable(kg, row["run"])


@pytest.fixture
def books(kg):
    add_books(kg)
    declare_tools()


@pytest.fixture
def tomorrow(monkeypatch):
    return lambda: monkeypatch.setattr(needs, "now", lambda: now() + timedelta(days=1))


def test_pruning_everything_leaves_only_runs_that_are_needed_and_stubs(kg, tomorrow, monkeypatch):
    monkeypatch.setattr(pruning, "SUBJECTS_PER_COMMIT", 2)
    runs = record_every_path(kg)
    waiting, spent = readable(kg, runs["waiting"]), spent_on_day(kg.store, now().date())
    ended, steps = count(kg, ENDED), count(kg, "?step trails:run ?run")
    foreseen = prune(kg.store, before=now(), dry_run=True)
    assert count(kg, "?step trails:run ?run") == steps

    assert prune(kg.store, before=now()) == foreseen
    assert foreseen.kept == {"with changes that wait for review": 1}
    assert (foreseen.runs, foreseen.messages) == (ended - 1, 7)
    assert spent_on_day(kg.store, now().date()) == spent != (0, 0)
    assert_whole(kg)

    tomorrow()
    add_books(kg)
    assert prune(kg.store, before=now()).runs == 0
    not_goals = kg.query(f"SELECT ?run {{ {ENDED} FILTER NOT EXISTS {{ ?run trails:queuedAt ?time }} }}")
    with_parts = kg.query(f"SELECT DISTINCT ?run {{ {ENDED} ?part trails:run|trails:inRun ?run }}")
    assert list(not_goals) == list(with_parts) == [{"run": runs["proposed"]}]
    assert count(kg, "?x a trails:PlanStep ; trails:position ?n") == count(kg, "?x a trails:Critique") == 0
    assert readable(kg, runs["waiting"]) == waiting
    assert not any(text in history(kg) for text in ("Be brief.", "topic", "Too short.", "Blank.", "A blurb."))
    assert list(pruning.ended_runs(kg.store, pruning.Scope(now(), None))) == [runs["proposed"]]


def test_forks_keep_the_steps_that_they_share_and_no_others(kg, books):
    script = model(FIND, calling("books.find", author="Later"), reply("Private answer."))
    source = react.run("Find.", llm=script, ctx=kg.context("ann"))
    middle = kg.fork(source.iri, 2, observation=["edited"], llm=model(FIND, reply("Middle answer.")))
    last = kg.fork(middle.iri, 5, principal="bob", llm=model(reply("Bob's.")))
    before = readable(kg, last.iri)

    assert prune(kg.store, principal="ann").runs == 2
    assert readable(kg, last.iri) == before
    assert kg.replay(last.iri).answer == "Bob's."
    assert not any(text in history(kg) for text in ("Private answer.", "Later", "Middle answer."))
    assert_whole(kg)

    assert prune(kg.store, before=now()).runs == 1
    assert "urn:kgagent:run:" not in history(kg) and count(kg, "?m a trails:Message") == 0


def test_a_principals_texts_go_and_the_prompts_that_others_use_stay(kg, books):
    session = Session(principal="ann")
    session.append("user", "secret note")
    session.metadata["secret"] = "metadata"
    react.run(
        "secret goal", llm=model(calling("books.find", author="secret"), reply("secret")), session=session
    )
    for who, goal in (("ann", "secret too"), ("ann", "Common."), ("bob", "Common.")):
        run = react.run(goal, llm=model(reply("Done.")), ctx=kg.context(who))
    before = readable(kg, run.iri)
    done = prune(kg.store, principal="ann")
    assert (done.runs, done.messages) == (3, 3)
    assert "secret goal" not in history(kg) and '"secret' not in history(kg)
    assert readable(kg, run.iri) == before
    assert react.run("Again.", llm=model(reply("Yes.")), session=kg.session(session.iri)).answer == "Yes."
    with pytest.raises(Refused):
        kg.session(session.iri, "bob")


def test_a_session_in_use_keeps_the_messages_of_its_old_runs(kg):
    session = Session()
    old = react.run("First.", llm=model(reply("One.")), session=session)
    cut = now()
    new = react.run("Second.", llm=model(reply("Two.")), session=session)
    before = readable(kg, new.iri)
    done = prune(kg.store, before=cut)
    assert (done.runs, done.messages, kg.result(old.iri).steps) == (1, 0, [])
    assert readable(kg, new.iri) == before
    assert prune(kg.store, before=now()).messages == 4
    assert "urn:kgagent:run:" not in history(kg)


@pytest.mark.parametrize("graph", ["default", "urn:ex:notes"])
def test_provenance_stays_for_as_long_as_its_triple(kg, books, graph):
    def adding(**options):
        script = model(calling("kg.add", turtle='<urn:ex:earthsea> <urn:ex:by> "Ursula" .'), reply("Added."))
        return react.run("Add.", llm=script, target_graph=graph, **options)

    run = adding()
    before = readable(kg, run.iri), changes.of_runs(kg.store, [run.iri])
    assert prune(kg.store, before=now()).kept == {"as the provenance of triples in the graph": 1}
    assert (readable(kg, run.iri), changes.of_runs(kg.store, [run.iri])) == before
    other = adding(ctx=kg.context("bob"))
    kg.update("DROP ALL")
    assert prune(kg.store, principal="local").runs == 1
    assert [one.is_superseded for one in changes.of_runs(kg.store, [other.iri])] == [True]
    assert count(kg, "?s a rdf:Statement") == 1


def test_a_run_that_was_undone_goes_with_the_record_of_that(kg, books):
    script = model(calling("kg.add", turtle='<urn:ex:earthsea> <urn:ex:by> "Ursula" .'), reply("Added."))
    kg.undo(react.run("Add.", llm=script, target_graph="default").iri)
    add_books(kg)  # the receipt of the newest change names its author, which keeps that
    assert prune(kg.store, before=now()).runs == 1
    assert not any(text in history(kg) for text in ("urn:kgagent:run:", "Ursula"))
    assert count(kg, "?undo a trails:Undo") == 0


FACT = '<urn:ex:earthsea> <urn:ex:by> "Ursula" .'


def changing(tool, graph="default", **options):
    script = model(calling(tool, turtle=FACT), reply("Done."))
    return react.run("Change.", llm=script, target_graph=graph, **options).iri


def test_provenance_stays_when_its_triple_is_moved_to_another_graph(kg, books):
    run = changing("kg.add", "urn:staging")
    kg.update("MOVE <urn:staging> TO <urn:main>")
    assert prune(kg.store, before=now()).runs == 0
    assert [one.run for one in kg.why("urn:ex:earthsea", "urn:ex:by", "Ursula").origins] == [run]
    kg.update("DROP GRAPH <urn:main>")
    assert prune(kg.store, before=now()).runs == 1


def test_an_undone_removal_can_be_pruned():
    with kgagent.open(approve_removals=False) as kg:
        kg.update(f"INSERT DATA {{ {FACT} }}")
        kg.undo(changing("kg.remove"))
        assert prune(kg.store, before=now()).runs == 1
        assert kg.query(f"ASK {{ {FACT} }}")


def test_an_undone_addition_stays_while_the_undo_of_another_run_needs_it(kg, books):
    first, second = changing("kg.add"), changing("kg.add", ctx=kg.context("bob"))
    kg.undo(first)
    assert prune(kg.store, principal="local").runs == 0
    assert len(kg.undo(second).removed) == 1


def test_undoing_a_pruned_run_is_refused():
    with kgagent.open(approve_removals=False) as kg:
        kg.update(f"INSERT DATA {{ {FACT} }}")
        kg.serve_goals(model(calling("kg.remove", turtle=FACT), reply("Done.")))
        run = kg.wait(kg.submit("Remove.", target_graph="default"), 30)
        assert prune(kg.store, before=now()).runs == 1
        with pytest.raises(Refused, match="was pruned"):
            kg.undo(run.iri)


def test_a_change_that_waits_for_review_keeps_its_run(kg, books):
    kg.serve_goals(model(calling("kg.add", turtle='<urn:ex:earthsea> <urn:ex:by> "U" .'), reply("Added.")))
    kg.wait(kg.submit("Add.", target_graph="default", review=True), 30)
    assert prune(kg.store, before=now()).runs == 0
    assert count(kg, "?s trails:reviewStatus trails:Proposed") == 1


def test_an_old_goal_never_runs_again_and_its_batch_remembers_its_cost(books, tomorrow):
    engine, asked = ox.Store(), []
    llm = LLMClient.mock(lambda messages: asked.append(1) or FIND, cost_usd=0.25)
    with kgagent.open(engine) as kg:
        kg.update("INSERT DATA { <urn:batch> trails:maxCostUsd 5 }")
        kg.serve_goals(llm)
        goal = kg.submit("Stop.", max_steps=1, batch="urn:batch")
        run = kg.wait(goal, 30)
    with kgagent.open(engine) as kg:
        tomorrow()
        assert prune(kg.store, before=now()).runs == 1
        assert spent_in_batch(kg.store, "urn:batch")[0] == 0.25
    with kgagent.open(engine) as kg:  # which looks through all goals again
        kg.serve_goals(llm)
        kg.update(
            "DELETE { ?g trails:maxSteps 1 } INSERT { ?g trails:maxSteps 9 } WHERE { ?g trails:maxSteps 1 }"
        )
        assert (kg.run(goal).iri, kg.run(goal).status, len(asked)) == (run.iri, "Stopped", 1)
        with pytest.raises(KGAgentError):
            kg.resume(goal)


def test_a_run_stays_while_it_is_claimed_or_a_goal_comes_after_it(kg):
    kg.serve_goals(model(reply("One.")), only=["urn:first"])
    first = kg.wait(kg.submit("First.", iri="urn:first"), 30)
    with kg.workspace.claims.holding(first.iri, 5):
        assert prune(kg.store, before=now(), claims=kg.workspace.claims).runs == 0
    kg.submit("Second.", after="urn:first")
    assert prune(kg.store, before=now()).kept == {"that an unfinished goal comes after": 1}


def test_pruning_that_is_cut_off_anywhere_leaves_runs_readable_and_can_be_finished(kg, books, monkeypatch):
    monkeypatch.setattr(pruning, "SUBJECTS_PER_COMMIT", 1)
    for commits in range(1, 7):
        run = react.run("Find.", llm=model(FIND, FIND, reply("Done.")))
        for _, commit in zip(
            range(commits), pruning.remove_run(kg.store, run.iri, keep_spending=False), strict=False
        ):
            kg.store.commit(commit)
        assert kg.result(run.iri).answer == "[pruned]"
        prune(kg.store, before=now())
        assert "urn:kgagent:run:" not in history(kg)


def test_a_sweep_spares_what_is_used_again_in_the_same_moment(tmp_path):
    with kgagent.open(tmp_path / "data") as kg:
        used = "<x:user> <x:uses> <x:used> .\n"
        for commit in (
            Commit("<x:used> <x:p> <x:o> .\n<x:unused> <x:p> <x:o> .\n<x:erased> <x:p> <x:o> .\n" + used),
            Commit(erase=("x:erased",), sweep=("x:used", "x:unused", "x:late")),
            Commit("<x:late> <x:p> <x:o> .\n"),
        ):
            kg.store.commit(commit, Until.SENT)
        assert {row["s"] for row in kg.query("SELECT ?s { ?s <x:p> ?o }")} == {"x:used", "x:late"}


@pytest.mark.parametrize("scope", [{}, {"principal": ""}])
def test_pruning_needs_a_scope(kg, scope):
    with pytest.raises(BadInput):
        prune(kg.store, **scope)
