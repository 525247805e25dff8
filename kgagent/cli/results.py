"""A query's answer on stdout: a table, or the store's own bytes."""

import codecs
import io
import sys
from dataclasses import replace

lazy import pyoxigraph as ox

from kgagent.cli import terminal
from kgagent.errors import BadInput
from kgagent.vocabulary import PREFIXES
lazy from kgagent.store import results
lazy from kgagent.store.base import Answer, Query, Store, Term

TABLE_ROWS = 1000
CELL_CHARACTERS = 1000
READABLE = 24  # the narrowest that a column may be squeezed to

_RESULTS = {
    "table": "text/tab-separated-values",
    "csv": "text/csv",
    "tsv": "text/tab-separated-values",
    "json": "application/sparql-results+json",
    "xml": "application/sparql-results+xml",
}
_GRAPHS = {
    "table": "application/n-triples",
    "json": "application/ld+json",
    "xml": "application/rdf+xml",
    "turtle": "text/turtle",
    "ttl": "text/turtle",
    "nt": "application/n-triples",
    "nq": "application/n-quads",
    "trig": "application/trig",
    "jsonld": "application/ld+json",
}
FORMATS = tuple(_RESULTS | _GRAPHS)


def show(store: Store, query: Query, format: str | None = None) -> None:
    """With no format: a table on a terminal, and otherwise TSV, or Turtle for a graph."""
    if format and format not in FORMATS:
        raise BadInput(f"There is no format {format!r}; the formats are {', '.join(FORMATS)}.")
    name = format or ("table" if sys.stdout.isatty() else "")
    answer = store.query(
        replace(
            query,
            results_type=_RESULTS.get(name, _RESULTS["tsv"]),
            graph_type=_GRAPHS.get(name, _GRAPHS["turtle"]),
            max_rows=TABLE_ROWS + 1 if name == "table" else None,
        )
    )
    fitting = _GRAPHS if answer.form == "graph" else _RESULTS
    if name and name not in fitting:
        raise BadInput(f"This query's answer cannot be {name}; use one of {', '.join(fitting)}.")
    if name == "table":
        show_table(answer)
    else:
        stream(answer)


def stream(answer: Answer) -> None:
    """Exactly the store's bytes, except on a terminal."""
    sys.stdout.flush()
    last = b"\n"
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder("utf-8")("replace"), translate=True)
    for chunk in answer.chunks:
        last = chunk[-1:] or last
        if sys.stdout.isatty():
            sys.stdout.write(terminal.plain(decoder.decode(chunk)))
        else:
            sys.stdout.buffer.write(chunk)
    if last != b"\n":
        print()


def show_table(answer: Answer) -> None:
    if answer.form == "ask":
        return terminal.say(str(results.boolean(answer)).lower())
    if answer.form == "graph":
        columns, rows = ["subject", "predicate", "object"], [list(one) for one in results.triples(answer)]
    else:
        columns, solutions = results.solutions(answer)
        rows = [list(one) for one in solutions]
    _lay_out(columns, [[_cell(term) for term in row] for row in rows[:TABLE_ROWS]])
    if len(rows) > TABLE_ROWS:
        return terminal.note((f"These are the first {TABLE_ROWS:,} rows; --format tsv gives all.", "dim"))
    return terminal.note((terminal.count(len(rows), "row"), "dim"))


def _lay_out(columns: list[str], rows: list[list[tuple[str, str]]]) -> None:
    """Where the columns would be too narrow to read, each row is a block of names and values."""
    widths = (max([len(name), *(len(row[n][0]) for row in rows)]) for n, name in enumerate(columns))
    if not rows or sum(min(width, READABLE) + 2 for width in widths) <= terminal.console().width + 2:
        return terminal.table(columns, rows)
    lines: list[tuple[str, terminal.Part]] = []
    for row in rows:
        lines += ((name, cell) for name, cell in zip(columns, row, strict=True) if cell[0])
        lines.append(("", ""))
    return terminal.console().print(terminal.labelled(lines))


def _cell(term: Term | None) -> tuple[str, str]:
    if isinstance(term, ox.NamedNode):
        iri = term.value
        short = (f"{name}:{iri[len(start) :]}" for name, start in PREFIXES.items() if iri.startswith(start))
        return next(short, iri), "cyan"
    text = term.value if isinstance(term, ox.Literal) else "" if term is None else str(term)
    return text if len(text) <= CELL_CHARACTERS else text[:CELL_CHARACTERS] + "…", ""
