"""`ctx`: who is acting, on which graph, and inside which step."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, partial

from kgagent import current
from kgagent.agent import workspace as workspaces
from kgagent.agent.completing import complete
from kgagent.agent.execution import Execution, Position
from kgagent.agent.halts import Cancel
from kgagent.agent.workspace import Workspace
from kgagent.errors import BadInput
from kgagent.history.changes import with_children
from kgagent.history.records import Invocation, Step
from kgagent.history.steps import read_steps
from kgagent.llm import LLMClient
from kgagent.messages import Reply, Request
from kgagent.store.base import Until
from kgagent.terms import principal_iri
from kgagent.tools.writing import WritingView
from kgagent.tools.writing.shapes import writing
from kgagent.tools.writing.view import Call
lazy from kgagent.agent.single import complete_alone


class Context:
    def __init__(self, workspace: Workspace, principal: str | None = None, position: Position | None = None):
        self.workspace, self.position = workspace, position
        self.principal = (
            position.execution.record.principal if position else principal and principal_iri(principal)
        )
        self.is_over = False  # its attempt has returned or timed out

    @classmethod
    def at(cls, position: Position) -> Context:
        return cls(position.execution.workspace, position=position)

    @cached_property
    def kg(self) -> WritingView:
        """The graphs that the run may read and change."""
        view = self.workspace.view(self.position.execution.record if self.position else None)
        if self.position and self.position.inside:
            view.call = Call(self.position.inside, partial(_steps_so_far, self.position.execution))
        first: WritingView = vars(self).setdefault("kg", view)  # a capability's threads may all get here
        return first

    @property
    def llm(self) -> LLMClient:
        """The run's own model."""
        return (self.position and self.position.execution.kit.llm) or self.workspace.models(None)

    @property
    def run(self) -> str | None:
        return self.position.execution.record.iri if self.position else None

    @property
    def invocation(self) -> str | None:
        """This call's IRI. It is the same on every attempt, so it serves as an idempotency key."""
        return self.position.inside.iri if self.position and self.position.inside else None

    @property
    def seconds_left(self) -> float:
        return self.position.execution.budget.seconds_left() if self.position else math.inf

    def live_position(self) -> Position | None:
        if self.is_over:
            raise Cancel("The call that this belongs to is over.")
        return self.position

    def record_completion(self, llm: LLMClient, request: Request) -> Reply:
        if position := self.live_position():
            return complete(position, llm, request).reply
        return complete_alone(self, llm, request)

    def finish(self, step: Invocation) -> None:
        """Record this call's result with what it read and changed."""
        assert self.position
        journal = self.position.execution.journal
        if "kg" not in vars(self):
            return journal.finish(step)
        if step.error is not None or not self.kg.has_changes:
            with self.kg.finishing(step) as nothing:
                return journal.finish(step, nothing)
        with sole_writer(self.workspace), self.kg.finishing(step) as changes:
            return journal.finish(step, changes, Until.APPLIED)


@contextmanager
def sole_writer(workspace: Workspace) -> Iterator[None]:
    """Between a check of the data and its commit, keep out the runs, reviews and undos of every process."""
    with writing(workspace.knowledge).lock, workspace.claims.holding("urn:kgagent:writing", math.inf):
        yield


def _steps_so_far(execution: Execution) -> list[Step]:
    """The run's steps, after those of the other runs that work on the same goal."""
    store, others = execution.workspace.store, []
    if execution.record.parent or execution.children:
        others = with_children(store, execution.lineage[-1:])
    steps = [
        step for run in others if run != execution.record.iri for step in read_steps(store, run).values()
    ]
    return [*steps, *execution.journal.steps.copy().values()]


def context(ctx: object = None) -> Context:
    """The given `ctx`, else that of the running planner or capability, else one on the innermost store."""
    found = ctx or current.running.get() or Context(workspaces.innermost())
    if not isinstance(found, Context):
        raise BadInput(
            f"ctx must come from kg.context() or a capability's own, not be a {type(ctx).__name__}."
        )
    return found
