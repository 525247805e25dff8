"""How well a resource's names, values and classes account for the words that were searched for."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

import pyoxigraph as ox

from kgagent.tools.facts import Facts, local_name, naming_rank
from kgagent.tools.search.words import Name, name_of, place_root, singular, stem, typos_allowed

#: A word that is matched at least this well is the same word, in some form.
SAME = 0.9

_INITIALS = 0.75
_CLASS_WEIGHT = 0.8
_LOCAL_NAME_WEIGHT = 0.75  # beside a label, a local name is often only a key
_CODE_WEIGHT = 1.5

_name = lru_cache(maxsize=2**13)(name_of)


@dataclass(frozen=True)
class Hit:
    iri: str
    facts: Facts
    score: float  # up to 1
    weakest: float  # how well the worst matched word was matched
    named_by: frozenset[int]  # the positions of the query's words that are its whole label, if any are
    value: tuple[str, ox.Literal] | None  # a property and text, other than the label, by which it was found


@dataclass(frozen=True)
class _Match:
    qualities: list[float]  # for each of the query's words, up to 1
    share: float  # how much of the text those words account for, up to 1
    is_whole: bool  # none of its words is left over


def rank(query: Name, iri: str, facts: Facts, class_names: Iterable[str]) -> Hit | None:
    """The score is mostly how much of the query is matched, and partly how little of a name is left over."""
    label = facts.label or local_name(iri)
    main, local = _match(query, label), _match(query, local_name(iri))
    weighted = [(main, 1.0), (local, _LOCAL_NAME_WEIGHT)]
    precision = max(main.share, local.share * _LOCAL_NAME_WEIGHT)
    for predicate, text in facts.texts:
        match, is_name = _match(query, text.value), naming_rank(predicate) is not None
        weighted.append((match, 1.0 if is_name else 0.5 + 0.35 * match.share))
        precision = max(precision, match.share * (1.0 if is_name else 0.4))
    if not any(match.share for match, _ in weighted):
        return None
    weighted += ((_match(query, name), _CLASS_WEIGHT) for name in class_names)

    weights = {at: 1.0 if query.words[at].isalpha() else _CODE_WEIGHT for at in query.major}
    best = {at: max(match.qualities[at] * weight for match, weight in weighted) for at in weights}
    coverage = sum(best[at] * weights[at] for at in weights) / sum(weights.values())
    is_in_order = not _name(label).joins.keys().isdisjoint(query.joins) or _name(label).words == query.words
    is_verbatim = _name(label).text.casefold() == query.text.casefold()  # C#, C++ and C have the same words
    score = coverage * (0.69 + 0.22 * precision + 0.06 * main.share + 0.02 * is_in_order + 0.01 * is_verbatim)
    weakest = min(max(match.qualities[at] for match, _ in weighted) for at in weights)
    named_by = frozenset(at for at in weights if main.qualities[at] and main.share >= _INITIALS)
    return Hit(iri, facts, score, weakest, named_by, _telling_value(query, facts, main))


def _telling_value(query: Name, facts: Facts, label: _Match) -> tuple[str, ox.Literal] | None:
    """A text that matched where the label did not, or a whole value that a query could test for."""
    telling = []
    for predicate, text in facts.texts:
        match = _match(query, text.value)
        is_whole_value = match.is_whole and naming_rank(predicate) is None and match != label
        if is_whole_value or any(match.qualities[at] > label.qualities[at] for at in query.major):
            telling.append((sum(match.qualities) * match.share, predicate, text))
    return max(telling, key=lambda one: one[:2])[1:] if telling else None


@lru_cache(maxsize=2**12)
def _match(query: Name, text: str) -> _Match:
    name = _name(text)
    asked, found = [0.0] * len(query.words), [0.0] * len(name.words)

    def pair(ours: Iterable[int], theirs: Iterable[int], quality: float) -> None:
        for qualities, positions in ((asked, ours), (found, theirs)):
            for at in positions:
                qualities[at] = max(qualities[at], quality)

    for i in query.major:
        word = query.words[i]
        for j, other in enumerate(name.words):
            if quality := _likeness(word, other):
                pair([i], [j], quality)
        if span := name.joins.get(stem(word)):
            pair([i], span, 1.0)
        elif word in query.acronyms and query.acronyms[word] in name.initials:
            pair([i], range(len(found)), _INITIALS)
        for compound in name.compounds:
            if not asked[i] and (quality := _likeness(word, compound)):
                pair([i], name.joins.get(stem(compound), ()), quality)
    for j, other in enumerate(name.words):
        if span := query.joins.get(stem(other)):
            pair(span, [j], 1.0)
    for number, span in query.numbers.items():
        if number in name.numbers:  # perhaps in other groups
            pair(span, name.numbers[number], 1.0)
    major = [found[at] for at in name.major] or [0.0]
    return _Match(asked, sum(major) / len(major), all(major))


@lru_cache(maxsize=2**15)
def _likeness(word: str, other: str) -> float:
    if word == other:
        return 1.0
    if stem(word) == stem(other):
        return 0.95
    if len(word) >= 3 and other.startswith(word):
        return 0.55 + 0.3 * len(word) / len(other)
    if len(word) == 1 and word.isalpha() and other[0] == word:  # K. Brant
        return 0.3
    allowed = typos_allowed(word)
    typos = _typos(word, other, allowed)
    if allowed and typos == 1:
        return 0.75 if word.isalpha() else 0.5
    if (one := singular(word)) != word and typos_allowed(one) and _typos(one, other, 1) <= 1:
        return 0.7
    if (root := place_root(word)) and other.startswith(root) and len(root) < len(other) <= len(word) + 1:
        return 0.6
    return 0.5 if typos <= allowed else 0.0


def _typos(a: str, b: str, most: int) -> int:
    """Letters added, dropped, changed or swapped; any number above `most` stands for more."""
    if abs(len(a) - len(b)) > most or len({*a} - {*b}) > most:  # which settles most pairs of words
        return most + 1
    same = next((at for at, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))
    a, b = a[same:], b[same:]
    if not a or not b or not most:
        return len(a) + len(b)
    rests = [(a[1:], b[1:]), (a[1:], b), (a, b[1:])]
    if a[:2] == b[1::-1]:
        rests.append((a[2:], b[2:]))
    return 1 + min(_typos(x, y, most - 1) for x, y in rests)
