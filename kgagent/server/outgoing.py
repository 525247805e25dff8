"""Turning answers and errors into responses."""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain

from flask import Request, Response
from werkzeug.exceptions import HTTPException

from kgagent.errors import BadInput, KGAgentError, NotFound, Refused, StoreUnavailable, TimedOut, TooLarge
from kgagent.server import limits
from kgagent.store.base import Answer

log = logging.getLogger("kgagent.server")

_STATUS = {BadInput: 400, Refused: 403, NotFound: 404, TooLarge: 413, StoreUnavailable: 503, TimedOut: 504}


def answer_response(request: Request, answer: Answer) -> Response:
    """The status waits for the first megabyte, so that most failures still get their own."""
    media_type = answer.media_type.partition(";")[0]
    with ExitStack() as cleanup:
        cleanup.callback(give_up, answer)
        head, size = [], 0
        for chunk in answer.chunks:
            head.append(chunk)
            size += len(chunk)
            if size > limits.WHOLE_ANSWER_BYTES:
                break
        else:
            return rdf_response(b"".join(head), media_type)
        chunks = chain(head, answer.chunks)
        if request.environ.get("SERVER_PROTOCOL") == "HTTP/1.0":
            response = _measured(chunks, media_type, cleanup)
        else:
            response = rdf_response(chunks, media_type)
        response.call_on_close(cleanup.pop_all().close)
        return response


def rdf_response(content: bytes | Iterator[bytes], media_type: str) -> Response:
    charset = "; charset=utf-8" if media_type.startswith("text/") else ""
    return Response(content, content_type=media_type + charset)


def empty_response(status: int = 204) -> Response:
    response = Response(status=status)
    del response.headers["Content-Type"]  # or clients try to read nothing as HTML
    return response


def give_up(answer: Answer) -> None:
    if close := getattr(answer.chunks, "close", None):
        close()


def _measured(chunks: Iterator[bytes], media_type: str, cleanup: ExitStack) -> Response:
    """HTTP/1.0, which proxies still speak, can tell a cut answer from a whole one only by its length."""
    file = cleanup.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    for chunk in chunks:
        file.write(chunk)
        if file.tell() > limits.UPLOAD_BYTES:
            raise TooLarge("The answer is too large to send over HTTP/1.0; use HTTP/1.1.")
    size = file.tell()
    file.seek(0)
    response = rdf_response(iter(lambda: file.read(limits.MB), b""), media_type)
    response.content_length = size
    return response


def error_response(error: Exception) -> Response:
    """Every error, as a status and one plain sentence."""
    headers: list[tuple[str, str]] = []
    if isinstance(error, HTTPException):
        status, sentence = error.code or 500, error.description or error.name
        headers = [header for header in error.get_headers() if header[0] != "Content-Type"]
    elif isinstance(error, KGAgentError):
        status = next((code for kind, code in _STATUS.items() if isinstance(error, kind)), 500)
        sentence = str(error)
    else:
        log.error("A request failed.", exc_info=error)
        status, sentence = 500, "The server failed unexpectedly; its log has the cause."
    if status == 503:
        headers.append(("Retry-After", "1"))
    # A message may quote the request, and is likely to be shown in a terminal.
    line = "".join(letter if letter.isprintable() else " " for letter in sentence[:2000])
    return Response(line + "\n", status, headers, content_type="text/plain; charset=utf-8")
