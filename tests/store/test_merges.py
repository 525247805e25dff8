"""A triple counts once in a merge, whatever was written since the last query."""

import random

import pyoxigraph as ox
import pytest

from kgagent.errors import TooLarge
from kgagent.store.base import Commit, Load, Options, Update, View
from kgagent.store.local import LocalStore
from kgagent.vocabulary import RDF
from tests.support.stores import H, iri, quads, rows

EVERYTHING = "SELECT ?s ?p ?o { ?s ?p ?o }"


def random_write(rng, store):
    subject, predicate, value = iri(rng.choice("st")), iri(rng.choice("pq")), iri(rng.randrange(6))
    graph = rng.choice([ox.DefaultGraph(), iri("a"), iri("b"), iri("c")])
    quad, triple = ox.Quad(subject, predicate, value, graph), f"{subject} {predicate} {value} ."
    block = f"{{ {triple} }}" if graph == ox.DefaultGraph() else f"{{ GRAPH {graph} {{ {triple} }} }}"
    writes = [
        Commit(triple),
        Commit(triple, unset=((subject.value, predicate.value),)),
        Commit(erase=(subject.value,)),
        Commit(add=(quad,)),
        Commit(remove=(quad,)),
        Update(f"INSERT DATA {block}"),
        Update(f"INSERT {block} WHERE {{}}"),
        Update(f"DELETE WHERE {{ GRAPH ?g {{ ?s {predicate} ?o }} }}"),
        Update(
            rng.choice(["CLEAR ALL", "ADD <x:a> TO DEFAULT", "DROP SILENT GRAPH <x:b>", f"COPY {H} TO <x:c>"])
        ),
        Load(triple.encode(), "text/turtle", graph, replace=rng.random() < 0.5),
        Load(b"", "text/turtle", record=triple),
    ]
    write = rng.choice(writes)
    getattr(store, type(write).__name__.lower())(write)


def distinct(some):
    return sorted({" ".join(term.value for term in quad.triple) for quad in some})


@pytest.mark.parametrize("seed", range(12))
def test_every_merge_is_the_union_of_its_graphs(seed):
    rng, store = random.Random(seed), LocalStore()
    for _ in range(40):
        for _ in range(rng.randint(1, 2)):
            random_write(rng, store)
        held = quads(store, View.ALL)
        in_all = [quad for quad in held if str(quad.graph_name) in ("DEFAULT", H)]
        assert rows(store, EVERYTHING) == distinct(in_all)
        assert rows(store, EVERYTHING, View.MERGED) == distinct(quads(store))
        if rng.random() < 0.5:
            named = sorted(
                f"{q.graph_name.value} {q.object.value}" for q in held if str(q.graph_name) != "DEFAULT"
            )
            assert rows(store, "SELECT ?g ?o { GRAPH ?g { ?s ?p ?o } }") == named


def test_an_overlap_is_found_between_graphs_of_any_size():
    store = LocalStore()
    store.commit(Commit("".join(f"<x:s> <x:p> <x:{n}> .\n" for n in range(2_000))))
    store.load(Load("".join(f"<x:s> <x:p> <x:{n}> .\n" for n in range(1_999, 2_500)).encode(), "text/turtle"))
    assert rows(store, "SELECT (COUNT(*) AS ?n) { ?s <x:p> ?o }") == ["2500"]


def test_union_takes_in_the_named_graphs():
    store = LocalStore(None, Options(union=True))
    store.update(Update("INSERT DATA { <x:s> <x:p> 1 GRAPH <x:a> { <x:s> <x:p> 1, 2 } }"))
    assert rows(store, "SELECT ?o { ?s <x:p> ?o }") == ["1", "2"]
    assert rows(store, "SELECT ?o { ?s <x:p> ?o }", View.DATA) == ["1"]


def test_a_hosts_own_writes_are_seen_at_once():
    engine = ox.Store()
    store = LocalStore(engine)
    for graph in ("a", "b", "c"):
        engine.update(f"INSERT DATA {{ GRAPH <x:{graph}> {{ <x:s> <x:p> 1 }} }}")
        assert rows(store, EVERYTHING, View.MERGED) == ["x:s x:p 1"]
    assert [other.update(Update("")).number for other in (store, LocalStore(engine), store)] == [1, 2, 3]


@pytest.mark.parametrize("triples", [1, 500], ids=["a small graph", "a large graph"])
@pytest.mark.parametrize("double", ["<x:s> <x:p> <x:0> .", f"<x:s> <{RDF}type> <x:C> ."])
def test_one_double_is_found_among_many_commits(triples, double):
    store = LocalStore()
    data = "<x:s> a <x:C> . " + "".join(f"<x:s> <x:p> <x:{n}> ." for n in range(triples))
    store.load(Load(data.encode(), "text/turtle"))
    counted = "SELECT (COUNT(*) AS ?n) { <x:s> ?p ?o }"
    assert rows(store, counted) == [str(triples + 1)]
    for n in range(200):
        store.commit(Commit(double if n == 100 else f"<x:step{n}> <{RDF}type> <x:Step> ."))
    assert rows(store, counted) == [str(triples + 1)]


def test_an_overlap_too_large_for_memory_is_refused_until_the_double_is_gone():
    store = LocalStore(None, Options(memory_mb=1))
    store.commit(Commit("".join(f"<x:s> <x:p> <x:{n}> .\n" for n in range(1_001))))
    store.update(Update("INSERT DATA { <x:s> <x:p> <x:0> }"))
    with pytest.raises(TooLarge, match="share a triple"):
        rows(store, EVERYTHING)
    store.update(Update(f"DELETE {{ ?s ?p ?o }} WHERE {{ ?s ?p ?o LATERAL {{ GRAPH {H} {{ ?s ?p ?o }} }} }}"))
    assert len(rows(store, "SELECT ?o { ?s <x:p> ?o }")) == 1_001
