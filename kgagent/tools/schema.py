"""A summary of the classes, properties and graphs that are really in use."""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from itertools import batched
from typing import Any

import pyoxigraph as ox

from kgagent.errors import TimedOut, TooLarge
from kgagent.tools.changes import Changes
from kgagent.tools.facts import TYPE, Facts, control, facts_of, is_control, language_rank, local_name
from kgagent.tools.search.words import name_of
from kgagent.tools.source import Source, shortened, union, values
from kgagent.vocabulary import RDFS, TRAILS

MAX_CHARACTERS = 8_000

_MOST = 150  # terms of one kind: more could not fit
_SAMPLE = 50_000  # triples, read to find what properties link, and in place of a count that takes too long
_UNIONS = 30
_REMOTE_S = 3_600  # nothing tells us when a remote graph changes
_KEPT = 64

Counts = list[tuple[str, int]]


@dataclass(frozen=True)
class _Kept:
    text: str
    change: int
    made_at: float


class Summaries:
    """Keeps each summary until the data changes. A new goal is no such change."""

    def __init__(self, changes: Changes) -> None:
        self._changes = changes
        self._kept: dict[Hashable, _Kept] = {}
        self._locks = [threading.Lock() for _ in range(16)]  # so runs that start together share one survey

    def get(self, source: Source, scope: Hashable, type: str | None) -> str:
        key = scope, type
        with self._locks[hash(key) % len(self._locks)]:
            latest, kept = self._changes.latest(), self._kept.get(key)
            if not kept or not self._still_holds(source, kept, latest):
                kept = _Kept(summarise(source, type), latest, time.monotonic())
            if len(self._kept) >= _KEPT and key not in self._kept:
                self._kept.clear()
            self._kept[key] = replace(kept, change=latest)
            return kept.text

    def _still_holds(self, source: Source, kept: _Kept, latest: int) -> bool:
        if source.is_remote:
            return time.monotonic() - kept.made_at < _REMOTE_S
        changes = self._changes.between(kept.change, latest)
        if changes is None or any(change.quads is None for change in changes):
            return False
        quads = [quad for change in changes for quad in change.quads or ()]
        subjects = {quad.subject.value for quad in quads if isinstance(quad.subject, ox.NamedNode)}
        if not all(is_control(quad.predicate.value, quad.object) for quad in quads):
            return False
        # Becoming a goal, or ceasing to be one, hides or shows whatever else is said of a resource.
        other = f"?s ?p ?o FILTER(!{control('?p')} && !(?p = rdf:type && {control('?o')}))"
        return not subjects or not source.run(f"ASK {{ {values('?s', subjects)} {other} }}")


def summarise(source: Source, type: str | None) -> str:
    try:
        hurried = replace(source, deadline=source.deadline - source.seconds_left / 2)
        return _Survey(hurried, type, is_sample=False).text(source)
    except TimedOut, TooLarge:
        return _Survey(source, type, is_sample=True).text(source)


