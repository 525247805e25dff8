"""Why a query found nothing, where the fault is the query's. A true negative gets no hint."""

import json
from contextlib import suppress
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Literal

import pyoxigraph as ox

from kgagent.errors import BadInput
from kgagent.store.sparql.names import Scope
from kgagent.store.sparql.tokens import Frame, Place, Tokens
from kgagent.tools import kinds
from kgagent.tools.facts import TYPE, control, existing, local_name
from kgagent.tools.prefixes import Prefixes
from kgagent.tools.search.finding import near, search
from kgagent.tools.search.words import name_of
from kgagent.tools.source import Source, union, values
from kgagent.vocabulary import XSD

_MOST_HINTS = 4
_MOST_TERMS = 100
_MOST_OFFERED = 8
_MOST_CHECKED = 10
_SAMPLE = 20_000
_BEFORE_PROPERTY = frozenset(["variable", "iri", "name", "blank", *";[]/|^("])
_AFTER_PROPERTY = frozenset(
    ["variable", "iri", "name", "blank", "string", "number", "TRUE", "FALSE", *"[/|*+?-"]
)

Role = Literal["property", "class", "resource"]


@dataclass(frozen=True)
class Use:
    iri: str
    role: Role
    is_needed: bool  # not in a part that can match nothing, such as OPTIONAL
    at: int  # its position among the tokens


def terms_of(tokens: Tokens, names: Prefixes) -> list[Use]:
    """The IRIs that a query looks for in this graph."""
    if "SERVICE" in tokens.kinds:
        return []
    body = tokens.after_prologue()
    positions = [
        at
        for at in range(body, len(tokens.kinds))
        if tokens.kinds[at] in ("iri", "name")
        and tokens.kind(at - 1) not in ("^^", "FROM", "NAMED", "GRAPH")
        and tokens.kind(at + 1) != "("  # a function
        and not _within(tokens, tokens.frames[at], ("CONSTRUCT",))
    ]
    iris = Scope(tokens.render(range(body)), names.table, None).resolve(tokens, positions[:_MOST_TERMS])
    uses = []
    for at, iri in iris.items():
        role: Role = "resource"
        if tokens.frames[at].place is Place.PATTERN:
            if tokens.kind(at - 1) == "A" or iris.get(at - 1) == ox.NamedNode(TYPE):
                role = "class"
            elif tokens.kind(at - 1) in _BEFORE_PROPERTY and tokens.kind(at + 1) in _AFTER_PROPERTY:
                role = "property"
        if not iri.value.startswith(XSD):
            is_needed = _is_needed(tokens, at) and tokens.kind(at + 1) not in ("*", "?")
            uses.append(Use(iri.value, role, is_needed, at))
    return uses


def explain_empty(source: Source, terms: list[Use], tokens: Tokens) -> list[str]:
    needed = [term for term in terms if term.is_needed]
    found = existing(source, {term.iri for term in terms})
    anchors = list({term.iri: None for term in terms if term.role != "property" and term.iri in found})
    hints = []
    for role, pattern in (("property", "?s ?x ?o"), ("class", "?s a ?x")):
        if iris := {term.iri for term in needed if term.role == role}:
            text = f"SELECT ?x {{ {values('?x', iris)} FILTER NOT EXISTS {{ {pattern} }} }}"
            unused = sorted(x.value for (x,) in source.select(text))[:_MOST_HINTS]
            hints += [_unused(source, iri, role, iri in found, anchors) for iri in unused]
    missing = [term.iri for term in needed if term.role == "resource" and term.iri not in found]
    hints += [absent(source, iri) for iri in list(dict.fromkeys(missing))[:_MOST_HINTS]]
    ends = {one.at: one.iri for one in needed if one.role == "property" and tokens.kind(one.at - 1) != "^"}
    expected = list(dict.fromkeys(kinds.expectations(tokens, ends)))[:_MOST_CHECKED]
    hints += filter(None, (kinds.mismatch(source, *one) for one in expected))
    for at in [at for at in tokens.find("string") if _is_needed(tokens, at)][:_MOST_HINTS]:
        if hint := _misspelt(source, tokens, at):
            hints.append(hint)
    return list(dict.fromkeys(hints))[:_MOST_HINTS]


