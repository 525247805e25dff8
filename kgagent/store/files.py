"""Read RDF files as people have them."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePath
from typing import IO, cast
from xml.parsers import expat

import pyoxigraph as ox

from kgagent.errors import BadInput, NotFound, TooLarge
from kgagent.store import limits
from kgagent.store.base import Load, Progress
from kgagent.store.graphs import DEFAULT_GRAPH, check_writable

_FORMATS = (
    "Turtle (.ttl), TriG (.trig), N-Triples (.nt), N-Quads (.nq), RDF/XML (.rdf, .owl) or JSON-LD (.jsonld)"
)
_QUADS_PER_REPORT = 20_000


def format_by_extension(name: str) -> ox.RdfFormat | None:
    extension = PurePath(name.lower().removesuffix(".gz")).suffix[1:]
    return ox.RdfFormat.from_extension({"owl": "rdf", "n3": "ttl"}.get(extension, extension))


class Reading:
    """A load's quads, each in its graph and with fresh blank nodes. The attributes fill as they are read."""

    def __init__(self, load: Load, progress: Progress | None = None) -> None:
        self._load, self._progress = load, progress
        self._name = load.source.name if isinstance(load.source, Path) else "The data"
        self.count = 0
        self.predicates: set[ox.NamedNode] = set()
        self.prefixes: dict[str, str] = {}

    def __iter__(self) -> Iterator[ox.Quad]:
        source = self._load.source
        try:
            raw = io.FileIO(source) if isinstance(source, Path) else io.BytesIO(source)
            with io.BufferedReader(cast(io.RawIOBase, raw)) as file:
                yield from self._read(
                    file, source.stat().st_size if isinstance(source, Path) else len(source)
                )
        except FileNotFoundError:
            raise NotFound(f"There is no file {source!s}; check the path.") from None
        except (OSError, EOFError, zlib.error) as error:
            raise BadInput(
                f"{self._name} cannot be read: {getattr(error, 'strerror', None) or error}."
            ) from None
        except MemoryError:
            raise TooLarge(
                f"{self._name} has a term over {limits.TERM_BYTES >> 20} MB; shorten it."
            ) from None

    def _read(self, file: io.BufferedReader[io.RawIOBase], size: int) -> Iterator[ox.Quad]:
        load, rdf_format = self._load, self._format()
        stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
        if stream.peek(3).startswith(codecs.BOM_UTF8):
            stream.read(3)
        xml = _CheckedXml(stream) if rdf_format == ox.RdfFormat.RDF_XML else None
        base_iri = load.base_iri or (
            load.source.absolute().as_uri() if isinstance(load.source, Path) else None
        )
        try:
            parser = ox.parse(
                cast(IO[bytes], xml or stream), rdf_format, base_iri=base_iri, rename_blank_nodes=True
            )
        except ValueError:
            raise BadInput("The base IRI is not an absolute IRI; correct it.") from None
        target = None if load.graph == DEFAULT_GRAPH else load.graph
        has_graphs = rdf_format.supports_datasets
        try:
            for quad in parser:
                if has_graphs and quad.graph_name != DEFAULT_GRAPH:
                    self._check_graph(quad)
                self.predicates.add(quad.predicate)
                self.count += 1
                if self._progress and self.count % _QUADS_PER_REPORT == 0 and file.seekable():
                    self._progress(file.tell(), size)
                yield ox.Quad(quad.subject, quad.predicate, quad.object, target) if target else quad
        except SyntaxError as error:
            raise self._invalid(error.lineno or (xml.line if xml else None), error.msg) from None
        except expat.ExpatError as error:
            raise self._invalid(error.lineno, expat.ErrorString(error.code)) from None
        self.prefixes = dict(parser.prefixes)
        if self._progress:
            self._progress(size, size)

    def _format(self) -> ox.RdfFormat:
        media_type = self._load.media_type
        found = ox.RdfFormat.from_media_type(media_type) if media_type else format_by_extension(self._name)
        if found is None:
            raise BadInput(f"{self._name} has no known RDF format; use {_FORMATS}.")
        return ox.RdfFormat.TURTLE if found == ox.RdfFormat.N3 else found  # N3's formulas are not RDF

    def _check_graph(self, quad: ox.Quad) -> None:
        check_writable(quad.graph_name)
        if self._load.graph not in (None, quad.graph_name):
            raise BadInput(
                f"{self._name} names its own graph {quad.graph_name}; load it with no target graph."
            )

    def _invalid(self, line: int | None, message: str) -> BadInput:
        if "remote context" in message:
            message = "a remote @context is never fetched; put the context itself in the file"
        cause = re.sub(r"^Parser error (?:at|between) line [^:]*: ", "", message)
        cause = "".join(c if c.isprintable() else "?" for c in cause[:200]).rstrip(".")
        return BadInput(
            f"{self._name} is not valid {self._format().name}{f' at line {line}' if line else ''}: {cause}."
        )


class _CheckedXml:
    """Passes XML on a line at a time, once expat has seen it.

    The engine's own parser gives no line numbers, accepts a file that is cut short, and expands entities
    without limit.
    """

    def __init__(self, stream: io.BufferedIOBase) -> None:
        self._stream = stream
        self._expat = expat.ParserCreate()
        self._expat.EntityDeclHandler = self._declare
        self._entities: dict[str, int] = {}
        self._expanded = 0
        self._ended = False
        self._newlines = 0
        self.line = 1

    def read(self, size: int) -> bytes:
        data = self._stream.readline(size)
        self.line = self._newlines + 1
        self._newlines += data.endswith(b"\n")
        if not self._ended:
            self._ended = not data
            self._expat.Parse(data, self._ended)
        return data

    def _declare(self, name: str, _is_parameter: bool, value: str | None, *_: object) -> None:
        if value is None:
            raise BadInput(
                f"The XML entity {name} is external, and is never fetched; write its text in the file."
            )
        self._entities[name] = len(value) + sum(
            self._entities.get(n, 0) for n in re.findall("&([^&;]+);", value)
        )
        self._expanded += self._entities[name]
        if self._expanded > limits.XML_ENTITY_CHARACTERS:
            raise TooLarge(
                f"The XML entities expand to over {limits.XML_ENTITY_CHARACTERS:,} characters; remove them."
            )
