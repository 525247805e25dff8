"""`kgagent.open`: a store with its history, as Python users hold it."""

import atexit
import os
import time
from collections.abc import Callable, Collection
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from queue import Empty
from typing import Any, Self

import pyoxigraph as ox

from kgagent.agent import again, events
from kgagent.agent import workspace as workspaces
from kgagent.agent.budget import Budget
from kgagent.agent.context import Context
from kgagent.agent.launch import checked_text, graphs
from kgagent.agent.lifecycle import recorded_result
from kgagent.agent.result import PlanResult
from kgagent.agent.session import Session
from kgagent.capability.threads import POLL_S
from kgagent.errors import BadInput, NotFound, Refused, StoreUnavailable, TimedOut
from kgagent.history import prompts, runs
from kgagent.history.journal import steps_of
from kgagent.history.rdf import resource
from kgagent.history.records import Completion, RunRecord
from kgagent.history.sessions import new_iri
from kgagent.llm import LLMClient, request_body
from kgagent.runtime import batches, loading, mcp_client, outside, plugins, requests, temporal
from kgagent.runtime.attempts import is_due
from kgagent.runtime.batches import NO_SERVER, NO_SERVER_S, Batch
from kgagent.runtime.changing import Changing
from kgagent.runtime.exporter import Exporter
from kgagent.runtime.intake import Intake
from kgagent.runtime.models import Models
from kgagent.runtime.opening import Source, open_store
from kgagent.runtime.reviews import Reviews
from kgagent.runtime.settings import Settings, read_settings
from kgagent.runtime.waiters import Waiters
from kgagent.runtime.workers import Workers
from kgagent.store.base import Load, Progress, Query, Update
from kgagent.store.folder import try_lock
from kgagent.terms import IRI, principal_iri, to_term
from kgagent.tools.knowledge import ToolOptions
from kgagent.tools.rows import to_python
from kgagent.tools.view import graph_name


def open(source: Source = None, **settings: Any) -> KnowledgeGraph:
    """Open a data folder, a URL, a pyoxigraph store or, with nothing, memory. Keywords are settings.

    Until it is closed, runs and calls are recorded here. Opening never starts a goal.
    """
    plugins.load_plugins()
    chosen = read_settings(settings)
    if source is None and settings.get("data") and not chosen.store:
        source = chosen.data
    kg = KnowledgeGraph(source, chosen)
    workspaces.opened.append(kg.workspace)
    return kg


