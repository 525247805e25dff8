import threading
import time
from base64 import b64encode
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs

import pyoxigraph as ox
import pytest

import kgagent
from kgagent.agent.planners import react
from kgagent.errors import BadInput, CapabilityError, Refused, TimedOut
from kgagent.llm import LLMClient
from kgagent.tools import remote
from tests.support.reading import EX, LIBRARY, asks, call, found


class Endpoint(BaseHTTPRequestHandler):
    """A plain SPARQL endpoint with no prefixes of its own. Some paths misbehave."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        self.server.seen.append((self.headers["Host"], self.headers["Authorization"]))
        if self.path == "/away":  # to itself under another name, so that a request would be seen
            return self.reply(307, b"", Location=f"http://localhost:{self.server.server_port}/sparql")
        if self.path == "/moved":
            return self.reply(307, b"", Location="/sparql")
        if self.path.startswith("/echo"):
            return self.reply(401, f"Refused {self.path} {self.headers['Authorization']}".encode())
        if self.path == "/slow":
            time.sleep(2)
        result = self.server.store.query(parse_qs(body).get("query", [body])[0])
        kind = ox.RdfFormat.N_TRIPLES if isinstance(result, ox.QueryTriples) else ox.QueryResultsFormat.JSON
        return self.reply(200, result.serialize(format=kind), **{"Content-Type": kind.media_type})

    def reply(self, status, body, **headers):
        with suppress(OSError):
            self.send_response(status)
            for name, value in {**headers, "Content-Length": len(body)}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Endpoint) as served:
        served.store, served.seen, served.host = ox.Store(), [], f"127.0.0.1:{served.server_port}"
        served.store.load(LIBRARY, ox.RdfFormat.TURTLE)
        threading.Thread(target=served.serve_forever, args=(0.01,), daemon=True).start()
        yield served
        served.shutdown()


def opened(server, path="/sparql", **settings):
    return kgagent.open(endpoints=[f"far=http://ann:hunter2@{server.host}{path}"], **settings)


def ask(text="ASK {}"):
    return call("kg.query", query=text, endpoint="far")


def test_an_endpoint_is_read_through_the_same_tools(server):
    with opened(server, "/moved") as kg:
        kg.load(data=f"@prefix ex: <{EX}> .")
        assert found("Ms. Le Guin", endpoint="far") == ["ex:ursula"] and found("Le Guin") == []
        assert "ex:knut (Knut Hamsun)" in call("kg.describe", iri="ex:b2", endpoint="far")
        assert "ex:author (2)" in call("kg.schema", endpoint="far")
        assert ask("CONSTRUCT WHERE { ?b ex:setIn ?o }")["rows"] == [
            {"s": "ex:b2", "p": "ex:setIn", "o": "ex:Oslo"}
        ]
        assert "ex:writer occurs nowhere" in ask("SELECT * { ?b ex:writer ?a }")["hints"][0]
        with pytest.raises(BadInput, match="one of: far"):
            call("kg.schema", endpoint=f"http://{server.host}/sparql")
    assert {login for _, login in server.seen} == {"Basic " + b64encode(b"ann:hunter2").decode()}


def test_remote_names_are_found_as_they_are_written_and_are_cited(server):
    with opened(server) as kg:
        for text, name in (("Søren", "soren"), ("Müller,", "soren"), ("Sult paperback", "b2")):
            assert found(text, endpoint="far") == [f"<{EX}{name}>"]
        llm = LLMClient.mock([asks("kg.describe", iri=f"{EX}b2", endpoint="far"), "Knut Hamsun's novel."])
        assert kg.run(react.run("Who?", llm=llm).iri).cites == (EX + "knut",)


def test_credentials_are_never_recorded_even_if_the_endpoint_repeats_them(server):
    with opened(server, "/echo?key=opensesame") as kg:
        with pytest.raises(CapabilityError, match="status 401"):
            ask()
        history = str(kg.query("SELECT ?o { ?s ?p ?o }"))
    assert "status 401" in history
    assert not any(secret in history for secret in ("hunter2", "opensesame", server.seen[0][1][6:]))
    with pytest.raises(BadInput, match="NAME=URL") as raised:
        kgagent.open(endpoints=[f"far=http://ann:hunter2/x@{server.host}"])
    assert "hunter2" not in str(raised.value)


def test_a_redirect_to_another_host_is_not_followed(server):
    with opened(server, "/away"), pytest.raises(Refused, match="redirects"):
        ask()
    assert [host for host, _ in server.seen] == [server.host]


def test_time_and_size_are_capped(server, monkeypatch):
    with opened(server, "/slow", query_timeout=1), pytest.raises(TimedOut, match="far did not answer"):
        ask()
    monkeypatch.setattr(remote, "MAX_BYTES", 50_000)
    with opened(server):
        assert ask("SELECT * { ?a ?b ?c . ?d ?e ?f }")["truncated"]
        with pytest.raises(CapabilityError, match="is over"):
            ask("SELECT (GROUP_CONCAT(STR(?b)) AS ?all) { ?a ?b ?c . ?d ?e ?f . ?g ?h ?i }")


def test_service_reaches_only_allowed_hosts(server):
    text = f"SELECT ?o {{ SERVICE <http://{server.host}/sparql> {{ <{EX}b2> <{EX}setIn> ?o }} }}"
    with opened(server):
        for endpoint in ("", "far"):
            with pytest.raises(Refused, match="may not reach"):
                call("kg.query", query=text, endpoint=endpoint)
    assert server.seen == []
    with kgagent.open(allow_hosts=[server.host]):
        assert call("kg.query", query=text) == {"rows": [{"o": f"<{EX}Oslo>"}]}
