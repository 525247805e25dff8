"""A triple counts once in a merge, whatever was written since the last query."""

import random

import pyoxigraph as ox
import pytest

from kgagent.errors import TimedOut, TooLarge
from kgagent.store import disjoint
from kgagent.store.base import Commit, Load, Options, Query, Update, View
from kgagent.store.folder import FolderStore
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


def linking(path):
    """With no memory for a copy, every overlap is read through hard links."""
    return LocalStore(path / "db", Options(memory_mb=0), scratch=path / "scratch")


@pytest.mark.parametrize("seed", range(13))
def test_every_merge_is_the_union_of_its_graphs(seed, tmp_path):
    rng, store = random.Random(seed), LocalStore() if seed < 12 else linking(tmp_path)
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


def test_a_linked_copy_follows_writes_and_keeps_named_graphs_whole(tmp_path):
    rng, store = random.Random(0), linking(tmp_path)
    graphs = [ox.DefaultGraph(), iri("a"), iri("b"), iri("c")]
    subjects = [iri("s"), ox.BlankNode("b")]
    every = [ox.Quad(s, iri("p"), iri(n), graph) for s in subjects for n in range(2) for graph in graphs]
    store.commit(Commit(add=tuple(every)))
    both = "SELECT ?g ?o { { ?s ?p ?o } UNION { GRAPH ?g { ?s ?p ?o } } }"
    copies = set()
    for _ in range(40):
        held = quads(store)
        expected = [f"- {triple.object.value}" for triple in {quad.triple for quad in held}]
        expected += [f"{q.graph_name.value} {q.object.value}" for q in held if q.graph_name != graphs[0]]
        assert rows(store, both, View.MERGED) == sorted(expected)
        copies |= set((tmp_path / "scratch").iterdir())
        some = rng.sample(every, 5)
        store.commit(Commit(add=tuple(some[:2]), remove=tuple(some[2:])))
    assert len(copies) == 1


def test_a_linked_copy_lasts_as_long_as_its_last_reader(tmp_path):
    store = linking(tmp_path)
    store.update(Update("INSERT DATA { <x:s> <x:p> 1 GRAPH <x:a> { <x:s> <x:p> 1 } }"))
    reading = store.evaluate(Query(EVERYTHING, View.MERGED))
    store.update(Update("CLEAR DEFAULT"))
    assert rows(store, EVERYTHING, View.MERGED) == ["x:s x:p 1"]
    assert len(list((tmp_path / "scratch").iterdir())) == 1
    del reading
    assert not list((tmp_path / "scratch").iterdir())


def test_a_folder_reads_a_large_overlap_through_links_which_a_kill_does_not_leave(tmp_path):
    store = FolderStore(tmp_path / "data")
    try:
        store.load(Load("".join(f"<x:s> <x:p> <x:{n}> .\n" for n in range(11_000)).encode(), "text/turtle"))
        store.update(Update("INSERT DATA { GRAPH <x:a> { <x:s> <x:p> <x:0>, <x:new> } }"))
        for suspect in (False, True):
            counted = Query("SELECT (COUNT(*) AS ?n) { ?s ?p ?o }", View.MERGED, suspect=suspect)
            assert b"".join(store.query(counted).chunks).split() == [b"?n", b"11001"]
        assert len(list(store.path.glob("run/scratch-*/*"))) == 2
        store.backup(tmp_path / "backup")
        assert not list((tmp_path / "backup").rglob("scratch-*"))
        endless = "SELECT (COUNT(*) AS ?n) { ?a ?b ?c . ?d ?e ?f . ?g ?h ?i }"
        with pytest.raises(TimedOut):
            store.query(Query(endless, View.MERGED, timeout_s=0.2, suspect=True))
        assert len(list(store.path.glob("run/scratch-*/*"))) == 1
    finally:
        store.close()


@pytest.mark.parametrize("view", [View.ALL, View.MERGED])
def test_a_checkpoint_knows_whether_its_graphs_overlap_and_is_read_exactly(tmp_path, view):
    rng, store, verdicts = random.Random(3), LocalStore(tmp_path / "live"), set()
    for n in range(40):
        random_write(rng, store)
        store.checkpoint(tmp_path / str(n), view)
        verdicts.add(bool(disjoint.read(tmp_path / str(n))))
        reader = LocalStore(tmp_path / str(n), read_only=True)
        found = b"".join(reader.query(Query(EVERYTHING, view)).chunks).splitlines()
        assert len(found) == len(set(found))
        reader.close()
    store.close()
    assert verdicts == {True, False}


def test_a_store_that_is_opened_again_knows_whether_its_graphs_overlap_and_is_read_exactly(tmp_path):
    rng, verdicts = random.Random(5), set()
    for _ in range(25):
        verdicts.add(bool(disjoint.read(tmp_path)))
        store = LocalStore(tmp_path)
        random_write(rng, store)
        found = b"".join(store.query(Query(EVERYTHING)).chunks).splitlines()
        assert len(found) == len(set(found))
        random_write(rng, store)
        store.leave(tmp_path)
        store.close()
    assert verdicts == {True, False}


@pytest.mark.parametrize("when", ["before it closes", "behind its back"])
def test_what_a_store_knew_of_its_graphs_does_not_outlast_a_later_write(tmp_path, when):
    store = LocalStore(tmp_path)
    store.commit(Commit("<x:s> <x:p> <x:o> ."))
    assert len(rows(store, EVERYTHING)) == 1
    store.leave(tmp_path)
    assert disjoint.read(tmp_path)
    double = ox.Quad(iri("s"), iri("p"), iri("o"))
    if when == "before it closes":
        store.commit(Commit(add=(double,)))
    store.close()
    if when == "behind its back":
        ox.Store(tmp_path).bulk_extend([double])
    store = LocalStore(tmp_path)
    assert len(rows(store, "SELECT * { <x:s> ?p ?o }")) == 1
    store.close()


def test_a_folder_keeps_what_it_knew_of_its_graphs_through_openings_that_merge_nothing(tmp_path):
    for n in range(2):
        store = FolderStore(tmp_path)
        if n == 0:
            rows(store, EVERYTHING)
        store.update(Update(f"INSERT DATA {{ <x:s> <x:p> {n} }}"))
        store.close()
        assert len(disjoint.read(tmp_path / "graph")) == 2
