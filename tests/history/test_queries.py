import re
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import pytest
from rdflib.plugins.sparql import prepareQuery

import kgagent
from kgagent import Agent, capability
from kgagent.agent import Session
from kgagent.agent.planners import plan_and_execute, react, supervisor
from kgagent.errors import BadInput, ModelError
from kgagent.history.queries import named_queries
from kgagent.messages import ToolCall
from kgagent.tools.rows import to_python
from kgagent.vocabulary import TRAILS
from tests.support import histories
from tests.support.histories import BOOK, FIND, calling, model, planning, raising, reply

QUERIES = named_queries()
COOKBOOK = (Path(__file__).parents[2] / "docs/queries.md").read_text()
ANN, BOB = "did:ex:ann", "did:ex:bob"


class Clock:
    """Stands in for the history's clock, and moves only when told to."""

    fromisoformat = datetime.fromisoformat
    time = datetime(2027, 3, 1, 23, 50, tzinfo=UTC)

    def now(self, zone):
        return self.time

    def advance(self, **span):
        self.time += timedelta(**span)


@histories.own_registries
def record(kg, clock):
    """One run a minute from 23:51. Ann's fifth passes midnight; the rest are Bob's."""
    histories.add_books(kg)
    histories.declare_tools()

    @capability(id="books.read", description="Takes time.")
    def read(seconds: float):
        clock.advance(seconds=seconds)

    def run(planner, text, llm, user, **options):
        clock.advance(minutes=1)
        return planner.run(text, llm=llm, ctx=kg.context(user), **options)

    h = SimpleNamespace(kg=kg, session=Session(principal=ANN))
    h.found = run(react, "Find.", model(FIND, reply(f"<{BOOK}>")), ANN, session=h.session, about=BOOK)
    wrong = reply("Hm.", ToolCall("books.burn"), ToolCall("books.eat"))
    h.wrong = run(react, "Err.", model(wrong), ANN, max_steps=1)
    plans = planning(("a", "books.burn", {}), ("b", "books.read", {"seconds": "{{a}}"}))
    replan = planning(("c", "books.find", {"author": "Nobody"}))
    h.planned = run(plan_and_execute, "Plan.", model(plans, replan, reply("None.")), ANN)
    clerk = Agent("clerk", llm=model(reply("Earthsea", model="large", cost=2)))
    h.lead = run(
        supervisor, "Lead.", model(calling("agent.clerk", task="Name."), reply("Done.")), ANN, agents=[clerk]
    )
    reads = calling("books.read", seconds=1.5), calling("books.read", seconds=358.5)
    h.slow = run(react, "Read.", model(*reads, reply("Read.")), ANN)
    h.waiting = run(react, "Order 1.", model(calling("books.order", copies=1)), BOB)
    h.rejected = run(react, "Order 9.", model(calling("books.order", copies=9), reply("Fine.")), BOB)
    kg.approve(h.rejected.pending[0], False, "Too many.")
    kg.resume(h.rejected.iri)
    h.failed = run(react, "Fail.", raising(ModelError("No MATCHES found.")), BOB)
    clock.advance(minutes=1)
    h.fork = kg.fork(h.planned.iri, 2, observation=0, llm=model(reply("Free?", model="new", cost=None)))
    return h


@pytest.fixture(scope="module")
def h():
    clock = Clock()
    with kgagent.open() as kg:
        with patch("kgagent.history.rdf.datetime", clock):
            known = record(kg, clock)
        yield known


def ask(kg, name, columns=None, /, **values):
    rows = to_python(kg.store.query(QUERIES[name].query(**values)))
    return [tuple(row[column] for column in (columns.split() if columns else row)) for row in rows]


def at(minute):
    return f"2027-03-01T23:{minute}:00Z"


def test_trace_lists_each_step_once_in_order(h):
    run, time = h.wrong.iri, at(52)
    tools = ", ".join(tool.id for tool in h.kg.run(run).task.tools)
    unknown = f"there is no tool 'books.eat' here; the tools are: {tools}."
    assert ask(h.kg, "trace", run=run) == [
        (1, f"{run}/1", "small", None, None, "Hm.", None, 100, 10, 0.25, time, time),
        (2, f"{run}/1/0", None, "books.burn", "{}", None, "No matches.", None, None, None, time, time),
        (3, f"{run}/1/1", None, "books.eat", "{}", None, unknown, None, None, None, time, time),
    ]


