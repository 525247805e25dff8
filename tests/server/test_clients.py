"""Clients that people already have, unchanged."""

import json
import shutil
import subprocess

import pytest
import rdflib
import SPARQLWrapper as wrapper
from rdflib.plugins.stores.sparqlstore import SPARQLStore, SPARQLUpdateStore

EX = rdflib.Namespace("http://example.org/")
TRIPLE = (EX.a, EX.b, rdflib.Literal("é & +"))
INSERT = f"INSERT DATA {{ <{EX.a}> <{EX.b}> 'é & +' }}"
SELECT = f"SELECT ?o {{ <{EX.a}> ?p ?o }}"
CONSTRUCT = f"CONSTRUCT WHERE {{ <{EX.a}> ?p ?o }}"
WAYS = [("GET", wrapper.URLENCODED), ("POST", wrapper.URLENCODED), ("POST", wrapper.POSTDIRECTLY)]

# SPARQLWrapper warns when it gets a format that it did not ask for.
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::DeprecationWarning")


def wrapped(server, way, text, return_format=wrapper.XML):
    client = wrapper.SPARQLWrapper(server.url + "/sparql", returnFormat=return_format)
    client.setMethod(way[0])
    client.setRequestMethod(way[1])
    client.setQuery(text)
    return client.query()


@pytest.mark.parametrize("way", WAYS, ids="-".join)
def test_sparqlwrapper_reads_every_format(server, way):
    def result(text, return_format):
        return wrapped(server, way, text, return_format).convert()

    server.update(INSERT)
    assert result(SELECT, wrapper.JSON)["results"]["bindings"][0]["o"]["value"] == "é & +"
    assert result(SELECT, wrapper.XML).getElementsByTagName("literal")[0].firstChild.data == "é & +"
    assert result(SELECT, wrapper.CSV).decode() == "o\r\né & +\r\n"
    assert result(SELECT, wrapper.TSV).decode() == '?o\n"é & +"\n'
    assert result("ASK {}", wrapper.JSON)["boolean"] is True
    for text in (CONSTRUCT, f"DESCRIBE <{EX.a}>"):
        for return_format in (wrapper.XML, wrapper.RDFXML, wrapper.JSONLD):
            assert list(result(text, return_format)) == [TRIPLE]
        for return_format in (wrapper.TURTLE, wrapper.N3):
            assert list(rdflib.Graph().parse(data=result(text, return_format), format="n3")) == [TRIPLE]


@pytest.mark.parametrize("way", WAYS[1:], ids="-".join)
def test_sparqlwrapper_updates_and_is_told_of_bad_syntax(server, way):
    wrapped(server, way, INSERT).convert()
    assert server.select(SELECT) == [{"o": "é & +"}]
    with pytest.raises(wrapper.SPARQLExceptions.QueryBadFormed):
        wrapped(server, way, "SELECT {")


@pytest.mark.parametrize("return_format", ["xml", "json"])
@pytest.mark.parametrize("method", ["GET", "POST", "POST_FORM"])
def test_rdflib_reads_through_its_sparql_store(server, method, return_format):
    server.update(INSERT)
    store = SPARQLStore(server.url + "/data/sparql", method=method, returnFormat=return_format)
    graph = rdflib.Graph(store)
    assert (list(graph), len(graph), TRIPLE in graph) == ([TRIPLE], 1, True)
    assert list(graph.query(CONSTRUCT)) == [TRIPLE]


def test_rdflib_writes_through_its_update_store(server):
    store = SPARQLUpdateStore(server.url + "/data/sparql", server.url + "/data/sparql")
    graph = rdflib.Graph(store, EX.g)
    graph.add(TRIPLE)
    graph.update(f"INSERT {{ ?s <{EX.c}> ?o }} WHERE {{ ?s ?p ?o }}")
    graph.remove(TRIPLE)
    assert list(graph) == [(EX.a, EX.c, TRIPLE[2])]
    assert list(store.contexts()) == [EX.g]
    store.remove_graph(graph)
    assert server.http.get("/store").text == ""


def run(*command, **options):
    return subprocess.run(command, capture_output=True, check=True, timeout=60, **options).stdout


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not on PATH")
def test_curl_uploads_updates_and_queries(server, tmp_path):
    def curl(path, *arguments, **options):
        return run("curl", "--silent", "--fail", "--noproxy", "*", server.url + path, *arguments, **options)

    file = tmp_path / "data.ttl"
    file.write_text("<urn:a> <urn:b> 1 .")
    curl("/store?graph=urn:put", "-T", file, "-H", "Content-Type: text/turtle")
    curl("/store?graph=urn:piped", "-T", "-", "-H", "Content-Type: text/turtle", input=file.read_bytes())
    curl("/store?graph=urn:form", "-F", f"file=@{file}")
    curl("/sparql", "--data-urlencode", "update=COPY <urn:put> TO <urn:copy>")
    query = "query=SELECT ?g { GRAPH ?g { <urn:a> <urn:b> 1 } } ORDER BY ?g"
    answer = curl("/sparql", "-G", "--data-urlencode", query, "-H", "Accept: text/csv")
    assert answer.decode().split() == ["g", "urn:copy", "urn:form", "urn:piped", "urn:put"]


@pytest.mark.skipif(not shutil.which("comunica-sparql"), reason="comunica-sparql is not on PATH")
def test_comunica_finds_the_endpoint_by_its_description_then_updates_and_queries(server):
    run("comunica-sparql", server.url + "/sparql", INSERT)
    assert json.loads(run("comunica-sparql", server.url + "/sparql", SELECT)) == [{"o": '"é & +"'}]
