"""The W3C's SPARQL test suites, through a real server."""

import csv
import io
import os
import re
from collections import Counter
from functools import cache
from pathlib import Path
from urllib.parse import unquote, urlparse

import pyoxigraph as ox
import pytest

SHARED = os.environ.get("KGAGENT_TEST_SHARED")
pytestmark = pytest.mark.skipif(not SHARED, reason="KGAGENT_TEST_SHARED does not name the public test data")

NAMESPACES = {
    "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "rdfs": "http://www.w3.org/2000/01/rdf-schema#",
    "mf": "http://www.w3.org/2001/sw/DataAccess/tests/test-manifest#",
    "qt": "http://www.w3.org/2001/sw/DataAccess/tests/test-query#",
    "rs": "http://www.w3.org/2001/sw/DataAccess/tests/result-set#",
    "ut": "http://www.w3.org/2009/sparql/tests/test-update#",
    "ht": "http://www.w3.org/2011/http#",
    "cnt": "http://www.w3.org/2011/content#",
}
STATUSES = {"OK": 200, "Created": 201, "NoContent": 204, "NotFound": 404}


class Node:
    """A resource of a manifest: `node["mf:name"]` is one value or None, and `.all` gives every one."""

    def __init__(self, store, term):
        self.store, self.term, self.value = store, term, term.value

    def all(self, name):
        prefix, local = name.split(":")
        quads = self.store.quads_for_pattern(self.term, ox.NamedNode(NAMESPACES[prefix] + local), None)
        return [Node(self.store, quad.object) for quad in quads]

    def __getitem__(self, name):
        return next(iter(self.all(name)), None)

    def members(self, name):
        cell = self[name]
        while cell and cell["rdf:first"]:
            yield cell["rdf:first"]
            cell = cell["rdf:rest"]

    @property
    def local(self):
        return self.value.rpartition("#")[2]

    @property
    def path(self):
        return Path(unquote(urlparse(self.value).path))


def read(path):
    store = ox.Store()
    store.load(path=path, base_iri=path.as_uri())
    return store


@cache
def entries():
    found = []
    for path in sorted(Path(SHARED).resolve().glob("w3c/**/manifest*.ttl")) if SHARED else ():
        store = read(path)
        for quad in store.quads_for_pattern(None, ox.NamedNode(NAMESPACES["mf"] + "entries"), None):
            found += [(path.parent.name, entry) for entry in Node(store, quad.subject).members("mf:entries")]
    return found


def cases(*kinds, unless=()):
    return [
        pytest.param(entry, id=f"{folder}/{entry.local}")
        for folder, entry in entries()
        if entry["rdf:type"].local in kinds and not any(f.local in unless for f in entry.all("mf:requires"))
    ]


def canonical(quads):
    """Equal for isomorphic data. Passing through a store compares typed literals by value, as it does."""
    store = ox.Store()
    store.extend(quads)
    dataset = ox.Dataset(store)
    dataset.canonicalize(ox.CanonicalizationAlgorithm.UNSTABLE)
    return set(dataset)


def table(rows):
    """Rows as a graph, so that their blank nodes compare as a graph's do."""
    quads = []
    for row in rows:
        node = ox.BlankNode()
        quads.append(ox.Quad(node, ox.NamedNode("urn:row"), ox.Literal("")))
        quads += [ox.Quad(node, ox.NamedNode(f"urn:column:{name}"), term) for name, term in row.items()]
    return canonical(quads)


def comparable(results):
    if isinstance(results, ox.QueryBoolean):
        return bool(results)
    names = [variable.value for variable in results.variables]
    return table({name: row[name] for name in names if row[name] is not None} for row in results)


def parsed(content, media_type):
    if media_type.startswith("text/csv"):
        rows = csv.DictReader(io.StringIO(re.sub(r"_:\w+", "_:", content.decode())))
        return Counter(frozenset(row.items()) for row in rows)
    if results_format := ox.QueryResultsFormat.from_media_type(media_type):
        return comparable(ox.parse_query_results(content, results_format))
    return canonical(ox.parse(content, ox.RdfFormat.from_media_type(media_type)))


def expected(path):
    """The result in a file, and the format in which to ask for it."""
    if results_format := ox.QueryResultsFormat.from_extension(path.suffix[1:]):
        return parsed(path.read_bytes(), results_format.media_type), results_format
    store = read(path)
    for quad in store.quads_for_pattern(None, None, ox.NamedNode(NAMESPACES["rs"] + "ResultSet")):
        rows = [solution.all("rs:binding") for solution in Node(store, quad.subject).all("rs:solution")]
        named = ({cell["rs:variable"].value: cell["rs:value"].term for cell in row} for row in rows)
        return table(named), ox.QueryResultsFormat.JSON
    return canonical(store), ox.RdfFormat.TURTLE


def graphs(node):
    """The (file, graph name) pairs of a test's dataset. The default graph's name is None."""
    pairs = [(data.path, None) for data in node.all("qt:data") + node.all("ut:data")]
    pairs += [(data.path, data.value) for data in node.all("qt:graphData")]
    return pairs + [(data["ut:graph"].path, data["rdfs:label"].value) for data in node.all("ut:graphData")]


