import gzip
from urllib.parse import urlencode

import pyoxigraph as ox
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kgagent import shipped
from kgagent.server import formats, incoming
from kgagent.vocabulary import HISTORY

DIRECT = {"Content-Type": "application/sparql-query"}
CONSTRUCT = "CONSTRUCT { <urn:a> <urn:ex:b> 'é' } {}"


def media_type(response):
    assert response.status_code == 200, response.text
    return response.headers["Content-Type"].partition(";")[0]


def quads(response):
    return list(ox.parse(response.content, ox.RdfFormat.from_media_type(media_type(response))))


@pytest.mark.parametrize("accept", [None, "*/*"])
def test_with_no_preference_results_are_json(server, accept):
    request = server.http.build_request("GET", "/sparql", params={"query": "ASK {}"})
    del request.headers["Accept"]
    if accept:
        request.headers["Accept"] = accept
    response = server.http.send(request)
    assert media_type(response) == "application/sparql-results+json"
    assert response.json()["boolean"] is True


@pytest.mark.parametrize("wanted", formats.media_types("results"))
def test_select_comes_in_every_results_format(server, wanted):
    response = server.query("SELECT ?x { BIND('é' AS ?x) }", headers={"Accept": wanted})
    assert media_type(response) == wanted
    if wanted == "text/csv":
        assert response.text == "x\r\né\r\n"
    else:
        [row] = ox.parse_query_results(response.content, ox.QueryResultsFormat.from_media_type(wanted))
        assert row["x"] == ox.Literal("é")


@pytest.mark.parametrize("wanted", formats.media_types("graph"))
def test_construct_comes_in_every_rdf_format(server, wanted):
    response = server.query(CONSTRUCT, headers={"Accept": wanted})
    assert media_type(response) == wanted
    assert [quad.object for quad in quads(response)] == [ox.Literal("é")]


def test_the_format_is_chosen_for_the_form_of_the_query(server):
    headers = {"Accept": "application/sparql-results+xml, application/rdf+xml"}
    assert media_type(server.query("ASK {}", headers=headers)) == "application/sparql-results+xml"
    response = server.query(CONSTRUCT, headers=headers)
    assert media_type(response) == "application/rdf+xml"
    assert len(quads(response)) == 1


@pytest.mark.parametrize(
    ("accept", "chosen"),
    [
        ("text/csv, application/sparql-results+json", "text/csv"),
        ("text/csv;q=0.5, application/sparql-results+xml", "application/sparql-results+xml"),
        ("*/*, text/tab-separated-values", "text/tab-separated-values"),
        ("*/*, application/sparql-results+json;q=0", "application/sparql-results+xml"),
        ("TEXT/*", "text/csv"),
        ("application/json, text/plain, */*", "application/sparql-results+json"),
        ("text/html, image/gif, image/jpeg, *; q=.2, */*; q=.2", "application/sparql-results+json"),
        ("text/csv;q=high", None),
        ("image/png", None),
    ],
)
def test_accept_is_read_by_quality_then_exactness_then_order(accept, chosen):
    assert formats.choose(accept, "results") == chosen


@given(st.text(), st.text(), st.integers(65_520, 65_540))
def test_a_parameter_of_any_length_is_decoded_to_what_was_encoded(name, value, padding):
    values = [value, "x" * padding + "é%+" + value]
    assert incoming.parameters(urlencode({name: values}, doseq=True).encode()) == {name: values}


def test_parameters_for_other_servers_are_ignored(server):
    params = {
        "query": "ASK {}",
        "format": "json",
        "output": "json",
        "results": "json",
        "default-graph-uri": "",
    }
    assert server.http.get("/sparql", params=params).json()["boolean"] is True


@pytest.mark.parametrize("path", ["/sparql", "/data/sparql"])
def test_from_and_the_dataset_parameters_choose_the_graphs(server, path):
    server.update("INSERT DATA { GRAPH <urn:g1> { <urn:a> <urn:b> 1 } GRAPH <urn:g2> { <urn:a> <urn:b> 2 } }")
    text = "SELECT ?o FROM <urn:g1> { ?s ?p ?o }"
    assert server.select(text, path) == [{"o": "1"}]
    assert server.select(text, path, params={"default-graph-uri": "urn:g2"}) == [{"o": "2"}]
    assert server.select(text, path, params={"named-graph-uri": "urn:g2"}) == []


