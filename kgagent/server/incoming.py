"""Reading a request's parameters and body, within the limits."""

import gzip
import re
import zlib
from collections.abc import Iterator
from functools import lru_cache
from urllib.parse import quote, unquote_to_bytes

import pyoxigraph as ox
from flask import Request
from werkzeug.exceptions import UnsupportedMediaType

from kgagent.errors import BadInput, TooLarge
from kgagent.server import limits

Parameters = dict[str, list[str]]

_PIECE = re.compile(rb".{1,65536}[^%]*", re.DOTALL)  # never ends inside an escape


def parameters(encoded: bytes) -> Parameters:
    """Flask's `form` would store a wrongly encoded letter as another, and take 60 times a form's size."""
    if encoded.count(b"&") >= limits.PARAMETERS:
        raise TooLarge(f"The request has more than {limits.PARAMETERS} parameters; send fewer.")
    found: Parameters = {}
    for pair in filter(None, encoded.replace(b"+", b" ").split(b"&")):
        name, _, value = pair.partition(b"=")
        found.setdefault(_unquoted(name), []).append(_unquoted(value))
    return found


def _unquoted(encoded: bytes) -> str:
    return text(b"".join(map(unquote_to_bytes, _PIECE.findall(encoded))))


def text(body: bytes) -> str:
    try:
        return body.decode()
    except UnicodeDecodeError:
        raise BadInput("The request is not valid UTF-8; encode it so.") from None


def iri(text: str) -> ox.NamedNode:
    try:
        return ox.NamedNode(text)
    except ValueError as error:
        raise BadInput(f"{text[:200]!r} is not an absolute IRI: {error}.") from None


def body(request: Request, limit: int, fix: str) -> Iterator[bytes]:
    """The body in pieces, with gzip undone. It ends normally only if all of it arrived."""
    too_large = TooLarge(f"The request's body is larger than {limit // limits.MB} MB; {fix}.")
    declared = request.content_length
    if declared and declared > limit:
        raise too_large
    encoding = request.headers.get("Content-Encoding", "identity").lower()
    if encoding not in ("identity", "gzip", "x-gzip"):
        raise UnsupportedMediaType(f"The Content-Encoding {encoding!r} is not supported; use gzip or none.")
    plain = encoding == "identity"
    stream = request.stream if plain else gzip.GzipFile(fileobj=request.stream, mode="rb")
    size = 0
    try:
        while piece := stream.read(256 * 1024):
            size += len(piece)
            if size > limit:
                raise too_large
            yield piece
    except gzip.BadGzipFile, zlib.error, EOFError:
        raise BadInput("The body is not whole gzip data, as its Content-Encoding says it is.") from None
    # Some WSGI servers report a broken connection as the end of the body.
    if plain and declared and size < declared:
        raise BadInput("The body is shorter than its Content-Length; send it again.")


def base_iri(request: Request) -> str:
    """The endpoint's own URL, against which relative IRIs resolve."""
    return _base_iri(request.scheme, request.host, request.root_path + request.path)


@lru_cache(maxsize=64)
def _base_iri(scheme: str, host: str, path: str) -> str:
    try:
        return ox.NamedNode(f"{scheme}://{host}{quote(path)}").value
    except ValueError:
        raise BadInput("The Host header is not a host name; send the server's own.") from None
