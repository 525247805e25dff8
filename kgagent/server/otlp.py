"""/v1/traces: OpenTelemetry's protocol over HTTP."""

from flask import Request, Response
from werkzeug.exceptions import HTTPException, UnsupportedMediaType
from werkzeug.exceptions import NotImplemented as NotInstalled

from kgagent.errors import KGAgentError
from kgagent.runtime.graph import KnowledgeGraph
from kgagent.server import incoming, limits
from kgagent.server.access import Caller
from kgagent.server.outgoing import error_response
from kgagent.tracing import NEEDS_EXTRA, has_extra
from kgagent.tracing.ingest import ingest
lazy from kgagent.tracing import otlp

MAX_BYTES = 32 * limits.MB  # after gzip is undone
JSON, PROTOBUF = "application/json", "application/x-protobuf"


def traces(kg: KnowledgeGraph, request: Request, caller: Caller) -> Response:
    if not has_extra():
        raise NotInstalled(NEEDS_EXTRA)
    if request.mimetype not in (JSON, PROTOBUF):
        raise UnsupportedMediaType(f"Send spans as {PROTOBUF} or {JSON}.")
    is_json = request.mimetype == JSON
    try:
        caller.must_write()
        caller.must_see_history()
        body = b"".join(incoming.body(request, MAX_BYTES, "send smaller batches"))
        batch = otlp.read(otlp.parse(body, is_json=is_json))
        ingest(kg.workspace, caller.principal, batch)
    except (KGAgentError, HTTPException) as error:
        response = error_response(error)
        response.set_data(otlp.failure(response.get_data(as_text=True).strip(), is_json=is_json))
        response.content_type = request.mimetype
        return response
    return Response(otlp.success(batch, is_json=is_json), content_type=request.mimetype)
