"""Which of the resources that a run saw its answer rests on."""

from collections.abc import Iterable

from kgagent.history.records import Invocation, RunRecord, Step
from kgagent.tools.view import GraphView


def cited(view: GraphView, run: RunRecord, steps: Iterable[Step]) -> tuple[str, ...]:
    seen = {iri: None for step in steps if isinstance(step, Invocation) for iri in step.used}
    return tuple(iri for iri in seen if iri in (run.answer or ""))
