"""Answers as terms, for callers in Python."""

import pyoxigraph as ox

from kgagent.store.base import Answer


def solutions(answer: Answer) -> tuple[list[str], list[ox.QuerySolution]]:
    """The variable names and rows of a SELECT."""
    rows = _parse(answer)
    assert isinstance(rows, ox.QuerySolutions)
    return [variable.value for variable in rows.variables], list(rows)


def boolean(answer: Answer) -> bool:
    return bool(_parse(answer))


def triples(answer: Answer) -> list[ox.Triple]:
    """A CONSTRUCT's or DESCRIBE's triples, with the store's own blank node labels."""
    quads = ox.parse(b"".join(answer.chunks), ox.RdfFormat.from_media_type(answer.media_type), lenient=True)
    return [quad.triple for quad in quads]


def _parse(answer: Answer) -> ox.QuerySolutions | ox.QueryBoolean:
    results_format = ox.QueryResultsFormat.from_media_type(answer.media_type)
    return ox.parse_query_results(b"".join(answer.chunks), results_format)
