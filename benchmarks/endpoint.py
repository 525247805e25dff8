"""The endpoint beside rdflib-endpoint and Oxigraph's own server, on loopback.

kgagent has its default settings and a data folder. rdflib-endpoint keeps its graph in memory and runs on
uvicorn with uvloop and httptools, and no access log. `oxigraph` must be on the PATH.

    python -m benchmarks.endpoint [small | large [TRIPLES]]
"""

import selectors
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from functools import partial
from itertools import count, repeat
from pathlib import Path
from urllib.parse import quote, urlsplit

import httpx

from benchmarks.targets import at_least, at_most, in_turns, peak_memory, seconds
from tests.support.server import Server
from tests.support.services import Oxigraph, Service

CONNECTIONS, SECONDS, SUBJECTS = 8, 3, 20_000
JSON = "application/sparql-results+json"

_PEER = """
import sys, rdflib, rdflib_endpoint, uvicorn
app = rdflib_endpoint.SparqlEndpoint(graph=rdflib.Graph().parse(sys.argv[1]), cors_enabled=False)
uvicorn.run(app, port=int(sys.argv[2]), loop="uvloop", http="httptools", log_level="error")
"""


class RdflibEndpoint(Service):
    def __init__(self, directory, data):
        super().__init__(directory)
        self.command = [sys.executable, "-c", _PEER, data, str(self.port)]
        self.url = f"http://127.0.0.1:{self.port}/"


def write_triples(path, subjects):
    """Five for each subject: a class, a link, a name, a number and a text."""
    with path.open("w") as file:
        for n in range(subjects):
            start = f"<http://example.org/thing/{n}> <http://example.org/"
            file.write(
                f"{start}kind> <http://example.org/Kind{n % 50}> .\n"
                f"{start}near> <http://example.org/thing/{n * 7919 % subjects}> .\n"
                f'{start}name> "Thing {n}"@en .\n'
                f'{start}size> "{n % 9973}"^^<http://www.w3.org/2001/XMLSchema#integer> .\n'
                f'{start}note> "Made in batch {n * 31 % 100_003} of the line {n % 17}" .\n'
            )
    return path


def requests_per_second(url, subjects):
    """A client on bare sockets, which leaves the processor to the server."""
    place, ready = urlsplit(url), selectors.DefaultSelector()

    def ask(connection):
        query = quote(f"SELECT ?p ?o {{ <http://example.org/thing/{next(subjects) % SUBJECTS}> ?p ?o }}")
        head = f"GET {place.path}?query={query} HTTP/1.1\r\nHost: {place.netloc}\r\nAccept: {JSON}\r\n\r\n"
        connection.sendall(head.encode())

    for _ in range(CONNECTIONS):
        connection = socket.create_connection((place.hostname, place.port))
        ready.register(connection, selectors.EVENT_READ, bytearray())
        ask(connection)
    answered, began = 0, time.perf_counter()
    while time.perf_counter() - began < SECONDS:
        for key, _ in ready.select():
            key.data.extend(key.fileobj.recv(65536))
            head, _, body = key.data.partition(b"\r\n\r\n")
            if b"content-length: %d\r\n" % len(body) in head.lower() + b"\r\n":
                assert head.startswith(b"HTTP/1.1 200") and body.count(b'"o"') == 6, key.data
                key.data.clear()
                answered += 1
                ask(key.fileobj)
    for key in ready.get_map().values():
        key.fileobj.close()
    return answered / SECONDS


def small(root):
    data = write_triples(root / "small.nt", SUBJECTS)
    with Server(root / "small", load=[data]) as ours, RdflibEndpoint(root / "peer", data) as peer:
        for name, subjects in (("the same", repeat(1)), ("different", count())):
            urls = ours.url + "/sparql", peer.url
            mine, theirs = in_turns(3, *(partial(requests_per_second, url, subjects) for url in urls))
            detail = f"{mine:,.0f} and {theirs:,.0f} a second"
            at_least(f"Small queries, {name}, over rdflib-endpoint", mine / theirs, 2, detail)


def fetch(url, rows):
    query = f"SELECT * {{ ?s <http://example.org/name> ?o }} LIMIT {rows}"
    with httpx.stream("GET", url, params={"query": query}, headers={"Accept": JSON}, trust_env=False) as got:
        assert sum(map(len, got.raise_for_status().iter_raw())) > 100 * rows


def large(root, triples=5_000_000):
    data, rows = write_triples(root / "large.nt", triples // 5), triples // 5

    def load(folder, *command):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        return seconds(lambda: subprocess.run([*command, folder], check=True, capture_output=True))

    mine, theirs = in_turns(
        1,
        partial(load, root / "large", sys.executable, "-m", "kgagent", "load", data, "--data"),
        partial(load, root / "oxigraph" / "db", "oxigraph", "load", "--file", data, "--location"),
    )
    at_most(
        f"Loading {triples:,} triples, over oxigraph", mine / theirs, 1.25, f"{mine:.1f} and {theirs:.1f} s"
    )
    with Server(root / "large") as ours, Oxigraph(root / "oxigraph") as peer, peak_memory(ours.pid) as memory:
        urls = ours.url + "/sparql", peer.url
        mine, theirs = in_turns(3, *(partial(seconds, partial(fetch, url, rows)) for url in urls))
    detail = f"{mine:.1f} and {theirs:.1f} s; from {memory[0]:.0f} to at most {max(memory):.0f} MB"
    at_most(f"A result of {rows:,} rows, over oxigraph", mine / theirs, 1.25, detail)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        for part in sys.argv[1:2] or ("small", "large"):
            {"small": small, "large": large}[part](Path(directory), *map(int, sys.argv[2:]))
