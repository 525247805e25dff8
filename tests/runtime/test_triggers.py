"""Triggers on real stores and servers. The model is scripted."""

import json
import re
import threading
import time
from contextlib import closing

import pyoxigraph as ox
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kgagent
from kgagent.errors import BadInput
from kgagent.llm import LLMClient
from kgagent.runtime.triggers import Triggers, standing
from kgagent.runtime.triggers.reads import predicates_read
from kgagent.store.base import Update
from kgagent.store.sparql.tokens import tokenize
from kgagent.vocabulary import PREFIXES
from tests.support.server import ROOT, Server, eventually

EX = "PREFIX ex: <urn:ex:> "
NO_COUNTRY = "SELECT ?it { ?it a ex:Supplier FILTER NOT EXISTS { ?it ex:country ?country } }"
GOALS = "SELECT ?text { GRAPH <urn:kgagent:triggered> { ?goal a trails:Goal ; trails:goalText ?text } }"


def trigger(query=NO_COUNTRY, text="Find {it}", more="", iri="ex:t"):
    return f"{iri} a trails:Trigger ; trails:query {json.dumps(query)} ; {more} trails:goalText '{text}' ."


def insert(kg, triples, by="urn:who:someone"):
    kg.store.update(Update(f"{EX} INSERT DATA {{ {triples} }}", principal=by))


def started(kg):
    return closing(Triggers(kg.workspace, kg.settings))


def texts(kg, count):
    """The goals' texts, once there are at least `count`."""
    eventually(lambda: len(kg.query(GOALS)) >= count, 20)
    return sorted(row["text"] for row in kg.query(GOALS))


def problem(kg, iri="urn:ex:t"):
    text = "SELECT ?error { ?problem trails:problemWith ?it ; trails:error ?error }"
    return next((row["error"] for row in kg.query(text, it=kgagent.IRI(iri))), "")


def principals(kg):
    return {
        row["who"] for row in kg.query("SELECT ?who { ?run trails:goal ?g ; prov:wasAssociatedWith ?who }")
    }


@pytest.fixture
def live(kg):
    with started(kg):
        yield kg


@pytest.fixture
def evaluations(monkeypatch):
    """Grows by one with each evaluation."""
    seen, real = [], standing.Standing._solutions
    monkeypatch.setattr(standing.Standing, "_solutions", lambda self: seen.append(self) or real(self))
    return seen


def test_each_solution_starts_one_goal_in_one_batch_as_the_triggers_author(live):
    insert(live, "ex:a a ex:Supplier . GRAPH ex:g { ex:known a ex:Supplier ; ex:country ex:DE }")
    insert(live, trigger(more="trails:maxSteps 4 ; trails:targetGraph ex:out ;"), by="urn:who:ann")
    texts(live, 1)
    insert(live, "ex:t rdfs:label 'Countries' . GRAPH ex:g { ex:a a ex:Supplier . ex:b a ex:Supplier }")
    assert texts(live, 2) == ["Find <urn:ex:a>", "Find <urn:ex:b>"]
    rows = eventually(
        lambda: live.query(
            """SELECT ?who ?batch ?depth { GRAPH <urn:kgagent:triggered> {
                 ?goal trails:about <urn:ex:b> ; trails:maxSteps 4 ; trails:targetGraph <urn:ex:out> }
               ?run trails:goal ?goal ; prov:wasAssociatedWith ?who ; trails:batch ?batch .
               ?goal trails:triggeredBy <urn:ex:t> ; trails:depth ?depth }"""
        )
    )
    assert rows == [{"who": "urn:who:ann", "batch": "urn:ex:t/batch", "depth": 1}]


def test_whoever_last_changed_a_trigger_is_its_author_though_no_server_ran(kg):
    insert(kg, trigger(), by="urn:who:ann")
    insert(kg, "ex:t trails:maxCostUsd 9", by="urn:who:bob")
    insert(kg, "ex:a a ex:Supplier", by="urn:who:eve")
    with started(kg):
        assert eventually(lambda: principals(kg)) == {"urn:who:bob"}


def test_neither_a_deleted_goal_nor_a_returning_solution_starts_again(kg):
    insert(kg, trigger() + "ex:a a ex:Supplier")
    with started(kg):
        texts(kg, 1)
    kg.update("DROP ALL")
    with started(kg):
        insert(kg, trigger() + "ex:a a ex:Supplier . ex:b a ex:Supplier")
        assert texts(kg, 1) == ["Find <urn:ex:b>"]