def bare_store(pairs):
    store = ox.Store()
    for path, name in pairs:
        store.load(path=path, base_iri=path.as_uri(), to_graph=ox.NamedNode(name) if name else None)
        if name:
            store.add_graph(ox.NamedNode(name))
    return store


def upload(server, pairs):
    for path, name in pairs:
        content = ox.serialize(ox.parse(path=path, base_iri=path.as_uri()), format=ox.RdfFormat.N_TRIPLES)
        params = {"graph": name} if name else {"default": ""}
        headers = {"Content-Type": "application/n-triples"}
        server.http.post("/store", params=params, content=content, headers=headers).raise_for_status()


def sparql(file):
    return f"BASE <{file.value}>\n{file.path.read_text(encoding='utf-8')}"


def skip_unless_the_engine_gives(right, compute):
    try:
        passes = compute() == right
    except SyntaxError, RuntimeError, OSError:
        passes = False
    if not passes:
        pytest.skip("pyoxigraph itself fails this test")


@pytest.mark.parametrize("test", cases("QueryEvaluationTest", "CSVResultFormatTest"))
def test_a_query_gives_the_result_in_the_suite(server, test):
    file, pairs = test["mf:action"]["qt:query"], graphs(test["mf:action"])
    text = sparql(file)
    if not pairs:  # the query names its files with FROM
        pairs = [(path, path.as_uri()) for path in file.path.parent.glob("*.ttl") if f"<{path.name}>" in text]
    right, wanted = expected(test["mf:result"].path)
    skip_unless_the_engine_gives(
        right, lambda: parsed(bare_store(pairs).query(text).serialize(format=wanted), wanted.media_type)
    )
    upload(server, pairs)
    response = server.query(text, "/data/sparql", headers={"Accept": wanted.media_type})
    assert response.status_code == 200, response.text
    assert parsed(response.content, response.headers["Content-Type"]) == right


@pytest.mark.parametrize("test", cases("UpdateEvaluationTest"))
def test_an_update_leaves_the_dataset_in_the_suite(server, test):
    text, pairs = sparql(test["mf:action"]["ut:request"]), graphs(test["mf:action"])
    right = canonical(bare_store(graphs(test["mf:result"])))

    def on_the_engine():
        store = bare_store(pairs)
        store.update(text)
        return canonical(store)

    if "LOAD" not in text:  # which the bare engine would try to fetch, so it has to pass here regardless
        skip_unless_the_engine_gives(right, on_the_engine)
    upload(server, pairs)
    server.update(text, "/data/sparql")
    assert parsed(server.http.get("/store").content, "application/n-quads") == right


@pytest.mark.parametrize("test", cases("NegativeSyntaxTest11"))
def test_bad_syntax_is_a_bad_request(server, test):
    text = sparql(test["mf:action"])
    kind = "update" if test["mf:action"].path.suffix == ".ru" else "query"
    try:
        getattr(ox.Store(), kind)(text)
    except SyntaxError:
        assert server.http.post("/data/sparql", data={kind: text}).status_code == 400
    else:
        pytest.skip("pyoxigraph itself fails this test")


def headers_of(message):
    return {h["ht:fieldName"].value: h["ht:fieldValue"].value for h in message.members("ht:headers")}


def body_of(message):
    body = message["ht:body"]
    return body and body["cnt:chars"].value.encode(body["cnt:characterEncoding"].value)


@pytest.mark.parametrize(
    "test",
    cases(
        "ProtocolTest", "GraphStoreProtocolTest", unless=("DirectGraphIdentification", "POSTGraphCreation")
    ),
)
def test_each_request_gets_the_response_in_the_suite(server, test):
    upload(server, graphs(test))
    requests = list(test["mf:action"].members("ht:requests"))
    assert requests
    for request in requests:
        path = request["ht:absolutePath"].value
        path = "/store" + path[4:] if path.startswith("/gsp") else "/data/sparql" + path[8:]
        method, right = request["ht:methodName"].value, request["ht:resp"]
        response = server.http.request(method, path, content=body_of(request), headers=headers_of(request))

        status, media_type = response.status_code, response.headers.get("Content-Type")
        allowed = [STATUSES.get(code.local, code.local) for code in right.all("mf:expectedStatus")]
        assert status in allowed or f"StatusCode{status // 100}xx" in allowed, response.text
        for name, value in headers_of(right).items():
            assert response.headers[name] == value
        if body_of(right):
            assert parsed(response.content, media_type) == parsed(body_of(right), media_type)
        if form := right["mf:expectedFormat"]:
            assert bool(ox.QueryResultsFormat.from_media_type(media_type)) == (form.value != "RDF")
            assert isinstance(parsed(response.content, media_type), bool) == (form.value == "boolean")
        if answer := right["mf:expectedBoolean"]:
            assert parsed(response.content, media_type) is (answer.value == "true")