class KnowledgeGraph(Changing):
    def __init__(self, source: Source, settings: Settings) -> None:
        self.settings = settings
        self._models = Models(settings)
        self._workers: Workers | None = None
        self._waiters = Waiters()
        with ExitStack() as cleanup:
            self.opened = opened = open_store(source, settings)
            self.store, self.folder = opened.store, opened.folder
            cleanup.callback(self.store.close)
            servers = mcp_client.connect(settings, self.wake_goals)
            self.workspace: workspaces.Workspace = mcp_client.ConnectedWorkspace(
                servers, self.store, self._models, _tool_options(settings), self.folder
            )
            cleanup.callback(self.workspace.close)
            self.events = self.workspace.events
            if settings.otlp_endpoint:
                exporter = Exporter(self.store, settings.otlp_endpoint)
                self.events.listeners.append(exporter.hear)
                cleanup.callback(exporter.close)
            if not opened.is_kgagent:
                self.workspace.catalogue.install_ontology()
            if settings.capabilities:
                loading.load_capabilities(self.workspace, settings.capabilities)
            self._intake = Intake(self.workspace, settings)
            self._intake.open(others_write=opened.others_write, blank_goals=opened.takes_blank_goals)
            cleanup.callback(self._intake.close)
            self.store.watch(partial(batches.warn_if_steered, self.store))
            self.reviews = Reviews(self.workspace)
            self.reviews.open(others_write=opened.others_write)
            cleanup.callback(self.reviews.close)
            self._cleanup = cleanup.pop_all()
        if self.folder or opened.url:
            atexit.register(self.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        atexit.unregister(self.close)
        self.opened.hurry()
        with suppress(ValueError):
            workspaces.opened.remove(self.workspace)
        with suppress(StoreUnavailable):
            self._cleanup.close()

    def query(self, sparql: str, /, **bindings: Any) -> Any:
        """As at /sparql. Rows for SELECT, a bool for ASK, else an rdflib graph. Keywords bind variables."""
        return to_python(self.store.query(Query(sparql, bindings=_terms(bindings))))

    def update(self, sparql: str, /, **bindings: Any) -> None:
        self.reviews.settle(self.store.update(Update(sparql, bindings=_terms(bindings))))

    def load(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        data: str | bytes | None = None,
        format: str | None = None,
        graph: str | None = None,
        progress: Progress | None = None,
    ) -> int:
        """Add a file, or `data` (Turtle unless `format` says otherwise). Gives the number of statements."""
        if (path is None) == (data is None) or "\n" in str(path):
            raise BadInput("Give load the path of a file, or RDF text as data=.")
        source = Path(path).expanduser() if path else data.encode() if isinstance(data, str) else data or b""
        media_type = _media_type(format or "turtle") if format or not path else None
        target = graph_name(graphs(graph)[0]) if graph else None
        return self.store.load(Load(source, media_type, target), progress).count or 0

    def context(self, principal: str | None = None) -> Context:
        """A `ctx` whose runs and calls are recorded here, as `principal`'s."""
        return Context(self.workspace, principal)

    def session(self, iri: str, principal: str | None = None) -> Session:
        return Session.load(iri, principal, self.context())

    def submit(
        self,
        text: str,
        *,
        iri: str | None = None,
        principal: str | None = None,
        session: Session | str | None = None,
        **options: Any,
    ) -> IRI:
        """Insert a goal into the default graph, for a server to run. Gives its IRI.

        The options are `planner`, `agent`, `tools`, `about`, `after`, `batch`, `source_graphs`,
        `target_graph`, `review`, `max_steps`, `max_tokens`, `max_cost_usd` and `max_wall_time_s`.
        """
        goal = IRI(iri or new_iri("goal"))
        if iri and runs.run_of_goal(self.store, goal):
            raise BadInput(f"The goal <{goal}> already has a run; give the new goal another IRI.")
        if isinstance(session, Session):
            principal = principal or session.attach(self.workspace).principal
            session = session.attach(self.workspace).iri
        properties = requests.goal_properties(session=session, **options)
        requests.say(self.store, [goal], principal, goalText=checked_text(text), **properties)
        return goal

    def for_each(
        self,
        query: str,
        text: str,
        *,
        batch: str | None = None,
        batch_max_cost_usd: float | None = None,
        batch_max_tokens: int | None = None,
        principal: str | None = None,
        **options: Any,
    ) -> Batch:
        """Insert a new batch: for each solution of a SELECT, a goal with its `{variables}` filled in.

        The solution's IRIs are what the goal is about. The options are `submit`'s, and apply to each goal.
        """
        iri, shared = batches.unused_iri(self.store, batch), requests.goal_properties(**options)
        limits = batches.shared_limits(batch_max_cost_usd, batch_max_tokens)
        wanted = batches.drafts(self.store, Query(query), text)
        batches.insert(self.store, iri, wanted, shared, limits, principal)
        return self.batch(iri)

    def batch(self, iri: str) -> Batch:
        """The goals that name this `trails:batch`, however they were made."""
        return Batch(self.store, iri, lambda: self.is_served)

    def wait(self, goal: str, timeout: float | None = None) -> PlanResult:
        """The result of a goal or a run, once it has ended or waits for approval."""
        began = served = time.monotonic()
        with self._waiters.inbox(goal) as inbox:  # for goals run in this process; others are polled
            if runs.run_iri(str(goal)) in self.workspace.live:  # no need to read it
                with suppress(Empty):
                    if result := inbox.get(timeout=POLL_S if timeout is None or timeout > POLL_S else 0):
                        return result
            run = self.run(goal)
            while is_due(run):
                now = time.monotonic()
                if self.is_served if run.goal else self._is_held(run):
                    served = now
                if timeout is not None and now - began > timeout:
                    why = run.reason or ("" if served == now else NO_SERVER)
                    raise TimedOut(f"<{goal}> is still {run.status} after {timeout:g} s. {why}".strip())
                if timeout is None and now - served > (NO_SERVER_S if self.folder else 0):
                    raise Refused(
                        NO_SERVER if run.goal else f"The process of <{run.iri}> is gone; resume it."
                    )
                with suppress(Empty):
                    pause_s = POLL_S if self._workers and run.goal else min(POLL_S, 0.005 + (now - began) / 4)
                    if (result := inbox.get(timeout=pause_s)) and result.iri == run.iri:
                        return result
                run = runs.read_run(self.store, run.iri)
        return recorded_result(self.store, run)

    def _is_held(self, run: RunRecord) -> bool:
        with self.workspace.claims.holding(run.iri) as is_free:
            return not is_free or not self.folder

    def serve_goals(self, llm: LLMClient | None = None, *, only: Collection[str] | None = None) -> None:
        """Run goals, or `only` those named, on background threads until this is closed. This spends money."""
        if self._workers:
            raise Refused("This store is already taking goals.")
        if self.opened.is_kgagent:
            raise Refused(f"The kgagent at {self.opened.url} takes its own goals; submit them and wait.")
        with ExitStack() as starting:
            if self.folder and only is None:
                if not (lock := try_lock(self.folder, "server")):
                    place = self.opened.url or f"the data folder {self.folder}"
                    raise Refused(f"Another server is using {place}; stop it, or choose another.")
                starting.callback(lock.close)
            loading.load_once(self.store, self.settings.load if only is None else ())
            self.equip(llm)
            self._workers = Workers(self.workspace, self.settings, self._intake, self._waiters, only)
            self._cleanup.push(starting.pop_all())
        self._cleanup.callback(self._workers.close)
        if self.opened.others_write:
            if only is None and self.folder:  # whose search index may be from before others' writes
                self.refresh()
            self._cleanup.callback(outside.Poll(self.store, blank_goals=self.opened.takes_blank_goals).close)

    def refresh(self) -> None:
        """Read search, the schema and declarations afresh, after writes that did not pass through kgagent."""
        outside.refresh(self.store)

    def work(self, llm: LLMClient | None = None, on_ready: Callable[[], None] = lambda: None) -> None:
        """Run goals until interrupted: those that Temporal hands out or, with no `temporal`, the store's."""
        done: Future[None] = Future()
        if self.settings.temporal:
            self.equip(llm)
            worker = temporal.worker(self.workspace, self.settings, self._intake)
            self._cleanup.callback(worker.close)
            done = worker.done
        else:
            self.serve_goals(llm)
        on_ready()
        done.result()

    def equip(self, llm: LLMClient | None) -> None:
        """Set the default model, and describe the capabilities and agents in the history."""
        self._models.default = llm
        if self.settings.model and not llm:
            self._models(None)  # a misspelt provider should stop the start, not each goal
        loading.describe_code(self.workspace)

    def wake_goals(self) -> None:
        """Look again at the goals that are held up, since what they lacked may have come."""
        if self._workers:
            self._intake.on_runs(None)

    @property
    def is_served(self) -> bool:
        """Whether this process or another one is taking goals from the store."""
        return bool(self._workers) or self.opened.is_served

    @property
    def daily_cap(self) -> Budget | None:
        """The budget above all that this process spends for a server's users; None if it serves no goals."""
        return self._workers.caps.daily if self._workers else None

    def run(self, name: str | PlanResult) -> RunRecord:
        """A run by its IRI, by the part of that after the last colon, or by its goal."""
        iri = name.iri if isinstance(name, PlanResult) else name
        iri = iri.strip().removeprefix("<").removesuffix(">")
        iri = iri if ":" in iri else runs.PREFIX + iri
        with suppress(BadInput):  # it is not even an IRI
            find = runs.find_run if iri.startswith(runs.PREFIX) else runs.run_of_goal
            if found := find(self.store, iri):
                return found
        raise NotFound(f"There is no run or goal {name}; `kgagent runs` lists the runs.")

    def result(self, run: str) -> PlanResult:
        """A run as it now stands."""
        return recorded_result(self.store, self.run(run))

    def resume(self, run: str, **options: Any) -> PlanResult:
        """Go on with a run here. Takes `llm`, `tools`, the planner's options and new limits."""
        return again.resume(self.workspace, self.run(run).iri, **options).go()

    def fork(self, run: str, at: int, *, principal: str | None = None, **options: Any) -> PlanResult:
        """A new run that shares the steps before `at`. Takes `observation` and `resume`'s options."""
        source = self.run(run)
        actor = principal_iri(principal) if principal else source.principal
        return again.fork(self.workspace, source.iri, at, actor, **options).go()

    def replay(self, run: str, **options: Any) -> PlanResult:
        """Check that today's code takes the recorded steps, with no model or tool. Raises Diverged if not."""
        return again.replay(self.workspace, self.run(run).iri, **options)

    def approve(
        self, call: str, approved: bool = True, reason: str | None = None, principal: str | None = None
    ) -> None:
        """Answer a call that waits. A goal's run then goes on by itself; any other by `resume`."""
        requests.approve(self.store, [call], approved, reason, principal)

    def cancel(self, run: str, principal: str | None = None) -> None:
        """Stop a run and its children, in whichever process they are."""
        requests.cancel(self.store, [self.run(run)], principal)

    def retry(self, goal: str, principal: str | None = None) -> str:
        """Queue a new run of a goal that has ended, as the goal now stands. Gives the run's IRI."""
        return requests.retry(self.store, [self.run(goal)], principal)[0]

    def prompt(self, completion: str) -> dict[str, Any]:
        """The body of the request that a completion sent."""
        if run := resource(self.store, completion).get("run"):
            steps = steps_of(self.store, self.run(run))
            if isinstance(step := steps[completion.removeprefix(f"{run}/")], Completion):
                return request_body(step.prompt.model, prompts.rebuild(self.store, step.prompt, steps))
        raise NotFound(f"<{completion}> is not a model call; `kgagent trace` shows a run's.")

    def events_so_far(self, run: str) -> list[events.Event]:
        return events.recorded(self.store, runs.read_run(self.store, run))


def _tool_options(settings: Settings) -> ToolOptions:
    return ToolOptions(
        settings.base_iri,
        settings.approve_removals,
        settings.endpoints,
        settings.allow_hosts,
        settings.query_timeout,
    )


def _terms(bindings: dict[str, Any]) -> dict[str, Any]:
    return {name: to_term(value) for name, value in bindings.items()}


def _media_type(name: str) -> str:
    aliases = {
        "turtle": "ttl",
        "xml": "rdf",
        "owl": "rdf",
        "json-ld": "jsonld",
        "ntriples": "nt",
        "nquads": "nq",
    }
    known = ox.RdfFormat.from_extension(
        aliases.get(name.lower(), name.lower())
    ) or ox.RdfFormat.from_media_type(name)
    if known is None:
        raise BadInput(f"{name!r} is not an RDF format; use ttl, trig, nt, nq, rdf or jsonld.")
    return known.media_type
