"""The stand-alone server: the Flask extension on an empty application, in one process."""

import errno
import signal
import socket
import threading
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from queue import SimpleQueue
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from flask import Flask
from werkzeug.exceptions import HTTPException, NotFound
from werkzeug.wsgi import ClosingIterator

from kgagent.errors import KGAgentError
from kgagent.llm import LLMClient
from kgagent.runtime.settings import Settings
from kgagent.server import httpd, limits
from kgagent.server.access import check_address
from kgagent.server.extension import KGAgent
from kgagent.server.outgoing import error_response

Ending = SimpleQueue[BaseException | None]  # unlike an Event, safe to use in a signal handler


def serve(
    settings: Settings, llm: LLMClient | None = None, on_ready: Callable[[str], None] | None = None
) -> None:
    """Serve until SIGINT or SIGTERM. Call it on the main thread.

    `on_ready` gets the URL, on a thread of its own, so it may block and may use the server. If it raises,
    the server stops and this raises the same.
    """
    check_address(settings)
    ending: Ending = SimpleQueue()
    with ExitStack() as stack:
        listener = stack.enter_context(_listen(settings))  # first, so that no goal starts only to be cut off
        url = _url(listener)
        app = Flask(__name__, static_folder=None)
        requests = _Requests(app)
        stack.callback(requests.wait)  # after the store has closed, which ends the slow ones
        extension = KGAgent(app, llm=llm, **vars(settings))
        stack.callback(extension.close)
        app.register_error_handler(HTTPException, error_response)
        app.register_error_handler(NotFound, lambda _: extension.site.no_such_path())
        stack.enter_context(httpd.running(requests, listener))
        stack.callback(extension.site.closing.set)
        for number in (signal.SIGINT, signal.SIGTERM):  # put back first, so that a second signal is not lost
            stack.callback(signal.signal, number, signal.signal(number, lambda *_: ending.put(None)))
        if on_ready:
            threading.Thread(target=_announce, args=(on_ready, url, ending), daemon=True).start()
        if failure := ending.get():
            raise failure


class _Requests:
    """Counts those being answered, since a thread of granian's aborts the process if it outlives Python.

    Granian itself waits only for those whose clients are still there.
    """

    def __init__(self, app: Flask) -> None:
        self._app: WSGIApplication = app
        self._count, self._changed = 0, threading.Condition()

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        self._add(1)
        return ClosingIterator(self._app(environ, start_response), lambda: self._add(-1))

    def wait(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._count, limits.SHUTDOWN_S)

    def _add(self, number: int) -> None:
        with self._changed:
            self._count += number
            self._changed.notify_all()


def _announce(on_ready: Callable[[str], None], url: str, ending: Ending) -> None:
    try:
        on_ready(url)
    except BaseException as error:
        ending.put(error)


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
