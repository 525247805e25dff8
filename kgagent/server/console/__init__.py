"""The console: pages for reading runs, and actions for steering them."""

import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import flask
from flask import Blueprint, Request, Response
from werkzeug.exceptions import NotFound

from kgagent.runtime.graph import KnowledgeGraph
from kgagent.server.access import Caller
from kgagent.server.console import actions, lists, querying, resources, run, runs, usage
from kgagent.server.console.visit import Visit, error_page

View = Callable[[Request, Caller], Response]
#: Puts a view that takes some methods behind the site's origin check, tokens and limits.
Gate = Callable[[View, tuple[str, ...]], Callable[[], Response]]

_READ = ("GET", "HEAD")
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_STATIC = Path(__file__).with_name("static")
_ASSETS = {"console.css": "text/css", "console.js": "text/javascript", "icon.svg": "image/svg+xml"}


def blueprint(kg: KnowledgeGraph, gate: Gate, prefix: str) -> Blueprint:
    console = Blueprint("console", __name__)

    def add(path: str, name: str, page: Callable[..., Response], methods: tuple[str, ...] = _READ) -> None:
        def view(request: Request, caller: Caller) -> Response:
            caller.must_see_history()
            named = {key: value for key, value in (request.view_args or {}).items() if value}
            return page(Visit(kg, request, caller), **named)

        console.add_url_rule(path, name, partial(_finish, gate(view, methods)), methods=("GET", "POST"))

    # A rule with a variable loses to one without, so a host application keeps a home page of its own.
    add("/" if prefix.strip("/") else "/<any(''):nothing>", "home", runs.page)
    add("/console/", "runs", runs.page)
    add("/console/runs/<name>", "run", run.page)
    add("/console/runs/<name>/steps/<path:key>", "step", run.step)
    add("/console/runs/<name>/text/<part>", "text", run.text)
    add("/console/inbox", "inbox", lists.inbox)
    add("/console/batches", "batches", lists.batches)
    add("/console/sessions", "sessions", lists.sessions)
    add("/console/session", "session", lists.session)
    add("/console/catalogue", "catalogue", lists.catalogue)
    add("/console/usage", "usage", usage.page)
    add("/console/resource", "resource", resources.page)
    add("/console/sparql", "sparql", querying.page)
    places = threading.Semaphore(kg.settings.workers)
    add("/console/do/<action>", "do", partial(actions.perform, places), ("POST",))
    add("/console/<path:path>", "missing", _missing)
    console.add_url_rule("/console/static/<name>", "asset", _asset)
    return console


def _missing(visit: Visit, path: str) -> Response:
    raise NotFound("The console has no such page; start from its list of runs.")


def _finish(respond: Callable[[], Response], **_: Any) -> Response:
    response = respond()
    if response.status_code >= 400 and response.mimetype == "text/plain":
        error_page(flask.request, response)
    response.headers["Content-Security-Policy"] = _POLICY
    response.headers["Referrer-Policy"] = "same-origin"
    return response


def _asset(name: str) -> Response:
    """These hold no data and need no token, so that the page that asks for one can use them."""
    if name not in _ASSETS:
        raise NotFound("The console has no such file.")
    response = flask.send_file(_STATIC / name, _ASSETS[name])
    response.headers["X-Content-Type-Options"] = "nosniff"
    response.headers["Cache-Control"] = "no-cache"
    return response
