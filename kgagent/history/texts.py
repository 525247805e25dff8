"""Messages and tool lists, stored once under the hash of their content."""

import json
from collections.abc import Sequence
from dataclasses import astuple

from kgagent.history.rdf import Resource, compact_json, describe, digest, resource, term
from kgagent.messages import Message, Tool, ToolCall
from kgagent.store.base import Store

MESSAGE = (term("Message"), term("prov_Entity"))


def message_iri(message: Message) -> str:
    return "urn:kgagent:message:" + digest(message.role, message.content, _details(message) or "")


def describe_message(iri: str, message: Message) -> str:
    return describe(iri, a=MESSAGE, role=message.role, text=message.content, details=_details(message))


def read_message(found: Resource) -> Message:
    calls, answers, is_error, native = json.loads(found.get("details", '[[], null, false, ""]'))
    calls = tuple(ToolCall(*call) for call in calls)
    return Message(
        found.get("role"), found.get("text"), calls, answers and ToolCall(*answers), is_error, native
    )


def _details(message: Message) -> str | None:
    if message.calls or message.answers or message.native:
        answers = message.answers and astuple(message.answers)
        return compact_json(
            [[astuple(call) for call in message.calls], answers, message.is_error, message.native]
        )
    return None


def toolset(tools: Sequence[Tool]) -> tuple[str, str]:
    """The IRI of a list of tools, and its N-Triples."""
    details = compact_json([[tool.id, tool.description, tool.schema] for tool in tools])
    iri = "urn:kgagent:toolset:" + digest(details)
    types = (term("Toolset"), term("prov_Entity"))
    return iri, describe(iri, a=types, offers=[tool.id for tool in tools], details=details)


def read_toolset(store: Store, iri: str) -> tuple[Tool, ...]:
    return tuple(Tool(*tool) for tool in json.loads(resource(store, iri).get("details")))
