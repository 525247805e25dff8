"""Turtle and Python values as triples, in the form in which the store will hold them."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import pyoxigraph as ox

from kgagent.errors import BadInput, TooLarge
from kgagent.history.changes import Changes
from kgagent.store.limits import TERM_BYTES
from kgagent.terms import IRI, storable, to_term
from kgagent.tools.writing.data import Draft, Pattern
from kgagent.vocabulary import RDF, XSD

MAX_TRIPLES = 50_000  # in one call
MAX_TURTLE_CHARS = 8_000_000

#: Of the standard vocabularies that queries do not have predeclared.
STANDARD_PREFIXES = {
    "dc": "http://purl.org/dc/elements/1.1/",
    "dcterms": "http://purl.org/dc/terms/",
    "dcat": "http://www.w3.org/ns/dcat#",
    "foaf": "http://xmlns.com/foaf/0.1/",
    "org": "http://www.w3.org/ns/org#",
    "schema": "https://schema.org/",
}

_FENCE = re.compile(r"\A\s*```\w*\n(.*)```\s*\Z", re.DOTALL)
_UPDATE = re.compile(
    r"(?im)(?:^|>)[ \t]*(?:(?:INSERT|DELETE)\s*(?:DATA|WHERE|\{)|(?:DROP|CLEAR|LOAD|WITH|CREATE|MOVE|COPY)\s)"
)
_PLAIN = (XSD + "string", RDF + "langString")
_TOO_LONG = f"A literal must be under {TERM_BYTES >> 20} MB; shorten it."


def parse_turtle(text: str, prefixes: Mapping[str, str], data: Draft) -> list[Pattern]:
    """A blank node's label means the stored node if `data` has one so named, and otherwise a new node."""
    if len(text) > MAX_TURTLE_CHARS:
        raise TooLarge(f"The Turtle is over {MAX_TURTLE_CHARS:,} characters long; split it.")
    text = _FENCE.sub(r"\1", storable(text)).removeprefix("\ufeff")
    head = "".join(f"@prefix {name}: <{iri}> . " for name, iri in prefixes.items() if f"{name}:" in text)
    try:
        triples = _parse(f"{head}\n{text}")
    except SyntaxError as error:
        try:
            triples = _parse(f"{head}\n{text}\n.")  # the last full stop is often left out
        except SyntaxError:
            raise _invalid(text, error, prefixes) from None
    check_count(len(triples))
    blank = {part for triple in triples for part in triple if isinstance(part, ox.BlankNode)}
    labelled = set(re.findall(r"_:([\w-]+(?:\.+[\w-]+)*)", text))
    stored = data.occurring(node for node in blank if node.value in labelled)
    fresh = {node: ox.BlankNode() for node in blank - stored}
    return [(fresh.get(s, s), p, fresh.get(o, o)) for s, p, o in triples]


def from_python(values: tuple[Any, ...]) -> list[Pattern]:
    """Three terms, one triple, or an iterable of triples such as an rdflib graph. None is left as it is."""
    given = values[0] if len(values) == 1 else values
    if (
        isinstance(given, tuple | list)
        and len(given) == 3
        and not isinstance(given[0], tuple | list | ox.Triple)
    ):
        given = [given]
    usage = "Give a subject, a predicate and an object, or triples, an rdflib graph or Turtle text."
    if not values or not isinstance(given, Iterable):
        raise BadInput(usage)
    triples: list[Pattern] = []
    for one in given:
        if not (isinstance(one, ox.Triple) or (isinstance(one, tuple | list) and len(one) == 3)):
            raise BadInput(usage)
        subject, predicate, value = one
        triples.append((_resource(subject), _resource(predicate), None if value is None else to_term(value)))
        check_count(len(triples))
        if isinstance(triples[-1][1], ox.BlankNode):
            raise BadInput("A predicate must be an IRI, not a blank node.")
    return triples


def check_count(count: int) -> None:
    if count > MAX_TRIPLES:
        raise TooLarge(f"One call can change at most {MAX_TRIPLES:,} triples; split the change.")


def all_as_stored(triples: Iterable[Pattern]) -> list[Pattern]:
    return [(subject, predicate, as_stored(value)) for subject, predicate, value in triples]


def as_stored(value: Any) -> Any:
    """The engine keeps typed literals by value, so "007"^^xsd:int is held as "7"^^xsd:integer."""
    if isinstance(value, ox.Triple):
        raise BadInput("Triple terms cannot be written; use plain triples.")
    if not isinstance(value, ox.Literal):
        return value
    # The first test saves the second: an escaped character takes six bytes at most.
    if len(value.value) * 6 > TERM_BYTES and len(str(value).encode()) >= TERM_BYTES - 1024:
        raise TooLarge(_TOO_LONG)
    if value.datatype.value in _PLAIN:
        return value
    scratch = ox.Store()
    scratch.add(ox.Quad(value.datatype, value.datatype, value))
    return next(iter(scratch)).object


def nodes_of(changes: Changes) -> set[Any]:
    """The subjects and the objects that are not literals."""
    return {
        part for quad in changes for part in (quad.subject, quad.object) if not isinstance(part, ox.Literal)
    }


def _resource(value: Any) -> Any:
    term = None if value is None else to_term(IRI(value) if type(value) is str else value)
    if isinstance(term, ox.Literal | ox.Triple):
        raise BadInput(f"A subject or a predicate must be an IRI, not {term}.")
    return term


def _parse(text: str) -> list[Any]:
    try:
        return [quad.triple for quad in ox.parse(text, ox.RdfFormat.TURTLE)]
    except MemoryError:
        raise TooLarge(_TOO_LONG) from None


def _invalid(text: str, error: SyntaxError, prefixes: Mapping[str, str]) -> BadInput:
    if _UPDATE.search(text):
        return BadInput(
            "This is SPARQL update text; give only the triples, as Turtle, such as: "
            '<https://example.org/a> rdfs:label "A" .'
        )
    cause = re.sub(r"^Parser error (?:at|between) line [^:]*: ", "", error.msg)[:200].rstrip(".")
    if "prefix" in cause:
        cause += f"; the known prefixes are {', '.join(sorted(prefixes)[:40])}"
    return BadInput(f"The Turtle is not valid at line {max(1, (error.lineno or 2) - 1)}: {cause}.")