class _Survey:
    def __init__(self, source: Source, type: str | None, *, is_sample: bool) -> None:
        self._source, self._is_sample = source, is_sample
        self._scope = f"?s a/rdfs:subClassOf* {ox.NamedNode(type)} ." if type else ""
        self._hidden = ""
        classes, properties = self._count("?s a ?x"), self._count("?s ?x ?o")
        marks = [f"?s a <{iri}>" for iri, _ in classes if iri.startswith(TRAILS)]
        marks += [f"?s <{iri}> []" for iri, _ in properties if iri.startswith(TRAILS)]
        if marks:
            parts = union([mark.replace("?s ", "?owner ") for mark in marks[:_MOST]])
            parts += " ?owner ?has ?s"  # such as a declared capability's parameters
            # Not within the MINUS, where Virtuoso would lose the filter. `||` would run both of its sides.
            self._hidden = (
                f"MINUS {{ {union(marks[:_MOST])} }} FILTER(IF(isBlank(?s), NOT EXISTS {{ {parts} }}, true))"
            )
            classes, properties = self._count("?s a ?x"), self._count("?s ?x ?o")
        self._classes, self._properties = (
            [(iri, number) for iri, number in counts if iri != TYPE and not iri.startswith(TRAILS)]
            for counts in (classes, properties)
        )
        self._graphs = [] if type or is_sample else self._count("GRAPH ?x { ?s ?p ?o }")

    def text(self, source: Source) -> str:
        """`source` has the whole time limit, of which counting was given only a part."""
        self._source = source
        if not self._classes and not self._properties:
            return "Nothing has this class." if self._scope else "The graph is empty."
        classes, properties = self._classes[:_MOST], self._properties[:_MOST]
        facts = facts_of(source, (iri for iri, _ in classes + properties))
        details = self._parents([iri for iri, _ in classes]) | self._links([iri for iri, _ in properties])
        terms = {iri: (one, details.get(iri, [])) for iri, one in facts.items()}
        for most, with_comments in [(_MOST, True), *((most, False) for most in range(_MOST, 0, -5))]:
            if len(text := self._page(terms, most, with_comments)) <= MAX_CHARACTERS:
                return text
        return self._page(terms, 1, False)[:MAX_CHARACTERS]

    def _page(self, terms: dict[str, tuple[Facts, list[Any]]], most: int, with_comments: bool) -> str:
        """With `most` properties, and half as many classes and graphs."""
        source = replace(self._source, names=self._source.names.recording())
        lines = ["The graph is too large to count in time, so this is from a sample."] * self._is_sample
        for title, counts, shown, known in (
            ("Named graphs (triples):", self._graphs, most // 2 + 1, {}),
            ("Classes (instances):", self._classes, most // 2 + 1, terms),
            ("Properties (triples; subjects -> objects):", self._properties, most, terms),
        ):
            lines += [title] if counts else []
            for iri, number in counts[:shown]:
                lines.append(_line(source, iri, number, *known.get(iri, (Facts(), [])), with_comments))
            if len(counts) > shown:
                lines.append(f"… and {len(counts) - shown:,} more left out; find them with kg.search.")
        return "\n".join([*source.names.declarations(), *lines])

    def _count(self, pattern: str) -> Counts:
        if self._scope:  # which reaches a resource once for each of its classes
            pattern = f"{{ SELECT DISTINCT ?s ?x ?o {{ {self._scope} {pattern} }} }}"
        if self._is_sample:
            pattern = f"{{ SELECT ?s ?x {{ {pattern} }} LIMIT {_SAMPLE} }}"
        text = f"SELECT ?x (COUNT(*) AS ?n) {{ {pattern} {self._hidden} FILTER isIRI(?x) }} GROUP BY ?x"
        counts = [(x.value, int(n.value)) for x, n in self._source.select(text, suspect=True) if x]
        return sorted(counts, key=lambda one: (-one[1], one[0]))

    def _parents(self, classes: list[str]) -> dict[str, list[Any]]:
        pattern = f"{values('?x', classes)} ?x rdfs:subClassOf ?parent FILTER isIRI(?parent)"
        parents = defaultdict(list)
        rows = self._source.select(f"SELECT DISTINCT ?x ?parent {{ {pattern} }}") if classes else []
        for x, parent in rows:
            parents[x.value].append(parent)
        return {iri: ["subclass of", *sorted(found, key=str)[:3]] for iri, found in parents.items()}

    def _links(self, properties: list[str]) -> dict[str, list[Any]]:
        """For each property, the classes at its two ends and an example, as words and terms."""
        size = min(_SAMPLE // max(len(properties), 1), 2_000)
        subjects: dict[str, Counter[Any]] = defaultdict(Counter)
        objects: dict[str, Counter[Any]] = defaultdict(Counter)
        examples = {}
        for some in batched(properties, _UNIONS):
            samples = [
                f"{{ SELECT ?s ?o {{ {self._scope} ?s <{iri}> ?o }} LIMIT {size} }} BIND(<{iri}> AS ?p)"
                for iri in some
            ]
            pattern = f"{union(samples)} {self._hidden} OPTIONAL {{ ?s a ?from }} OPTIONAL {{ ?o a ?to }}"
            columns = "?p ?from ?to (COUNT(*) AS ?n) (SAMPLE(?o) AS ?one)"
            text = f"SELECT {columns} {{ {pattern} }} GROUP BY ?p ?from ?to"
            rows = [row for row in self._source.select(text, suspect=True) if row[0]]
            for p, origin, target, number, example in sorted(rows, key=lambda row: int(row[3].value)):
                if not is_control(TYPE, target):
                    subjects[p.value][origin] += int(number.value)
                    objects[p.value][target] += int(number.value)
                    examples[p.value] = example
        found = {}
        for iri, example in examples.items():
            instead = ["blank node"] if isinstance(example, ox.BlankNode | None) else ["e.g.", example]
            found[iri] = [*_commonest(subjects[iri]), "->", *(_commonest(objects[iri]) or instead)]
        return found


def _commonest(classes: Counter[Any]) -> list[Any]:
    named = sorted(
        (one for one in classes if isinstance(one, ox.NamedNode)), key=lambda c: (-classes[c], c.value)
    )
    return [*named[:3], "…"] if len(named) > 3 else named


def _line(
    source: Source, iri: str, number: int, facts: Facts, details: Iterable[Any], with_comment: bool
) -> str:
    parts = [source.names.compact(iri)]
    if facts.label and not {*name_of(facts.label).words} <= {*name_of(local_name(iri)).words}:
        parts.append(source.turtle(ox.Literal(facts.label), 60))
    parts += [f"({number})", *(one if isinstance(one, str) else source.turtle(one, 50) for one in details)]
    comments = [text for predicate, text in facts.texts if predicate == RDFS + "comment"]
    if with_comment and comments:
        comment = min(comments, key=lambda text: (language_rank(text), text.value)).value
        parts.append("# " + shortened(" ".join(comment.split()), 120))
    return " ".join(parts)
