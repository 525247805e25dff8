"""What every `Store` does, through the interface alone."""

import json
import threading
from xml.etree import ElementTree

import pyoxigraph as ox
import pytest

from kgagent.errors import BadInput, NotFound, Refused, StoreUnavailable, TooLarge
from kgagent.store import results
from kgagent.store.base import Commit, Load, Options, Query, Until, Update, View
from kgagent.store.folder import FolderStore
from kgagent.store.local import LocalStore
from kgagent.vocabulary import HISTORY, TRAILS
from tests.support.stores import H, history, iri, quads, rows

OPTIONS = Options(history_terms=frozenset([TRAILS + "status"]))
OBJECTS = "SELECT ?o { ?s <x:p> ?o }"
IN_GRAPHS = "SELECT ?o { GRAPH ?g { ?s <x:p> ?o } }"


def open_store(kind, path):
    return LocalStore(None, OPTIONS) if kind == "local" else FolderStore(path, OPTIONS)


@pytest.fixture(scope="module", params=["local", "folder"])
def shared_store(request, tmp_path_factory):
    store = open_store(request.param, tmp_path_factory.mktemp("store") / "data")
    store.commit(Commit('<x:s> <x:p> "history" .'))
    yield store
    store.close()


@pytest.fixture
def store(shared_store):
    """One value of x:p in each graph. Starting a folder for every test would take too long."""
    shared_store.update(
        Update(
            'DROP ALL; INSERT DATA { <x:s> <x:p> "default" '
            'GRAPH <x:a> { <x:s> <x:p> "a" } GRAPH <x:b> { <x:s> <x:p> "b" } }'
        )
    )
    return shared_store


@pytest.fixture(params=["local", "folder"])
def new_store(request, tmp_path):
    store = open_store(request.param, tmp_path / "data")
    yield store
    store.close()


@pytest.mark.parametrize(
    ("view", "default", "named"),
    [
        (View.ALL, "default history", "a b history"),
        (View.DATA, "default", "a b"),
        (View.MERGED, "a b default", "a b"),
        (View.OWN, "default", "a b history"),
    ],
)
def test_each_view_has_its_own_graphs(store, view, default, named):
    assert rows(store, OBJECTS, view) == default.split()
    assert rows(store, IN_GRAPHS, view) == named.split()


def test_the_protocol_overrides_from_which_overrides_the_default(store):
    text = "SELECT ?o FROM <x:a> FROM NAMED <x:b> { { ?s <x:p> ?o } UNION { GRAPH ?g { ?s <x:p> ?o } } }"
    assert rows(store, text) == ["a", "b"]
    assert rows(store, text, default_graphs=(iri("b"),)) == ["b"]
    assert rows(store, text, named_graphs=(iri("a"),)) == ["a"]


@pytest.mark.parametrize("view", [View.DATA, View.MERGED])
def test_no_query_reaches_a_hidden_history(store, view):
    for text in (
        f"SELECT ?o FROM {H} {{ ?s ?p ?o }}",
        f"SELECT ?g FROM NAMED {H} {{ GRAPH ?g {{}} }}",
        f"SELECT ?o {{ GRAPH {H} {{ ?s ?p ?o }} }}",
        "PREFIX k: <urn:kgagent:> SELECT?o{GRAPHk:history{?s?p?o}}",
        f"SELECT ?o {{ VALUES ?g {{ {H} }} GRAPH ?g {{ ?s ?p ?o }} }}",
    ):
        assert rows(store, text, view) == []
    assert rows(store, OBJECTS, view, default_graphs=(ox.NamedNode(HISTORY),)) == []


def test_from_narrows_an_agents_graphs_and_cannot_widen_them(store):
    given = {"default_graphs": (ox.DefaultGraph(), iri("a"))}
    assert rows(store, OBJECTS, View.MERGED, **given) == ["a", "default"]
    assert rows(store, IN_GRAPHS, View.MERGED, **given) == ["a"]
    assert rows(store, "SELECT ?o FROM <x:a> FROM <x:b> { ?s ?p ?o }", View.MERGED, **given) == ["a"]


def test_a_triple_in_two_merged_graphs_counts_once(store):
    store.update(Update('INSERT DATA { <x:s> <x:p> "history" GRAPH <x:b> { <x:s> <x:p> "a" } }'))
    assert rows(store, OBJECTS) == ["default", "history"]
    assert rows(store, "SELECT ?o FROM <x:a> FROM <x:b> FROM <x:a> { ?s ?p ?o }") == ["a", "b"]
    assert rows(store, OBJECTS, View.MERGED, suspect=True) == ["a", "b", "default", "history"]


