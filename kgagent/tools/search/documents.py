"""What the index holds, and how it is asked.

There is a document for each short text in each graph, and one for each IRI that a graph mentions. A key is
a hash of what the document came from, so the index can be compared with the graph key by key.
"""

import hashlib
from collections.abc import Iterable, Sequence

import tantivy
from tantivy import Occur
from tantivy import Query as Q

from kgagent.tools.search.words import name_of, place_root, singular, stem, typos_allowed
from kgagent.tools.source import Candidates, Lookup

#: Raise it with any change to the documents or their words, and stored indexes are built again.
VERSION = 4

_TYPO_SCORE = 6.0  # about what BM25 gives a fairly rare word


def _schema() -> tantivy.Schema:
    builder = tantivy.SchemaBuilder()
    for name in ("key", "graph", "iri", "stamp"):
        builder.add_text_field(name, name in ("iri", "stamp"), tokenizer_name="raw", index_option="basic")
    for name in ("name", "value", "whole", "spelling"):
        builder.add_text_field(name, tokenizer_name="whitespace", index_option="freq")
    return builder.build()


SCHEMA = _schema()


def digest(text: str, size: int) -> str:
    return hashlib.blake2b(text.encode(), digest_size=size).hexdigest()


def document(key: str, iri: str, graph: str, text: str, *, is_name: bool) -> tantivy.Document:
    name = name_of(text)
    made = tantivy.Document()
    made.add_text("key", key)
    made.add_text("iri", iri)
    made.add_text("graph", graph)
    made.add_text("name" if is_name else "value", " ".join([*name.stems, *map(stem, name.compounds)]))
    made.add_text("spelling", " ".join(name.words + name.compounds))
    if is_name:
        made.add_text("whole", " ".join(["".join(name.stems), *(f"^{one}" for one in name.initials)]))
    return made


def among(field: str, terms: Iterable[str]) -> Q:
    return Q.term_set_query(SCHEMA, field, list(terms))


def find(searcher: tantivy.Searcher, lookup: Lookup, graphs: Sequence[str] | None) -> Candidates:
    limits = {"graph": graphs, "iri": lookup.among}
    filters = [
        (Occur.Must, Q.const_score_query(among(field, allowed), 0))
        for field, allowed in limits.items()
        if allowed is not None
    ]
    found = Candidates()
    for query, limit in _loosely(searcher, lookup) if lookup.looseness else _strictly(lookup):
        query = Q.boolean_query([(Occur.Must, query), *filters]) if filters else query
        hits = searcher.search(query, limit, count=False).hits
        found.iris += (searcher.doc(address)["iri"][0] for _, address in hits)
        found.has_more |= len(hits) == limit
    return found


def _strictly(lookup: Lookup) -> list[tuple[Q, int]]:
    """Each has its own share of the candidates, so that no kind of match crowds out the others."""
    name, limit = name_of(lookup.text), lookup.limit
    stems, size = {*name.stems, *name.joins}, len(name.stems)
    phrases = {"".join(name.stems[start:end]) for end in range(size + 1) for start in range(end)}
    return [
        (_terms("name", stems), limit),
        (_terms("value", stems), limit // 3),
        (_terms("whole", phrases), limit // 3),
        (_terms("whole", (f"^{one}" for one in name.acronyms.values())), limit // 2),
    ]


def _loosely(searcher: tantivy.Searcher, lookup: Lookup) -> list[tuple[Q, int]]:
    """A walk through the spellings is dear, so at first it is only for the words that the index lacks."""
    name = name_of(lookup.text)
    words = {*(name.words[at] for at in name.major), *name.compounds}
    unknown = {word for word in words if not searcher.doc_freq("spelling", word)}
    doubted = unknown if unknown and lookup.looseness == 1 else words
    near = _any(clause for word in doubted for clause in _near(word, lookup.looseness))
    return [(Q.boolean_query([(Occur.Must, near), (Occur.Should, _terms("name", name.stems))]), lookup.limit)]


def _any(clauses: Iterable[Q]) -> Q:
    return Q.boolean_query([(Occur.Should, clause) for clause in clauses])


def _terms(field: str, terms: Iterable[str]) -> Q:
    return _any(Q.term_query(SCHEMA, field, term, "freq") for term in sorted(terms))


def _near(word: str, looseness: int) -> list[Q]:
    """A closer spelling matches more of these, and so comes first."""
    ways = [(word, typos, False) for typos in range(1, min(looseness, typos_allowed(word)) + 1)]
    if len(word) >= 3:
        ways.append((word, 0, True))
    if (one := singular(word)) != word and typos_allowed(one):
        ways.append((one, 1, False))
    if root := place_root(word):
        ways.append((root, 0, True))
    return [
        Q.const_score_query(Q.fuzzy_term_query(SCHEMA, "spelling", text, typos, prefix=is_start), _TYPO_SCORE)
        for text, typos, is_start in ways
    ]
