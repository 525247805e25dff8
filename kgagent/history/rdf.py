"""Writing resources as N-Triples and reading them back, by the vocabulary's local names."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Iterable
from datetime import UTC, date, datetime
from functools import cache
from json.encoder import encode_basestring
from typing import Any

from kgagent.store.base import Query, Store, View
from kgagent.store.results import solutions
from kgagent.terms import IRI, from_term, storable, to_term
from kgagent.vocabulary import HISTORY, PREFIXES, RDF, TRAILS, XSD


def now() -> datetime:
    return datetime.now(UTC)


def digest(*texts: str) -> str:
    return hashlib.blake2b("\0".join(texts).encode(errors="replace"), digest_size=12).hexdigest()


compact_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


@cache
def term(name: str) -> IRI:
    """`goalText` is in trails:, `prov_used` in prov:, and `a` is rdf:type."""
    prefix, _, local = name.rpartition("_")
    return IRI(RDF + "type" if name == "a" else PREFIXES[prefix or "trails"] + local)


def _resource(iri: str) -> str:
    return iri if iri[0] == "_" else f"<{iri}>"


_WRITERS: dict[type, Callable[[Any], str]] = {
    IRI: _resource,
    str: lambda text: encode_basestring(storable(text)),  # JSON's escapes are N-Triples' too
    bool: lambda flag: f'"{str(flag).lower()}"^^<{XSD}boolean>',
    int: lambda number: f'"{number}"^^<{XSD}integer>',
    float: lambda number: f'"{number:.10f}"^^<{XSD}decimal>',  # decimals add up exactly
    datetime: lambda time: f'"{time.isoformat()}"^^<{XSD}dateTime>',
    date: lambda day: f'"{day.isoformat()}"^^<{XSD}date>',
}


def _other(value: Any) -> str:
    return str(to_term(value))


def describe(subject: str, /, **properties: Any) -> str:
    """N-Triples about `subject`. None is left out, and a list or tuple is several values."""
    start = _resource(subject)
    lines = []
    for name, value in properties.items():
        if value is not None:
            for one in value if type(value) in (list, tuple) else (value,):
                lines.append(f"{start} <{term(name)}> {_WRITERS.get(type(one), _other)(one)} .\n")
    return "".join(lines)


def unset(subject: str, *names: str) -> tuple[tuple[str, str], ...]:
    return tuple((subject, term(name)) for name in names)


def link(iri: str | None) -> IRI | None:
    return None if iri is None else IRI(iri)


def local_name(iri: str) -> str:
    return iri.removeprefix(TRAILS)


class Resource:
    """What a graph says of one subject."""

    def __init__(self, iri: str = "") -> None:
        self.iri = IRI(iri)
        self.values: dict[str, list[Any]] = defaultdict(list)

    def all(self, name: str) -> list[Any]:
        return self.values.get(term(name), [])

    def get(self, name: str, default: Any = None) -> Any:
        values = self.values.get(term(name))
        return values[0] if values else default

    def time(self, name: str) -> datetime | None:
        text = self.get(name)
        return datetime.fromisoformat(text) if text else None

    def is_a(self, name: str) -> bool:
        return term(name) in self.all("a")


def select(store: Store, text: str, /, **bindings: Any) -> list[tuple[Any, ...]]:
    """The rows of one of our own queries."""
    terms = {name: to_term(value) for name, value in bindings.items()}
    _, rows = solutions(store.query(Query(text, View.OWN, terms)))
    return [tuple(map(from_term, row)) for row in rows]


def in_history(pattern: str) -> str:
    return f"GRAPH <{HISTORY}> {{ {pattern} }}"


def in_data(pattern: str, graph: str = "?g") -> str:
    """`pattern` in any one of the user's graphs."""
    return f"{{ {{ {pattern} }} UNION {{ GRAPH {graph} {{ {pattern} }} FILTER({graph} != <{HISTORY}>) }} }}"


def resources(store: Store, pattern: str, /, **bindings: Any) -> dict[str, Resource]:
    """Everything that the history says of each `?s` that `pattern` finds there."""
    return grouped(select(store, f"SELECT ?s ?p ?o {{ {in_history(pattern + ' ?s ?p ?o')} }}", **bindings))


def resource(store: Store, iri: str, where: Callable[[str], str] = in_history) -> Resource:
    rows = select(store, f"SELECT DISTINCT ?p ?o {{ {where('?s ?p ?o')} }}", s=IRI(iri))
    return grouped((iri, p, o) for p, o in rows).get(iri) or Resource(iri)


def grouped(rows: Iterable[tuple[Any, ...]]) -> dict[str, Resource]:
    found: dict[str, Resource] = {}
    for subject, predicate, value in rows:
        if subject not in found:
            found[subject] = Resource(subject)
        found[subject].values[predicate].append(value)
    return found
