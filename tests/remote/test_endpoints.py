"""What is particular to a plain SPARQL endpoint: real ones, and small servers for their ways to fail."""

import base64
from collections import Counter
from contextlib import closing

import httpx
import pyoxigraph as ox
import pytest

from kgagent.errors import BadInput, Refused, StoreUnavailable, TooLarge
from kgagent.store import results
from kgagent.store.base import Commit, Load, Query, Until, Update, View
from kgagent.store.local import LocalStore
from kgagent.store.remote import RemoteStore
from kgagent.store.remote.link import Down, Link, parse_url
from tests.support.services import Oxigraph, Virtuoso
from tests.support.stores import H, iri, quads, rows

DATA = """PREFIX : <x:> INSERT DATA {
  :a :knows :b ; :name "A", "Ay"@en ; :age -1 ; :list (1 2) . :b :knows :c ; :age 2.5 . :c :part :d .
  GRAPH :one { :a :knows :b . :b :name "B" . :d :part :e . :m :in :n . :n :in :o }
  GRAPH :two { :b :name "B" . :c :name "C" ; :likes [ :name "hidden" ] } }"""
QUERIES = [
    "SELECT * { ?s :knows ?o . ?o :name ?name }",
    "SELECT DISTINCT * { ?s :knows [] ; :name _:n }",
    "SELECT (COUNT(*) AS ?n) { ?s :name ?name FILTER NOT EXISTS { ?s :age -1 } }",
    "SELECT ?s ?name { ?s :knows/:knows|^:knows ?o OPTIONAL { ?o :name ?name } MINUS { ?s :age 2.5 } }",
    'SELECT ?s { ?s :name "Ay"@en, "A"^^xsd:string ; :list (1 ?two) ;; . }',
    "SELECT ?s ?o { VALUES ?s { :a :m } ?s (:knows|:in)+ ?o }",
    "SELECT ?g ?n { { SELECT ?s { ?s :name 'B' } } GRAPH ?g { ?s :name ?n } "
    "BIND(EXISTS { ?s :age [] } AS ?x) }",
    "SELECT ?name { :c :likes [ :name ?name ] }",
    "SELECT ?name FROM :one FROM :two { ?s :name ?name }",
    "CONSTRUCT { ?o :knownBy ?s ; :x ?unbound } WHERE { ?s :knows ?o }",
    "CONSTRUCT WHERE { :b :name ?name }",
    "DESCRIBE :d ?s { ?s :age 2.5 }",
]


@pytest.fixture
def store(endpoint):
    with endpoint.connect() as store:
        store.update(Update("DROP ALL"))
        yield store


def found(store, text, view):
    answer = store.query(Query(f"PREFIX : <x:> {text}", view))
    if answer.form == "graph":
        return set(results.triples(answer))
    names, solutions = results.solutions(answer)
    return Counter(frozenset((name, row[name]) for name in names if row[name]) for row in solutions)


@pytest.mark.parametrize("options", [[], ["--union-default-graph"]], ids=["real default graph", "union"])
def test_every_view_gives_what_the_local_store_gives(tmp_path, options):
    service, local = Oxigraph(tmp_path), LocalStore()
    service.command += options
    with service, closing(RemoteStore(service.url, update_url=service.update_url)) as store:
        for each in (local, store):
            each.update(Update(DATA))
            each.commit(Commit('<x:b> <x:name> "in the history" .\n<x:a> <x:knows> <x:z> .'))
        for view in (View.ALL, View.DATA, View.MERGED):
            for text in QUERIES:
                try:
                    assert found(store, text, view) == found(local, text, view), (view, text)
                except Refused:  # :a :knows :b is in a named graph too, and :b :knows :c is not
                    assert (view, text, options) == (View.MERGED, QUERIES[5], [])


def test_a_default_graph_that_a_named_one_stands_in_for_always_exists(oxigraph):
    url = f"{oxigraph.url}?default-graph-uri=x:mine"
    with closing(RemoteStore(url, update_url=oxigraph.update_url)) as store:
        for text in ("CLEAR ALL", "DROP DEFAULT", "DROP DEFAULT", "MOVE DEFAULT TO <x:a>", "CLEAR DEFAULT"):
            store.update(Update(text))
        assert not quads(store)


def test_a_path_that_sparql_cannot_follow_across_graphs_is_refused(oxigraph):
    with closing(RemoteStore(oxigraph.url, update_url=oxigraph.update_url)) as store:
        store.update(Update(f"DROP ALL; {DATA}"))
        assert rows(store, "SELECT ?o { <x:m> <x:in>* ?o }", View.MERGED) == ["x:m", "x:n", "x:o"]
        with pytest.raises(Refused, match="runs between"):
            rows(store, "SELECT ?o { <x:c> <x:part>+ ?o }", View.MERGED)


def test_a_file_keeps_its_blank_nodes_through_many_operations(store):
    lines = [f"_:n{n} <x:first> {n} ." for n in range(600)] + [f"_:n{n} <x:last> {n} ." for n in range(600)]
    store.load(Load("\n".join(lines).encode(), "text/turtle", iri("a")))
    assert rows(store, "SELECT (COUNT(*) AS ?n) { ?s <x:first> ?a ; <x:last> ?a }", View.MERGED) == ["600"]


