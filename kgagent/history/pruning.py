"""The commits that take runs and sessions' messages out of the history.

A run first becomes a stub, which has no text and no task and so cannot go on. Then its steps go, and last the
stub itself, unless it is a goal's or something points to it. Each state on the way can be read.
"""

import json
import tempfile
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import batched

from kgagent.history import changes
from kgagent.history.journal import is_shared
from kgagent.history.needs import OPEN, fork_points
from kgagent.history.rdf import Resource, compact_json, describe, in_history, resource, select, term, unset
from kgagent.store.base import Commit, Query, Store, View
from kgagent.terms import IRI, to_term

PRUNED = "[pruned]"  # a stub's trails:reason, and what stands for a text that must have a value
SUBJECTS_PER_COMMIT = 500
_PATIENCE_S = 3600  # for the one scan of a large history

_STUB = frozenset(
    term(name)
    for name in (
        *("a", "status", "prov_wasAssociatedWith", "goal", "session", "batch", "parentRun"),
        "wasTerminatedBy",
        *("retryOf", "retryRequest", "forkOf", "forkedAt", "day", "listedIn", "queuedAt", "wallTimeSeconds"),
        *("prov_startedAtTime", "prov_endedAtTime", "totalInputTokens", "totalOutputTokens", "totalCostUsd"),
    )
)
_NO_PROMPT: dict[str, object] = {"base": None, "parts": [], "toolset": None, "native": "", "calls": []}


@dataclass(frozen=True)
class Scope:
    """None leaves that side open."""

    before: datetime | None
    principal: str | None

    def covers(self, time: datetime | None, principal: str) -> bool:
        is_old = time is not None and (self.before is None or time < self.before)
        return is_old and self.principal in (None, principal)


@dataclass(frozen=True)
class Entry:
    iri: str
    time: datetime
    run: str | None


def is_stub(run: Resource) -> bool:
    return PRUNED in run.all("reason")


def ended_runs(store: Store, scope: Scope) -> Iterator[str]:
    """The top runs in scope that have anything left to lose. A fork comes before the run that it is from."""
    pattern = (
        f"?s a trails:Run ; prov:wasAssociatedWith {_who(scope)} ; prov:endedAtTime ?end "
        + (f"FILTER(?end < {to_term(scope.before)}) " if scope.before else "")
        + "FILTER NOT EXISTS { ?s trails:parentRun ?parent } "
        f"FILTER(!EXISTS {{ ?s trails:reason '{PRUNED}' }} || !EXISTS {{ ?s trails:queuedAt ?queued }} "
        "|| EXISTS { ?step trails:run ?s } || EXISTS { ?child trails:parentRun ?s })"
    )
    forks = f"?s trails:forkOf ?source ; prov:startedAtTime ?start . {pattern}"
    yield from _scan(store, forks, "ORDER BY DESC(?start)")
    yield from _scan(store, f"{pattern} FILTER NOT EXISTS {{ ?s trails:forkOf ?source }}")


def sessions(store: Store, scope: Scope) -> Iterator[str]:
    """Those in scope that have a message or metadata."""
    yield from _scan(
        store,
        f"?s a trails:Session ; prov:wasAttributedTo {_who(scope)} ; trails:details ?metadata "
        "FILTER(?metadata != '{}' || EXISTS { ?message trails:inSession ?s })",
    )


def remove_run(store: Store, iri: str, *, keep_spending: bool) -> Iterator[Commit]:
    """One run's own records. With `keep_spending`, its completions stay, with their figures and no text."""
    run, points = resource(store, iri), fork_points(store, iri)
    pattern = in_history("?step trails:run ?run ; trails:index ?n OPTIONAL { ?step trails:model ?model }")
    is_completion = dict(
        select(store, f"SELECT ?step (BOUND(?model) AS ?is) {{ {pattern} }} ORDER BY ?n", run=run.iri)
    )
    shared = {s for s in is_completion if any(is_shared(s.removeprefix(f"{iri}/"), key) for key in points)}
    yield _stub(store, run, points, [step for step in shared if is_completion[step]])
    yield from _remove_statements(store, iri)
    yield from erase(_attachments(store, run.iri, {*shared, iri} if shared else ()))
    gone = []
    for step in (step for step in is_completion if step not in shared):
        if is_completion[step] and keep_spending:
            yield _without_text(resource(store, step))
        elif not is_completion[step] and step.removeprefix(f"{iri}/") in points:
            # A fork takes this call anew, but the shared completion that requested it is read from it.
            yield Commit(unset=unset(step, "output", "error", "prov_endedAtTime", "prov_used", "planStep"))
        else:
            gone.append(step)
    yield from erase(gone)
    if not run.get("queuedAt"):  # a goal that had no run would start again
        yield Commit(sweep=(iri,))