def test_no_spelling_of_the_historys_name_can_be_written(store):
    before = quads(store, View.ALL)
    for text in (
        f"INSERT DATA {{ GRAPH {H} {{ <x:s> <x:p> 1 }} }}",
        f"INSERT DATA {{ <x:s> <x:p> 1 }}; DELETE WHERE {{ GRAPH {H} {{ ?s ?p ?o }} }}",
        "PREFIX k: <urn:kgagent:hist> INSERT{GRAPHk:ory{<x:s><x:p>1}}WHERE{}",
        "PREFIX k: <x:> CLEAR DEFAULT; PREFIX k: <urn:kgagent:> DROP GRAPH k:history",
        "BASE <urn:kgagent:history> CLEAR SILENT GRAPH <>",
        r"DROP GRAPH <urn:kgagent:\u0068istory>",
        f"WITH {H} DELETE {{ ?s ?p ?o }} WHERE {{ ?s ?p ?o }}",
        f"MOVE {H} TO <x:a>",
        f"COPY DEFAULT TO {H}",
        f"ADD <x:a> TO GRAPH {H}",
        f"LOAD SILENT <x:file> INTO GRAPH {H}",
    ):
        with pytest.raises(Refused, match="read-only"):
            store.update(Update(text))
    with pytest.raises(Refused):
        store.update(
            Update("INSERT { GRAPH ?g { <x:s> <x:p> 1 } } WHERE {}", bindings={"g": ox.NamedNode(HISTORY)})
        )
    with pytest.raises(Refused):
        store.load(Load(f"<x:s> <x:p> <x:o> .\n<x:s> <x:p> <x:o> {H} .".encode(), "application/n-quads"))
    with pytest.raises(Refused):
        store.load(Load(b"", "text/turtle", ox.NamedNode(HISTORY), replace=True))
    with pytest.raises(Refused):
        store.commit(
            Commit(remove=(ox.Quad(iri("s"), iri("p"), ox.Literal("history"), ox.NamedNode(HISTORY)),))
        )
    assert quads(store, View.ALL) == before


@pytest.mark.parametrize(
    ("text", "left", "graphs"),
    [
        ("CLEAR ALL", 0, 2),
        ("DROP NAMED", 1, 0),
        (
            "INSERT { GRAPH ?g { <x:s> <x:p> 1 } } WHERE { BIND(BNODE()AS?g)}; CREATE GRAPH <x:c>; DROP ALL",
            0,
            0,
        ),
        ("DELETE WHERE { GRAPH ?g { ?s ?p ?o } }", 1, 2),
        (f"INSERT {{ GRAPH $g {{ <x:s> <x:p> 1 }} }} WHERE {{ VALUES ?g {{ {H} <x:a> }} }}", 4, 2),
    ],
)
def test_a_sweeping_update_passes_the_history_by(store, text, left, graphs):
    before = history(store)
    store.update(Update(text))
    assert history(store) == before
    assert len(quads(store)) == left
    assert len(rows(store, "SELECT ?g { GRAPH ?g {} }", View.DATA)) == graphs


@pytest.mark.parametrize(
    "text",
    [
        f"INSERT {{ <x:s> <x:p> ?o }} WHERE {{ GRAPH {H} {{ ?s <x:p> ?o }} }}",
        "INSERT { <x:s> <x:p> ?o } WHERE { GRAPH ?g { ?s <x:p> ?o } }",
        "INSERT { <x:s> <x:p> ?o } WHERE { SELECT ?o { GRAPH ?g { ?s <x:p> ?o } } }",
        f"INSERT {{ <x:s> <x:p> ?o }} USING {H} WHERE {{ ?s <x:p> ?o }}",
        f"INSERT {{ <x:s> <x:p> ?o }} USING NAMED {H} WHERE {{ GRAPH ?g {{ ?s <x:p> ?o }} }}",
        f"ADD {H} TO DEFAULT",
    ],
)
def test_only_the_full_view_lets_an_update_read_the_history(store, text):
    store.update(Update(text, View.DATA))
    assert "history" not in rows(store, OBJECTS, View.DATA)
    store.update(Update(text, View.ALL))
    assert "history" in rows(store, OBJECTS, View.DATA)


def test_a_sub_select_that_the_engine_would_match_in_the_history_is_refused(store):
    text = "INSERT { <x:s> <x:p> ?o } WHERE { GRAPH ?g { ?a ?b ?c { SELECT ?o { ?s <x:p> ?o } } } }"
    with pytest.raises(Refused, match="put GRAPH in the"):
        store.update(Update(text, View.DATA))


