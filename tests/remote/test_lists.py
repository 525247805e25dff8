import pytest

import kgagent
from kgagent.agent.planners import react
from kgagent.history import finding
from kgagent.history.finding import Filters, newest_runs
from kgagent.history.records import Status
from tests.support.histories import model, reply


@pytest.mark.parametrize("tried", [0, 1000])
def test_runs_are_listed_and_filtered(remote, monkeypatch, tried):
    monkeypatch.setattr(finding, "RUNS_TRIED", tried)
    user = f"lister{tried}"
    with kgagent.open(**remote.settings) as kg:
        first, second = (
            react.run(text, llm=model(reply(f"Seen by {user}.")), ctx=kg.context(user)).iri
            for text in ("Count puffins.", "Count terns.")
        )
        queued = kg.run(kg.submit("Feed the PUFFINS.", principal=user)).iri

        def found(before=None, **filters):
            listed = newest_runs(kg.store, 3, Filters(user=user, **filters), before and kg.run(before))
            return [run.iri for run in listed]

        assert found() == [queued, second, first]
        assert found(second) == [first]
        assert found(text="puffins") == [queued, first]
        assert found(text="seen", status=Status.SUCCEEDED, agent="react") == [second, first]
        kg.cancel(queued)
