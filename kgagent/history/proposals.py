"""The stored shape of a review: where each proposal stands, and who decided it."""

from collections.abc import Collection, Iterable
from typing import Any

import pyoxigraph as ox

from kgagent.history.changes import select_each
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
    """
    said = in_data("?proposal trails:approved ?yes")
    pattern = f"{in_history('?proposal trails:reviewStatus ?status')} LATERAL {{ {said} }}"
    statuses = [ox.NamedNode(term(status)) for status in OPEN]
    if named is None:
        names, rows = "?status", [[status] for status in statuses]
    else:
        names, rows = "?status ?proposal", [[one, ox.NamedNode(iri)] for one in statuses for iri in named]
    found: dict[str, bool] = {}
    for row in select_each(store, "?proposal ?status ?yes", pattern, names, rows):
        iri, status, value = map(from_term, row)
        is_yes = str(value).lower() in ("true", "1")
        if status == term(PROPOSED) or not is_yes or named:
            found[iri] = found.get(iri, True) and is_yes
    return found
