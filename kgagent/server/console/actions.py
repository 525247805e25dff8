"""What the console's forms do. Each gives a sentence that says what happened, and where to see it."""

import json
import threading
from collections.abc import Callable
from functools import partial

from flask import Response
from werkzeug.utils import redirect

from kgagent.errors import BadInput, NotFound, Refused
from kgagent.history import feedback, runs
from kgagent.history.records import RunRecord
from kgagent.history.sessions import find_session
from kgagent.runtime import requests
from kgagent.server.access import is_own_origin
from kgagent.server.console import launches
from kgagent.server.console.visit import Visit, link_to, url
from kgagent.server.console.wording import parsed, plural

Done = tuple[str, str]


def perform(places: threading.Semaphore, visit: Visit, action: str) -> Response:
    _check_own_page(visit)
    visit.caller.must_write()
    actions: dict[str, Callable[[Visit], Done]] = {
        "submit": _submit,
        "approve": partial(_decide, True),
        "deny": partial(_decide, False),
        "accept": _accept,
        "reject": _reject,
        "cancel": _cancel,
        "retry": _retry,
        "continue": partial(_continue, places),
        "fork": partial(_fork, places),
        "undo": _undo,
        "rate": _rate,
    }
    if action not in actions:
        raise NotFound(f"There is no such action; the actions are {', '.join(actions)}.")
    sentence, location = actions[action](visit)
    if visit.request.headers.get("Accept") == "application/json":
        return Response(json.dumps({"message": sentence, "location": location}), mimetype="application/json")
    return redirect(location, 303, Response)  # type: ignore[return-value]


def _check_own_page(visit: Visit) -> None:
    """Stricter than the site's check: a form on an allowed origin would carry the reader's own password."""
    if not is_own_origin(visit.request) or visit.request.headers.get("Sec-Fetch-Site") == "none":
        raise Refused("Only the console's own pages can take its actions; other pages can use /sparql.")


def _run(visit: Visit) -> RunRecord:
    if not visit.get("run"):
        raise BadInput("The action needs a run; send its id as run.")
    return visit.kg.run(visit.get("run"))


def _submit(visit: Visit) -> Done:
    kg, session = visit.kg, visit.iri("session")
    if session and (known := find_session(kg.store, session)) and known.principal != visit.caller.principal:
        raise Refused(f"The session belongs to <{known.principal}>, so only they can speak in it.")
    target = visit.get("target")
    if visit.get("review") and not target:
        raise BadInput("Only changes can be reviewed; name a graph that the run may change.")
    goal = kg.submit(
        visit.get("text"),
        principal=visit.caller.principal,
        agent=visit.get("agent") or None,
        planner=visit.get("planner") or None,
        session=session,
        about=visit.iri("about") or (),
        target_graph=target if target == "default" else visit.iri("target"),
        review=bool(visit.get("review")),
        **{name: visit.get(name) or None for name in ("max_steps", "max_cost_usd")},
    )
    return "The goal is queued.", link_to(kg.run(goal).iri)


def _decide(approved: bool, visit: Visit) -> Done:
    store, calls = visit.kg.store, _chosen(visit, "call")
    requests.approve(store, calls, approved, visit.get("reason") or None, visit.caller.principal)
    roots = [runs.root_of(store, run) for run in {call.partition("/")[0] for call in calls}]
    sentence = f"{'Approved' if approved else 'Rejected'} {plural(len(calls), 'call')}."
    if not all(root.goal for root in roots):
        sentence += " A run that has no goal goes on when you choose Continue, or its program resumes it."
    return sentence, link_to(roots[0].iri) if len(roots) == 1 else url("inbox")


def _chosen(visit: Visit, name: str) -> list[str]:
    if not (chosen := list(dict.fromkeys(filter(None, visit.given.get(name, ()))))):
        raise BadInput(f"No {name} is selected; tick at least one.")
    return chosen


def _accept(visit: Visit) -> Done:
    batch = visit.iri("batch")
    names = () if batch else _chosen(visit, "proposal")
    done = visit.kg.accept(names, batch=batch, principal=visit.caller.principal)
    sentence = f"Accepted {plural(len(done.accepted), 'proposal')}."
    if done.refused:
        sentence += f" {len(done.refused):,} did not fit the graph: {done.refused[0].reason}"
    return sentence, url("inbox")


def _reject(visit: Visit) -> Done:
    batch, reason = visit.iri("batch"), visit.get("reason") or None
    names = () if batch else _chosen(visit, "proposal")
    done = visit.kg.reject(names, batch=batch, reason=reason, principal=visit.caller.principal)
    return f"Rejected {plural(len(done.rejected), 'proposal')}.", url("inbox")


def _cancel(visit: Visit) -> Done:
    run = _run(visit)
    if run.status.is_final:
        raise Refused(f"The run has already ended, as {run.status}.")
    visit.kg.cancel(run.iri, visit.caller.principal)
    return "The run is told to stop.", link_to(run.iri)


def _retry(visit: Visit) -> Done:
    return "The goal is queued again.", link_to(visit.kg.retry(_run(visit).iri, visit.caller.principal))


def _continue(places: threading.Semaphore, visit: Visit) -> Done:
    run = _run(visit)
    launches.go_on(visit.kg, places, run, visit.get("limit"), visit.caller.principal)
    return "The run goes on.", link_to(run.iri)


def _fork(places: threading.Semaphore, visit: Visit) -> Done:
    edited = visit.get("observation")
    if edited and parsed(edited) is None:
        raise BadInput('A result cannot be null; write "null" in quotes, or leave it empty to call the tool.')
    observation = parsed(edited) if edited else None
    run = launches.fork(
        visit.kg, places, _run(visit), visit.number("at"), visit.caller.principal, observation
    )
    return "The fork has started.", link_to(run)


def _undo(visit: Visit) -> Done:
    run = _run(visit)
    done = visit.kg.undo(run.iri, principal=visit.caller.principal)
    sentence = f"Removed {plural(len(done.removed), 'triple')} and restored {len(done.restored):,}."
    if done.withdrawn:
        sentence += f" Withdrew {plural(len(done.withdrawn), 'proposal')}."
    if done.kept:
        sentence += f" Left {len(done.kept):,} as it is, the first because {done.kept[0][1]}."
    if done.dangling:
        sentence += f" Left {plural(len(done.dangling), 'link')} to a resource that is now gone."
    return sentence, link_to(run.iri)


def _rate(visit: Visit) -> Done:
    run = _run(visit)
    rating = feedback.Rating(visit.caller.principal, visit.number("score"), visit.get("comment"))
    feedback.rate(visit.kg.store, run.iri, rating)
    return "Your rating is saved.", link_to(run.iri)
