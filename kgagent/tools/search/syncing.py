"""Bring the index into line with the graph, reading no more of either than the writes make necessary.

Short of a whole comparison, the mention of an IRI is never taken out: telling that it was the last would
take a scan. Every candidate is checked against the graph, so one that has gone is never shown.
"""

import re
import tempfile
from collections.abc import Callable, Iterator
from functools import lru_cache

import pyoxigraph as ox
import tantivy

from kgagent.store.base import Change, Query, Store, View
from kgagent.tools.changes import predicates_of
from kgagent.tools.facts import (
    MAX_NAME_CHARACTERS,
    TYPE,
    XL_LABELS,
    XL_PATTERN,
    XL_TEXT,
    local_name,
    naming_rank,
)
from kgagent.tools.search.documents import SCHEMA, among, digest, document
from kgagent.tools.source import LONG_NUMBER, TEXT_TYPES, union, values
from kgagent.vocabulary import TRAILS

_SCAN_S = 3_600
_SINGLE_CHECKS = 10_000  # past this many mentions, listing them all is quicker than asking for each
_MENTION = "m"  # how the key of a mention begins
_ANY_TEXT = "text"  # a second key, which every text has and no mention
_TEXT = re.compile(rf'"(.*)"(?:@[\w-]+|\^\^<(?:{"|".join(TEXT_TYPES)})>)?|({LONG_NUMBER})')
_ESCAPE = re.compile(r"\\(?:u....|.)")

#: A quad's terms as SPARQL writes them, with "" for the default graph.
Row = list[str]


class Sync:
    def __init__(
        self, store: Store, searcher: tantivy.Searcher, writer: tantivy.IndexWriter, tick: Callable[[], None]
    ) -> None:
        """`tick` is called for each quad that is read."""
        self._store, self._searcher, self._writer, self._tick = store, searcher, writer, tick
        self._held: dict[str, bool] = {}  # by key, whether the graph still has it
        self._has_mentions = False  # whether `_held` lists them all
        self._checks = 0

    def apply(self, changes: list[Change] | None) -> None:
        predicates = None if changes is None else predicates_of([c for c in changes if c.quads is None])
        if changes is None or predicates is None:
            self._has_mentions = True
            self._compare("", [""])
            return
        quads = [quad for change in changes for quad in change.quads or ()]
        if predicates.union(quad.predicate.value for quad in quads) & {XL_TEXT, *XL_LABELS}:
            predicates = predicates.union(XL_LABELS)  # such a text comes from two triples
        if predicates := frozenset(iri for iri in predicates if not iri.startswith(TRAILS)):
            self._compare(values("?p", predicates), [_family(f"<{iri}>") for iri in predicates])
        self._follow(quads)

    def _compare(self, scope: str, families: list[str]) -> None:
        """`families` are the beginnings of the keys that come from the quads in `scope`."""
        for family in families:
            self._list(family)
        for row in self._scan(scope):
            self._add_mentions(row)
            self._add_text(row)
        starts = tuple(families)
        for key in (key for key, is_live in self._held.items() if not is_live and key.startswith(starts)):
            self._writer.delete_documents_by_term("key", key)

    def _follow(self, quads: list[ox.Quad]) -> None:
        subjects = set()
        for quad in quads:
            self._add_mentions([written(term) for term in (*quad.triple, quad.graph_name)])
            if isinstance(quad.object, ox.Literal) and isinstance(quad.subject, ox.NamedNode):
                subjects.add(quad.subject.value)
        if subjects:
            is_text = tantivy.Query.term_query(SCHEMA, "key", _ANY_TEXT, "basic")
            self._writer.delete_documents_by_query(among("iri", subjects).and_must_match(is_text))
            self._held.clear()
            for row in self._scan(values("?s", subjects), "FILTER isLiteral(?o)"):
                self._add_text(row)

    def _add_text(self, row: Row) -> None:
        subject, predicate, value, graph = row
        if subject[0] != "<" or subject[1] == "<" or _is_control(row) or not (text := _TEXT.fullmatch(value)):
            return
        key = _family(predicate) + digest("\t".join(row), 8)
        if (
            key not in self._held
            and len(plain := _ESCAPE.sub(" ", text[2] or text[1])) <= MAX_NAME_CHARACTERS
        ):
            is_name = naming_rank(predicate[1:-1]) is not None
            made = document(key, subject[1:-1], graph_term(graph), plain, is_name=is_name)
            made.add_text("key", _ANY_TEXT)
            self._writer.add_document(made)
        self._held[key] = True

    def _add_mentions(self, row: Row) -> None:
        for term in () if _is_control(row) else row[:3]:
            if term[0] == "<" and term[1] != "<":
                key = _MENTION + digest(term + row[3], 8)
                if key not in self._held and not self._is_indexed(key):
                    iri = term[1:-1]
                    text = local_name(iri)[:MAX_NAME_CHARACTERS]
                    self._writer.add_document(document(key, iri, graph_term(row[3]), text, is_name=True))
                self._held[key] = True

    def _is_indexed(self, mention: str) -> bool:
        if self._has_mentions:
            return False
        self._checks += 1
        if self._checks > _SINGLE_CHECKS:
            self._list(_MENTION)
            self._has_mentions = True
        return bool(self._searcher.search(among("key", [mention]), 1, count=False).hits)

    def _list(self, family: str) -> None:
        # Without a filter, the keys of deleted documents would be listed too.
        for key, count in self._searcher.terms_with_prefix("key", family, tantivy.Query.all_query()):
            if count and key != _ANY_TEXT:
                self._held.setdefault(key, False)

    def _scan(self, scope: str, test: str = "") -> Iterator[Row]:
        pattern = union([f"{scope} {triples} {test}" for triples in ("?s ?p ?o", XL_PATTERN)])
        text = f"SELECT ?s ?p ?o ?g {{ {{ {pattern} }} UNION {{ GRAPH ?g {{ {pattern} }} }} }}"
        answer = self._store.query(Query(text, View.DATA, timeout_s=_SCAN_S, suspect=not test))
        with tempfile.SpooledTemporaryFile(2**20) as spool:  # so the store is not kept waiting while we index
            for chunk in answer.chunks:
                spool.write(chunk)
            spool.seek(0)
            spool.readline()
            for line in spool:
                self._tick()
                yield line.decode().rstrip("\n").split("\t")


def written(term: object) -> str:
    """As it is in a `Row`."""
    if isinstance(term, ox.Triple):
        return f"<<( {term} )>>"
    return "" if isinstance(term, ox.DefaultGraph) else str(term)


def graph_term(graph: str) -> str:
    return graph or "DEFAULT"


@lru_cache(maxsize=4096)
def _family(predicate: str) -> str:
    """How the keys of this property's texts begin."""
    return "v" + digest(predicate, 5)


def _is_control(row: Row) -> bool:
    return row[1].startswith(TRAILS, 1) or (row[2].startswith(TRAILS, 1) and row[1] == f"<{TYPE}>")