def test_a_run_is_named_by_its_iri_or_its_short_id(h):
    for name in (h.found.iri, f"<{h.found.iri}>", h.found.iri.removeprefix("urn:kgagent:run:")):
        assert ask(h.kg, "trace", "output", run=name) == [("",), (f'["{BOOK}"]',), (f"<{BOOK}>",)]


def test_recent_runs_come_newest_first(h):
    rows = ask(h.kg, "recent-runs")
    assert [row[1] for row in rows[:5]] == [
        one.iri for one in (h.fork, h.failed, h.rejected, h.waiting, h.slow)
    ]
    assert len(rows) == 9
    assert rows[-1] == (at(51), h.found.iri, TRAILS + "Succeeded", ANN, "Find.", f"<{BOOK}>", 0.5)


def test_cost_by_model_leaves_an_unknown_cost_empty(h):
    assert ask(h.kg, "cost-by-model") == [
        ("small", 14, 1400, 140, 3.5, 3.5),
        ("large", 1, 100, 10, 2, 2),
        ("mock", 1, 0, 0, 0, 0),
        ("new", 1, 100, 10, None, 0),
    ]


def test_cost_by_tool_counts_a_model_call_once_for_each_tool_that_it_asked_for(kg):
    histories.declare_tools()
    three = reply("", *FIND.calls, *FIND.calls, ToolCall("books.burn"))
    react.run("Find.", llm=model(three, calling("books.find", author="Nobody"), reply("Done.")))
    assert ask(kg, "cost-by-tool") == [
        ("books.find", 2, 200, 20, 0.5, 0.5),
        ("books.burn", 1, 100, 10, 0.25, 0.25),
    ]


def test_cost_by_user_counts_the_calls_of_sub_agents_and_forks_once(h):
    assert ask(h.kg, "cost-by-user") == [(ANN, 13, 1300, 130, None, 4.75), (BOB, 4, 300, 30, 0.75, 0.75)]


def test_cost_by_day_splits_a_run_that_passes_midnight(h):
    assert ask(h.kg, "cost-by-day") == [
        ("2027-03-02", 6, 500, 50, None, 1),
        ("2027-03-01", 11, 1100, 110, 4.5, 4.5),
    ]


@pytest.mark.parametrize("name", ["cost-by-model", "cost-by-user", "cost-by-day"])
@pytest.mark.parametrize("since", ["2027-03-02", "2027-03-02T01:00+01:00"])
def test_costs_can_begin_at_a_time(h, name, since):
    assert sum(calls for (calls,) in ask(h.kg, name, "calls", since=since)) == 6


def test_cost_by_user_counts_a_run_that_is_still_going(kg):
    seen = []

    def look():
        seen.extend(ask(kg, "cost-by-user"))

    react.run("Look.", llm=model(calling("look"), reply("Seen.")), tools=[look], ctx=kg.context(ANN))
    assert seen == [(ANN, 1, 100, 10, 0.25, 0.25)]


def test_failing_tools_has_unknown_tools_but_no_rejections(h):
    rows = ask(h.kg, "failing-tools")
    assert rows[0] == ("books.burn", 2, 2, at(53), "No matches.")
    assert [row[:4] for row in rows[1:]] == [("books.eat", 1, 1, at(52))]


def test_slow_tools_times_a_call_that_passes_midnight(h):
    assert ask(h.kg, "slow-tools") == [("books.read", 2, 180, 358.5, 360)]


def test_touched_finds_each_way_that_a_run_met_a_resource(h):
    run = h.found.iri
    assert ask(h.kg, "touched", resource=BOOK) == [
        (at(51), how, run, step, ANN, "Find.")
        for how, step in (("about", None), ("cited", None), ("used", f"{run}/1/0"))
    ]


def test_touched_finds_the_triples_that_a_run_added_and_removed(kg):
    kg.update("INSERT DATA { <urn:ex:a> <urn:ex:knows> <urn:ex:b> . <urn:ex:b> <urn:ex:knows> <urn:ex:c> }")
    add = calling("kg.add", turtle="<urn:ex:a> <urn:ex:knows> <urn:ex:c> .")
    remove = calling("kg.remove", turtle="<urn:ex:a> <urn:ex:knows> <urn:ex:b> .")
    run = react.run("Edit.", llm=model(add, remove, reply("Done.")), target_graph="default").iri
    kg.approve(f"{run}/2/0")
    kg.resume(run)

    def changes(resource):
        return [row for row in ask(kg, "touched", "how step", resource=resource) if row[0] != "used"]

    added, removed = ("added", f"{run}/1/0"), ("removed", f"{run}/2/0")
    assert [changes(f"urn:ex:{name}") for name in "abc"] == [[added, removed], [removed], [added]]


