"""The formats that the server speaks, and the choice among them by the Accept header."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Literal

import pyoxigraph as ox
from werkzeug.exceptions import NotAcceptable
from werkzeug.http import parse_list_header, parse_options_header

Family = Literal["results", "graph", "dataset"]

_Results, _Rdf = ox.QueryResultsFormat, ox.RdfFormat
#: The first of each family is its default.
FORMATS: Mapping[Family, tuple[ox.QueryResultsFormat | ox.RdfFormat, ...]] = {
    "results": (_Results.JSON, _Results.XML, _Results.CSV, _Results.TSV),
    "graph": (_Rdf.TURTLE, _Rdf.N_TRIPLES, _Rdf.RDF_XML, _Rdf.JSON_LD, _Rdf.N_QUADS, _Rdf.TRIG, _Rdf.N3),
    "dataset": (_Rdf.N_QUADS, _Rdf.TRIG, _Rdf.JSON_LD),
}

#: Other names under which clients ask for a format. An answer is labelled with the standard one.
_ALIASES = {
    "application/sparql-results+json": ("application/json",),
    "application/sparql-results+xml": ("application/xml", "text/xml"),
    "text/turtle": ("application/turtle", "application/x-turtle"),
    "application/n-triples": ("text/plain",),
    # Some clients send one fixed Accept header, whatever the form of the query.
    "application/rdf+xml": ("application/xml", "text/xml", "application/sparql-results+xml"),
    "application/ld+json": ("application/json", "application/sparql-results+json"),
    "application/n-quads": ("text/x-nquads",),
    "application/trig": ("application/x-trig",),
    "text/n3": ("text/rdf+n3", "application/n3"),
}


def media_types(family: Family) -> list[str]:
    return [each.media_type.partition(";")[0] for each in FORMATS[family]]


def choose(accept: str, family: Family) -> str | None:
    """The media type that the client likes best, or None if it takes none of this family."""
    return _choose(accept[:2000], family)  # the cut bounds the cache's memory


def require(accept: str, family: Family) -> str:
    if chosen := choose(accept, family):
        return chosen
    raise not_acceptable(family)


def not_acceptable(family: Family) -> NotAcceptable:
    offered = ", ".join(media_types(family))
    return NotAcceptable(f"This answer has no format that the Accept header names; ask for one of {offered}.")


def convert(turtle: str, media_type: str, base_iri: str | None = None) -> bytes:
    """One of the server's own documents in another format."""
    parser = ox.parse(turtle, ox.RdfFormat.TURTLE, base_iri=base_iri)
    quads = list(parser)
    target = ox.RdfFormat.from_media_type(media_type)
    return ox.serialize(quads, format=target, prefixes=parser.prefixes) or b""


@lru_cache(maxsize=512)
def _choose(accept: str, family: Family) -> str | None:
    wishes = _wishes(accept.strip() or "*/*")

    def rank(media_type: str) -> tuple[float, int, int]:
        """The quality of its most exact mention; at a tie the more exact wins, then the earlier."""
        wildcard = media_type.partition("/")[0] + "/*"
        mentions = ((media_type,), _ALIASES.get(media_type, ()), (wildcard,), ("*/*",))
        for vagueness, names in enumerate(mentions):
            if found := [wishes[name] for name in names if name in wishes]:
                quality, earliness = max(found)
                return quality, -vagueness, earliness
        return 0, 0, 0

    best = max(media_types(family), key=rank)
    return best if rank(best)[0] > 0 else None


def _wishes(accept: str) -> dict[str, tuple[float, int]]:
    """Werkzeug's own reading drops `q=.2`, which Java's HTTP client sends by default."""
    wishes: dict[str, tuple[float, int]] = {}
    for position, item in enumerate(parse_list_header(accept)):
        name, options = parse_options_header(item)
        try:
            wishes.setdefault(name.lower(), (float(options.get("q", 1)), -position))
        except ValueError:
            continue
    return wishes
