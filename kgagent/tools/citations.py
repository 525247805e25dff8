"""Which of the resources that a run saw its answer rests on."""

import json
import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress

from kgagent.errors import BadInput, KGAgentError
from kgagent.history.records import Invocation, RunRecord, Step
from kgagent.tools.facts import Facts, facts_of, local_name
from kgagent.tools.prefixes import Prefixes
from kgagent.tools.search.words import name_of
from kgagent.tools.source import Source, values
from kgagent.tools.view import GraphView

log = logging.getLogger("kgagent")

_MOST_SEEN = 2_000
_MOST_CHARACTERS = 100_000
_SECONDS = 3
_READING = ("kg.search", "kg.describe", "kg.query")
_LONGEST_NAME = 20  # words
_SHORTEST_VALUE = 6  # characters; a shorter one, such as a country code, names nothing
_PROPERTY_KINDS = "rdf:Property, owl:ObjectProperty, owl:DatatypeProperty, owl:AnnotationProperty"
_IRI = re.compile(r"""<[^<>\s"]++>|(?<![\w-])[\w-]*+:[^\s<>"`\\|{}\[\]]++""")
_HEADS = re.compile(r"^(PREFIX .*|  .*?: )", re.MULTILINE)  # what is not a resource in a description


def cited(view: GraphView, run: RunRecord, steps: Iterable[Step]) -> tuple[str, ...]:
    """Those that the answer names by IRI, by label, or by a value, such as a code, that no other has."""
    calls = [step for step in steps if isinstance(step, Invocation) and step.used]
    about = run.task.about if run.task else ()
    if not run.answer or not (calls or about):
        return ()
    answer, named = run.answer[:_MOST_CHARACTERS], set[str]()
    seen = dict.fromkeys([*about, *(iri for step in reversed(calls) for iri in step.used)])
    try:
        source = view.source(_SECONDS)
        unlisted = [step.observation[:_MOST_CHARACTERS] for step in calls if step.used_cut]
        for text in [run.task.introduction if run.task else "", *unlisted]:
            seen |= dict.fromkeys(readings[-1] for readings in _iris_in(_HEADS.sub("", text), source.names))
        for readings in _iris_in(answer, source.names):
            named.update([iri for iri in readings if iri in seen][:1])
        facts = facts_of(source, [iri for iri in seen if not iri.startswith("_:")][:_MOST_SEEN])
        remotely = _used_remotely(calls)
        for endpoint, iris in remotely.items():
            with suppress(KGAgentError):
                far = facts_of(view.source(_SECONDS, endpoint), iris[:_MOST_SEEN])
                facts |= {iri: one for iri, one in far.items() if one.texts}
        named |= _named_in(_IRI.sub(" ", answer), facts)
        named -= _schema_terms(source, named.difference(about))
        for endpoint, iris in remotely.items():
            with suppress(KGAgentError):
                named -= _schema_terms(view.source(_SECONDS, endpoint), named.intersection(iris) - {*about})
    except Exception:  # the answer matters more than its citations
        log.warning("The citations of <%s> are incomplete.", run.iri, exc_info=True)
    return tuple(iri for iri in seen if iri in named)


def _used_remotely(calls: list[Invocation]) -> dict[str, list[str]]:
    """By the endpoint that has their labels."""
    used: dict[str, list[str]] = defaultdict(list)
    for step in calls:
        if step.call.name in _READING and (endpoint := json.loads(step.call.arguments).get("endpoint")):
            used[endpoint] += step.used
    return used


def _schema_terms(source: Source, iris: set[str]) -> set[str]:
    """Properties, and classes with instances. In a graph such as a taxonomy, other classes are the data."""

    def having(*patterns: str) -> set[str]:
        test = " || ".join(f"EXISTS {{ {pattern} }}" for pattern in patterns)
        return {x.value for (x,) in source.select(f"SELECT ?x {{ {values('?x', iris)} FILTER({test}) }}")}

    if not (iris := {iri for iri in iris if not iri.startswith("_:")}):
        return set()
    terms = having("?s ?x ?o", f"?x a ?kind FILTER(?kind IN ({_PROPERTY_KINDS}))", "?s a ?x")
    parents = having("?s rdfs:subClassOf ?x") - terms
    return terms | {iri for iri in parents if source.run(f"ASK {{ ?s a/rdfs:subClassOf+ <{iri}> }}")}


def _iris_in(text: str, names: Prefixes) -> Iterator[list[str]]:
    """The readings of each IRI or prefixed name, from the longest: a last mark may be the sentence's."""
    for token in _IRI.findall(text):
        readings = []
        with suppress(BadInput):
            for end in range(len(token), max(len(token.rstrip(".,;:!?)*'")), len(token) - 4) - 1, -1):
                readings.append(str(names.expand(token[:end])))
        if readings:
            yield readings


def _named_in(text: str, facts: dict[str, Facts]) -> set[str]:
    labelled: dict[tuple[str, ...], set[str]] = defaultdict(set)
    valued: dict[tuple[str, ...], set[str]] = defaultdict(set)
    for iri, one in facts.items():
        for label in one.labels or [local_name(iri)]:
            if len(label) > 2 and not label.isdigit():
                labelled[name_of(label).words].add(iri)
        for _, value in one.texts:
            if len(value.value) >= _SHORTEST_VALUE:
                valued[name_of(value.value).words].add(iri)
    owners = {words: iris for words, iris in valued.items() if len(iris) == 1} | labelled
    sizes = sorted({len(words) for words in owners if 0 < len(words) <= _LONGEST_NAME}, reverse=True)
    words, named, covered = name_of(text).words, set(), 0
    for start in range(len(words)):  # "Data Services" does not also name "Services"
        phrase = next(filter(owners.__contains__, (words[start : start + size] for size in sizes)), ())
        if phrase and start + len(phrase) > covered:
            named |= owners[phrase]
            covered = start + len(phrase)
    return named