def test_what_standard_sparql_cannot_do_or_guard_is_refused(store):
    before = quads(store)
    with pytest.raises(BadInput, match="give each goal an IRI"):
        store.update(Update('INSERT DATA { [] a trails:Goal ; trails:goalText "Go." }'))
    with pytest.raises(BadInput, match="give each goal an IRI"):
        store.load(Load(b"[] a <urn:kgagent:trails#Goal> .", "text/turtle"))
    with pytest.raises(BadInput, match="blank node"):
        store.commit(Commit(add=(ox.Quad(ox.BlankNode(), iri("p"), iri("o")),)))
    with pytest.raises(Refused, match="past kgagent's guards"):
        store.query(Query("PREFIX b: <bif:> SELECT (b:length('a') AS ?n) {}"))
    with pytest.raises(BadInput, match="line 1"):
        store.query(Query(f"DEFINE input:default-graph-uri {H} SELECT * {{ ?s ?p ?o }}", View.DATA))
    with pytest.raises(Refused, match="allow_hosts"):
        store.query(Query("ASK { SERVICE <http://store.invalid/sparql> { ?s ?p ?o } }"))
    assert quads(store) == before


def test_an_answer_that_virtuoso_cuts_is_reported(virtuoso):
    numbers = " ".join(map(str, range(int(Virtuoso.MAX_ROWS**0.5) + 1)))
    pattern = f"{{ VALUES ?a {{ {numbers} }} VALUES ?b {{ {numbers} }} }}"
    with closing(RemoteStore(virtuoso.url)) as store:
        for text in (f"SELECT * {pattern}", f"CONSTRUCT {{ [] <x:a> ?a ; <x:b> ?b }} {pattern}"):
            with pytest.raises(TooLarge, match="ResultSetMaxRows"):
                store.query(Query(text))


@pytest.fixture
def updates(monkeypatch):
    """The updates that are sent. The next one's request or answer is lost if `lose` says which."""

    class Updates(list):
        lose = None

    sent, send = Updates(), httpx.Client.send

    def sending(client, request, **options):
        if not request.content.startswith(b"update="):
            return send(client, request, **options)
        sent.append(request)
        lose, sent.lose = sent.lose, None
        response = None if lose == "request" else send(client, request, **options)
        if lose:
            raise httpx.ReadError("reset")
        return response

    monkeypatch.setattr(httpx.Client, "send", sending)
    return sent


def test_the_receipt_settles_an_update_whose_outcome_is_unknown(store, updates):
    update = Update("INSERT DATA { [] <x:once> 1 }")
    updates.lose = "request"
    with pytest.raises(StoreUnavailable, match="left no receipt"):
        store.update(update)
    updates.lose = "answer"
    assert store.update(update).number == store.last_change().number
    assert len(rows(store, "SELECT ?s { ?s <x:once> 1 }")) == 1


def test_sent_commits_share_a_request_and_keep_their_order(store, updates, monkeypatch):
    monkeypatch.setattr("kgagent.store.remote.line.LINGER_S", 30)
    for n in range(5):
        store.commit(Commit(f'<x:run> <x:state> "{n}" .', (("x:run", "x:state"),)), Until.SENT)
    assert rows(store, "SELECT ?state { <x:run> <x:state> ?state }") == ["4"]
    assert len(updates) == 1
    store.commit(Commit("not N-Triples"), Until.SENT)
    with pytest.raises(BadInput):
        store.commit(Commit(erase=("x:run",)))
    assert rows(store, "SELECT ?state { <x:run> <x:state> ?state }") == []


def test_in_an_outage_a_users_request_does_not_wait_behind_a_runs_commits(oxigraph):
    with closing(RemoteStore(oxigraph.url, update_url=oxigraph.update_url)) as store:
        oxigraph.kill()
        try:
            store.commit(Commit('<x:waited> <x:for> "it" .'), Until.SENT)
            for request, text in ((store.query, Query("ASK {}")), (store.update, Update("CLEAR DEFAULT"))):
                with pytest.raises(Down):  # and not the error of a commit whose patience has ended
                    request(text)
        finally:
            oxigraph.start()
        assert rows(store, "SELECT ?o { <x:waited> <x:for> ?o }") == ["it"]


def test_a_missing_update_url_is_named(oxigraph):
    with (
        pytest.raises(BadInput, match="give that as store_update"),
        closing(RemoteStore(oxigraph.url)) as store,
    ):
        store.update(Update("CLEAR DEFAULT"))


def test_a_wrong_password_is_refused_without_being_shown(virtuoso):
    with pytest.raises(Refused, match="credentials") as raised:
        RemoteStore(virtuoso.url.replace("dba:dba", "dba:hunter2"))
    assert "hunter2" not in str(raised.value)


def test_basic_credentials_answer_a_challenge_and_are_cut_from_errors():
    expected = "Basic " + base64.b64encode(b"ann:p@ss").decode()

    def answer(request):
        if request.headers.get("Authorization") != expected:
            return httpx.Response(401, headers={"WWW-Authenticate": 'Basic realm="store"'})
        return httpx.Response(503, text=f"No room for ann:p@ss at {request.url}")

    link = Link(parse_url("http://ann:p%40ss@store.invalid/sparql"), None)
    link._client = httpx.Client(transport=httpx.MockTransport(answer))
    with pytest.raises(StoreUnavailable, match=r"ann:\*\*\* at http://store.invalid"), link.post("", 1):
        pass


def test_a_request_answers_its_challenge_though_another_has_learnt_the_scheme_meanwhile():
    def status():
        with link.post("", 1) as response:
            return response.status_code

    def answer(request):
        if "Authorization" in request.headers:
            return httpx.Response(200)
        if others:
            assert others.pop()() == 200  # as on another thread, while this request is under way
        return httpx.Response(401, headers={"WWW-Authenticate": 'Basic realm="store"'})

    link, others = Link(parse_url("http://ann:pass@store.invalid/sparql"), None), [status]
    link._client = httpx.Client(transport=httpx.MockTransport(answer))
    assert status() == 200
