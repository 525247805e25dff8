"""The Flask extension."""

from collections.abc import Callable
from contextlib import ExitStack
from contextvars import ContextVar
from itertools import takewhile
from typing import Any

import flask
from flask import Flask, current_app, has_app_context

from kgagent import current
from kgagent.agent.context import Context
from kgagent.agent.workspace import Workspace
from kgagent.errors import BadInput
from kgagent.llm import LLMClient
from kgagent.runtime.graph import KnowledgeGraph
from kgagent.runtime.settings import read_settings
from kgagent.server.access import Login, hosts_answer
from kgagent.server.mount import Mount
from kgagent.server.site import Site

#: What `current.running` was before each application context that is now pushed.
_outside: ContextVar[tuple[current.Recorder | None, ...]] = ContextVar("kgagent.outside", default=())


class KGAgent:
    """Adds kgagent's routes to an application and, where that is served, works on its goals.

    Arguments win over the `KGAGENT_*` keys of `app.config`, which win over variables and kgagent.toml.
    Without `kg`, it opens the folder that the setting `data` names. `login` says who is making a request.
    """

    def __init__(
        self,
        app: Flask | None = None,
        url_prefix: str | None = None,
        kg: KnowledgeGraph | None = None,
        llm: LLMClient | None = None,
        login: Login | None = None,
        **settings: Any,
    ) -> None:
        given = {"url_prefix": url_prefix, "kg": kg, "llm": llm, "login": login, **settings}
        self._given = {name: value for name, value in given.items() if value is not None}
        self._mounts: list[Mount] = []
        if app is not None:
            self.init_app(app)

    def init_app(self, app: Flask) -> None:
        if "kgagent" in app.extensions:
            raise BadInput("This application already has kgagent; call init_app once for each application.")
        given = app.config.get_namespace("KGAGENT_") | self._given
        prefix, kg, llm, login = (given.pop(name, None) for name in ("url_prefix", "kg", "llm", "login"))
        prefix = prefix or ""
        if prefix and not str(prefix).startswith("/"):
            raise BadInput(f"The url_prefix {prefix!r} must start with a slash, as in /kg.")
        if not (llm is None or isinstance(llm, LLMClient)):
            raise BadInput("llm must be an LLMClient; to name a model, use the setting model.")
        if not (login is None or callable(login)):
            raise BadInput("login must be a function that returns a user's id and role, or None.")
        mount = Mount(read_settings((vars(kg.settings) if kg else {}) | given), prefix, kg, llm, login)
        with ExitStack() as on_failure:
            on_failure.callback(mount.close)
            own = set(app.view_functions)
            app.register_blueprint(mount.site.blueprint(prefix), url_prefix=prefix)
            app.view_functions.update({name: _view(mount, name) for name in app.view_functions.keys() - own})
            mount.start_if_serving()
            on_failure.pop_all()
        app.extensions["kgagent"] = mount
        self._mounts.append(mount)
        flask.request_started.connect(mount.on_request, app)
        flask.appcontext_pushed.connect(_enter, app)
        flask.appcontext_popped.connect(_leave, app)

    @property
    def site(self) -> Site:
        return self._mount.site

    @property
    def kg(self) -> KnowledgeGraph:
        """The current application's graph. Ask for it each time, since a forked worker has its own."""
        return self.site.kg

    def start(self) -> None:
        """Take goals without waiting for a first request. While another process has them, stand by."""
        self._mount.start()

    def close(self) -> None:
        """For every application: stop answering, and close the graph unless it was passed in."""
        with ExitStack() as closing:
            for mount in self._mounts:
                closing.callback(mount.close)

    @property
    def _mount(self) -> Mount:
        active: Mount | None = current_app.extensions.get("kgagent") if has_app_context() else None
        if active and active in self._mounts:
            return active
        if not self._mounts:
            raise BadInput("This KGAgent has no application yet; call init_app first.")
        if len(self._mounts) > 1:
            raise BadInput("This KGAgent has several applications; use it inside `with app.app_context():`.")
        return self._mounts[0]


def _view(mount: Mount, endpoint: str) -> Callable[..., Any]:
    def view(**arguments: Any) -> Any:
        response = mount.view(endpoint)(**arguments)
        if endpoint == "kgagent.events" and response.is_streamed and not mount.site.kg.daily_cap:
            # The goals run elsewhere, so end at the first lull: the client reconnects and gets what is new.
            response.response = takewhile(bool, response.response)
        return hosts_answer(flask.request) or response

    return view


class _InApplication(Context):
    """A `ctx` on whichever graph the application has open when it is used."""

    def __init__(self, mount: Mount) -> None:
        self._mount, self.position, self.principal, self.is_over = mount, None, None, False

    @property
    def workspace(self) -> Workspace:  # type: ignore[override]
        return self._mount.site.kg.workspace


def _enter(app: Flask) -> None:
    """Record in this application's graph, unless a run's capability pushed the context: that is the run's."""
    outside = current.running.get()
    _outside.set((*_outside.get(), outside))
    if outside is None or isinstance(outside, _InApplication):
        current.running.set(_InApplication(app.extensions["kgagent"]))


def _leave(app: Flask) -> None:
    if pushed := _outside.get():  # or else the context is older than init_app
        current.running.set(pushed[-1])
        _outside.set(pushed[:-1])
