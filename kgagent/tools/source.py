"""Something that the reading tools can read: a run's graphs, a remote endpoint or earlier runs."""

import re
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import pyoxigraph as ox

from kgagent.errors import TimedOut
from kgagent.store.base import Answer, Query
from kgagent.terms import Term
from kgagent.tools.prefixes import Prefixes
from kgagent.vocabulary import XSD

TEXT_TYPES = tuple(
    XSD + name for name in ("string", "normalizedString", "token", "Name", "NCName", "NMTOKEN")
)
LONG_NUMBER = "[0-9]{5,}"

_SHORTEST_QUERY_S = 1  # a time-out costs the store a restart, so no query is set up for one
_BARE = frozenset(XSD + name for name in ("integer", "decimal", "boolean"))


@dataclass(frozen=True)
class Table:
    """A SELECT's rows, or a CONSTRUCT's triples as `s`, `p` and `o`."""

    columns: list[str]
    rows: list[tuple[Any, ...]]


@dataclass(frozen=True)
class Lookup:
    """A request for resources that may go by a name."""

    text: str
    looseness: int  # 0: whole words; 1: also their beginnings, and one typo; 2: two typos
    limit: int
    among: Collection[str] | None
    wait_s: float  # for an index to catch up


@dataclass
class Candidates:
    iris: list[str] = field(default_factory=list)  # may hold some that do not exist or do not match
    has_more: bool = False
    is_behind: bool = False  # the index has not caught up with the graph


@dataclass(frozen=True)
class Source:
    """Our own queries to it are plain SPARQL 1.1, as any endpoint must understand them."""

    names: Prefixes
    evaluate: Callable[[Query], Table | bool]
    lookup: Callable[[Source, Lookup], Candidates]
    touch: Callable[[Iterable[Any]], None]
    deadline: float  # by time.monotonic
    is_remote: bool = False

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    def run(self, text: str, **options: Any) -> Table | bool:
        """`options` are those of a Query."""
        if self.seconds_left <= 0:
            raise TimedOut("The graph did not answer within the time limit; ask for less.")
        limit_s = max(round(self.seconds_left, 1), _SHORTEST_QUERY_S)
        return self.evaluate(Query(text, prefixes=self.names.table, timeout_s=limit_s, **options))

    def select(self, text: str, **options: Any) -> list[tuple[Any, ...]]:
        table = self.run(text, **options)
        return table.rows if isinstance(table, Table) else []

    def turtle(self, term: Term, length: int) -> str:
        """A term as it would be written in a query."""
        if isinstance(term, ox.NamedNode):
            return self.names.compact(term.value)
        if not isinstance(term, ox.Literal):
            return shortened(str(term), length)
        if term.datatype.value in _BARE and term.value.lstrip("-").replace(".", "", 1).isalnum():
            return shortened(term.value, length)
        text = str(ox.Literal(shortened(term.value, length)))
        if term.language:
            return f"{text}@{term.language}"
        datatype = term.datatype.value
        return text if datatype == XSD + "string" else f"{text}^^{self.names.compact(datatype)}"


def read(answer: Answer, max_rows: int | None) -> Table | bool:
    """Parses no further than it must, so the first rows of a cut answer can be read."""
    body = b"".join(answer.chunks)
    if answer.form == "graph":
        quads = ox.parse(body, ox.RdfFormat.from_media_type(answer.media_type), lenient=True)
        return Table(list("spo"), [tuple(quad.triple) for quad in islice(quads, max_rows)])
    found = ox.parse_query_results(body, ox.QueryResultsFormat.from_media_type(answer.media_type))
    if isinstance(found, ox.QueryBoolean):
        return bool(found)
    return Table([one.value for one in found.variables], list(map(tuple, islice(found, max_rows))))


def values(variable: str, iris: Iterable[str]) -> str:
    return f"VALUES {variable} {{ {' '.join(str(ox.NamedNode(iri)) for iri in iris)} }}"


def union(patterns: Sequence[str]) -> str:
    return " UNION ".join(f"{{ {pattern} }}" for pattern in patterns)


def is_text(term: Term | None) -> bool:
    """Whether a resource could be looked for by it. A long whole number is often an ID."""
    if not isinstance(term, ox.Literal):
        return False
    if term.datatype.value == XSD + "integer":
        return bool(re.fullmatch(LONG_NUMBER, term.value))
    return bool(term.language) or term.datatype.value in TEXT_TYPES


def shortened(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[:length]}… [cut; {len(text):,} characters]"
