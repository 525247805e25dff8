"""OTLP's messages, which need the extra `otel`."""

import base64
import json
from collections.abc import Iterable
from typing import Any

from google.protobuf import json_format
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTracePartialSuccess,
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1 import trace_pb2

from kgagent.capability.output import MAX_ERROR_CHARS
from kgagent.errors import BadInput, TooLarge
from kgagent.history.received import Span
from kgagent.history.traced import Kind
from kgagent.messages import ToolCall
from kgagent.tracing import conventions
from kgagent.tracing.conventions import Attributes
from kgagent.tracing.ingest import Batch
from kgagent.tracing.values import MAX_CHARS, as_json, as_text

MAX_SPANS_PER_REQUEST = 20_000

_IDS = ("traceId", "spanId", "parentSpanId", "trace_id", "span_id", "parent_span_id")
_SERVICE = ("service.name", "service.version", "deployment.environment.name")


def parse(body: bytes, *, is_json: bool) -> ExportTraceServiceRequest:
    request = ExportTraceServiceRequest()
    try:
        if is_json:
            given = json.loads(body, object_hook=_with_base64_ids)
            if not isinstance(given, dict):
                raise ValueError("it is not an object")
            json_format.ParseDict(given, request, ignore_unknown_fields=True)
        else:
            request.ParseFromString(body)
    except (DecodeError, json_format.ParseError, ValueError, TypeError, RecursionError) as error:
        form = "JSON with ids in hexadecimal" if is_json else "protobuf"
        raise BadInput(f"The body is not an OTLP trace request in {form}: {str(error)[:200]}") from None
    return request


def _with_base64_ids(given: dict[str, Any]) -> dict[str, Any]:
    """OTLP writes ids in hexadecimal, where protobuf's own JSON has base64."""
    for key in _IDS:
        if given.get(key):
            given[key] = base64.urlsafe_b64encode(bytes.fromhex(given[key])).decode()
    return given


def success(batch: Batch, *, is_json: bool) -> bytes:
    partly = ExportTracePartialSuccess(rejected_spans=batch.rejected, error_message=batch.why)
    response = ExportTraceServiceResponse(partial_success=partly if batch.rejected else None)
    return json_format.MessageToJson(response).encode() if is_json else response.SerializeToString()


def failure(sentence: str, *, is_json: bool) -> bytes:
    """A google.rpc.Status. That is another package's, but has its message in the same field as this one."""
    if is_json:
        return json.dumps({"message": sentence}).encode()
    return ExportTracePartialSuccess(error_message=sentence).SerializeToString()


def read(request: ExportTraceServiceRequest) -> Batch:
    count = sum(len(scope.spans) for one in request.resource_spans for scope in one.scope_spans)
    if count > MAX_SPANS_PER_REQUEST:
        raise TooLarge(f"A request may have {MAX_SPANS_PER_REQUEST:,} spans; send smaller batches.")
    batch = Batch()
    for one in request.resource_spans:
        service = {
            key: value for key, value in _attributes(one.resource.attributes).items() if key in _SERVICE
        }
        for span in (span for scope in one.scope_spans for span in scope.spans):
            sizes = len(span.trace_id), len(span.span_id), len(span.parent_span_id) or 8
            has_ids = sizes == (16, 8, 8) and any(span.trace_id) and any(span.span_id)
            if not (has_ids and span.start_time_unix_nano):
                batch.reject(1, "A span needs a trace id of 16 bytes, a span id of 8, and a start time.")
            elif found := _span(span, service, batch):
                batch.traces[span.trace_id.hex()].append(found)
    return batch


def _span(span: trace_pb2.Span, service: Attributes, batch: Batch) -> Span | None:
    attributes = _attributes(span.attributes)
    error = _error(span, attributes)
    if span.events:
        attributes["events"] = [{"name": one.name} | _attributes(one.attributes) for one in span.events]
    kind = conventions.kind_of(attributes)
    parent = span.parent_span_id.hex() if any(span.parent_span_id) else ""
    name = conventions.name_of(attributes, kind, span.name)
    input = output = reply = prompt = None
    if kind is Kind.AGENT:
        input, output = conventions.agent_texts(attributes)
    elif kind is not Kind.LLM:
        input, output = conventions.step_texts(attributes)
    if kind is Kind.LLM or (kind is Kind.AGENT and conventions.reports_tokens(attributes)):
        exchange = conventions.exchange_of(attributes, name)
        reply, (prompt, tools) = exchange.reply, exchange.prompt(batch.name)
        if any(_size(one.calls) > 2 * MAX_CHARS for one in (reply.message, *exchange.messages)):
            batch.reject(1, f"The tool calls of one message may have {2 * MAX_CHARS:,} characters.")
            return None
        if prompt.toolset:
            batch.toolsets[prompt.toolset] = tools
    call_id = conventions.call_id_of(attributes)
    if kind is Kind.AGENT or not parent:
        attributes = service | attributes
    start = span.start_time_unix_nano
    return Span(
        span.span_id.hex(),
        parent,
        bool(span.flags & trace_pb2.SPAN_FLAGS_CONTEXT_IS_REMOTE_MASK),
        kind,
        name,
        start,
        max(start, span.end_time_unix_nano),
        error,
        input,
        output,
        as_json(attributes) if attributes else None,
        call_id,
        reply,
        prompt,
    )


def _size(calls: Iterable[ToolCall]) -> int:
    return sum(len(call.name) + len(call.arguments) + len(call.id) + 20 for call in calls)


def _error(span: trace_pb2.Span, attributes: Attributes) -> str | None:
    if span.status.code != trace_pb2.Status.STATUS_CODE_ERROR:
        return None
    raised = (_attributes(event.attributes) for event in span.events if event.name == "exception")
    message = span.status.message or next(raised, {}).get("exception.message") or attributes.get("error.type")
    return as_text(message or "The span ended with an error.", MAX_ERROR_CHARS)


def _attributes(pairs: Iterable[KeyValue]) -> Attributes:
    return {pair.key: _value(pair.value) for pair in pairs}


def _value(value: AnyValue) -> Any:
    match value.WhichOneof("value"):
        case None:
            return None
        case "array_value":
            return list(map(_value, value.array_value.values))
        case "kvlist_value":
            return _attributes(value.kvlist_value.values)
        case "bytes_value":
            return base64.b64encode(value.bytes_value).decode()
        case name:
            return getattr(value, name)