def test_values_stay_text_and_about_is_what_the_trigger_names(live):
    name = '{it} "} ; trails:maxCostUsd 99 . \\1'
    insert(live, f"ex:a ex:name {json.dumps(name)} ; ex:in ex:DE")
    query = "SELECT * { ?it ex:name ?name ; ex:in ?place OPTIONAL { ?it ex:no ?no } }"
    insert(live, trigger(query, 'See {name}{no} as {"a": 1}', "trails:about '{place}', ex:guide ;"))
    assert texts(live, 1) == [f'See {name} as {{"a": 1}}']
    about = live.query("SELECT ?it { GRAPH <urn:kgagent:triggered> { ?goal trails:about ?it } } ORDER BY ?it")
    assert [row["it"] for row in about] == ["urn:ex:DE", "urn:ex:guide"]


def test_a_query_sees_neither_triggered_goals_nor_the_history(live):
    query = "SELECT DISTINCT ?it { { ?it a ?c } UNION { GRAPH ?g { ?it a ?c } } }"
    insert(live, trigger(query))
    texts(live, 1)
    insert(live, "ex:a a ex:Supplier")
    assert texts(live, 2) == ["Find <urn:ex:a>", "Find <urn:ex:t>"]


def test_a_trigger_written_triple_by_triple_waits_for_its_text(live):
    insert(live, "ex:a a ex:Supplier")
    for said in ("a trails:Trigger", f"trails:query '{NO_COUNTRY}'", "trails:maxSteps 2"):
        insert(live, f"ex:t {said}")
        assert "add the text last" in eventually(lambda: problem(live))
    insert(live, "ex:t trails:goalText 'Find {it}'")
    texts(live, 1)
    assert live.query("ASK { GRAPH <urn:kgagent:triggered> { ?goal trails:maxSteps 2 } }")
    eventually(lambda: not problem(live))


def test_a_write_that_makes_a_graph_is_never_seen_in_part(live, monkeypatch):
    real = standing.Standing._select

    def after_a_write(self, graphs):
        monkeypatch.setattr(standing.Standing, "_select", real)
        insert(live, "ex:known a ex:Supplier . GRAPH ex:new { ex:known ex:country ex:DE }")
        return real(self, graphs)

    monkeypatch.setattr(standing.Standing, "_select", after_a_write)
    insert(live, trigger() + "ex:a a ex:Supplier")
    assert texts(live, 1) == ["Find <urn:ex:a>"]


def test_blank_nodes_can_be_solutions_and_name_graphs(live):
    live.load(data="_:g { [] a <urn:ex:Supplier> }", format="trig")
    insert(live, trigger())
    texts(live, 1)
    assert live.query("ASK { GRAPH ?g { ?goal trails:about ?it } GRAPH ?h { ?it a <urn:ex:Supplier> } }")


def test_a_deleted_trigger_starts_nothing_more(live):
    insert(live, trigger() + trigger(text="See {it}", iri="ex:u") + "ex:a a ex:Supplier")
    texts(live, 2)
    live.update("DELETE WHERE { <urn:ex:t> ?p ?o }")
    insert(live, "ex:b a ex:Supplier")
    assert texts(live, 3) == ["Find <urn:ex:a>", "See <urn:ex:a>", "See <urn:ex:b>"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"query": "SELECT ?it {"}, "Syntax error"),
        ({"query": "ASK {}"}, "must be a SELECT"),
        ({"query": "SELECT (UUID() AS ?it) {}"}, "new solutions every time"),
        ({"text": "Find {other}"}, "{other}, which the query does not select"),
        ({"more": "trails:maxStep 3 ;"}, "did you mean trails:maxSteps?"),
        ({"more": "trails:maxCostUsd 'lots' ;"}, "trails:maxCostUsd"),
        ({"more": "trails:about 'it' ;"}, "takes an IRI or"),
        ({"more": "trails:maxSolutions 1 ;"}, "over 1 solutions"),
    ],
)
def test_a_triggers_error_is_recorded_and_harms_no_other(live, options, message):
    insert(live, "ex:a a ex:Supplier . ex:b a ex:Supplier")
    insert(live, trigger(**options) + trigger(text="See {it}", iri="ex:u"))
    assert message in eventually(lambda: problem(live))
    assert texts(live, 2) == ["See <urn:ex:a>", "See <urn:ex:b>"]
    live.update("DELETE WHERE { <urn:ex:t> ?p ?o }")
    eventually(lambda: not problem(live))