def absent(source: Source, iri: str) -> str:
    others = ", ".join(map(source.names.compact, near(source, iri)))
    end = f"did you mean {others}?" if others else "look for its name with kg.search."
    return f"{source.names.compact(iri)} occurs nowhere; {end}"


def _unused(source: Source, iri: str, role: str, is_defined: bool, anchors: list[str]) -> str:
    name = source.names.compact(iri)
    if role == "class" and source.run(f"ASK {{ ?s a/rdfs:subClassOf+ <{iri}> }}"):
        return f"Only subclasses of {name} have instances; write a/rdfs:subClassOf* {name}."
    wanted = local_name(iri).lower()[:100]
    used = _in_use(source, "?s ?x ?o" if role == "property" else "?s a ?x")
    nearby = []
    if role == "property" and anchors:  # those of the query's own classes and resources are the likeliest
        forms = (
            "?s a/rdfs:subClassOf* <{}> ; ?x ?o",
            "<{}> ?x ?o FILTER NOT EXISTS {{ ?s a/rdfs:subClassOf* <{}> }}",
        )
        nearby = _in_use(source, union([form.format(one, one) for one in anchors[:5] for form in forms]))
    likeness = {
        one: SequenceMatcher(None, wanted, local_name(one).lower()[:100]).ratio() for one in nearby + used
    }
    alike = sorted((one for one in likeness if likeness[one] > 0.6), key=lambda one: -likeness[one])
    offered = list(dict.fromkeys(alike[:3] + nearby + used))
    fault = f"{name} is never used as a {role}" if is_defined else f"{name} occurs nowhere"
    listed = ", ".join(map(source.names.compact, offered[:_MOST_OFFERED]))
    more = " and more (see kg.schema)" if len(offered) > _MOST_OFFERED else ""
    return f"{fault}; the data uses {listed}{more}." if offered else f"{fault}."


def _in_use(source: Source, pattern: str) -> list[str]:
    """The commonest first."""
    sample = f"{{ SELECT ?x {{ {pattern} }} LIMIT {_SAMPLE} }} FILTER(isIRI(?x) && !{control('?x')})"
    rows = source.select(f"SELECT ?x {{ {sample} }} GROUP BY ?x ORDER BY DESC(COUNT(*)) ?x", suspect=True)
    return [x.value for (x,) in rows if x and x.value != TYPE]


def _misspelt(source: Source, tokens: Tokens, at: int) -> str | None:
    """For text that the data has only in another case, language or type."""
    is_value = tokens.frames[at].place is Place.PATTERN or "=" in (tokens.kind(at - 1), tokens.kind(at + 1))
    if not is_value or tokens.kind(at + 1) == "^^" or tokens.kind(at - 2) == ")":
        return None
    written = tokens.spelling(at) + (tokens.spelling(at + 1) if tokens.kind(at + 1) == "language" else "")
    if source.run(f"ASK {{ ?s ?p {written} }}"):
        return None
    with suppress(BadInput, ValueError):  # not a name that can be searched for
        text = json.loads('"' + tokens.spelling(at).strip("\"'") + '"')
        stems = name_of(text).stems
        for hit in search(source, text)[0]:
            for predicate, value in hit.facts.texts:
                if name_of(value.value).stems == stems:
                    has = f"{source.names.compact(predicate)} {source.turtle(value, 100)}"
                    return f"{written} occurs nowhere; the data has {has}."
    return None


def _is_needed(tokens: Tokens, at: int) -> bool:
    return not _within(tokens, tokens.frames[at], ("OPTIONAL", "MINUS", "NOT"))


def _within(tokens: Tokens, frame: Frame | None, keywords: tuple[str, ...]) -> bool:
    while frame:
        before = frame.start - (2 if tokens.kind(frame.start - 1) in ("EXISTS", "IN") else 1)
        if tokens.kind(before) in keywords:
            return True
        frame = frame.parent
    return False