def test_an_update_that_could_only_match_in_the_history_is_told_the_form_to_write(store):
    text = "INSERT { ?run <x:p> 1 } WHERE { ?run trails:status ?status }"
    with pytest.raises(BadInput, match=f"trails:status .* GRAPH {H}"):
        store.update(Update(text))
    store.update(Update(text, View.DATA))


def test_using_graph_uri_sets_an_updates_dataset(store):
    store.update(Update("INSERT { <x:s> <x:p> ?o } WHERE { ?s ?p ?o }", using_graphs=(iri("a"),)))
    assert rows(store, OBJECTS, View.DATA) == ["a", "default"]
    with pytest.raises(BadInput, match="using-graph-uri"):
        store.update(Update("WITH <x:a> INSERT { ?s ?p 1 } WHERE { ?s ?p ?o }", using_graphs=(iri("a"),)))


def test_a_failing_update_changes_nothing_and_takes_no_number(store):
    before = quads(store, View.ALL)
    with pytest.raises(BadInput, match="does not exist"):
        store.update(Update("CLEAR DEFAULT; DROP GRAPH <x:none>"))
    assert quads(store, View.ALL) == before


def test_changes_are_numbered_and_their_receipt_is_stored(store):
    first = store.update(Update("", principal="did:local:ann"))
    second = store.load(Load(b"", "text/turtle", principal="did:local:bo"))
    assert second.number == first.number + 1 == store.last_change().number
    receipt = "SELECT ?n ?by { <urn:kgagent:store> trails:changeNumber ?n ; trails:changedBy ?by }"
    assert rows(store, receipt) == [f"{second.number} did:local:bo"]


def test_a_change_says_what_it_touched_when_its_text_shows_that(store):
    change = store.update(
        Update("PREFIX e: <x:> INSERT DATA { e:s e:q 01 }; DELETE DATA { GRAPH e:a { e:s e:p 'a' } }")
    )
    assert set(change.quads) == {
        ox.Quad(iri("s"), iri("q"), ox.Literal(1)),
        ox.Quad(iri("s"), iri("p"), ox.Literal("a"), iri("a")),
    }
    assert (change.predicates, change.prefixes) == ({"x:p", "x:q"}, {"e": "x:"})
    change = store.update(Update("INSERT DATA { [] <x:q> <x:o> }"))
    assert (change.quads, change.predicates) == (None, {"x:q"})
    assert store.update(Update("INSERT { ?s ?p 1 } WHERE { ?s ?p ?o }")).predicates is None
    change = store.load(Load(b"@prefix f: <x:> . [] f:r 1 .", "text/turtle"))
    assert (change.predicates, change.prefixes, change.count) == ({"x:r"}, {"f": "x:"}, 1)
    assert set(change.quads) <= quads(store)


def test_concurrent_conditional_updates_claim_each_item_once(store):
    store.update(Update("INSERT DATA { " + " ".join(f"<x:{n}> <x:free> 1 ." for n in range(24)) + " }"))
    claim = "DELETE { ?s <x:free> 1 } INSERT { ?s <x:by> [] } WHERE { SELECT ?s { ?s <x:free> 1 } LIMIT 1 }"
    workers = [
        threading.Thread(target=lambda: [store.update(Update(claim)) for _ in range(6)]) for _ in range(4)
    ]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert rows(store, "SELECT (COUNT(DISTINCT ?s) AS ?items) (COUNT(*) AS ?claims) { ?s <x:by> ?o }") == [
        "24 24"
    ]


def test_a_commit_keeps_blank_nodes_and_any_text(store):
    store.update(Update("INSERT DATA { [] <x:q> 1 }"))
    (goal,) = (quad for quad in quads(store) if quad.predicate == iri("q"))
    text = ox.Literal('"} ; DROP ALL # _:b \\u0022 \\ \r\n\t\x00\U0001f600')
    store.commit(Commit(f"<x:run> <x:goal> {goal.subject} .\n<x:run> <x:state> {text} ."))
    assert rows(store, "SELECT ?state { ?run <x:goal>/<x:q> 1 ; <x:state> ?state }") == [text.value]

    number = store.last_change().number
    added = ox.Quad(goal.subject, iri("q"), text, iri("a"))
    unset = (("x:run", "x:state"), ("x:run", "x:goal"))
    store.commit(Commit('<x:run> <x:state> "done" .', unset, (added,), (goal,)), Until.SYNCED)
    assert rows(store, "SELECT ?o { <x:run> ?p ?o }") == ["done"]
    assert {added, goal} & quads(store) == {added}
    assert store.last_change().number == number + 1
    store.commit(Commit(unset=unset))
    assert rows(store, "SELECT ?o { <x:run> ?p ?o }") == []


