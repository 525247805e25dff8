"""Candidates from a remote endpoint, which has no index of ours."""

import string
from collections.abc import Iterator

import pyoxigraph as ox

from kgagent.tools.search.words import name_of
from kgagent.tools.source import Candidates, Lookup, Source, union

_NAMING = (
    "rdfs:label skos:prefLabel skos:altLabel <http://schema.org/name> <https://schema.org/name> "
    "<http://xmlns.com/foaf/0.1/name> <http://purl.org/dc/terms/title>"
)


def lookup(source: Source, wanted: Lookup) -> Candidates:
    """SPARQL has no text index: exact labels come first, as any endpoint finds those quickly."""
    if wanted.looseness:
        tests = " && ".join(_word_tests(wanted.text, None if wanted.looseness == 1 else 3))
        pattern = f"VALUES ?p {{ {_NAMING} }} ?s ?p ?o FILTER({tests})"
    else:
        words = wanted.text.split()  # the first or the last may be its class: "the Data Services department"
        texts = {" ".join(some) for some in (words, words[1:], words[:-1]) if some}
        spellings = {form for text in texts for form in (text, text.lower(), text.title(), text.capitalize())}
        labels = [ox.Literal(one, language=language) for one in spellings for language in (None, "en")]
        pattern = union(sorted(f"?s ?p {label}" for label in labels))
    rows = source.select(f"SELECT DISTINCT ?s {{ {pattern} FILTER isIRI(?s) }} LIMIT {wanted.limit * 4}")
    return Candidates([row[0].value for row in rows])


def _word_tests(text: str, letters: int | None) -> Iterator[str]:
    """That `?o` holds the start of each stem or, since a stem has no accents, the word as it was typed."""
    typed = (word.strip(string.punctuation).lower() for word in text.split() if not word.isascii())
    accented = {stem: word for word in typed for stem in name_of(word).stems}
    for stem in name_of(text).stems:
        forms = filter(None, [stem[:letters].removesuffix("i") or stem, accented.get(stem)])
        yield f"({' || '.join(f'CONTAINS(LCASE(STR(?o)), {ox.Literal(one)})' for one in forms)})"
