"""One run, one of its steps, and the whole of any text that those pages cut."""

import json
from collections.abc import Mapping
from itertools import groupby
from operator import itemgetter
from typing import Any

from flask import Response

from kgagent.errors import NotFound
from kgagent.history import changes, feedback, prompts, proposals
from kgagent.history.journal import steps_of
from kgagent.history.listing import goal_text
from kgagent.history.rdf import now, resource
from kgagent.history.records import Completion, Invocation, RunRecord, Status, Step
from kgagent.history.summaries import summary, tallies
from kgagent.history.traced import TRACED
from kgagent.server.console import waterfall
from kgagent.server.console.launches import LIMITS
from kgagent.server.console.visit import Visit, named, url

LINES = 1000  # of the waterfall, on one page
CHANGES = 200


def page(visit: Visit, name: str) -> Response:
    store, run = visit.kg.store, visit.kg.run(name)
    lines = waterfall.lines_of(store, run, now())
    first = visit.number("line")
    family = [run.iri, *(line.iri for line in lines if line.kind == "agent")]
    changed = changes.of_runs(store, family)
    plans = groupby(visit.rows(named("plan", run=run.iri)), itemgetter("plan"))
    is_open = run.status not in (Status.SUCCEEDED, Status.CANCELLED)
    return visit.render(
        "run",
        run=run,
        summary=summary(store, run.iri),
        tally=tallies(store, [run.iri])[run.iri],
        lines=lines,
        first=first,
        per_page=LINES,
        sections=waterfall.sections(lines[first : first + LINES]),
        waiting=[x.step for x in lines if is_open and isinstance(x.step, Invocation) and x.step.is_pending],
        plans=[list(steps) for _, steps in plans],
        critiques=visit.rows(named("critiques", run=run.iri)),
        changed=changed,
        first_change=visit.number("change"),
        changes_per_page=CHANGES,
        can_undo=run.status.is_final and any(map(_can_be_undone, changed)),
        ratings=feedback.ratings_of(store, run.iri),
        limit=LIMITS.get(run.terminated_by or ""),
        is_native=_is_native(run),
        attributes=resource(store, run.iri).get("attributes"),
        sparql=url("sparql", name="trace", run=run.iri),
    )


def _can_be_undone(one: changes.Statement) -> bool:
    return not one.undone_by and bool(one.position or one.review_status in proposals.OPEN)


def _is_native(run: RunRecord) -> bool:
    return run.task is not None and run.task.planner != TRACED


def step(visit: Visit, name: str, key: str) -> Response:
    """The run's page fetches this when the step is opened."""
    store, run = visit.kg.store, visit.kg.run(name)
    steps = steps_of(store, run)
    found = _step(steps, key)
    return visit.render(
        "step",
        run=run,
        step=found,
        sent=prompts.rebuild(store, found.prompt, steps) if isinstance(found, Completion) else None,
        is_native=_is_native(run),
        attributes=resource(store, found.iri).get("attributes"),
        sparql=url("sparql", name="links", resource=found.iri),
    )


def _step(steps: Mapping[str, Step], key: str) -> Step:
    if key not in steps:
        raise NotFound(f"This run has no step {key[:80]}; its page lists those that it has.")
    return steps[key]


def text(visit: Visit, name: str, part: str) -> Response:
    kg, run = visit.kg, visit.kg.run(name)
    texts: dict[str, Any] = {"goal": goal_text(kg.store, run), "answer": run.answer, "error": run.error}
    if key := visit.get("step"):
        steps = steps_of(kg.store, run)
        found = _step(steps, key)
        texts = {"error": found.error}
        if isinstance(found, Invocation):
            texts |= {"input": found.call.arguments, "output": found.output}
        elif part == "request":
            texts[part] = json.dumps(kg.prompt(found.iri), ensure_ascii=False, indent=2)
        elif isinstance(found, Completion):
            messages = prompts.rebuild(kg.store, found.prompt, steps).messages
            texts |= {"reply": found.reply.text} | {str(n): one.content for n, one in enumerate(messages, 1)}
    if texts.get(part) is None:
        raise NotFound(f"There is no text called {part[:80]} here; follow a link from the run's page.")
    return Response(texts[part].encode(errors="replace"), mimetype="text/plain")
