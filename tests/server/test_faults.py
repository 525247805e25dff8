"""Large answers, limits, and clients and queries that fail."""

import gzip
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import httpx
import psutil
import pytest

from kgagent.server import limits
from tests.support.server import Server, eventually

CSV = {"Accept": "text/csv"}
HUNDRED = " ".join(map(str, range(100)))
SMALL_LIMITS = """
from kgagent.server import events, limits
limits.REQUESTS = limits.SUBSCRIBERS = 2
limits.TURN_WAIT_S, limits.STALL_S, events.KEEP_ALIVE_S = 0.1, 1.5, 0.1
"""


def rows(factors):
    """A query with 100 ** factors rows of a kilobyte."""
    values = " ".join(f"VALUES ?v{number} {{ {HUNDRED} }}" for number in range(factors))
    return f"SELECT * {{ {values} BIND('{'x' * 1000}' AS ?text) }}"


def processes(server):
    parent = psutil.Process(server.pid)
    return [parent, *parent.children(recursive=True)]


def is_idle(server):
    def used():
        return sum(sum(process.cpu_times()[:2]) for process in processes(server))

    with suppress(psutil.NoSuchProcess):
        before = used()
        time.sleep(0.3)
        return 0 <= used() - before < 0.03


def connect(server, request):
    connection = socket.create_connection(("127.0.0.1", httpx.URL(server.url).port), timeout=20)
    connection.sendall(request.encode())
    return connection


def put(framing):
    return f"PUT /store?default HTTP/1.1\r\nHost: localhost\r\nContent-Type: text/turtle\r\n{framing}"


def post(query, version="1.1"):
    return (
        f"POST /sparql HTTP/{version}\r\nHost: localhost\r\nAccept: text/csv\r\n"
        f"Content-Type: application/sparql-query\r\nContent-Length: {len(query)}\r\n\r\n{query}"
    )


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("small") / "data", setup=SMALL_LIMITS, query_timeout=1) as server:
        yield server


def test_a_small_answer_comes_in_one_piece_and_a_large_one_streams_whole(server):
    assert "Content-Length" in server.query(rows(1), headers=CSV).headers
    response = server.query(rows(2), headers=CSV)
    assert response.headers["Transfer-Encoding"] == "chunked"
    assert len(set(response.text.splitlines())) == 1 + 100**2


def test_an_endless_answer_takes_bounded_memory_and_stops_when_its_client_leaves(server):
    before = psutil.Process(server.pid).memory_info().rss
    with connect(server, post(rows(5))) as connection:
        assert b" 200 " in connection.recv(100)
        eventually(lambda: is_idle(server), 10)
        assert psutil.Process(server.pid).memory_info().rss - before < 50 * limits.MB
    eventually(lambda: is_idle(server), 10)
    assert server.ask("ASK {}")


def test_a_large_upload_is_not_held_in_memory(server):
    before = psutil.Process(server.pid).memory_info().rss
    with connect(server, put(f"Content-Length: {200 * limits.MB}\r\n\r\n")) as connection:
        for _ in range(100):
            connection.sendall(b"\n" * limits.MB)
        eventually(
            lambda: [f for f in server.data.glob("run/uploads/*/*") if f.stat().st_size > 99 * limits.MB]
        )
        assert psutil.Process(server.pid).memory_info().rss - before < 50 * limits.MB
    eventually(lambda: not list(server.data.glob("run/uploads/*")))


@pytest.mark.parametrize(
    "framing",
    [
        "Content-Length: 99\r\n\r\n<urn:a> <urn:b> 2 .",
        "Transfer-Encoding: chunked\r\n\r\n13\r\n<urn:a> <urn:b> 2 .\r\n",
    ],
    ids=["measured", "chunked"],
)
def test_an_upload_that_breaks_off_between_statements_loads_nothing(server, framing):
    server.update("INSERT DATA { <urn:a> <urn:b> 1 }")
    with connect(server, put(framing)):
        eventually(lambda: list(server.data.glob("run/uploads/*/*")))
    eventually(lambda: not list(server.data.glob("run/uploads/*")))
    assert server.select("SELECT ?o { <urn:a> <urn:b> ?o }") == [{"o": "1"}]