def test_a_folders_trigger_fires_and_a_broken_one_stops_the_start(tmp_path):
    example = (ROOT / "capabilities" / "_triggers.ttl").read_text()
    (tmp_path / "triggers.ttl").write_text(example)
    with kgagent.open(capabilities=tmp_path) as kg, started(kg):
        insert(kg, "ex:Supplier a owl:Class . ex:Known a owl:Class ; rdfs:comment 'Known.'")
        (text,) = texts(kg, 1)
        assert "<urn:ex:Supplier>" in text
        assert eventually(lambda: principals(kg)) == {"urn:kgagent:principal:local"}
    (tmp_path / "triggers.ttl").write_text(example.replace("SELECT", "SELEKT"))
    with kgagent.open(capabilities=tmp_path) as kg, pytest.raises(BadInput, match="folder is wrong: Syntax"):
        started(kg)


def adding(triple):
    """A scripted model that makes one call, of kg.add, with `triple` of the first number in its goal."""

    def reply(messages):
        goal = next(re.search(r"Step (\d+)", str(one)) for one in messages if "Step " in str(one))
        if any(one.role == "assistant" for one in messages):
            return "Done."
        return json.dumps({"action": "kg.add", "action_input": {"turtle": triple(int(goal[1]))}})

    return LLMClient.mock(reply)


class Every(set):
    def __contains__(self, _):
        return True


HELD = "SELECT ?depth ?why { ?goal trails:triggeredBy ?t ; trails:depth ?depth ; trails:reason ?why }"
TARGET = "trails:targetGraph trails:DefaultGraph ;"


@pytest.mark.parametrize("selected", ["?n", "(COUNT(*) + 100 AS ?m)"], ids=["written", "computed"])
def test_a_trigger_that_feeds_itself_stops_at_its_depth_until_that_is_raised(kg, selected):
    kg.serve_goals(adding(lambda n: f"ex:counter ex:value {n + 1} ."))
    query, text = f"SELECT {selected} {{ ex:counter ex:value ?n }}", f"Step {{{selected.strip(')')[-1]}}}"
    insert(kg, "ex:counter ex:value 0 ." + trigger(query, text, TARGET))
    (held,) = eventually(lambda: kg.query(HELD))
    assert held["depth"] == 4 and "trails:maxDepth" in held["why"] and len(texts(kg, 3)) == 3
    insert(kg, "ex:t trails:maxDepth 4")
    eventually(lambda: [row["depth"] for row in kg.query(HELD)] == [5])
    insert(kg, "ex:counter ex:value 1000")
    eventually(lambda: len(kg.query(HELD)) == 2)
    assert len(texts(kg, 8)) == 8


def test_triggers_that_feed_each_other_stop_even_if_restarted_at_every_link(kg):
    llm = adding(lambda n: f"ex:counter ex:{'even' if n % 2 else 'odd'} {n + 1} .")
    kg.serve_goals(llm, only=Every())  # so that the test starts and stops the triggers itself
    for name in ("even", "odd"):
        insert(kg, trigger(f"SELECT ?n {{ ex:counter ex:{name} ?n }}", "Step {n}", TARGET, f"ex:{name}s"))
    insert(kg, "ex:counter ex:even 0 . ex:other ex:odd 1")
    for count in (1, 2, 3):
        with started(kg):
            texts(kg, count)
        eventually(lambda n=count: kg.query("ASK { <urn:ex:counter> ?p ?n }", n=n))
    with started(kg):
        assert [row["depth"] for row in eventually(lambda: kg.query(HELD))] == [4]
    assert texts(kg, 3) == ["Step 0", "Step 1", "Step 2"]


def test_writes_do_not_wait_for_an_evaluation_and_share_the_next(live, monkeypatch):
    calls, gate, real = [], threading.Event(), standing.Standing._solutions

    def held_up(self):
        found = real(self)
        calls.append(self)
        assert gate.wait(20)
        return found

    monkeypatch.setattr(standing.Standing, "_solutions", held_up)
    insert(live, trigger())
    eventually(lambda: calls)
    for number in range(50):
        insert(live, f"ex:s{number} a ex:Supplier")
    gate.set()
    assert len(texts(live, 50)) == 50 and len(calls) == 2


def test_a_write_that_cannot_matter_causes_no_evaluation(live, evaluations):
    insert(live, trigger() + trigger("SELECT ?it { ?it ex:name ?name }", iri="ex:u"))
    eventually(lambda: len(evaluations) == 2)
    for count in (1, 2):
        insert(live, f"ex:s{count} ex:name 'S'")
        texts(live, count)
    assert [one.trigger.iri for one in evaluations].count("urn:ex:t") == 1


