import gzip

import pyoxigraph as ox
import pytest

from kgagent.server import formats
from kgagent.vocabulary import HISTORY

TURTLE = {"Content-Type": "text/turtle"}
TRIG = {"Content-Type": "application/trig"}
G = {"graph": "urn:g"}


def everything(server):
    return sorted(server.http.get("/store").raise_for_status().text.splitlines())


def test_a_graph_is_created_added_to_replaced_and_deleted(server):
    def send(method, content=None):
        return server.http.request(method, "/store", params=G, content=content, headers=TURTLE).status_code

    assert (send("GET"), send("HEAD"), send("DELETE")) == (404, 404, 404)
    assert (send("PUT", "<urn:a> <urn:b> 'one' ."), send("POST", "<urn:a> <urn:b> 'two' .")) == (201, 204)
    assert len(everything(server)) == 2
    assert (send("PUT", "<urn:a> <urn:b> 'three' ."), send("HEAD")) == (204, 200)
    assert everything(server) == ['<urn:a> <urn:b> "three" <urn:g> .']
    assert (send("PUT", ""), send("GET"), everything(server)) == (204, 200, [])
    assert (send("DELETE"), send("GET")) == (204, 404)


def test_with_no_graph_named_it_is_the_whole_dataset_without_the_history(server):
    server.update("INSERT DATA { GRAPH <urn:old> { <urn:a> <urn:b> 0 } }")
    server.http.put("/store", content="<urn:a> <urn:b> 'x' . <urn:g> { <urn:a> <urn:b> 'y' }", headers=TRIG)
    assert everything(server) == ['<urn:a> <urn:b> "x" .', '<urn:a> <urn:b> "y" <urn:g> .']
    assert server.http.get("/store", headers={"Accept": "text/turtle"}).status_code == 406
    server.http.delete("/store?default")
    assert everything(server) == ['<urn:a> <urn:b> "y" <urn:g> .']
    server.http.delete("/store")
    assert everything(server) == []
    assert server.ask(f"ASK {{ GRAPH <{HISTORY}> {{ ?s ?p ?o }} }}")


@pytest.mark.parametrize("media_type", formats.media_types("graph"))
def test_a_graph_goes_in_and_comes_out_in_every_format(server, media_type):
    syntax = ox.RdfFormat.from_media_type(media_type)
    triple = ox.Triple(ox.NamedNode("urn:a"), ox.NamedNode("http://example.org/b"), ox.Literal("é"))
    content = ox.serialize([triple], format=syntax)
    server.http.put("/store", params=G, content=content, headers={"Content-Type": media_type})
    response = server.http.get("/store", params=G, headers={"Accept": media_type})
    assert [quad.triple for quad in ox.parse(response.content, syntax)] == [triple]


def test_an_upload_may_have_a_byte_order_mark_gzip_and_relative_iris(server):
    content = gzip.compress("\ufeff<#a> <urn:b> 'c' .\r\n".encode())
    headers = TURTLE | {"Content-Encoding": "gzip"}
    server.http.post("/store", params={"graph": "http://example.org/g"}, content=content, headers=headers)
    assert everything(server) == ['<http://example.org/g#a> <urn:b> "c" <http://example.org/g> .']


def test_a_form_with_one_file_is_read_by_its_name(server):
    file = ("Données.TTL.gz", gzip.compress(b"<urn:a> <urn:b> 'c' ."), "application/octet-stream")
    server.http.post("/store?default", files={"file": file}).raise_for_status()
    assert everything(server) == ['<urn:a> <urn:b> "c" .']


def test_the_files_of_a_form_keep_their_blank_nodes_apart_and_load_together_or_not_at_all(server):
    good = ("file", ("good.ttl", "\ufeff_:x <urn:b> 'c' .".encode(), "text/turtle"))
    response = server.http.post("/store?default", files=[good, ("file", ("bad.ttl", b"<urn:a>"))])
    assert (response.status_code, "bad.ttl" in response.text, everything(server)) == (400, True, [])
    server.http.post("/store?default", files=[good, good]).raise_for_status()
    assert len(everything(server)) == 2


@pytest.mark.parametrize(
    ("method", "query", "content", "headers", "status", "words"),
    [
        ("PUT", "default", "<urn:a> <urn:b> 2 .\n<urn:a> oops .", TURTLE, 400, "line 2"),
        ("PUT", "default", gzip.compress(b"#" * 99)[:-8], TURTLE | {"Content-Encoding": "gzip"}, 400, "gzip"),
        ("PUT", "default", "<urn:a> <urn:b> 2 .", {}, 415, "text/turtle"),
        ("PUT", "default", "--x\r\n", {"Content-Type": "multipart/form-data; boundary=x"}, 400, "boundary"),
        ("PUT", "default", "<urn:a> <urn:b> 2 .", {"Content-Type": "multipart/form-data"}, 400, "boundary"),
        ("PUT", "graph=relative", "", TURTLE, 400, "absolute IRI"),
        ("PUT", "graph=urn:g&default", "", TURTLE, 400, "one graph"),
        ("PUT", f"graph={HISTORY}", "<urn:a> <urn:b> 2 .", TURTLE, 403, ""),
        ("POST", "", f"<{HISTORY}> {{ <urn:a> <urn:b> 2 }}", TRIG, 403, ""),
        ("GET", f"graph={HISTORY}", None, {}, 404, ""),
        ("DELETE", f"graph={HISTORY}", None, {}, 404, ""),
        ("DELETE", "grpah=urn:g", None, {}, 400, "grpah"),
        ("DELETE", "graph=", None, {}, 400, "absolute IRI"),
    ],
    ids=lambda value: "gzip" if isinstance(value, bytes) else str(value)[:30],
)
def test_a_refused_request_changes_nothing(server, method, query, content, headers, status, words):
    server.update("INSERT DATA { <urn:a> <urn:b> 1 }")
    response = server.http.request(method, f"/store?{query}", content=content, headers=headers)
    assert response.status_code == status, response.text
    assert words in response.text
    assert str(server.data) not in response.text
    assert server.select("SELECT ?o { <urn:a> <urn:b> ?o }") == [{"o": "1"}]
    assert not list(server.data.glob("run/uploads/*"))
