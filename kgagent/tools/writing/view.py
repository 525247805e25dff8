"""`ctx.kg` with its changes, which wait until the call has returned and then commit with its result."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyoxigraph as ox

from kgagent.capability import output
from kgagent.errors import BadInput, KGAgentError, Refused, StoreUnavailable
from kgagent.history import changes as record
from kgagent.history.changes import Statement
from kgagent.history.proposals import PROPOSED
from kgagent.history.records import Completion, Invocation, RunRecord, Step
from kgagent.history.runs import root_of
from kgagent.store.base import Commit, GraphName
from kgagent.terms import from_term
from kgagent.tools.knowledge import Knowledge
from kgagent.tools.view import GraphView, graph_name
from kgagent.tools.writing import inputs
from kgagent.tools.writing.data import Draft, Pattern, Stored
from kgagent.tools.writing.evidence import Evidence
from kgagent.tools.writing.guard import check_allowed
from kgagent.tools.writing.shapes import Shapes, writing

MAX_VIOLATIONS = 10


@dataclass(frozen=True)
class Call:
    step: Invocation
    steps: Callable[[], list[Step]]  # so far, with those of the runs that delegated or were delegated to


class WritingView(GraphView):
    def __init__(self, knowledge: Knowledge, run: RunRecord | None = None) -> None:
        super().__init__(knowledge, run)
        self.call: Call | None = None
        self.report: dict[str, Any] | None = None  # if set, it is the call's result, with the counts added
        self._changes: dict[ox.Quad, bool] = {}

    def add(self, *triples: Any) -> None:
        """Add to the target graph: three terms, a triple, triples, an rdflib graph or Turtle text."""
        found = inputs.all_as_stored(self.as_written(*triples))
        if any(None in triple for triple in found):
            raise BadInput("A triple to add cannot have None in it.")
        self._stage([ox.Quad(*triple, self.target) for triple in found], True)

    def remove(self, *triples: Any) -> None:
        """Remove from the target graph. Takes what `add` takes, with None for any term."""
        found = inputs.all_as_stored(self.as_written(*triples))
        assert self.call
        if self.knowledge.options.approve_removals and not (self.is_review or self.call.step.decision):
            raise Refused(
                f"Removing triples needs approval; declare {self.call.step.call.name} with approval=True, "
                "or turn off the approve_removals setting."
            )
        quads = [ox.Quad(*triple, self.target) for triple in found if None not in triple]
        if patterns := [triple for triple in found if None in triple]:
            matches = (quad for pattern in patterns for quad in self._staged.match(*pattern))
            quads += [quad for quad in matches if quad.graph_name == self.target]
        self._stage(quads, False)

    @property
    def target(self) -> GraphName:
        if not (self.run and self.run.task and self.run.task.target_graph):
            raise Refused("Nothing can be written without a target graph; give the goal or the call one.")
        if not self.call:
            raise Refused("The graph can be changed only inside a capability, whose call records the change.")
        return graph_name(self.run.task.target_graph)

    @property
    def is_review(self) -> bool:
        return bool(self.run and self.run.task and self.run.task.review)

    @property
    def has_changes(self) -> bool:
        return bool(self._changes)

    def as_written(self, *given: Any) -> list[Pattern]:
        self.target  # noqa: B018 (without one, that is the fault to report)
        if len(given) == 1 and isinstance(given[0], str):
            prefixes = {"new": self.knowledge.options.base_iri, **inputs.STANDARD_PREFIXES, **self.prefixes}
            return inputs.parse_turtle(given[0], prefixes, self._staged)
        return inputs.from_python(given)

    def data(self) -> Draft:
        """The graphs as they are now or, under review, as they would be with the proposals so far."""
        proposed = {}
        if self.run and self.is_review:
            root = root_of(self._store, self.run.parent).iri if self.run.parent else self.run.iri
            earlier = record.of_runs(self._store, record.with_children(self._store, [root]))
            proposed = {one.quad: one.adds for one in earlier if one.review_status == PROPOSED}
        return Draft(Stored(self._store, self.graphs), proposed)

    def shapes(self) -> Shapes:
        return writing(self.knowledge).shapes()

    def evidence(self) -> Evidence:
        return Evidence(self._steps, self.compact)

    @contextmanager
    def finishing(self, step: Invocation) -> Iterator[Commit | None]:
        """Gives the changes to commit with the call's result. Until then, the caller keeps writers out."""
        commit = None
        if self._changes and step.error is None:
            try:
                commit = self._checked(step)
            except StoreUnavailable:
                raise
            except KGAgentError as refusal:
                step.output, step.error, step.raised = None, output.to_error(refusal), refusal
        self._record_use(step)
        yield commit

    @cached_property
    def _steps(self) -> list[Step]:
        return self.call.steps() if self.call else []

    @cached_property
    def _staged(self) -> Draft:
        """For reading during the call. The checks at its end read afresh."""
        return Draft(self.data(), self._changes)

    def _stage(self, quads: Sequence[ox.Quad], adds: bool) -> None:
        inputs.check_count(len(self._changes) + len(set(quads).difference(self._changes)))
        self._changes |= dict.fromkeys(quads, adds)
        if "_staged" in vars(self):
            self._staged.apply(dict.fromkeys(quads, adds))

    def _checked(self, step: Invocation) -> Commit:
        data, shapes = self.data(), self.shapes()
        check_allowed(self._store, self._changes, shapes)
        shapes.read_ahead(data.stored, self._changes)
        present = set(filter(data.holds, self._changes))
        changes = {quad: adds for quad, adds in self._changes.items() if adds or quad in present}
        if broken := shapes.violations(data, changes, self.compact):
            raise Refused(f"Nothing was changed, as it would break the graph's shapes: {listed(broken)}.")
        self.touch(map(from_term, inputs.nodes_of(changes)), keep=True)
        statements = self._statements(step, changes)
        if self.is_review:
            _propose(statements, data)
            effect, counts = Commit(), {"proposed": len(statements)}
        else:
            effect = record.take_effect(self._store, statements, present)
            counts = {"added": len(effect.add), "removed": len(effect.remove)}
            counts["already_there"] = len(changes) - sum(counts.values())
        if self.report is not None:
            named = {name: count for name, count in counts.items() if count} or {"removed": 0}
            step.output = output.to_json(named | self.report)
        return record.combined(
            [Commit("".join(map(record.describe_statement, statements))), effect], step.iri
        )

    def _statements(self, step: Invocation, changes: dict[ox.Quad, bool]) -> list[Statement]:
        evidence = self.evidence()
        asked = [one for one in self._steps if isinstance(one, Completion) and not one.is_nested]
        completion = asked[-1].iri if asked else None
        return [
            Statement(
                record.statement_iri(step.iri, step.index, number),
                quad,
                adds,
                step.iri,
                step.run,
                completion=completion,
                found_in=evidence.sources(quad.object, step),
            )
            for number, (quad, adds) in enumerate(changes.items())
        ]


def shown(view: GraphView, triple: Iterable[Any]) -> str:
    """As Turtle, with the data's prefixes."""

    def term(one: Any) -> str:
        if isinstance(one, ox.Literal) and str(one).endswith(">"):
            return f"{ox.Literal(one.value)}^^{term(one.datatype)}"
        return view.compact(one.value) if isinstance(one, ox.NamedNode) else str(one)

    return " ".join(map(term, triple))


def listed(faults: Sequence[str]) -> str:
    more = [f"and {len(faults) - MAX_VIOLATIONS} more"] if len(faults) > MAX_VIOLATIONS else []
    return "; ".join([*faults[:MAX_VIOLATIONS], *more])


def _propose(statements: Sequence[Statement], data: Draft) -> None:
    """A proposal requires what exists now, and any resource that it links to and its own call creates."""
    additions = [one for one in statements if one.adds]
    existing = data.occurring(inputs.nodes_of({one.quad: True for one in additions}))
    linkable = existing | {one.quad.subject for one in additions}
    for one in statements:
        one.review_status = PROPOSED
    for one in additions:
        needed = ({one.quad.subject} & existing) | ({one.quad.object} & linkable)
        one.requires = [from_term(node) for node in needed]
