"""Query results for Python callers."""

import html
from typing import Any

import pyoxigraph as ox
lazy import pandas
lazy import rdflib

from kgagent.store import results
from kgagent.store.base import Answer
from kgagent.terms import from_term
from kgagent.vocabulary import XSD

_SHOWN = 100


class Rows(list[dict[str, Any]]):
    """A SELECT's rows, of JSON-ready values. An unbound variable is None."""

    def __init__(self, columns: list[str], rows: list[dict[str, Any]]) -> None:
        super().__init__(rows)
        self.columns = columns

    def to_dataframe(self) -> Any:
        return pandas.DataFrame(list(self), columns=self.columns)

    def _repr_html_(self) -> str:
        def line(tag: str, cells: Any) -> str:
            texts = (html.escape("" if cell is None else str(cell)) for cell in cells)
            return "<tr>" + "".join(f"<{tag}>{text}</{tag}>" for text in texts) + "</tr>"

        body = "".join(line("td", row.values()) for row in self[:_SHOWN])
        more = f"<p>The first {_SHOWN} of {len(self):,} rows.</p>" if len(self) > _SHOWN else ""
        return f"<table><thead>{line('th', self.columns)}</thead><tbody>{body}</tbody></table>{more}"


def to_python(answer: Answer) -> Rows | bool | rdflib.Graph:
    if answer.form == "ask":
        return results.boolean(answer)
    if answer.form == "graph":
        return _graph_of(results.triples(answer))
    columns, solutions = results.solutions(answer)
    return Rows(columns, [dict(zip(columns, map(from_term, row), strict=True)) for row in solutions])


def _graph_of(triples: list[ox.Triple]) -> rdflib.Graph:
    graph = rdflib.Graph()
    graph += (tuple(map(to_node, triple)) for triple in triples)
    return graph


def to_node(term: Any) -> Any:
    """The rdflib term for one of the store's."""
    if isinstance(term, ox.Literal):
        is_plain = term.language or term.datatype.value == XSD + "string"
        datatype = None if is_plain else term.datatype.value
        return rdflib.Literal(term.value, term.language, datatype, normalize=False)
    if isinstance(term, ox.Triple):  # rdflib has no triple terms
        return rdflib.Literal(str(term))
    return rdflib.BNode(term.value) if isinstance(term, ox.BlankNode) else rdflib.URIRef(term.value)
