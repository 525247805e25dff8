"""The Flask extension."""

import atexit
from contextlib import ExitStack
from typing import Any

from flask import Flask, current_app, has_app_context

from kgagent.errors import BadInput
from kgagent.llm import LLMClient
from kgagent.runtime.graph import KnowledgeGraph
from kgagent.runtime.graph import open as open_graph
from kgagent.runtime.settings import read_settings
from kgagent.server.site import Site


class KGAgent:
    """Adds kgagent's routes to an application and works on its goals.

    Settings given here win over the `KGAGENT_*` keys of `app.config`, which win over variables and
    kgagent.toml. Without `kg`, it opens the folder that the setting `data` names.
    """

    def __init__(
        self,
        app: Flask | None = None,
        url_prefix: str = "",
        kg: KnowledgeGraph | None = None,
        llm: LLMClient | None = None,
        **settings: Any,
    ) -> None:
        self._url_prefix, self._kg, self._llm = url_prefix, kg, llm
        self._settings = {name: value for name, value in settings.items() if value is not None}
        self._sites: list[Site] = []
        self._cleanup = ExitStack()
        if app is not None:
            self.init_app(app)

    def init_app(self, app: Flask) -> None:
        if "kgagent" in app.extensions:
            raise BadInput("This application already has kgagent; call init_app once for each application.")
        inherited = vars(self._kg.settings) if self._kg else {}
        settings = read_settings(inherited | app.config.get_namespace("KGAGENT_") | self._settings)
        with ExitStack() as cleanup:
            kg = self._kg
            if kg is None:
                kg = open_graph(None if settings.store else settings.data, **vars(settings))
                cleanup.callback(kg.close)
            site = Site(kg, settings)
            cleanup.callback(site.closing.set)
            app.register_blueprint(site.blueprint(self._url_prefix), url_prefix=self._url_prefix)
            if not kg.opened.is_kgagent:
                kg.serve_goals(self._llm)
            self._cleanup.push(cleanup.pop_all())
        app.extensions["kgagent"] = site
        self._sites.append(site)
        atexit.register(self.close)

    @property
    def site(self) -> Site:
        """The current application's, or outside of one the newest."""
        if not self._sites:
            raise BadInput("This KGAgent has no application yet; call init_app first.")
        current = current_app.extensions.get("kgagent") if has_app_context() else None
        return next((site for site in self._sites if site is current), self._sites[-1])

    @property
    def kg(self) -> KnowledgeGraph:
        return self.site.kg

    def close(self) -> None:
        """Stop answering, and close the graph unless it was passed in."""
        atexit.unregister(self.close)
        self._cleanup.close()