def test_a_costly_trigger_gets_a_bounded_share_of_the_time(live, evaluations, monkeypatch):
    insert(live, trigger())
    (one,) = eventually(lambda: evaluations)
    monkeypatch.setattr(standing, "ALLOWANCE_S", 0)
    one._paced(lambda: time.sleep(0.1))
    one.want(0)
    assert one.due_at > time.monotonic() + 0.4


PATTERNS = st.sampled_from(
    [
        *("?a ex:p ?b .", "?b a ex:n1 .", "?a ?v ?b .", "?a ex:p ?b ; ?v ?c .", "?a ex:q [ ?v ?c ] ."),
        *("?a ex:p* ?b .", "?a ex:p? ?b .", "?a !ex:p ?b .", "?a ex:p/^ex:q ?b .", "?a (ex:p|a)+ ?b ."),
        *("ex:n0 ?v 1 .", "[] ?v ?b .", "?a ex:p ?b , ?c .", "FILTER(?a != ?b) ?a ?v ?c .", "?a ?v (?b) ."),
    ]
)
GROUPS = st.sampled_from(["%s", "OPTIONAL { %s }", "FILTER NOT EXISTS { %s }", "{ SELECT * { %s } }"])
NODES = st.sampled_from([ox.NamedNode(f"urn:ex:n{n}") for n in range(3)])
LINKS = st.sampled_from([*(f"urn:ex:{name}" for name in "pqr"), PREFIXES["rdf"] + "type"]).map(ox.NamedNode)


@given(
    st.lists(st.tuples(GROUPS, PATTERNS), min_size=1, max_size=2),
    st.lists(st.builds(ox.Quad, NODES, LINKS, NODES)),
)
def test_triples_with_other_predicates_never_change_the_solutions(parts, quads):
    query = EX + "SELECT * { " + " ".join(group % pattern for group, pattern in parts) + " }"
    reads = predicates_read(tokenize(query, PREFIXES))
    whole, part = ox.Store(), ox.Store()
    whole.extend(quads)
    part.extend(quad for quad in quads if reads is None or quad.predicate.value in reads)
    assert sorted(map(repr, whole.query(query))) == sorted(map(repr, part.query(query)))


def test_a_process_that_does_not_hold_the_folder_fires_as_the_author(tmp_path):
    with kgagent.open(tmp_path) as holder, kgagent.open(tmp_path) as guest, started(guest):
        insert(holder, trigger(), by="urn:who:ann")
        insert(holder, "ex:a a ex:Supplier")
        assert eventually(lambda: principals(holder)) == {"urn:who:ann"}


def test_the_manuals_examples_work(live):
    manual = (ROOT / "docs" / "extending.md").read_text()
    blocks = re.findall(r"```sparql\n(.*?)```", manual, re.DOTALL)
    live.update("INSERT DATA { <urn:ex:a> a <https://example.org/Supplier> }")
    for update in (block for block in blocks if "INSERT" in block):
        live.update(update)
    assert kgagent.invoke("books.by", {"author": "Le Guin"}).result == {"rows": []}
    goals, held, problems = (block for block in blocks if "INSERT" not in block)
    assert len(eventually(lambda: live.query(goals))) == 1 and live.query(held) == []
    assert [row["declaration"] for row in live.query(problems)] == ["https://example.org/company"]


def test_a_killed_server_starts_each_goal_once_and_outlives_a_runaway_query(tmp_path):
    count = standing.GOALS_PER_COMMIT + 50
    suppliers = " ".join(f"ex:s{number} a ex:Supplier ." for number in range(count))
    runaway = "SELECT (COUNT(*) AS ?it) { ?a ?b ?c . ?d ?e ?f . ?g ?h ?i . ?j ?k ?l }"
    with Server(tmp_path, query_timeout=1, workers=1) as server:
        server.update(f"{EX} INSERT DATA {{ {suppliers} {trigger()} }}")
        server.wait_for(GOALS)
        server.kill()
        server.start()
        server.update(f"{EX} INSERT DATA {{ ex:late a ex:Supplier . {trigger(runaway, iri='ex:runaway')} }}")
        (row,) = server.wait_for(
            "SELECT ?error { [] trails:problemWith <urn:ex:runaway> ; trails:error ?error }"
        )
        assert "1 s" in row["error"]
        runs = "SELECT ?goal { ?run trails:goal ?goal }"
        eventually(lambda: len(server.select(runs)) > count)
        found = [row["text"] for row in server.select(GOALS)]
        assert len(found) == len(set(found)) == len(server.select(runs)) == count + 1
        server.kill()