def test_a_watcher_sees_each_change_and_can_commit_while_others_do(new_store):
    seen = []

    def watcher(change):
        other = threading.Thread(target=new_store.commit, args=(Commit("<x:other> <x:did> <x:it> ."),))
        other.start()
        other.join(5)
        new_store.commit(Commit(f'<x:watcher> <x:did> "{change.number}" .'))
        seen.append((change.number, change.principal, rows(new_store, OBJECTS), other.is_alive()))

    assert new_store.last_change().number == 0
    new_store.watch(watcher)
    new_store.update(Update("INSERT DATA { <x:s> <x:p> 1 }", principal="did:local:ann"))
    new_store.commit(Commit(add=(ox.Quad(iri("s"), iri("p"), ox.Literal(2)),), principal="did:local:bo"))
    assert seen == [(1, "did:local:ann", ["1"], False), (2, "did:local:bo", ["1", "2"], False)]
    assert rows(new_store, "SELECT ?o { ?s <x:did> ?o }") == ["1", "2", "x:it"]
    new_store.close()
    with pytest.raises(StoreUnavailable):
        new_store.query(Query("ASK {}"))


def test_a_load_can_replace_a_graph_and_record_itself(store):
    store.load(
        Load(b"<x:s> <x:p> 1 .", "text/turtle", iri("a"), replace=True, record="<x:load> <x:of> <x:a> .")
    )
    assert rows(store, OBJECTS, View.MERGED) == ["1", "b", "default"]
    assert rows(store, f"SELECT ?o {{ GRAPH {H} {{ <x:load> ?p ?o }} }}") == ["x:a"]
    with pytest.raises(BadInput, match="line 2"):
        store.load(Load(b"<x:s> <x:p> 2 .\n<x:s> oops .", "text/turtle", replace=True))
    assert rows(store, OBJECTS, View.MERGED) == ["1", "b", "default"]
    store.load(Load(b"<x:c> { <x:s> <x:p> 3 }", "application/trig", replace=True))
    assert rows(store, IN_GRAPHS) == ["3", "history"]
    assert len(quads(store)) == 1


def test_a_dump_is_one_graph_or_the_views_dataset(store):
    assert b"".join(store.dump("application/n-triples", iri("a")).chunks) == b'<x:s> <x:p> "a" .\n'
    assert {quad.object.value for quad in quads(store)} == {"default", "a", "b"}
    for missing in (iri("none"), ox.NamedNode(HISTORY)):
        with pytest.raises(NotFound):
            store.dump("text/turtle", missing)


def test_max_rows_stops_an_endless_query(store):
    numbers = " ".join(map(str, range(300)))
    pattern = "{ " + " ".join(f"VALUES ?{name} {{ {numbers} }}" for name in "ab") + " }"
    answer = store.query(
        Query(f"SELECT * {pattern}", max_rows=3, results_type="application/sparql-results+json")
    )
    assert len(json.loads(b"".join(answer.chunks))["results"]["bindings"]) == 3
    assert len(results.triples(store.query(Query(f"CONSTRUCT {{ [] <x:p> ?a }} {pattern}", max_rows=2)))) == 2


def test_xml_stays_well_formed_whatever_a_literal_holds(store):
    store.update(Update(r'INSERT DATA { <x:s> rdf:value "a\u0001\rb\uFFFF" }'))
    for text in ("SELECT ?o { ?s rdf:value ?o }", "CONSTRUCT WHERE { ?s rdf:value ?o }"):
        query = Query(text, results_type="application/sparql-results+xml", graph_type="application/rdf+xml")
        document = ElementTree.fromstring(b"".join(store.query(query).chunks))
        assert "a\ufffd\rb\ufffd" in "".join(document.itertext())


def test_a_byte_order_mark_is_accepted_and_a_users_prefix_wins(store):
    store.update(Update("\ufeffPREFIX rdf: <x:> INSERT DATA { rdf:s rdf:p 1 }"))
    assert rows(store, "\ufeffPREFIX owl: <x:> SELECT ?o { owl:s owl:p ?o }", View.DATA) == ["1", "default"]


def test_bad_text_is_refused_in_one_sentence(store):
    with pytest.raises(BadInput, match="prefix ex: at line 2, column 6"):
        store.query(Query("SELECT * {\n  ?s ex:p ?o }"))
    with pytest.raises(BadInput, match="send it as an update"):
        store.query(Query("DROP ALL"))
    with pytest.raises(BadInput, match="send it as a query"):
        store.update(Update("PREFIX e: <x:> ASK {}"))
    with pytest.raises(TooLarge):
        store.query(Query("ASK { FILTER" + "(" * 10_000 + "1" + ")" * 10_000 + " }"))
