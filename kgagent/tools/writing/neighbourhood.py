"""An rdflib graph that reads from the user's data only the triples that pySHACL asks for."""

import time
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

import pyoxigraph as ox
import rdflib
from rdflib.plugins.sparql import prepareQuery
from rdflib.plugins.sparql.algebra import traverse
from rdflib.plugins.sparql.parser import parseQuery
from rdflib.store import Store

from kgagent.errors import Refused, TimedOut
from kgagent.terms import to_term
from kgagent.tools.rows import to_node
from kgagent.tools.writing.inputs import as_stored

Match = Callable[[Any, Any, Any], list[ox.Quad]]


class Neighbourhood(rdflib.Graph):
    def __init__(self, match: Match, deadline: float) -> None:
        super().__init__(_Reader(match, deadline), rdflib.URIRef("urn:kgagent:data"), bind_namespaces="none")

    def query(self, *arguments: Any, **options: Any) -> Any:
        """For SPARQL-based constraints."""
        return super().query(_local(arguments[0]), **options)


class _Reader(Store):
    def __init__(self, match: Match, deadline: float) -> None:
        super().__init__()
        self._match, self._deadline = match, deadline

    def triples(self, triple_pattern: Any, context: Any = None) -> Iterator[Any]:
        subject, predicate, value = (None if part is None else to_term(part) for part in triple_pattern)
        for triple in {quad.triple for quad in self._match(subject, predicate, as_stored(value))}:
            if time.monotonic() > self._deadline:
                raise TimedOut("Checking the shapes passed the query time limit; change less at once.")
            yield tuple(map(to_node, triple)), iter(())


@lru_cache(maxsize=256)
def _local(text: str) -> Any:
    """The parsed query. rdflib would fetch what FROM or SERVICE names."""

    def refuse(part: Any) -> None:
        if getattr(part, "name", None) in ("ServiceGraphPattern", "DatasetClause"):
            raise Refused("A shape's SPARQL uses SERVICE or FROM, and shapes fetch nothing; take it out.")

    query = prepareQuery(text)
    traverse(parseQuery(text), refuse)
    return query