def test_errors_are_found_in_runs_and_steps_in_any_case(h):
    found = ask(h.kg, "errors", "run step", text="no matches")
    assert set(found[:2]) == {(h.failed.iri, None), (h.failed.iri, f"{h.failed.iri}/1")}
    assert found[2:] == [(h.planned.iri, f"{h.planned.iri}/2/0"), (h.wrong.iri, f"{h.wrong.iri}/1/0")]
    assert len(ask(h.kg, "errors")) == 6


def test_approvals_lists_only_calls_with_no_decision(h):
    assert ask(h.kg, "approvals") == [
        (h.waiting.pending[0], "books.order", '{"copies": 1}', h.waiting.iri, BOB, "Order 1.")
    ]


def test_stopped_names_the_limit(h):
    assert ask(h.kg, "stopped") == [(TRAILS + "MaxSteps", "react", 1, at(52), h.wrong.iri)]


def test_conversation_has_goals_and_answers(h):
    assert ask(h.kg, "conversation", session=h.session.iri) == [
        (1, "user", "Find.", h.found.iri, at(51)),
        (2, "assistant", f"<{BOOK}>", h.found.iri, at(51)),
    ]


def test_plan_shows_what_this_run_and_not_its_fork_made_of_each_step(h):
    run = h.planned.iri
    assert ask(h.kg, "plan", "plan name tool call output error", run=run) == [
        (f"{run}/plan/1", "a", "books.burn", f"{run}/2/0", None, "No matches."),
        (f"{run}/plan/1", "b", "books.read", None, None, None),
        (f"{run}/plan/2", "c", "books.find", f"{run}/4/0", "[]", None),
    ]


def test_capabilities_lists_what_runs_were_offered(h):
    rows = ask(h.kg, "capabilities", "id description idempotent approval")
    assert [row for row in rows if row[0].startswith("books.")] == [
        ("books.burn", "Always fails.", False, False),
        ("books.find", "Books by an author.", True, False),
        ("books.order", "Order copies.", False, True),
        ("books.read", "Takes time.", False, False),
    ]


def test_a_users_triples_cannot_pose_as_history(kg):
    kg.update("""INSERT DATA { <urn:ex:fake> trails:model "m" ; trails:inputTokens 1 ; trails:outputTokens 1 ;
                 prov:endedAtTime "2027-01-01T00:00:00Z"^^xsd:dateTime }""")
    assert ask(kg, "cost-by-model") == []


def test_a_value_stays_text(h):
    assert ask(h.kg, "errors", text='")) || true) } } #') == []


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("trace", {}, "needs the parameter run; give a run's IRI or short id"),
        ("trace", {"run": "a", "self": "b"}, "has no parameter self; it takes run"),
        ("stopped", {"run": "a"}, "has no parameter run; it takes none"),
        ("trace", {"run": "a> ?p ?o"}, "run takes a run's IRI or short id, not 'a> "),
        ("touched", {"resource": "earthsea"}, "resource takes a full IRI"),
        ("cost-by-day", {"since": "yesterday"}, "since takes a date or time"),
    ],
)
def test_a_wrong_parameter_is_explained(name, values, message):
    with pytest.raises(BadInput, match=message):
        QUERIES[name].query(**values)


@pytest.mark.parametrize("query", QUERIES.values(), ids=QUERIES)
def test_each_query_is_plain_sparql_with_a_sound_header_and_is_documented(query):
    prepareQuery(query.text)  # another engine's parser, with none of our prefixes
    assert len(query.parameters) == query.text.count("# parameter:")
    query.query(**{one.name: "urn:ex:a" for one in query.parameters if one.default is None})
    assert f"`{query.name}`" in COOKBOOK


def test_the_examples_in_the_docs_give_their_answers(kg):
    runs = histories.record_every_path(kg)
    authors, trees, objections = (
        [tuple(row.values()) for row in kg.query(text)]
        for text in re.findall(r"```sparql\n(.*?)```", COOKBOOK, re.DOTALL)
    )
    assert [author for author, _ in authors] == ["Le Guin"]
    assert trees == [(runs["supervisor"], 440)]
    assert sorted(objections) == [("Stop.", "No."), ("Try.", "Too short.")]
