"""The stored shape of a review: where each proposal stands, and who decided it."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any

import pyoxigraph as ox

from kgagent.history.changes import follow, select_each, with_children
from kgagent.history.goals import read_each, yes_or_no
from kgagent.history.rdf import describe, in_data, in_history, now, select, term, unset
from kgagent.store.base import Commit, Store
from kgagent.terms import IRI, from_term

#: A person's yes makes a proposal Approved; applying it then makes it Accepted or Refused.
PROPOSED, APPROVED, ACCEPTED = "Proposed", "Approved", "Accepted"
REJECTED, REFUSED, WITHDRAWN = "Rejected", "Refused", "Withdrawn"

#: Those that a person can still decide.
OPEN = (PROPOSED, REFUSED)


def moved(proposals: Iterable[str], status: str, reason: str | None = None) -> Commit:
    return _set(proposals, reviewStatus=term(status), reason=reason)


def decided(proposals: Iterable[str], principal: str) -> Commit:
    return _set(proposals, decidedBy=IRI(principal), decidedAt=now())


def _set(proposals: Iterable[str], **properties: Any) -> Commit:
    iris = list(proposals)
    return Commit(
        "".join(describe(iri, **properties) for iri in iris),
        tuple(pair for iri in iris for pair in unset(iri, *properties)),
    )


def with_status(store: Store, status: str) -> list[str]:
    pattern = in_history("?proposal trails:reviewStatus ?status")
    return [iri for (iri,) in select(store, f"SELECT ?proposal {{ {pattern} }}", status=term(status))]


def answers(store: Store, named: Collection[str] | None) -> dict[str, bool]:
    """What users' `trails:approved` triples say of the open proposals `named`, or of all. Any no wins.

    A refused proposal still has the yes that it was refused after, which counts again only if it is named.
    An answer to a run is one to each of its proposals, and its children's.
    """
    said = in_data("?proposal trails:approved ?yes")
    pattern = f"{in_history('?proposal trails:reviewStatus ?status')} LATERAL {{ {said} }}"
    statuses = [ox.NamedNode(term(status)) for status in OPEN]
    if named is None:
        names, rows = "?status", [[status] for status in statuses]
    else:
        names, rows = "?status ?proposal", [[one, ox.NamedNode(iri)] for one in statuses for iri in named]
    own = select_each(store, "?proposal ?status ?yes", pattern, names, rows)
    given = [(from_term(iri), from_term(status), yes_or_no(from_term(value))) for iri, status, value in own]
    found: dict[str, bool] = {}
    for iri, status, is_yes in (*given, *_through_runs(store, named)):
        if is_yes is not None and (status == term(PROPOSED) or not is_yes or named):
            found[iri] = found.get(iri, True) and is_yes
    return found


def reasons_against(store: Store, proposals: Iterable[str]) -> dict[str, str]:
    """What a user wrote beside their no to each proposal, or else to the nearest run above it."""
    found: dict[str, str] = {}
    subjects = {iri: iri for iri in proposals}  # where to look next
    while subjects:
        said = {
            one.iri: one.get("reason") or one.get("rdfs_comment")
            for one in read_each(store, list(set(subjects.values())))
            if False in map(yes_or_no, one.all("approved"))
        }
        found |= {iri: str(reason) for iri, at in subjects.items() if (reason := said.get(IRI(at)))}
        above = dict(follow(store, "?from trails:inRun|trails:parentRun ?to", set(subjects.values())))
        subjects = {iri: above[at] for iri, at in subjects.items() if at in above and iri not in found}
    return found


def _through_runs(store: Store, named: Collection[str] | None) -> Iterator[tuple[str, str, bool]]:
    pattern = f"{in_data('?run ?approved ?yes')} LATERAL {{ {in_history('?run a trails:Run')} }}"
    approved = ox.NamedNode(term("approved"))
    if named is None:
        names, rows = "?approved", [[approved]]
    else:
        names, rows = "?approved ?run", [[approved, ox.NamedNode(iri)] for iri in named]
    said = select_each(store, "?run ?yes", pattern, names, rows)
    for is_yes in (True, False):
        runs = with_children(
            store, (run.value for run, value in said if yes_or_no(from_term(value)) is is_yes)
        )
        for status in map(term, OPEN):
            made = f"?to trails:inRun ?from LATERAL {{ ?to trails:reviewStatus <{status}> }}"
            yield from ((iri, status, is_yes) for _, iri in follow(store, made, runs))