def test_only_sparql_has_the_history_and_no_update_changes_it(server):
    history = f"ASK {{ GRAPH <{HISTORY}> {{ ?s ?p ?o }} }}"
    assert server.ask(history)
    assert not server.ask(history, "/data/sparql")
    forged = f"INSERT DATA {{ GRAPH <{HISTORY}> {{ <urn:forged> <urn:b> 1 }} }}"
    assert server.http.post("/sparql", data={"update": forged}).status_code == 403
    assert not server.ask("ASK { <urn:forged> ?p ?o }")


def test_a_query_may_start_with_a_byte_order_mark(server):
    assert server.ask("\ufeffASK {}")
    assert server.http.post("/sparql", content="\ufeffASK {}".encode(), headers=DIRECT).json()["boolean"]


def test_a_query_may_be_compressed(server):
    headers = DIRECT | {"Content-Encoding": "gzip"}
    assert server.http.post("/sparql", content=gzip.compress(b"ASK {}"), headers=headers).json()["boolean"]


@pytest.mark.parametrize("path", ["/sparql", "/data/sparql"])
def test_a_bare_get_describes_the_service(server, path):
    description = quads(server.http.get(path, headers={"Accept": "application/rdf+xml"}))
    [endpoint] = [quad.object for quad in description if quad.predicate.value.endswith("#endpoint")]
    assert endpoint.value == server.url + path


def test_the_ontology_is_served_in_the_format_asked_for(server):
    assert server.http.get("/ontology").content == shipped.ONTOLOGY.read_bytes()
    response = server.http.get("/ontology", headers={"Accept": "application/ld+json"})
    assert media_type(response) == "application/ld+json"
    assert len(quads(response)) == len(list(ox.parse(path=shipped.ONTOLOGY))) > 0


def test_health_is_ok(server):
    assert server.http.get("/health").text == "ok\n"


@pytest.mark.parametrize(
    ("method", "path", "options", "status", "words"),
    [
        ("GET", "/sparql?query=ASK%20%7B", {}, 400, ""),
        ("GET", "/sparql?query=ASK%7B%7D&query=ASK%7B%7D", {}, 400, "exactly one"),
        ("GET", "/sparql?query=ASK%7B%7D&default-graph-uri=%1b[2J", {}, 400, "absolute IRI"),
        ("GET", "/sparql?query=ASK%7BFILTER('%E9')%7D", {}, 400, "UTF-8"),
        ("GET", "/sparql?update=CLEAR%20ALL", {}, 405, "use POST"),
        ("GET", "/sparql?query=ASK%7B%7D", {"headers": {"Accept": "text/turtle"}}, 406, "text/csv"),
        ("GET", "/sparql?" + "a&" * 1001, {}, 413, "1000 parameters"),
        ("PUT", "/sparql", {}, 405, "GET, HEAD, POST"),
        ("POST", "/sparql", {"content": "ASK {}"}, 415, "application/sparql-query"),
        ("POST", "/sparql", {"content": b"ASK {} #\xe9", "headers": DIRECT}, 400, "UTF-8"),
        ("POST", "/sparql", {"data": {"query": "ASK {}", "update": "CLEAR ALL"}}, 400, "exactly one"),
        ("POST", "/sparql", {"content": "x", "headers": DIRECT | {"Content-Encoding": "gzip"}}, 400, "gzip"),
        ("POST", "/sparql", {"content": "x", "headers": DIRECT | {"Content-Encoding": "br"}}, 415, "gzip"),
        ("GET", "/query", {}, 404, "/sparql"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_an_error_is_a_status_and_one_plain_line(server, method, path, options, status, words):
    response = server.http.request(method, path, **options)
    assert response.status_code == status
    assert response.headers["Content-Type"] == "text/plain; charset=utf-8"
    assert response.headers["X-Content-Type-Options"] == "nosniff"
    assert words in response.text
    assert response.text.removesuffix("\n").isprintable()
