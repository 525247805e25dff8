"""A search: from strict to loose, with each candidate checked against what the reader may see."""

from dataclasses import dataclass, field
from difflib import SequenceMatcher

import pyoxigraph as ox

from kgagent.errors import BadInput
from kgagent.tools.facts import MAX_NAME_CHARACTERS, Facts, existing, facts_of, local_name
from kgagent.tools.search.ranking import SAME, Hit, rank
from kgagent.tools.search.words import Name, name_of
from kgagent.tools.source import Lookup, Source, values
from kgagent.vocabulary import TRAILS

MAX_WORDS = 24

_CANDIDATES = (45, 450, 4_500)  # more are taken only while the earlier ones turn out hidden or gone
_WORST_SHARE = 0.45  # of the best hit's score
_WAITING_SHARE = 0.75  # of the time limit; the rest is for checking what is found
_ALIKE = 0.55  # how well the beginning of a word matches it, or a word with one typo
_FIRST_PAGE = 5
_NEAR = 3


@dataclass
class Search:
    source: Source
    text: str  # as it was typed, which is how a remote endpoint must be asked
    query: Name
    type: str | None
    hits: list[Hit] = field(default_factory=list)
    is_behind: bool = False
    _seen: set[str] = field(default_factory=set)
    _classes: dict[str, Facts] = field(default_factory=dict)
    _members: list[str] | None = None

    def gather(self, looseness: int, wanted: int) -> None:
        for limit in _CANDIDATES:
            wait_s = 0 if self.is_behind else self.source.seconds_left * _WAITING_SHARE
            lookup = Lookup(self.text, looseness, limit, self._members, wait_s)
            found = self.source.lookup(self.source, lookup)
            self.is_behind |= found.is_behind
            fresh = [iri for iri in dict.fromkeys(found.iris) if iri not in self._seen]
            self._seen.update(fresh)
            passed = self._consider(fresh)
            if not found.has_more or passed >= min(wanted, len(fresh)):
                return
            if self.type and self._members is None:  # others of the same name crowd out this class's
                rows = self.source.select(f"SELECT ?s {{ {self._typed} FILTER isIRI(?s) }}", suspect=True)
                self._members = [member.value for (member,) in rows]

    def has_match(self, quality: float) -> bool:
        """Whether some hit matches every word at least this well."""
        return any(hit.weakest >= quality for hit in self.hits)

    def _consider(self, iris: list[str]) -> int:
        """Gives the number that the reader may see."""
        iris = [iri for iri in iris if not iri.startswith(TRAILS)]
        if self.type and iris:
            kinds = self.source.select(
                f"SELECT ?s {{ {values('?s', iris)} FILTER EXISTS {{ {self._typed} }} }}"
            )
            iris = [member.value for (member,) in kinds]
        found = {iri: one for iri, one in facts_of(self.source, iris).items() if not one.is_control}
        bare = {iri for iri, one in found.items() if not one.types and not one.texts}
        gone = bare - existing(self.source, bare)
        classes = {kind for one in found.values() for kind in one.types}
        self._classes |= facts_of(self.source, classes - self._classes.keys())
        for iri, facts in found.items():
            names = [name for kind in facts.types for name in (local_name(kind), *self._classes[kind].labels)]
            if iri not in gone and (hit := rank(self.query, iri, facts, names)):
                self.hits.append(hit)
        return len(found) - len(gone)

    @property
    def _typed(self) -> str:
        return f"?s a/rdfs:subClassOf* {ox.NamedNode(self.type or '')}"


def search(source: Source, text: str, type: str | None = None, limit: int = 8) -> tuple[list[Hit], bool]:
    """The best hits first, and whether the index was behind the graph."""
    query = name_of(text[:MAX_NAME_CHARACTERS])
    if len(text) > MAX_NAME_CHARACTERS or len(query.words) > MAX_WORDS:
        raise BadInput(f"Search for one name at a time, of up to {MAX_WORDS} words.")
    if not query.words:
        raise BadInput("The text has no letters or digits; give a name, or part of one.")
    state = Search(source, text, query, type)
    state.gather(0, limit)
    # Whole words often lead to a name whose other words are only alike, and then it needs no looser lookup.
    if not state.has_match(_ALIKE) or (len(state.hits) < limit and not source.is_remote):  # there, a scan
        state.gather(1, limit)
    if not state.has_match(_ALIKE):
        state.gather(2, limit)
    return _best(state.hits, limit), state.is_behind


def _best(hits: list[Hit], limit: int) -> list[Hit]:
    """For "sensor switches", what is called just Sensor or Switch gets a place among the many with both."""
    hits = sorted(hits, key=lambda hit: (-hit.score, hit.iri))
    by_part = {hit.named_by: hit for hit in reversed(hits) if hit.named_by and hit.weakest < SAME}
    parts = sorted(by_part.values(), key=lambda hit: -hit.score)[:2]
    others = [hit for hit in hits if hit not in parts and hit.score >= hits[0].score * _WORST_SHARE]
    first = sorted(others[: _FIRST_PAGE - len(parts)] + parts, key=lambda hit: -hit.score)
    return (first + others[_FIRST_PAGE - len(parts) :])[:limit]


def near(source: Source, iri: str) -> list[str]:
    """What may have been meant by an IRI that does not exist."""
    words = name_of(local_name(iri)[:MAX_NAME_CHARACTERS])
    if not 0 < len(words.words) <= MAX_WORDS:
        return []
    scores = {
        hit.iri: hit.score + SequenceMatcher(None, iri[-100:], hit.iri[-100:]).ratio()
        for hit in search(source, words.text, limit=20)[0]
        if hit.iri != iri
    }
    best = sorted(scores, key=lambda one: -scores[one])[:_NEAR]
    return [one for one in best if scores[one] >= scores[best[0]] * 0.85]
