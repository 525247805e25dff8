"""Storing spans that arrive in any order, in any number of requests, any number of times."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from kgagent.agent import events
from kgagent.agent.workspace import Workspace
from kgagent.errors import StoreUnavailable
from kgagent.history import received, traced
from kgagent.history.received import Receipt, Span
from kgagent.history.runs import run_iri
from kgagent.history.texts import describe_message, message_iri
from kgagent.messages import Message
from kgagent.store.base import Commit, Until
from kgagent.tracing.layout import PlacedRun, PlacedStep, lay_out

MAX_SPANS_PER_TRACE = 10_000
TURN_WAIT_S = 20

Record = PlacedRun | PlacedStep | Receipt


@dataclass
class Batch:
    """The spans of one request, with what their prompts refer to."""

    traces: dict[str, list[Span]] = field(default_factory=lambda: defaultdict(list))  # by trace id
    messages: dict[str, Message] = field(default_factory=dict)  # by IRI
    toolsets: dict[str, str] = field(default_factory=dict)  # N-Triples by IRI
    rejected: int = 0
    why: str = ""
    _iris: dict[Message, str] = field(default_factory=dict)

    def name(self, message: Message) -> str:
        """Keeps a message, and gives its IRI. Each prompt of a loop repeats those of the one before."""
        if not (iri := self._iris.get(message)):
            iri = self._iris[message] = message_iri(message)
            self.messages[iri] = message
        return iri

    def reject(self, count: int, why: str) -> None:
        self.rejected, self.why = self.rejected + count, self.why or why


def run_of_trace(principal: str, trace_id: str) -> str:
    """The principal is part of the name, so nobody can reach another's trace, or a native run."""
    return run_iri("trace", principal, trace_id)


def ingest(workspace: Workspace, principal: str, batch: Batch) -> None:
    """Returns once the spans are on disk. Those that could not be taken are counted in `batch`."""
    store = workspace.store
    arrived = {run_of_trace(principal, trace): spans for trace, spans in batch.traces.items()}
    with workspace.claims.holding(f"urn:kgagent:ingesting:{principal}", TURN_WAIT_S) as is_ours:
        if not is_ours:
            raise StoreUnavailable("Too many spans are waiting to be stored; try again shortly.")
        stored, pruned = received.read_spans(store, arrived), received.pruned(store, arrived)
        workspace.catalogue.toolset(())  # stores the empty list of tools, which each traced run names
        commits: list[Commit] = []
        changed: list[PlacedRun] = []
        for top, spans in arrived.items():
            merged = _merged(stored[top], spans)
            if top in pruned:
                batch.reject(len(spans), "The trace has been pruned, so it takes no more spans.")
            elif len(merged) > MAX_SPANS_PER_TRACE:
                batch.reject(
                    len(spans), f"A trace may have {MAX_SPANS_PER_TRACE:,} spans; start more traces."
                )
            elif merged != stored[top]:
                old, new = (_records(top, principal, some.values()) for some in (stored[top], merged))
                commits.append(_joined([_difference(old, new), _texts(batch, stored[top], merged)]))
                changed += [
                    one for iri, one in new.items() if isinstance(one, PlacedRun) and one != old.get(iri)
                ]
                for name in {one.tool for one in new.values() if isinstance(one, PlacedStep) and one.tool}:
                    workspace.catalogue.ensure(*traced.tool_version(name))
        # New traces go apart, since a commit that only inserts is much the quicker kind.
        for only_inserts in (True, False):
            if some := [commit for commit in commits if commit.only_inserts == only_inserts]:
                store.commit(_joined(some))
    store.commit(Commit(), Until.SYNCED)  # also for a repeat, whose first coming may not be on disk yet
    for run in changed:
        if workspace.events.audience((run.iri,)):
            workspace.events.publish((run.iri,), events.of_outcome(run.record()))


def _merged(stored: dict[str, Span], spans: Iterable[Span]) -> dict[str, Span]:
    """Of two versions of a span, the one that ends later stays, as when a resumed run is exported again."""
    merged = dict(stored)
    for span in spans:
        other = merged.setdefault(span.id, span)
        if other != span and (span.end, repr(span)) > (other.end, repr(other)):
            merged[span.id] = span
    return merged


def _records(top: str, principal: str, spans: Iterable[Span]) -> dict[str, Record]:
    spans = list(spans)
    runs = lay_out(top, principal, spans)
    records: list[Record] = [*runs, *(step for run in runs for step in run.steps)]
    return {one.iri: one for one in (*records, *received.receipts(top, spans))}


def _difference(old: dict[str, Record], new: dict[str, Record]) -> Commit:
    added = "".join(one.describe() for iri, one in new.items() if iri not in old)
    amended = (
        received.amendment(iri, old[iri].describe(), one.describe())
        for iri, one in new.items()
        if iri in old and old[iri] != one
    )
    return _joined([Commit(added, erase=tuple(old.keys() - new.keys())), *amended])


def _texts(batch: Batch, old: dict[str, Span], new: dict[str, Span]) -> Commit:
    """The messages and tool lists that the trace has come to use, or no longer uses."""
    before, after = _used(old.values()), _used(new.values())
    facts = (batch.toolsets.get(iri) or describe_message(iri, batch.messages[iri]) for iri in after - before)
    unused = tuple(iri for iri in before - after if iri.startswith("urn:kgagent:message:"))
    return Commit("".join(facts), sweep=unused)


def _used(spans: Iterable[Span]) -> set[str]:
    prompts = (span.prompt for span in spans if span.prompt)
    return {iri for prompt in prompts for iri in (*prompt.parts, prompt.toolset) if iri}


def _joined(commits: list[Commit]) -> Commit:
    return Commit(
        "".join(commit.insert for commit in commits),
        tuple(pair for commit in commits for pair in commit.unset),
        erase=tuple(iri for commit in commits for iri in commit.erase),
        sweep=tuple(iri for commit in commits for iri in commit.sweep),
    )
