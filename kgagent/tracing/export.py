"""A run and its children as GenAI spans, which needs the extra `otel`."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import Any

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, ArrayValue, KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import Span
from opentelemetry.proto.trace.v1.trace_pb2 import Status as SpanStatus

from kgagent.errors import Refused
from kgagent.history import prompts, runs, traced
from kgagent.history.journal import steps_of
from kgagent.history.rdf import compact_json, digest
from kgagent.history.records import Completion, Invocation, RunRecord, Step
from kgagent.history.texts import read_toolset
from kgagent.messages import Message
from kgagent.store.base import Store
from kgagent.terms import storable
from kgagent.tracing.conventions import COST, Attributes
from kgagent.tracing.values import parsed

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_FINISH = {"end": "stop", "max_tokens": "length", "budget": "length", "refusal": "content_filter"}


def otlp_request(store: Store, run: str, *, content: bool = False) -> ExportTraceServiceRequest:
    """One trace, with the same ids each time. Prompts, replies, inputs, outputs and errors need `content`."""
    record = runs.read_run(store, run)
    if not (record.started and record.ended):
        raise Refused(f"The run <{run}> is {record.status} and has no span; export one that ran and ended.")
    request = ExportTraceServiceRequest()
    service = request.resource_spans.add(resource={"attributes": _pairs({"service.name": "kgagent"})})
    spans = service.scope_spans.add(scope={"name": "kgagent"}).spans
    spans.extend(_Export(store, run, content).of_run(record, None))
    return request


class _Export:
    def __init__(self, store: Store, top: str, content: bool) -> None:
        self._store, self._content = store, content
        self._trace_id = bytes.fromhex(digest(top) + digest(top, "trace"))[:16]

    def of_run(self, run: RunRecord, parent: str | None) -> Iterator[Span]:
        if not (run.started and run.task):
            return
        name = run.task.agent or run.task.planner
        attributes = {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.agent.name": name,
            "gen_ai.conversation.id": run.session,
            "kgagent.run": run.iri,
            "kgagent.status": run.status.value,
            "kgagent.terminated_by": run.terminated_by,
        }
        if self._content:
            attributes["gen_ai.input.messages"] = _messages([Message("user", run.task.text)])
            attributes["gen_ai.output.messages"] = run.answer and _output(
                Message("assistant", run.answer), "stop"
            )
        yield self._span(run, f"invoke_agent {name}", parent, attributes)
        yield from self._of_steps(run)
        for child in (runs.read_run(self._store, iri) for iri in runs.children(self._store, run.iri)):
            yield from self.of_run(child, child.started_by or run.iri)

    def _of_steps(self, run: RunRecord) -> Iterator[Span]:
        steps, plain = steps_of(self._store, run), traced.plain_steps(self._store, run.iri)
        message = cache(lambda reference: prompts.message_at(self._store, reference, steps))
        for step in steps.values():
            if step.run != run.iri or not step.started:
                continue
            parts = step.key.split("/")
            above = steps.get("/".join(parts[: (len(parts) - 1) // 2 * 2]))  # the call that it is inside
            parent = above.iri if above and above.run == run.iri else run.iri
            if isinstance(step, Completion):
                attributes = _of_completion(step)
                if self._content:
                    asked = list(map(message, prompts.references_of(step.prompt, steps)))
                    attributes |= self._texts_of_completion(step, asked)
                yield self._span(step, f"chat {step.reply.model}", parent, attributes)
            elif isinstance(step, Invocation):
                yield self._of_invocation(step, parent, step.iri in plain)

    def _texts_of_completion(self, step: Completion, asked: list[Message]) -> Attributes:
        tools = read_toolset(self._store, step.prompt.toolset) if step.prompt.toolset else ()
        definitions = [
            {"type": "function", "name": tool.id, "description": tool.description, "parameters": tool.schema}
            for tool in tools
        ]
        return {
            "gen_ai.input.messages": _messages(asked),
            "gen_ai.output.messages": None if step.error else _output(step.reply.message, _finish(step)),
            "gen_ai.tool.definitions": compact_json(definitions) if tools else None,
        }

    def _of_invocation(self, step: Invocation, parent: str, is_plain: bool) -> Span:
        call = step.call
        input, result = (call.arguments, step.output) if self._content else (None, None)
        if is_plain:
            return self._span(step, call.name, parent, {"input.value": input, "output.value": result})
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": call.name,
            "gen_ai.tool.call.id": call.id or None,
            "gen_ai.tool.call.arguments": input,
            "gen_ai.tool.call.result": result,
        }
        return self._span(step, f"execute_tool {call.name}", parent, attributes)

    def _span(self, of: RunRecord | Step, name: str, parent: str | None, attributes: Attributes) -> Span:
        assert of.started
        span = Span(
            trace_id=self._trace_id,
            span_id=_span_id(of.iri),
            parent_span_id=_span_id(parent) if parent else b"",
            name=name,
            kind=Span.SPAN_KIND_CLIENT if isinstance(of, Completion) else Span.SPAN_KIND_INTERNAL,
            start_time_unix_nano=_nanoseconds(of.started),
            end_time_unix_nano=_nanoseconds(of.ended or of.started),
            attributes=_pairs(attributes | {"error.type": None if of.error is None else "_OTHER"}),
        )
        if of.error is not None:  # an error's text often quotes the input
            span.status.code = SpanStatus.STATUS_CODE_ERROR
            span.status.message = of.error if self._content else ""
        return span


def _of_completion(step: Completion) -> Attributes:
    prompt, usage = step.prompt, step.reply.usage
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": prompt.model.get("traced", prompt.model["provider"]),
        "gen_ai.request.model": prompt.model["model"],
        "gen_ai.request.max_tokens": prompt.max_tokens,
        "gen_ai.request.temperature": prompt.temperature,
        "gen_ai.response.model": step.reply.model,
        "gen_ai.response.finish_reasons": [_finish(step)],
        "gen_ai.usage.input_tokens": usage.prompt_tokens,
        "gen_ai.usage.output_tokens": usage.completion_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens or None,
        "gen_ai.usage.cache_write.input_tokens": usage.cache_write_tokens or None,
        COST: step.reply.cost_usd,
    }


def _finish(step: Completion) -> str:
    if step.error:
        return "error"
    return "tool_call" if step.reply.calls else _FINISH.get(step.reply.stop, "stop")


def _messages(messages: list[Message]) -> str:
    return compact_json([{"role": one.role, "parts": _parts(one)} for one in messages])


def _output(message: Message, finish_reason: str) -> str:
    return compact_json([{"role": "assistant", "parts": _parts(message), "finish_reason": finish_reason}])


def _parts(message: Message) -> list[dict[str, Any]]:
    if message.answers:
        return [{"type": "tool_call_response", "id": message.answers.id, "response": message.content}]
    return ([{"type": "text", "content": message.content}] if message.content else []) + [
        {"type": "tool_call", "id": call.id, "name": call.name, "arguments": parsed(call.arguments)}
        for call in message.calls
    ]


def _span_id(iri: str) -> bytes:
    return bytes.fromhex(digest(iri))[:8]


def _nanoseconds(time: datetime) -> int:
    return (time - _EPOCH) // timedelta(microseconds=1) * 1000


def _pairs(attributes: Attributes) -> list[KeyValue]:
    return [KeyValue(key=key, value=_value(value)) for key, value in attributes.items() if value is not None]


def _value(value: str | int | float | list[str]) -> AnyValue:
    if isinstance(value, list):
        return AnyValue(array_value=ArrayValue(values=map(_value, value)))
    if isinstance(value, str):
        return AnyValue(string_value=storable(value))
    return AnyValue(int_value=value) if isinstance(value, int) else AnyValue(double_value=value)
