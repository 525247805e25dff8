"""Taking old runs, or one principal's, out of the history, while other runs go on."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from itertools import takewhile

from kgagent.agent.claims import Claims
from kgagent.errors import BadInput
from kgagent.history import needs, periods, pruning, runs
from kgagent.history.rdf import Resource, resource
from kgagent.store.base import Commit, Store, Until
from kgagent.store.folder import FolderStore
from kgagent.terms import principal_iri


@dataclass
class Pruned:
    runs: int = 0  # with sub-agents' runs
    messages: int = 0  # of sessions
    kept: Counter[str] = field(default_factory=Counter)  # runs, by words that follow "kept 2 runs"


def prune(
    store: Store,
    *,
    before: datetime | None = None,
    principal: str | None = None,
    dry_run: bool = False,
    claims: Claims | None = None,
) -> Pruned:
    """Remove the runs that ended `before`, or are `principal`'s; with both, those that are both.

    A data folder has its own `claims`. For any other store on which runs go on, pass its workspace's.
    """
    if principal == "" or (before is None and principal is None):
        raise BadInput("Say what to prune: give an age, a principal or both.")
    scope = pruning.Scope(
        before and before.astimezone(), None if principal is None else principal_iri(principal)
    )
    claims = claims or Claims(store.path if isinstance(store, FolderStore) else None)
    job = _Job(store, scope, claims, dry_run)
    for run in pruning.ended_runs(store, scope):
        job.prune_run(run)
    for session in pruning.sessions(store, scope):
        job.prune_session(session)
    job.apply(periods.remove_empty(store))
    job.apply([Commit()], Until.SYNCED)
    return job.done


class _Job:
    def __init__(self, store: Store, scope: pruning.Scope, claims: Claims, dry_run: bool) -> None:
        self._store, self._scope, self._claims, self._dry_run = store, scope, claims, dry_run
        self.done = Pruned()

    def apply(self, commits: Iterable[Commit], until: Until = Until.SENT) -> None:
        for commit in () if self._dry_run else commits:
            self._store.commit(commit, until)

    def prune_run(self, iri: str) -> None:
        store, tree = self._store, runs.tree(self._store, iri)
        root = resource(store, iri)
        if reason := needs.why_kept(store, root, tree):
            self.done.kept[reason] += len(tree)
        elif self._dry_run or self._remove(root, tree):
            self.done.runs += 0 if pruning.is_stub(root) else len(tree)
        else:
            self.done.kept["in use by another thread or process"] += len(tree)

    def _remove(self, root: Resource, tree: list[str]) -> bool:
        """A run that stopped can be resumed, so it must be ours, and as it was when it was judged."""
        with self._claims.holding(root.iri) as is_ours:
            if not (is_ours and resource(self._store, root.iri).values == root.values):
                return False
            keep_spending = needs.counts_against_a_cap(self._store, root)
            for run in reversed(tree):
                self.apply(pruning.remove_run(self._store, run, keep_spending=keep_spending))
            self.apply([Commit()], Until.APPLIED)  # before another process can have the claim
            return True

    def prune_session(self, iri: str) -> None:
        """A prompt is rebuilt from all of the messages before it, so they can only go from the end."""
        store, scope = self._store, self._scope
        with self._claims.holding(iri) as is_ours:
            if not (is_ours and all(map(self._is_gone, pruning.readers(store, iri)))):
                return
            owner, entries = resource(store, iri).get("prov_wasAttributedTo"), pruning.entries(store, iri)
            going = list(
                takewhile(lambda one: scope.covers(one.time, owner) and self._is_gone(one.run), entries)
            )
            self.done.messages += len(going)
            metadata = not scope.before or (bool(entries) and going == entries)
            self.apply(pruning.remove_entries(store, iri, going, metadata=metadata))
            self.apply([Commit()], Until.APPLIED)

    def _is_gone(self, run: str | None) -> bool:
        """Whether the run has been pruned, or in a dry run would be."""
        if run is None:
            return True
        if not self._dry_run:
            return pruning.is_stub(resource(self._store, run))
        root = resource(self._store, runs.root_of(self._store, run).iri)
        return pruning.is_stub(root) or (
            self._scope.covers(root.time("prov_endedAtTime"), root.get("prov_wasAssociatedWith"))
            and not needs.why_kept(self._store, root, runs.tree(self._store, root.iri))
        )
