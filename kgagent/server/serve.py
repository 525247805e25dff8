"""The stand-alone server: the Flask extension on an empty application, in one process."""

import errno
import signal
import socket
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from queue import SimpleQueue
from wsgiref.types import StartResponse, WSGIEnvironment

from flask import Flask, Request
from werkzeug.exceptions import HTTPException, NotFound

from kgagent.errors import KGAgentError
from kgagent.llm import LLMClient
from kgagent.runtime.graph import KnowledgeGraph
from kgagent.runtime.settings import Settings
from kgagent.server import httpd
from kgagent.server.access import check_address
from kgagent.server.extension import KGAgent
from kgagent.server.outgoing import error_response
from kgagent.server.site import Site

Ending = SimpleQueue[BaseException | None]  # unlike an Event, safe to use in a signal handler


@dataclass(frozen=True)
class Serving:
    url: str
    kg: KnowledgeGraph
    ending: Ending

    def wait(self) -> None:
        """For SIGINT or SIGTERM."""
        if failure := self.ending.get():
            raise failure


def serve(
    settings: Settings, llm: LLMClient | None = None, on_ready: Callable[[str], None] | None = None
) -> None:
    """Serve until SIGINT or SIGTERM. Call it on the main thread.

    `on_ready` gets the URL, on a thread of its own, so it may block and may use the server. If it raises,
    the server stops and this raises the same.
    """
    with serving(settings, llm) as server:
        if on_ready:
            threading.Thread(target=_announce, args=(on_ready, server), daemon=True).start()
        server.wait()


@contextmanager
def serving(settings: Settings, llm: LLMClient | None = None) -> Iterator[Serving]:
    check_address(settings)
    ending: Ending = SimpleQueue()
    with ExitStack() as stack:
        listener = stack.enter_context(_listen(settings))  # first, so that no goal starts only to be cut off
        url = _url(listener)
        app = Flask(__name__, static_folder=None)
        stack.callback(httpd.wait_for_requests)  # after the store has closed, which ends the slow ones
        extension = KGAgent(app, llm=llm, **vars(settings))
        stack.callback(extension.close)
        app.register_error_handler(HTTPException, error_response)
        app.register_error_handler(NotFound, lambda _: extension.site.no_such_path())
        stack.enter_context(httpd.running(partial(_dispatch, app, extension.site), listener))
        stack.callback(extension.site.closing.set)
        for number in (signal.SIGINT, signal.SIGTERM):  # put back first, so that a second signal is not lost
            stack.callback(signal.signal, number, signal.signal(number, lambda *_: ending.put(None)))
        yield Serving(url, extension.kg, ending)


def _dispatch(
    app: Flask, site: Site, environ: WSGIEnvironment, start_response: StartResponse
) -> Iterable[bytes]:
    """SPARQL needs none of Flask's routing, contexts and signals, which would be a third of a small query."""
    if (path := environ["PATH_INFO"]) in ("/sparql", "/data/sparql"):
        return site.respond_at(path, Request(environ, populate_request=False))(environ, start_response)
    return app(environ, start_response)


def _announce(on_ready: Callable[[str], None], server: Serving) -> None:
    try:
        on_ready(server.url)
    except BaseException as error:
        server.ending.put(error)


def _listen(settings: Settings) -> socket.socket:
    host, port = settings.host, settings.port
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=httpd.BACKLOG)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            cause = "the port is in use; stop what has it, or choose another port"
        else:
            cause = f"{str(error.strerror).partition(' (')[0]}; choose another host or port"
        raise KGAgentError(f"Cannot serve {settings.data} on {host} port {port}: {cause}.") from None


def _url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
