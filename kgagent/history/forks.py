"""The first commit of a fork."""

from collections.abc import Mapping
from dataclasses import replace

from kgagent.history import runs
from kgagent.history import steps as shape
from kgagent.history.journal import is_shared
from kgagent.history.rdf import describe, now
from kgagent.history.records import Invocation, RunRecord, Step
from kgagent.terms import IRI


def describe_fork(fork: RunRecord, toolset: str, steps: Mapping[str, Step], edited: str | None) -> str:
    """The run, and its own record of the calls that it cannot share: the branch, and unfinished ones.

    `steps` are those of the run that it comes from, and `edited` is the JSON output to put at the branch.
    """
    assert fork.forked_at
    fork.started = now()
    facts = runs.started(fork, toolset, was_queued=False).insert
    for key, step in steps.items():
        is_branch = key == fork.forked_at
        if not isinstance(step, Invocation) or not (
            is_branch or (is_shared(key, fork.forked_at) and not step.ended)
        ):
            continue
        own = Invocation(
            fork.iri, key, step.index, call=step.call, capability=step.capability, plan_step=step.plan_step
        )
        own.needs_approval = step.needs_approval and not (is_branch and edited)
        asker = steps.get(key.rpartition("/")[0])
        facts += shape.describe_request(own, [IRI(asker.iri)] if asker else [])
        if is_branch and edited:
            facts += shape.describe_result(replace(own, ended=fork.started, output=edited))
            facts += describe(own.iri, prov_startedAtTime=fork.started, edited=True)
        elif not is_branch:
            facts += describe(own.iri, prov_startedAtTime=step.started)
    return facts
