"""The stored shape of runs that other code drove: that of native runs, with a few terms more."""

from collections.abc import Sequence
from enum import StrEnum
from functools import lru_cache

from kgagent.errors import Refused
from kgagent.history import runs, steps
from kgagent.history.catalogue import capability_version
from kgagent.history.rdf import describe, in_history, select, term, unset
from kgagent.history.records import Invocation, RunRecord
from kgagent.history.texts import toolset
from kgagent.messages import Tool
from kgagent.store.base import Commit, Store
from kgagent.terms import IRI

TRACED = "traced"  # stands where a planner's name does

_NO_TOOLS, _ = toolset(())


class Kind(StrEnum):
    AGENT = "agent"
    LLM = "llm"
    TOOL = "tool"
    PLAIN = "plain"


def require_native(run: RunRecord) -> None:
    if run.task and run.task.planner == TRACED:
        raise Refused(
            f"The run <{run.iri}> is a trace of code that kgagent did not drive, so there is no planner to "
            "resume, fork or replay; run that code again."
        )


@lru_cache(maxsize=1024)
def tool_version(name: str) -> tuple[str, str]:
    """The IRI and the N-Triples of a tool of which only the name is known."""
    tool = Tool(name, "A tool of traced code, which kgagent cannot call.", {})
    return capability_version(tool, idempotent=False, approval=False, code=TRACED)


def describe_run(run: RunRecord, attributes: str | None) -> str:
    """All that is known of a run. Its day is that of its start, whenever it is stored."""
    assert run.started
    day = f"<{run.iri}> <{term('day')}>"
    lines = runs.started(run, _NO_TOOLS, was_queued=False).insert.split("\n")
    facts = "\n".join(line for line in lines if not line.startswith(day))
    facts += describe(run.iri, day=run.started.date(), attributes=attributes)
    return facts + (runs.outcome(run).insert if run.ended else "")


def describe_begun(step: Invocation, informed_by: Sequence[IRI]) -> str:
    """A step with no capability is a plain span, which must not count among the tool calls."""
    facts = steps.describe_request(step, list(informed_by))
    if not step.capability:
        facts = facts.replace(f"<{term('Invocation')}>", f"<{term('Span')}>", 1)
    return facts + describe(step.iri, prov_startedAtTime=step.started)


def as_plain(step: Invocation) -> Commit:
    """Makes a plain span of a step that a journal has stored as a call."""
    return Commit(describe(step.iri, a=(term("Span"), term("prov_Activity"))), unset(step.iri, "a"))


def plain_steps(store: Store, run: str) -> set[str]:
    pattern = in_history("?step trails:run ?run ; a trails:Span")
    return {step for (step,) in select(store, f"SELECT ?step {{ {pattern} }}", run=IRI(run))}
