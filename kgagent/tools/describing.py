"""A resource's links in both directions, as short text."""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

import pyoxigraph as ox

from kgagent.terms import IRI, Term, node
from kgagent.tools.facts import TYPE, Facts, control, facts_of, is_control, language_rank, naming_rank
from kgagent.tools.source import Source, shortened

MAX_CHARACTERS = 6_000

_READ = 300  # links in each direction; only a hub has more
_COUNTED = 100_000
_MOST_PROPERTIES = 60
_VALUES = (10, 5, 3, 1)  # for each property: the most that fit
_BLANK_NODES = 10


@dataclass(frozen=True)
class _Links:
    property: str
    ends: list[Any]
    count: int
    is_exact: bool


def describe(source: Source, iri: str, max_characters: int = MAX_CHARACTERS) -> str | None:
    """None if nothing is said of it, or it is a goal or the like."""
    outgoing, incoming = _links(source, iri, "{x} {p} ?end"), _links(source, iri, "?end {p} {x}")
    if any(is_control(links.property, end) for links in outgoing for end in links.ends):
        return None
    ends = {end for links in outgoing + incoming for end in links.ends}
    properties = {links.property for links in outgoing + incoming}
    facts = facts_of(source, {end.value for end in ends if isinstance(end, ox.NamedNode)} | properties)
    hidden = {ox.NamedNode(iri) for iri, one in facts.items() if one.is_control}
    outgoing, incoming = _without(hidden, outgoing), _without(hidden, incoming)
    if not outgoing and not incoming:
        return None
    blanks = [end for links in outgoing for end in links.ends if isinstance(end, ox.BlankNode)]
    inside = {} if source.is_remote else {blank: _inside(source, blank) for blank in blanks[:_BLANK_NODES]}

    tries = [(values, _MOST_PROPERTIES) for values in _VALUES] + [(1, most) for most in (30, 15, 8, 4, 1)]
    for most_values, most_properties in tries:
        page = _Page(replace(source, names=source.names.recording()), facts, inside, most_values)
        text = page.text(iri, outgoing, incoming, most_properties)
        if len(text) <= max_characters:
            break
    source.touch([IRI(iri), *page.shown])
    return text


class _Page:
    def __init__(self, source: Source, facts: dict[str, Facts], inside: dict[Any, Any], most_values: int):
        self._source, self._facts, self._inside, self._most_values = source, facts, inside, most_values
        self.shown: list[IRI] = []

    def text(self, iri: str, outgoing: list[_Links], incoming: list[_Links], most: int) -> str:
        lines = [self._source.names.compact(iri)]
        for form, side in (("  {}: {}", outgoing), ("  is {} of: {}", incoming)):
            lines += (form.format(self._property(links.property), self._ends(links)) for links in side[:most])
            if len(side) > most:
                lines.append(f"  … and {len(side) - most} more properties")
        return "\n".join([*self._source.names.declarations(), *lines])

    def _property(self, iri: str) -> str:
        name, label = self._source.names.compact(iri), self._facts[iri].label
        is_opaque = any(map(str.isdigit, name[-3:]))  # as wdt:P31 is
        return f"{name} ({_brief(label)})" if label and is_opaque else name

    def _ends(self, links: _Links) -> str:
        ends = links.ends[: self._most_values]
        text = ", ".join(self._term(end, with_label=links.property != TYPE) for end in ends)
        if links.count == len(ends):
            return text
        return f"{text}, … {'' if links.is_exact else 'at least '}{links.count:,} in all"

    def _term(self, term: Term, with_label: bool) -> str:
        text = self._source.turtle(term, 40 * self._most_values + 60)
        if isinstance(term, ox.NamedNode):
            self.shown.append(IRI(term.value))
            label = self._facts.get(term.value, Facts()).label
            return f"{text} ({_brief(label)})" if label and with_label else text
        if pairs := self._inside.get(term):
            said = (f"{self._source.turtle(p, 80)} {self._source.turtle(o, 80)}" for p, o in pairs)
            return f"{text} [{'; '.join(said)}]"
        return text


def _links(source: Source, iri: str, form: str) -> list[_Links]:
    """`form` is a pattern with places for the resource and the property."""
    term = node(iri)
    x, bindings = ("?x", {"x": term}) if isinstance(term, ox.BlankNode) else (str(term), {})
    pattern = form.format(x=x, p="?p")
    if form.startswith("?end"):
        pattern += f" FILTER(!{control('?p')})"
    ends = defaultdict(list)
    rows = source.select(f"SELECT ?p ?end {{ {pattern} }} LIMIT {_READ + 1}", bindings=bindings)
    for p, end in rows:
        ends[p.value].append(end)
    counts = {p: len(found) for p, found in ends.items()}
    if len(rows) > _READ:  # one property may have crowded out the others
        counting = f"SELECT ?p (COUNT(*) AS ?n) {{ SELECT ?p {{ {pattern} }} LIMIT {_COUNTED} }} GROUP BY ?p"
        counts |= {p.value: int(n.value) for p, n in source.select(counting, bindings=bindings)}
        for p in [p for p in sorted(counts, key=_order) if p not in ends][:_MOST_PROPERTIES]:
            text = f"SELECT ?end {{ {form.format(x=x, p=f'<{p}>')} }} LIMIT {_VALUES[0]}"
            ends[p] = [end for (end,) in source.select(text, bindings=bindings)]
    is_exact = sum(counts.values()) < _COUNTED
    return [
        _Links(p, sorted(ends[p], key=_familiar)[: _VALUES[0]], counts[p], is_exact)
        for p in sorted(counts, key=_order)
    ]


def _brief(label: str) -> str:
    return shortened(" ".join(label.split()), 80)


def _order(predicate: str) -> tuple[bool, bool, str]:
    return predicate != TYPE, naming_rank(predicate) is None, predicate


def _familiar(term: Term) -> tuple[int, str]:
    return language_rank(term) if isinstance(term, ox.Literal) else 0, str(term)


def _without(hidden: set[ox.NamedNode], side: list[_Links]) -> list[_Links]:
    kept = []
    for links in side:
        ends = [end for end in links.ends if end not in hidden]
        if ends or not links.ends:
            kept.append(replace(links, ends=ends, count=links.count - len(links.ends) + len(ends)))
    return kept


def _inside(source: Source, blank: ox.BlankNode) -> list[tuple[Any, ...]]:
    pairs = source.select("SELECT ?p ?o { ?x ?p ?o } LIMIT 8", bindings={"x": blank})
    return [] if any(is_control(p.value, o) for p, o in pairs) else sorted(pairs, key=str)
