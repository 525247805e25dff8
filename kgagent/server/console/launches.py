"""Forking and continuing, which spend the server's money on a thread of their own."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from werkzeug.exceptions import ServiceUnavailable

from kgagent.agent import again
from kgagent.agent.budget import Budget
from kgagent.agent.launch import Launch, checked_limits
from kgagent.agent.single import INVOKE
from kgagent.agent.workspace import log
from kgagent.errors import BadInput, KGAgentError, ModelUnavailable, Refused
from kgagent.history import feedback
from kgagent.history.rdf import Resource
from kgagent.history.records import Limits, RunRecord, Status
from kgagent.history.steering import new_limits
from kgagent.history.traced import require_native
from kgagent.runtime.goals import limits_of
from kgagent.runtime.graph import KnowledgeGraph


@dataclass(frozen=True)
class Limit:
    field: str  # of Limits
    label: str


#: By what a run that reached it was terminated by.
LIMITS = {
    "MaxSteps": Limit("max_steps", "steps"),
    "MaxTokens": Limit("max_tokens", "tokens"),
    "MaxCost": Limit("max_cost_usd", "dollars"),
    "MaxWallTime": Limit("max_wall_time_s", "seconds"),
}


def fork(
    kg: KnowledgeGraph, places: threading.Semaphore, run: RunRecord, at: int, principal: str, observation: Any
) -> str:
    """Gives the new run at once."""
    limits = vars(_limits(kg, run))
    new = _start(
        kg, places, run, lambda: again.fork(kg.workspace, run.iri, at, principal, observation, **limits)
    )
    feedback.note_continued(kg.store, new, principal)
    return new


def go_on(kg: KnowledgeGraph, places: threading.Semaphore, run: RunRecord, to: str, principal: str) -> None:
    """Continue a run, with the limit that stopped it, if one did, raised `to` a number."""
    limit = LIMITS.get(run.terminated_by or "")
    if run.parent:
        raise Refused("This is a sub-agent's run; continue the run that it is part of.")
    if not (limit or (not run.goal and run.status in (Status.WAITING, Status.QUEUED))):
        raise Refused(f"This run is {run.status} and no limit holds it; fork it, or retry its goal.")
    if run.session and run.principal != principal and not run.goal:
        raise Refused(f"This run is in a session of <{run.principal}>, so only they can continue it.")
    limits = _limits(kg, run)
    if limit:
        had, limits = getattr(limits, limit.field), checked_limits(vars(limits) | {limit.field: to})
        if had is not None and getattr(limits, limit.field) <= had:
            raise BadInput(f"The run stopped at {had:g} {limit.label}; give a higher limit.")
    if limit and run.goal:
        change = new_limits(run.goal, Limits(**{limit.field: getattr(limits, limit.field)}))
        assert change
        kg.store.update(replace(change, principal=principal))
    else:
        _start(kg, places, run, lambda: again.resume(kg.workspace, run.iri, **vars(limits)))
    feedback.note_continued(kg.store, run.iri, principal)


def _limits(kg: KnowledgeGraph, run: RunRecord) -> Limits:
    """The run's own, and those of a goal where it has none."""
    require_native(run)
    if not run.task:
        raise Refused("This run has not started, so there is nothing to go on from.")
    own = {name: value for name, value in vars(run.task.limits).items() if value is not None}
    return replace(limits_of(Resource(), kg.settings), **own)


def _start(
    kg: KnowledgeGraph, places: threading.Semaphore, source: RunRecord, prepare: Callable[[], Launch]
) -> str:
    cap = _open_cap(kg, source)
    if not places.acquire(blocking=False):
        raise ServiceUnavailable("Too many runs from the console are going; try again when one has ended.")
    try:
        launch = prepare()
        launch.budget = Budget(launch.budget.limits, cap)
        launch.budget.needs_price = False  # as for a goal: the cap on tokens stands in
        threading.Thread(target=_go, args=(launch, places), name="kgagent-console", daemon=True).start()
    except BaseException:
        places.release()
        raise
    return launch.record.iri


def _open_cap(kg: KnowledgeGraph, source: RunRecord) -> Budget:
    """The daily cap, once it is known that the run has its code, a model and something left to spend."""
    cap = kg.daily_cap
    if cap is None:
        raise Refused("This process takes no goals, so it has no daily cap to spend under; use the command.")
    try:
        llm = again.kit_for(kg.workspace, source).llm or kg.workspace.models(None)
    except ModelUnavailable as error:
        if source.task and (source.task.plan or source.task.planner == INVOKE):
            return cap  # these ask no model
        raise Refused(str(error)) from None
    cap.binds(llm)  # which begins a new day, if it is one
    tokens, dollars = cap.token_limit(llm), cap.limits.max_cost_usd
    if tokens is not None and cap.spent.tokens >= tokens:
        raise Refused(cap.exhausted("MaxTokens").reason)
    if llm.rates and dollars is not None and cap.spent.cost_usd >= dollars:
        raise Refused(cap.exhausted("MaxCost").reason)
    return cap


def _go(launch: Launch, places: threading.Semaphore) -> None:
    try:
        launch.go()
    except KGAgentError as error:
        log.warning("The run <%s> could not go on: %s", launch.record.iri, error)
    finally:
        places.release()
