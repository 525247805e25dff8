"""Serialise the engine's results."""

import codecs
import re
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import IO, cast

import pyoxigraph as ox

from kgagent.errors import BadInput
from kgagent.store.base import Answer, Form, Query, Term

_CHUNK_BYTES = 2**16
_SPOOL_BYTES = 8 * 2**20
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


@dataclass(frozen=True)
class Evaluation:
    """An answer that is not yet serialised. Call `write` once, in the thread that made it."""

    form: Form
    media_type: str
    write: Callable[[IO[bytes]], object]
    keeps: object = None  # what must live until then

    def answer(self) -> Answer:
        """Written out at once, to disk if it is large: the engine's results cannot change threads."""
        chunks = self._chunks()
        next(chunks)
        return Answer(self.form, self.media_type, chunks)

    def _chunks(self) -> Iterator[bytes]:
        with tempfile.SpooledTemporaryFile(_SPOOL_BYTES) as spool:
            self.write(spool)
            spool.seek(0)
            yield b""
            yield from iter(lambda: spool.read(_CHUNK_BYTES), b"")


def evaluation_of(found: ox.QuerySolutions | ox.QueryBoolean | ox.QueryTriples, query: Query) -> Evaluation:
    if isinstance(found, ox.QueryTriples):
        rdf = rdf_format(query.graph_type)
        if query.max_rows is None:
            return graph_evaluation(query.graph_type, lambda output: found.serialize(output, rdf))
        return graph_evaluation(
            query.graph_type, lambda out: ox.serialize(islice(found, query.max_rows), out, rdf)
        )
    table = ox.QueryResultsFormat.from_media_type(query.results_type)
    if table is None:
        raise BadInput(f"{query.results_type!r} is not a SPARQL results format; use JSON, XML, CSV or TSV.")

    def write(output: IO[bytes]) -> None:
        rows = found
        if isinstance(rows, ox.QuerySolutions) and query.max_rows is not None:
            rows = _first_rows(rows, query.max_rows)
        rows.serialize(_well_formed(output) if table == ox.QueryResultsFormat.XML else output, table)

    return Evaluation("ask" if isinstance(found, ox.QueryBoolean) else "select", query.results_type, write)


def graph_evaluation(media_type: str, write: Callable[[IO[bytes]], object]) -> Evaluation:
    is_xml = rdf_format(media_type) == ox.RdfFormat.RDF_XML
    return Evaluation("graph", media_type, lambda output: write(_well_formed(output) if is_xml else output))


def rdf_format(media_type: str) -> ox.RdfFormat:
    found = ox.RdfFormat.from_media_type(media_type)
    if found is None:
        raise BadInput(f"{media_type!r} is not an RDF format; use text/turtle or application/n-quads, say.")
    return found


def _first_rows(found: ox.QuerySolutions, count: int) -> ox.QuerySolutions | ox.QueryBoolean:
    """The engine only serialises whole results, so the rows go through TSV to become one."""
    lines = ["\t".join(map(str, found.variables))]
    lines += ("\t".join(map(_cell, row)) for row in islice(found, count))
    return ox.parse_query_results("\n".join(lines) + "\n", ox.QueryResultsFormat.TSV)


def _cell(term: Term | None) -> str:
    if term is None:
        return ""
    return f"<<( {term} )>>" if isinstance(term, ox.Triple) else str(term)


def _well_formed(output: IO[bytes]) -> IO[bytes]:
    return cast(IO[bytes], _XmlOutput(output))


class _XmlOutput:
    """XML 1.0 cannot hold most control characters, and its parsers turn a raw CR into LF."""

    def __init__(self, output: IO[bytes]) -> None:
        self._output = output
        self._decoder = codecs.getincrementaldecoder("utf-8")()

    def write(self, data: bytes) -> int:
        text = _NOT_XML.sub("\ufffd", self._decoder.decode(data)).replace("\r", "&#13;")
        self._output.write(text.encode())
        return len(data)

    def flush(self) -> None:
        self._output.flush()
