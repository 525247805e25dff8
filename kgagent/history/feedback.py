"""The stored shape of what people add to a run: their ratings, and who told it to go on."""

from dataclasses import dataclass

from kgagent.errors import BadInput
from kgagent.history.rdf import describe, digest, now, resources, term, unset
from kgagent.store.base import Commit, Store, Until
from kgagent.terms import IRI

SCORES = range(1, 6)
MAX_COMMENT_CHARS = 10_000


@dataclass(frozen=True)
class Rating:
    principal: str
    score: int
    comment: str


def rate(store: Store, run: str, rating: Rating) -> None:
    """A principal has one rating of a run, so this replaces any earlier one of theirs."""
    if rating.score not in SCORES:
        raise BadInput(f"A rating is from {SCORES[0]} to {SCORES[-1]}; choose one of those.")
    if len(rating.comment) > MAX_COMMENT_CHARS:
        raise BadInput(f"A comment may have {MAX_COMMENT_CHARS:,} characters; shorten it.")
    iri = f"{run}/rating/{digest(rating.principal)}"
    facts = _person(rating.principal) + describe(
        iri,
        a=(term("Rating"), term("prov_Entity")),
        inRun=IRI(run),
        score=rating.score,
        text=rating.comment or None,
        prov_wasAttributedTo=IRI(rating.principal),
        prov_generatedAtTime=now(),
    )
    store.commit(Commit(facts, unset(iri, "score", "text", "prov_generatedAtTime")), Until.SYNCED)


def ratings_of(store: Store, run: str) -> list[Rating]:
    """Oldest first."""
    found = resources(store, "?s trails:inRun ?run ; trails:score [] .", run=IRI(run)).values()
    return [
        Rating(one.get("prov_wasAttributedTo"), one.get("score"), one.get("text", ""))
        for one in sorted(found, key=lambda one: one.get("prov_generatedAtTime"))
    ]


def note_continued(store: Store, run: str, principal: str) -> None:
    store.commit(Commit(_person(principal) + describe(run, continuedBy=IRI(principal))))


def _person(principal: str) -> str:
    return describe(principal, a=term("prov_Agent"))
