"""One application's graph in one process: opening it, again after a fork, and its turn at the goals."""

import atexit
import logging
import os
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

from flask import Flask

from kgagent.agent import workspace as workspaces
from kgagent.errors import KGAgentError, Refused
from kgagent.llm import LLMClient
from kgagent.runtime.graph import KnowledgeGraph
from kgagent.runtime.graph import open as open_graph
from kgagent.runtime.settings import Settings
from kgagent.server import hosts
from kgagent.server.access import Login
from kgagent.server.hosts import Host
from kgagent.server.site import Site
from kgagent.store.folder import try_lock

log = logging.getLogger("kgagent.server")

TURN_POLL_S = 0.5

_FIX = "leave out kg= and set data or store, so that each worker opens the graph for itself"
_mounts: list[Mount] = []


class Mount:
    def __init__(
        self,
        settings: Settings,
        url_prefix: str,
        kg: KnowledgeGraph | None,
        llm: LLMClient | None,
        login: Login | None,
    ) -> None:
        self._settings, self._url_prefix, self._given = settings, url_prefix, kg
        self._llm, self._login = llm, login
        self._host = hosts.host()
        if kg and self._host is Host.MASTER:
            raise Refused(f"An open graph does not survive gunicorn's --preload; drop that, or {_FIX}.")
        if kg and not (kg.folder or kg.opened.url) and hosts.gunicorn_workers() > 1:
            raise Refused(f"Each gunicorn worker would have its own graph in memory; use one, or {_FIX}.")
        self._site: Site | None = None
        self._start_afresh()
        self._open()
        _mounts.append(self)

    @property
    def site(self) -> Site:
        return self._site or self._open()

    def view(self, endpoint: str) -> Callable[..., Any]:
        """Of this process's site, which after a fork is not the one whose routes the application has."""
        if not self._site:
            self._open()
        return self._views[endpoint]

    def start_if_serving(self) -> None:
        if self._host is Host.OWN_SERVER and not self.site.kg.opened.is_kgagent:
            self._is_started = True
            self.site.kg.serve_goals(self._llm)  # a second one is a mistake, so it is refused
        elif self._host is Host.WORKER:
            self.start()

    def on_request(self, sender: Flask) -> None:
        if not self._is_started and self._host is not Host.COMMAND:
            _logging_failure(self.start)

    def start(self) -> None:
        """Take goals: now, or once the process that has them stops."""
        with self._lock:
            if self._is_started:
                return
            self._is_started = True
            if self._given and self._opened_by != os.getpid():
                raise Refused(f"The graph was opened before this process was forked; {_FIX}.")
            site = self.site
            if not site.kg.opened.is_kgagent:
                self._take_turn(site)  # here, so that a fault stops the start
                _in_background(lambda: self._stand_by(site))

    def close(self) -> None:
        atexit.unregister(self.close)
        with self._lock:
            with suppress(ValueError):
                _mounts.remove(self)
            self._is_started = True
            self._cleanup.close()

    def _start_afresh(self) -> None:
        self._lock = threading.RLock()
        self._cleanup = ExitStack()
        self._is_started = False

    def _open(self) -> Site:
        with self._lock, ExitStack() as cleanup:
            if self._site:
                return self._site
            settings, kg = self._settings, self._given
            if kg is None:
                kg = open_graph(**vars(settings))
                cleanup.callback(kg.close)
            if not kg.opened.is_kgagent:
                kg.equip(self._llm)  # views need the model also where no goals are taken
            elif settings.load:
                raise Refused(f"The setting load is for {kg.opened.url} itself; or use `kgagent load` on it.")
            site = Site(kg, settings, self._login)
            cleanup.callback(site.closing.set)
            routes = Flask(__name__, static_folder=None)
            routes.register_blueprint(site.blueprint(self._url_prefix))
            self._views, self._opened_by = routes.view_functions, os.getpid()
            self._site, self._cleanup = site, cleanup.pop_all()
            atexit.register(self.close)  # after the graph's own, so as to run before it
            return site

    def _take_turn(self, site: Site) -> bool:
        """Whether there is nothing more to wait for. The folder's lock decides, and dies with its process."""
        kg = site.kg
        with self._lock, ExitStack() as trying:
            if site.closing.is_set() or kg.daily_cap:
                return True
            if kg.folder:  # one worker tries at a time, so that a refusal is a fault and never a lost race
                if not (lock := try_lock(kg.folder, "turn")):
                    return False
                trying.callback(lock.close)
            if kg.is_served:
                return False
            kg.serve_goals(self._llm)
            log.info("Process %d is taking goals from %s.", os.getpid(), self._settings.store_name)
            return True

    def _stand_by(self, site: Site) -> None:
        while not self._take_turn(site):
            site.closing.wait(TURN_POLL_S)

    def _before_fork(self) -> None:
        """A master keeps no graph: its threads' locks would be copied while held."""
        if self._host is Host.MASTER:
            self._cleanup.close()
            self._site = None

    def _after_fork(self) -> None:
        self._start_afresh()
        if self._site and not self._given:  # the parent's, and the parent's to close
            atexit.unregister(self._site.kg.close)
            with suppress(ValueError):
                workspaces.opened.remove(self._site.kg.workspace)
            self._site = None
        if self._host is Host.MASTER and (worker := hosts.forked_worker()):
            self._host = Host.WORKER
            _in_background(lambda: self._start_with(worker))

    def _start_with(self, worker: Any) -> None:
        while not worker.booted:  # until then it has the master's user and signal handlers
            time.sleep(0.02)
        self.start()


def _in_background(start: Callable[[], None]) -> None:
    threading.Thread(target=_logging_failure, args=(start,), name="kgagent-turn", daemon=True).start()


def _logging_failure(start: Callable[[], None]) -> None:
    """The application's own pages do not depend on goals."""
    try:
        start()
    except KGAgentError as error:
        log.error("Goals stay Queued until this is put right and the application restarts: %s", error)


def _for_each(action: Callable[[Mount], None]) -> None:
    for mount in list(_mounts):
        action(mount)


os.register_at_fork(
    before=lambda: _for_each(Mount._before_fork), after_in_child=lambda: _for_each(Mount._after_fork)
)
