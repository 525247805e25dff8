"""The examples in capabilities/, with a scripted model, and the loading of such a folder."""

import sys
from pathlib import Path

import pytest

import kgagent
from kgagent.errors import BadInput
from kgagent.llm import LLMClient
from tests.support.scripts import call, count, results, script

EXAMPLES = Path(__file__).parents[2] / "capabilities"


@pytest.fixture(autouse=True)
def forget_imports(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    for name in ("research", "support", "tools", "_shared", "kgagent_capabilities_email"):
        sys.modules.pop(name, None)


@pytest.fixture
def kg():
    with kgagent.open(capabilities=EXAMPLES) as opened:
        yield opened


def researching():
    return script(
        call("notes.search", words="tin in copper"),
        call("notes.read", name="bronze"),
        call("notes.summarise", names=["bronze", "brass"], question="Why tin?"),
        lambda seen: results(seen)[-1],
        cost_usd=0.01,
    )


def test_the_researcher_searches_reads_and_asks_a_second_model(kg):
    research = sys.modules["research"]
    research.summariser = LLMClient.mock(lambda seen: seen[0].content.split(". ")[1][:30], cost_usd=0.002)
    result = research.researcher.run("Why tin?", llm=researching(), max_cost_usd=0.05, max_wall_time_s=60)
    assert result.steps[0].observation.startswith('["bronze"')
    assert (result.answer, result.total_cost_usd) == ("The tin makes it harder than c", 0.042)
    assert (
        count(
            kg, '[] a trails:LLMCompletion ; prov:wasInformedBy/trails:capability/trails:id "notes.summarise"'
        )
        == 2
    )


def test_the_researchers_budget_covers_the_second_model(kg):
    research = sys.modules["research"]
    research.summariser = LLMClient.mock("Harder.", cost_usd=1)
    stopped = research.researcher.run("Why tin?", llm=researching(), max_cost_usd=0.05)
    assert (stopped.stopped, stopped.answer) == ("max_cost", "Harder.")


def desk(seen):
    task, found = seen[1].content, results(seen)
    if found:
        return " ".join(found)
    if "You lead" in seen[0].content:
        return [call("agent.tracking", task="Find 1001."), call("agent.billing", task="Refund 1002.")]
    return call("orders.refund" if "Refund" in task else "orders.look_up", number=int(task[-5:-1]))


def test_the_support_desk_delegates_and_waits_for_the_refunds_approval(kg):
    kg.serve_goals(LLMClient.mock(desk))
    goal = kg.submit("Where is 1001? And 1002 arrived broken.", agent="support")
    waiting, orders = kg.wait(goal, 30), sys.modules["support"].shop.orders
    assert (waiting.stopped, orders[1002]["state"]) == ("waiting", "delivered")
    kg.approve(waiting.pending[0])
    answer = kg.wait(goal, 30).answer
    assert "in transit" in answer and '{"refunded":18}' in answer and orders[1002]["state"] == "refunded"


def test_a_folders_files_can_import_each_other_and_be_named_like_a_library(tmp_path):
    (tmp_path / "_shared.py").write_text("WORD = 'sent'")
    (tmp_path / "email.py").write_text(
        "import kgagent, _shared\nkgagent.capability(lambda: _shared.WORD, id='send')"
    )
    with kgagent.open(capabilities=tmp_path):
        assert kgagent.invoke("send").result == "sent"


def test_a_broken_file_is_named_with_its_line(tmp_path):
    (tmp_path / "tools.py").write_text("x = 1\nprint(y)")
    with pytest.raises(BadInput, match=r"tools\.py, line 2: NameError"):
        kgagent.open(capabilities=tmp_path)


def test_a_file_that_was_loaded_at_one_start_is_not_loaded_at_the_next(tmp_path):
    (tmp_path / "graph.ttl").write_text("[] <urn:kept> 1 . <urn:s> <urn:deleted> 2 .")
    for _ in range(2):
        with kgagent.open(tmp_path / "data", load=tmp_path / "graph.ttl") as kg:
            kg.serve_goals()
            deleted = count(kg, "?s <urn:deleted> ?o")
            kg.update("DELETE WHERE { ?s <urn:deleted> ?o }")
            assert count(kg, "?s <urn:kept> ?o") == 1
    assert deleted == 0
