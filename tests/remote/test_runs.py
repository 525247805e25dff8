"""Whole runs with scripted models on each kind of remote store, against the same ones in memory."""

import threading
from collections import Counter

import pyoxigraph as ox
import pytest

import kgagent
from kgagent import capability
from kgagent.agent.planners import react
from kgagent.history.queries import named_queries
from kgagent.store.base import View
from kgagent.store.local import LocalStore
from kgagent.tools.rows import to_python
from tests.support import histories, writing
from tests.support.scripts import Script, call, count, results, until
from tests.support.stores import quads

PATHS = (histories._planners, histories._approvals, histories._changes)


@histories.own_registries
def take_every_path(kg):
    histories.add_books(kg)
    histories.declare_tools()
    return {name: kg.result(result.iri) for path in PATHS for name, result in path(kg).items()}


def outline(result):
    return result.stopped, result.answer, [(step.action, step.action_input) for step in result.steps]


@pytest.fixture(scope="module")
def in_memory():
    with kgagent.open() as kg:
        return {name: outline(result) for name, result in take_every_path(kg).items()}


@pytest.fixture
def kg(remote):
    with kgagent.open(**remote.settings, approve_removals=True) as kg:
        kg.update("DROP ALL")
        yield kg


def table(store, query):
    """Stores differ in how they break ties, order a GROUP_CONCAT and round."""

    def plain(name, value):
        if name == "how":
            return frozenset(value.split())
        return round(value, 2) if isinstance(value, float) else value

    return Counter(tuple(plain(*cell) for cell in row.items()) for row in to_python(store.query(query)))


def test_every_planner_approval_fork_and_review_and_then_each_named_query(kg, in_memory):
    taken = take_every_path(kg)
    assert {name: outline(result) for name, result in taken.items()} == in_memory

    copy = ox.Store()
    copy.extend(quads(kg.store, View.ALL))
    local = LocalStore(copy)
    known = {
        "run": taken["replanned"].iri,
        "resource": histories.BOOK,
        "subject": histories.BOOK,
        "predicate": "http://www.w3.org/2000/01/rdf-schema#label",
        "object": "Earthsea",
        "session": kg.run(taken["react"].iri).session,
    }
    for name, named in named_queries().items():
        needed = [one for one in named.parameters if one.default is None]
        query = named.query(**{one.name: known.get(one.name, "urn:ex:none") for one in needed})
        assert table(kg.store, query) == table(local, query), name


def test_an_agent_reads_writes_within_shapes_and_is_undone(kg):
    writing.suppliers(kg)
    before = quads(kg.store)
    done = writing.run(
        call("kg.search", text="Oslo"),
        call("kg.query", query=f"SELECT ?city {{ <{writing.EX}acme> <{writing.EX}city> ?city }}"),
        call("kg.describe", iri=writing.EX + "acme"),
        call("kg.schema"),
        writing.add("ex:bolt ex:city ex:cog"),
        writing.add("ex:bolt ex:city ex:Bergen"),
    )
    *read, refused, added, _ = (step.observation for step in done.steps)
    assert [text for text in read if text.startswith("error") or "ex:" not in text] == []
    assert refused.startswith("error") and not added.startswith("error")
    assert writing.holds(kg, "ex:bolt ex:city ex:Bergen") and not writing.holds(kg, "ex:bolt ex:city ex:cog")
    assert kg.why("ex:bolt", "ex:city", "ex:Bergen").origins[0].tool == "kg.add"
    kg.undo(done.iri)
    assert quads(kg.store) == before


def test_the_write_checks_hold_for_several_resources_at_once(kg):
    writing.suppliers(kg)
    kg.update(f"INSERT DATA {{ <{writing.EX}job> a trails:Goal ; rdfs:label 'Job' }}")
    done = writing.run(
        writing.add("ex:bolt rdfs:seeAlso ex:cog, ex:nope"),
        writing.add("ex:bolt rdfs:comment 'a' . ex:job rdfs:comment 'b' . ex:cog rdfs:comment 'c'"),
        writing.add("ex:bolt rdfs:seeAlso ex:cog, ex:acme"),
    )
    invented, guarded, added, _ = (step.observation for step in done.steps)
    assert "ex:nope occurs nowhere" in invented and "ex:cog occurs nowhere" not in invented
    assert guarded.startswith("error") and "job> is part of what steers" in guarded
    assert not added.startswith("error")


def test_an_outage_pauses_a_run_and_loses_nothing(kg, remote, caplog):
    def restart():
        try:
            until(lambda: "Runs wait for it" in caplog.text)
        finally:
            remote.service.start()

    calls, restarted = [], threading.Thread(target=restart)

    @capability
    def pay(n: int):
        calls.append(n)
        if n == 2:
            remote.service.kill()
            restarted.start()
        return f"paid {n}"

    model = Script(*(call("pay", n=n) for n in (1, 2, 3)), lambda seen: " ".join(results(seen)))
    done = react.run("Pay.", llm=model.llm)
    restarted.join()
    assert (done.answer, calls, len(model.prompts)) == ("paid 1 paid 2 paid 3", [1, 2, 3], 4)
    assert count(kg, "?step trails:run ?run ; prov:endedAtTime ?end", run=kgagent.IRI(done.iri)) == 7
    assert outline(kg.result(done.iri)) == outline(done)
