"""The stored shape of runs, and the commits that move one from status to status."""

import json
import uuid
from dataclasses import astuple

from kgagent.errors import NotFound
from kgagent.history.periods import describe_listing
from kgagent.history.rdf import (
    Resource,
    compact_json,
    describe,
    digest,
    in_history,
    link,
    local_name,
    now,
    resource,
    resources,
    select,
    term,
    unset,
)
from kgagent.history.records import Limits, PlanStep, RunRecord, Status, Task, Window
from kgagent.history.texts import read_toolset
from kgagent.store.base import Commit, Store
from kgagent.terms import IRI

PREFIX = "urn:kgagent:run:"

#: The properties behind the fields of Limits, on goals and on runs.
LIMITS = ("maxSteps", "maxTokens", "maxCostUsd", "maxWallTimeSeconds")

_PLANNER_CLASSES = {
    "react": "ReActPlan",
    "plan_and_execute": "PlanAndExecutePlan",
    "reflexion": "ReflexionPlan",
    "supervisor": "SupervisorPlan",
}
_OUTCOME = (
    *("status", "answer", "cites", "error", "reason", "waitsFor", "wasTerminatedBy", "prov_endedAtTime"),
    *("totalInputTokens", "totalOutputTokens", "totalCostUsd", "triplesAdded", "triplesRemoved"),
)


def run_iri(*cause: str) -> str:
    """The same cause always gives the same run, so it cannot start two; no cause gives a new one."""
    return PREFIX + digest(*cause or [uuid.uuid4().hex])[:20]


def describe_new(run: RunRecord) -> str:
    """What is known of a run before it starts."""
    facts = describe(run.principal, a=term("prov_Agent"))
    if not run.parent and (time := run.queued or run.started):
        facts += describe_listing(run.iri, time)
    return facts + describe(
        run.iri,
        a=(term("Run"), term("prov_Activity")),
        status=term(run.status),
        prov_wasAssociatedWith=IRI(run.principal),
        queuedAt=run.queued,
        goal=link(run.goal),
        goalDigest=run.definition,
        session=link(run.session),
        batch=link(run.batch),
        parentRun=link(run.parent),
        prov_wasInformedBy=link(run.started_by),
        retryOf=link(run.retry_of),
        forkOf=link(run.fork_of),
        forkedAt=run.forked_at,
    )


def started(run: RunRecord, toolset: str, was_queued: bool) -> Commit:
    if not was_queued:
        return Commit(describe_new(run) + _describe_task(run, toolset))
    facts = describe(run.iri, status=term(run.status), session=link(run.session)) + _describe_task(
        run, toolset
    )
    stale = (*_OUTCOME, "wallTimeSeconds") if run.reason else ("status",)
    run.reason = None
    return Commit(facts, unset(run.iri, *stale, "session"))


def _describe_task(run: RunRecord, toolset: str) -> str:
    task = run.task
    assert task
    details = {
        "system_prompt": task.system_prompt,
        "temperature": task.temperature,
        "max_output_tokens": task.max_output_tokens,
        "introduction": task.introduction,
        "plan": [astuple(step) for step in task.plan],
        "earlier": task.earlier,
        "options": task.options,
        "unstored": task.unstored,
        "window": vars(task.window),
    }
    return describe_limits(run.iri, task.limits) + describe(
        run.iri,
        a=term(_PLANNER_CLASSES[task.planner]) if task.planner in _PLANNER_CLASSES else None,
        goalText=task.text,
        planner=task.planner,
        agent=task.agent,
        toolset=IRI(toolset),
        about=[IRI(iri) for iri in task.about],
        sourceGraph=[IRI(iri) for iri in task.source_graphs],
        targetGraph=link(task.target_graph),
        review=task.review or None,
        details=compact_json(details),
        prov_startedAtTime=run.started,
        day=now().date(),
    )


def describe_limits(run: str, limits: Limits) -> str:
    return describe(run, **dict(zip(LIMITS, vars(limits).values(), strict=True)))


def running_again(run: RunRecord) -> Commit:
    """Back to Running, with the limits as they now stand."""
    assert run.task
    facts = describe(
        run.iri,
        status=term("Running"),
        resumedAt=run.resumed,
        wallTimeSeconds=run.wall_time_s,
        day=now().date(),
    )
    stale = unset(run.iri, *_OUTCOME, *LIMITS, "resumedAt", "wallTimeSeconds")
    return Commit(facts + describe_limits(run.iri, run.task.limits), stale)


