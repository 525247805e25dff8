import pytest

from kgagent import Agent, capability
from kgagent.agent.planners import react, supervisor
from kgagent.history.summaries import summaries, summary, tallies
from kgagent.runtime.pruning import prune
from tests.support.console import calls, record, says, script


@pytest.fixture
def asked(kg, monkeypatch):
    """The queries that the store is sent."""
    queries, query = [], kg.store.query
    monkeypatch.setattr(kg.store, "query", lambda one: queries.append(one) or query(one))
    return queries


def delegate(kg):
    helper = Agent("helper", llm=script(says("Found.")))
    llm = script(calls("agent.helper", task="Look."), says("Done."))
    return supervisor.run("Lead.", llm=llm, agents=[helper], ctx=kg.context("ann"))


def test_totals_are_those_of_the_steps_of_a_run_and_its_sub_agents(kg):
    results = [one for name, one in vars(record(kg)).items() if name != "session"]
    iris = [one.iri for one in results]
    listed, counted = summaries(kg.store, iris), tallies(kg.store, iris)
    for result, one in zip(results, listed, strict=True):
        spent = result.total_input_tokens, result.total_output_tokens, pytest.approx(result.total_cost_usd)
        assert (one.input_tokens, one.output_tokens, one.cost_usd) == spent
        assert counted[one.iri][-3:] == spent
    assert listed[-1].triples_added == counted[iris[-1]].errors == 1


def test_a_running_run_shows_what_it_has_spent_so_far(kg):
    seen = []

    @capability(id="look")
    def look():
        (row,) = kg.query("SELECT ?run { ?run trails:status trails:Running }")
        seen.append(summary(kg.store, row["run"]).cost_usd)

    react.run("Go.", llm=script(calls("look"), says("Done.")))
    assert seen == [0.0021]


def test_a_pruned_run_keeps_the_cost_of_its_own_calls(kg):
    goal = kg.submit("Go.", principal="ann")
    kg.serve_goals(script(says("Done.")))
    run = kg.wait(goal).iri
    prune(kg.store, principal="ann")
    assert summary(kg.store, run).cost_usd == 0.0021


def test_more_runs_take_no_more_queries(kg, asked):
    def queries_for(pairs):
        runs = [run for _ in range(pairs) for run in (delegate(kg).iri, kg.run(kg.submit("Wait.")).iri)]
        asked.clear()
        assert [one.text for one in summaries(kg.store, runs)] == ["Lead.", "Wait."] * pairs
        assert [one.steps for one in tallies(kg.store, runs).values()] == [4, 0] * pairs
        return len(asked)

    assert queries_for(1) == queries_for(4)
