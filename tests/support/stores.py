"""Short ways to ask a store things, and a small web server to fetch from."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pyoxigraph as ox

from kgagent.store import results
from kgagent.store.base import Query, View
from kgagent.vocabulary import HISTORY

H = f"<{HISTORY}>"


def iri(name):
    return ox.NamedNode(f"x:{name}")


def rows(store, text, view=View.ALL, **fields):
    """A SELECT's rows as sorted strings of values, with `-` for unbound."""
    _, found = results.solutions(store.query(Query(text, view, **fields)))
    return sorted(" ".join("-" if term is None else term.value for term in row) for row in found)


def quads(store, view=View.DATA):
    return set(ox.parse(b"".join(store.dump("application/n-quads", view=view).chunks), ox.RdfFormat.N_QUADS))


def history(store):
    """The history without the receipt, which every change rewrites."""
    return {
        quad
        for quad in quads(store, View.ALL)
        if str(quad.graph_name) == H and quad.subject.value != "urn:kgagent:store"
    }


@contextmanager
def site(pages):
    """Serves `{path: (status, headers, body)}` on loopback. Gives its `host:port` and the paths asked for."""
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            asked.append(self.path)
            status, headers, body = pages.get(self.path, (404, {}, b""))
            self.send_response(status)
            for name, value in {**headers, "Content-Length": len(body)}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body)

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}", asked
        finally:
            server.shutdown()