def outcome(
    run: RunRecord, extra: str = "", steered: Limits | None = None, *, was_running: bool = False
) -> Commit:
    """The run's status as it now is, with what goes with that status."""
    facts = describe(
        run.iri,
        status=term(run.status),
        answer=run.answer,
        cites=[IRI(iri) for iri in run.cites],
        error=run.error,
        reason=run.reason,
        waitsFor=[IRI(call) for call in run.waits_for if run.status is Status.WAITING],
        wasTerminatedBy=term(run.terminated_by) if run.terminated_by else None,
        prov_endedAtTime=run.ended,
        wallTimeSeconds=float(run.wall_time_s),
        totalInputTokens=run.input_tokens,
        totalOutputTokens=run.output_tokens,
        totalCostUsd=run.cost_usd,
    )
    stale: tuple[str, ...] = ("status",) if was_running else _OUTCOME  # a running run has no others
    if run.resumed or not was_running:
        stale += ("wallTimeSeconds",)
    if steered:
        facts, stale = facts + describe_limits(run.iri, steered), (*stale, *LIMITS)
    if not (was_running or run.fence):
        stale += ("attempt",)  # which shuts out a worker that may still have it
    return Commit(facts + extra, unset(run.iri, *stale), only_if=run.fence)


def take_over(store: Store, run: str) -> tuple[str, str, str]:
    """Shut out whoever had the run. Gives the condition under which the caller's commits apply."""
    token = uuid.uuid4().hex
    store.commit(Commit(describe(run, attempt=token), unset(run, "attempt")))
    return run, term("attempt"), token


def find_run(store: Store, iri: str) -> RunRecord | None:
    found = resource(store, iri)
    return _record(store, found) if found.is_a("Run") else None


def read_run(store: Store, iri: str) -> RunRecord:
    if run := find_run(store, iri):
        return run
    raise NotFound(f"There is no run <{iri}>; `kgagent runs` lists them.")


def status_of(store: Store, run: str) -> Status:
    ((status,),) = select(
        store, f"SELECT ?status {{ {in_history('?run trails:status ?status')} }}", run=IRI(run)
    )
    return Status(local_name(status))


def run_of_goal(store: Store, goal: str) -> RunRecord | None:
    found = resources(store, "?s trails:goal ?goal .", goal=IRI(goal))
    return next((_record(store, one) for one in found.values()), None)


def children(store: Store, run: str) -> list[str]:
    pattern = in_history("?child trails:parentRun ?run ; prov:startedAtTime ?time")
    return [
        child for (child,) in select(store, f"SELECT ?child {{ {pattern} }} ORDER BY ?time", run=IRI(run))
    ]


def tree(store: Store, run: str) -> list[str]:
    """A run and all that it delegated to, parents first."""
    return [run, *(below for child in children(store, run) for below in tree(store, child))]


def root_of(store: Store, run: str) -> RunRecord:
    record = read_run(store, run)
    return root_of(store, record.parent) if record.parent else record


def _record(store: Store, found: Resource) -> RunRecord:
    terminated_by = found.get("wasTerminatedBy")
    return RunRecord(
        found.iri,
        _task(store, found) if found.get("toolset") else None,
        Status(local_name(found.get("status"))),
        found.get("prov_wasAssociatedWith"),
        goal=found.get("goal"),
        definition=found.get("goalDigest"),
        session=found.get("session"),
        batch=found.get("batch"),
        parent=found.get("parentRun"),
        started_by=found.get("prov_wasInformedBy"),
        retry_of=found.get("retryOf"),
        fork_of=found.get("forkOf"),
        forked_at=found.get("forkedAt"),
        queued=found.time("queuedAt"),
        started=found.time("prov_startedAtTime"),
        resumed=found.time("resumedAt"),
        ended=found.time("prov_endedAtTime"),
        answer=found.get("answer"),
        cites=tuple(found.all("cites")),
        error=found.get("error"),
        reason=found.get("reason"),
        waits_for=tuple(found.all("waitsFor")),
        terminated_by=terminated_by and local_name(terminated_by),
        wall_time_s=found.get("wallTimeSeconds", 0.0),
        input_tokens=found.get("totalInputTokens", 0),
        output_tokens=found.get("totalOutputTokens", 0),
        cost_usd=found.get("totalCostUsd", None if found.get("totalInputTokens") else 0.0),
    )


def _task(store: Store, found: Resource) -> Task:
    details = json.loads(found.get("details"))
    return Task(
        found.get("goalText"),
        found.get("planner"),
        found.get("agent"),
        details["system_prompt"],
        read_toolset(store, found.get("toolset")),
        Limits(*map(found.get, LIMITS)),
        details["temperature"],
        details["max_output_tokens"],
        tuple(sorted(found.all("about"))),
        details["introduction"],
        tuple(sorted(found.all("sourceGraph"))),
        found.get("targetGraph"),
        found.get("review", False),
        tuple(
            PlanStep(name, tool, input, tuple(after), *rest)
            for name, tool, input, after, *rest in details["plan"]
        ),
        tuple((text, answer) for text, answer in details["earlier"]),
        details["options"],
        tuple(details["unstored"]),
        Window(**details["window"]),
    )