def entries(store: Store, session: str) -> list[Entry]:
    """A session's messages, newest first, without their texts."""
    pattern = in_history(
        "?s trails:inSession ?session ; trails:position ?n ; prov:generatedAtTime ?time "
        "OPTIONAL { ?s trails:inRun ?run }"
    )
    rows = select(store, f"SELECT ?s ?time ?run {{ {pattern} }} ORDER BY DESC(?n)", session=IRI(session))
    return [Entry(iri, datetime.fromisoformat(time), run) for iri, time, run in rows]


def readers(store: Store, session: str) -> list[str]:
    """The runs that may need messages that are not their own: forks, and the unfinished."""
    pattern = in_history(
        "?run trails:session ?session ; trails:status ?status "
        f"FILTER(?status IN {OPEN} || EXISTS {{ ?run trails:forkOf ?source }})"
    )
    return [run for (run,) in select(store, f"SELECT ?run {{ {pattern} }}", session=IRI(session))]


def remove_entries(store: Store, session: str, some: Sequence[Entry], *, metadata: bool) -> Iterator[Commit]:
    """The session itself stays, so that it keeps its owner."""
    yield from erase([entry.iri for entry in some])
    if metadata:
        yield Commit(describe(session, details="{}"), unset(session, "details"))
    for run in dict.fromkeys(entry.run for entry in some if entry.run):
        while run and not (stub := resource(store, run)).get("queuedAt"):
            yield Commit(sweep=(run,))
            run = stub.get("parentRun")


def erase(subjects: Sequence[str]) -> Iterator[Commit]:
    return (Commit(erase=some) for some in batched(subjects, SUBJECTS_PER_COMMIT))


def _stub(store: Store, run: Resource, points: Collection[str], shared_completions: Sequence[str]) -> Commit:
    prompts = (json.loads(resource(store, step).get("details"))["parts"] for step in shared_completions)
    needed = {part for parts in prompts for part in parts if isinstance(part, str)}
    notes = [note for note in run.all("note") if any(is_shared(json.loads(note)[0], key) for key in points)]
    facts = describe(
        run.iri,
        reason=PRUNED,
        message=[message for message in run.all("message") if message in needed],
        note=notes,
        **{name: PRUNED for name in ("answer", "error") if run.all(name)},
    )
    stale = tuple((run.iri, predicate) for predicate in run.values if predicate not in _STUB)
    return Commit(facts, stale, sweep=tuple(run.all("message")))


def _without_text(completion: Resource) -> Commit:
    details = compact_json(json.loads(completion.get("details")) | _NO_PROMPT)
    stale = unset(completion.iri, "text", "error", "details", "prov_wasInformedBy")
    return Commit(describe(completion.iri, text=PRUNED, details=details), stale)


def _remove_statements(store: Store, run: str) -> Iterator[Commit]:
    """The statements of other runs about the same quads close ranks."""
    for some in batched(changes.of_runs(store, [run]), SUBJECTS_PER_COMMIT):
        places = {
            one.iri: position
            for chain in changes.chains(store, {one.quad for one in some}).values()
            for position, one in enumerate((one for one in chain if one.run != run), 1)
        }
        yield Commit(
            "".join(describe(iri, position=position) for iri, position in places.items()),
            tuple(pair for iri in places for pair in unset(iri, "position")),
            erase=tuple(one.iri for one in some),
        )
    if undos := changes.follow(store, "?to trails:undoes ?from", [run]):
        yield Commit(sweep=tuple(undo for _, undo in undos))


def _attachments(store: Store, run: IRI, staying: Collection[str]) -> list[str]:
    """Its plans, critiques and decisions, but for those of what is `staying`."""
    pattern = in_history(
        "?s trails:inRun ?run FILTER NOT EXISTS { ?s trails:inSession ?session } "
        "OPTIONAL { ?s prov:wasGeneratedBy|trails:decides ?of } OPTIONAL { ?s trails:step ?part }"
    )
    rows = select(store, f"SELECT ?of ?part ?s {{ {pattern} }}", run=run)
    return list(dict.fromkeys(iri for of, *iris in rows if of not in staying for iri in iris if iri))


def _who(scope: Scope) -> str:
    return str(to_term(IRI(scope.principal))) if scope.principal else "?anyone"


def _scan(store: Store, pattern: str, order: str = "") -> Iterator[str]:
    """Each `?s`, by way of a file: there may be millions, and an open answer would not outlast a restart."""
    text = f"SELECT ?s {{ {in_history(pattern)} }} {order}"
    with tempfile.TemporaryFile() as file:
        file.writelines(store.query(Query(text, View.OWN, timeout_s=_PATIENCE_S)).chunks)
        file.seek(0)
        next(file)  # the header
        yield from (IRI(line.decode().strip()[1:-1]) for line in file)
