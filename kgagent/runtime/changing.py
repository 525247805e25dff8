"""The methods of `KnowledgeGraph` that deal with what runs changed or proposed."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from typing import Any

from kgagent.agent.launch import iris
from kgagent.agent.result import PlanResult
from kgagent.agent.workspace import Workspace
from kgagent.errors import BadInput, NotFound
from kgagent.history import changes
from kgagent.history.listing import status_named, step_iri
from kgagent.history.rdf import local_name
from kgagent.history.records import RunRecord
from kgagent.history.runs import find_run
from kgagent.runtime import export
from kgagent.runtime.audit import Contact, audit
from kgagent.runtime.reviews import Reviewed, Reviews
from kgagent.runtime.undo import Undone, undo
from kgagent.runtime.why import Why, why
from kgagent.terms import principal_iri

Name = str | PlanResult | RunRecord
Names = Name | Iterable[Name]


class Changing(ABC):
    workspace: Workspace
    reviews: Reviews

    @abstractmethod
    def run(self, name: str) -> RunRecord: ...

    def why(self, subject: Any, predicate: Any, value: Any) -> Why:
        """What runs did to a triple, and on whose behalf. Print it, or read its `origins`."""
        return why(self.workspace.view(), subject, predicate, value)

    def audit(self, resource: str, since: datetime | timedelta | None = None) -> list[Contact]:
        """Each run that read or changed a resource, newest first. The data's prefixes are known."""
        return audit(self.workspace.store, self.workspace.view().expand(resource), since)

    def undo(
        self,
        runs: Names = (),
        *,
        batch: str | None = None,
        status: str | None = None,
        dry_run: bool = False,
        principal: str | None = None,
    ) -> Undone:
        """Take back what the runs, or a batch's, and their children changed. `status` narrows them."""
        chosen = self._runs(_listed(runs), batch)
        if status:
            wanted = status_named(status)
            found = changes.follow(self.workspace.store, "?from trails:status ?to", chosen)
            chosen = [run for run, has in found if local_name(has) == wanted]
        return undo(self.workspace, chosen, principal_iri(principal), dry_run=dry_run)

    def accept(
        self,
        names: Names = (),
        *,
        batch: str | None = None,
        dry_run: bool = False,
        principal: str | None = None,
    ) -> Reviewed:
        """Apply open proposals, named singly or by call, run or batch, if they still fit the graph."""
        return self.reviews.accept(self._proposals(names, batch), principal_iri(principal), dry_run=dry_run)

    def reject(
        self,
        names: Names = (),
        *,
        batch: str | None = None,
        reason: str | None = None,
        dry_run: bool = False,
        principal: str | None = None,
    ) -> Reviewed:
        """Turn down open proposals, named as for `accept`."""
        chosen = self._proposals(names, batch)
        return self.reviews.reject(chosen, principal_iri(principal), reason, dry_run=dry_run)

    def export(
        self,
        runs: Names | None = None,
        *,
        batch: str | None = None,
        format: str = "trig",
        history: bool = False,
    ) -> str:
        """The runs' output with its provenance or, with no runs, the whole dataset."""
        return b"".join(self.export_chunks(runs, batch, format, history)).decode()

    def export_chunks(
        self, runs: Names | None, batch: str | None, format: str, history: bool
    ) -> Iterator[bytes]:
        if runs is None and batch is None:
            return export.dataset(self.workspace.store, format, history=history)
        if history:
            raise BadInput("An export of runs always has their provenance; leave out the history option.")
        return export.of_runs(self.workspace.store, self._runs(_listed(runs or ()), batch), format)

    def _runs(self, names: list[str], batch: str | None) -> list[str]:
        if not (names or batch):
            raise BadInput("Name a run or a batch.")
        of_batch = changes.runs_of_batch(self.workspace.store, iris(batch)[0]) if batch else []
        if batch and not of_batch:
            raise NotFound(f"No run is in the batch {batch}; check its IRI.")
        return [*(iri for name in names for iri in self._named(name)), *of_batch]

    def _named(self, name: str) -> Iterator[str]:
        """A goal stands for all of its runs, with those that were retried."""
        run = self.run(name)
        is_goal = run.goal == name.strip("<> ")
        yield run.iri
        while is_goal and run.retry_of and (earlier := find_run(self.workspace.store, run.retry_of)):
            yield (run := earlier).iri

    def _proposals(self, names: Names, batch: str | None) -> list[str]:
        store, given = self.workspace.store, _listed(names)
        parts = {iri for name in given if (iri := step_iri(name))}  # calls, and single proposals
        whole = [name for name in given if not step_iri(name)]
        runs = changes.with_children(store, self._runs(whole, batch) if whole or batch or not parts else [])
        found = changes.of_runs(store, {*runs, *iris([part.partition("/")[0] for part in parts])})
        if unknown := parts - {iri for one in found if one.review_status for iri in (one.iri, one.call)}:
            raise NotFound(
                f"<{min(unknown)}> is no proposal and made none; `kgagent query proposals` lists them."
            )
        chosen = set(runs)
        return [one.iri for one in found if one.run in chosen or one.iri in parts or one.call in parts]


def _listed(names: Names) -> list[str]:
    return [
        one if isinstance(one, str) else one.iri for one in ([names] if isinstance(names, Name) else names)
    ]
