"""The routes of one graph, and what every request passes through on its way to one."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import flask
from flask import Blueprint, Request, Response
from werkzeug.exceptions import MethodNotAllowed, ServiceUnavailable, Unauthorized

from kgagent import shipped
from kgagent.errors import KGAgentError, NotFound
from kgagent.runtime.graph import KnowledgeGraph
from kgagent.runtime.settings import Settings
from kgagent.server import console, formats, limits
from kgagent.server.access import Access, Caller, Login
from kgagent.server.events import events
from kgagent.server.graph_store import graph_store
from kgagent.server.mcp import mcp
from kgagent.server.metrics import Metrics
from kgagent.server.otlp import traces
from kgagent.server.outgoing import empty_response, error_response, rdf_response
from kgagent.server.peers import Peers
from kgagent.server.sparql import sparql
from kgagent.store.base import View
from kgagent.store.process import messages

_READ = ("GET", "HEAD")
_METHODS = (*_READ, "POST", "PUT", "DELETE", "PATCH", "OPTIONS")
_HEADERS = (
    ("X-Content-Type-Options", "nosniff"),
    # Stored text can spell a script element in RDF/XML, which a browser would run.
    ("Content-Security-Policy", "default-src 'none'; frame-ancestors 'none'"),
    ("Cross-Origin-Resource-Policy", "same-origin"),
    ("Cache-Control", "no-store"),
    ("Vary", "Accept, Origin"),
)


@dataclass(frozen=True)
class Route:
    view: Callable[[Request, Caller], Response]
    methods: tuple[str, ...]
    places: threading.Semaphore  # one is held until the response has been sent


class Site:
    def __init__(self, kg: KnowledgeGraph, settings: Settings, login: Login | None = None) -> None:
        self.kg = kg
        self.closing = threading.Event()
        self._access = Access(settings, settings.data.expanduser() if kg.opened.url else kg.folder, login)
        self._metrics = Metrics(kg.store, settings)
        requests, subscribers = threading.Semaphore(limits.REQUESTS), threading.Semaphore(limits.SUBSCRIBERS)
        self._requests = requests
        peers = Peers(kg, self.closing)
        self._routes = {
            "/sparql": Route(partial(sparql, kg.store, View.ALL), (*_READ, "POST"), requests),
            "/data/sparql": Route(partial(sparql, kg.store, View.DATA), (*_READ, "POST"), requests),
            "/store": Route(partial(graph_store, kg), (*_READ, "POST", "PUT", "DELETE"), requests),
            "/v1/traces": Route(partial(traces, kg), ("POST",), requests),
            "/ontology": Route(_ontology, _READ, requests),
            "/metrics": Route(self._metrics.respond, _READ, requests),
            "/events": Route(partial(events, kg, self._still_welcome), ("GET",), subscribers),
            "/mcp": Route(partial(mcp, kg, self.closing), ("POST",), subscribers),  # its calls may wait long
            messages.PATH: Route(peers.respond, ("POST",), requests),
            messages.NEWS_PATH: Route(peers.news, ("POST",), subscribers),
        }

    def blueprint(self, url_prefix: str = "") -> Blueprint:
        """Routes take every method, so that a wrong one gets our error and not the host application's."""
        blueprint = Blueprint("kgagent", __name__)
        handlers = {path: partial(self._enter, route) for path, route in self._routes.items()}
        for path, handler in (handlers | {"/health": partial(self._health)}).items():
            blueprint.add_url_rule(
                path, path[1:], self._view(handler), methods=_METHODS, strict_slashes=False
            )
        blueprint.register_blueprint(console.blueprint(self.kg, self._gate, url_prefix))
        return blueprint

    def respond_at(self, path: str, request: Request) -> Response:
        """What one of the routes answers, for a caller that is outside Flask."""
        return self._respond(partial(self._enter, self._routes[path]), request)

    def _gate(self, view: console.View, methods: tuple[str, ...]) -> Callable[[], Response]:
        return self._view(partial(self._enter, Route(view, methods, self._requests)))

    def _view(self, handler: Callable[[Request], Response]) -> Callable[[], Response]:
        # Not the proxy, since a streamed response uses its request after Flask has let go of it.
        return lambda: self._respond(handler, flask.request._get_current_object())  # type: ignore[attr-defined]

    def no_such_path(self) -> Response:
        def refuse(request: Request) -> Response:
            self._access.identify(request)
            raise NotFound(f"There is nothing at this path; try {', '.join(self._routes)} or /health.")

        return self._respond(refuse, flask.request)

    def _respond(self, handler: Callable[[Request], Response], request: Request) -> Response:
        try:
            self._access.check_origin(request)
            if self.closing.is_set():
                raise ServiceUnavailable("The server is shutting down; try again when it is back.")
            response = handler(request)
        except Exception as error:
            response = error_response(error)
        self._metrics.count(response.status_code)
        response.headers.extend(_HEADERS)
        if origin := self._access.allowed_origin(request):
            response.headers["Access-Control-Allow-Origin"] = origin
            response.headers["Access-Control-Expose-Headers"] = "Retry-After, WWW-Authenticate"
        return response

    def _enter(self, route: Route, request: Request) -> Response:
        if request.method not in route.methods:
            return _other_method(request, route.methods)
        caller = self._access.identify(request)
        if not route.places.acquire(timeout=limits.TURN_WAIT_S):
            raise ServiceUnavailable("The server has too many requests in progress; try again shortly.")
        try:
            response = route.view(request, caller)
        except BaseException:
            route.places.release()
            raise
        if response.is_streamed:
            response.call_on_close(route.places.release)
        else:
            route.places.release()
        return response

    def _still_welcome(self, request: Request) -> bool:
        try:
            self._access.identify(request)
        except KGAgentError, Unauthorized:
            return False
        return not self.closing.is_set()

    def _health(self, request: Request) -> Response:
        if request.method not in _READ:
            return _other_method(request, _READ)
        self.kg.store.last_change()  # raises unless the store can serve
        return Response("ok\n", mimetype="text/plain")


def _other_method(request: Request, methods: tuple[str, ...]) -> Response:
    """A preflight, or a mistake."""
    allowed = ", ".join(methods)
    if request.method != "OPTIONS":
        raise MethodNotAllowed(methods, f"This path does not take {request.method}; it takes {allowed}.")
    headers = {
        "Allow": allowed,
        "Access-Control-Allow-Methods": allowed,
        "Access-Control-Allow-Headers": request.headers.get("Access-Control-Request-Headers", ""),
        "Access-Control-Max-Age": "600",
    }
    response = empty_response()
    response.headers.update(headers)
    return response


def _ontology(request: Request, caller: Caller) -> Response:
    media_type = formats.require(request.headers.get("Accept", ""), "graph")
    return rdf_response(_ontology_as(media_type), media_type)


@cache
def _ontology_as(media_type: str) -> bytes:
    turtle = shipped.ONTOLOGY.read_text(encoding="utf-8")
    return turtle.encode() if media_type == "text/turtle" else formats.convert(turtle, media_type)