def test_a_body_past_the_limit_is_refused_before_it_is_sent(server):
    with connect(server, put(f"Content-Length: {limits.UPLOAD_BYTES + 1}\r\n\r\n")) as connection:
        assert b" 413 " in connection.recv(100)


def test_the_limit_counts_the_bytes_that_gzip_hides(server):
    headers = {"Content-Type": "application/sparql-query", "Content-Encoding": "gzip"}
    response = server.http.post("/sparql", content=gzip.compress(b" " * limits.MB) * 1000, headers=headers)
    assert response.status_code == 413
    assert f"{limits.SPARQL_BYTES // limits.MB} MB" in response.text
    assert server.ask("ASK {}", timeout=5)  # the unread rest of the body blocks nothing


def test_a_runaway_query_times_out_and_leaves_the_server_idle_and_well(small):
    small.update(f"INSERT {{ <urn:a> <urn:n> ?n }} WHERE {{ VALUES ?n {{ {HUNDRED} }} }}")
    response = small.query("SELECT (COUNT(*) AS ?n) { ?a ?b ?c . ?d ?e ?f . ?g ?h ?i . ?j ?k ?l . ?m ?o ?p }")
    assert response.status_code == 504
    assert small.ask("ASK { <urn:a> <urn:n> 99 }")
    eventually(lambda: is_idle(small), 5)


def test_a_failure_after_three_rows_is_an_error_status(small):
    never = "FILTER(?v0 + ?v1 + ?v2 + ?v3 + ?v4 < 0)"
    text = f"SELECT * {{ {{ VALUES ?x {{ 1 2 3 }} }} UNION {{ {{ {rows(5)} }} {never} }} }}"
    assert small.query(text, headers=CSV).status_code == 504


def test_a_failure_after_the_status_breaks_the_transfer(small):
    never = "FILTER(?v0 + ?v1 + ?v2 + ?v3 + ?v4 < 0)"
    text = f"SELECT * {{ {{ {rows(2)} }} UNION {{ {{ {rows(5)} }} {never} }} }}"
    with small.http.stream("POST", "/sparql", data={"query": text}, headers=CSV) as response:
        assert response.status_code == 200
        with pytest.raises((httpx.RemoteProtocolError, httpx.ReadError)):
            response.read()
    assert "Traceback" not in small.output


def test_over_http_1_0_a_large_answer_has_a_length_to_check_it_by(server):
    with connect(server, post(rows(2), "1.0")) as connection:
        head, _, body = connection.makefile("rb").read().partition(b"\r\n\r\n")
    assert f"content-length: {len(body)}" in head.decode().lower()
    assert body.count(b"\n") == 1 + 100**2


def test_overload_gets_503_until_stalled_clients_are_dropped(small):
    with connect(small, put("Content-Length: 9\r\n\r\n")), connect(small, put("Content-Length: 9\r\n\r\n")):
        eventually(lambda: len(list(small.data.glob("run/uploads/*"))) == 2)
        response = small.query("ASK {}")
        assert (response.status_code, response.headers["Retry-After"]) == (503, "1")
        assert small.http.get("/health").status_code == 200
        eventually(lambda: small.query("ASK {}").status_code == 200, 10)


def test_more_clients_than_places_take_turns(server):
    def ask(_):
        with connect(server, post("ASK {}")) as connection:
            return connection.recv(12)

    with ThreadPoolExecutor(2 * limits.REQUESTS) as pool:
        assert set(pool.map(ask, range(4 * limits.REQUESTS))) == {b"HTTP/1.1 200"}


def test_subscribers_are_kept_alive_counted_apart_and_give_their_places_back(small):
    def subscribe():
        with small.http.stream("GET", "/events") as response:
            return response.status_code

    with ExitStack() as stack:
        lines = [stack.enter_context(small.http.stream("GET", "/events")).iter_lines() for _ in range(2)]
        assert subscribe() == 503
        assert small.ask("ASK {}")
        assert ": keep-alive" in lines[0]
    eventually(lambda: subscribe() == 200, 5)
