import random
from datetime import UTC, datetime, timedelta

import pytest

from kgagent.agent.planners import react
from kgagent.history import finding, runs
from kgagent.history.finding import Filters, newest_runs
from kgagent.history.queries import named_queries
from kgagent.history.rdf import describe
from kgagent.history.records import RunRecord, Status
from kgagent.runtime.pruning import prune
from kgagent.store.base import Commit
from kgagent.tools.rows import to_python
from tests.support.histories import model, reply

MIDNIGHT = datetime(2027, 1, 1, tzinfo=UTC)


def store_runs(kg):
    """Some at the same instant, some years apart, and each with a child. Gives them newest first."""
    rng, made, facts = random.Random(1), [], ""
    for n in range(60):
        time = MIDNIGHT + timedelta(seconds=rng.randint(-3, 3) * rng.choice([0.25, 1, 600, 86400, 4e7]))
        status = rng.choice([Status.SUCCEEDED, Status.FAILED])
        run = RunRecord(runs.run_iri(str(n)), status=status, queued=time if n % 2 else None)
        run.started, run.answer = time + timedelta(hours=n % 2), f"Answer {n % 5}."
        child = RunRecord(runs.run_iri("child", str(n)), status=status, parent=run.iri, started=time)
        for one in (run, child):
            facts += runs.describe_new(one)
            facts += describe(one.iri, prov_startedAtTime=one.started, answer=run.answer)
        made.append(run)
    kg.store.commit(Commit(facts))
    return sorted(made, key=finding.place_of, reverse=True)


@pytest.mark.parametrize("tried", [0, 20, 1000])
@pytest.mark.parametrize(
    "filters", [Filters(), Filters(status=Status.FAILED), Filters(text="ANSWER 3", status=Status.FAILED)]
)
def test_pages_hold_each_matching_run_once_and_in_order(kg, monkeypatch, tried, filters):
    monkeypatch.setattr(finding, "RUNS_TRIED", tried)
    wanted = [
        run.iri
        for run in store_runs(kg)
        if filters.status in (None, run.status) and (not filters.text or run.answer == "Answer 3.")
    ]
    seen = []
    while page := newest_runs(kg.store, 4, filters, seen[-1] if seen else None):
        seen += page
    assert [run.iri for run in seen] == wanted != []


def test_the_shipped_query_finds_the_newest_past_periods_that_have_been_emptied(kg):
    made = store_runs(kg)
    kg.store.commit(Commit(erase=tuple(run.iri for run in made[:30])))
    rows = to_python(kg.store.query(named_queries()["recent-runs"].query()))
    assert [datetime.fromisoformat(row["time"]) for row in rows] == [
        run.queued or run.started for run in made[30:50]
    ]
    assert newest_runs(kg.store, 1)[0].iri == made[30].iri


def test_pruning_leaves_no_trace_of_when_runs_were(kg):
    for user in ("ann", "bob"):
        kept = react.run("Go.", llm=model(reply("Done.")), ctx=kg.context(user))
    prune(kg.store, principal="ann")
    assert [run.iri for run in newest_runs(kg.store, 5)] == [kept.iri]
    prune(kg.store, principal="bob")
    assert not kg.query("ASK { ?period trails:within ?above }")
