"""What users declare in RDF, in their own graphs or in the capabilities folder."""

from contextlib import suppress
from typing import Any

from kgagent.errors import BadInput
from kgagent.history.goals import yes_or_no
from kgagent.history.rdf import Resource, in_data, resource, select
from kgagent.store.base import Store

_KINDS = {str: "text", int: "a whole number", float: "a number", bool: "true or false"}


def declared(store: Store, kind: str) -> list[Resource]:
    """Every resource of the class trails:`kind` in the user's graphs."""
    found = select(store, f"SELECT DISTINCT ?s {{ {in_data(f'?s a trails:{kind}')} }}")
    return [resource(store, iri, in_data) for iri in sorted(iri for (iri,) in found)]


def single(one: Resource, name: str, kind: type | None = None) -> Any:
    """The only value of a property, or None. Numbers and booleans may be written as text."""
    values = one.all(name)
    if len(values) > 1:
        raise BadInput(f"<{one.iri}> has {len(values)} values for trails:{name}; keep one.")
    if not values or kind is None:
        return values[0] if values else None
    text = str(values[0])
    with suppress(ValueError):
        if (value := yes_or_no(text) if kind is bool else kind(text)) is not None:
            return value
    raise BadInput(f"The trails:{name} of <{one.iri}> must be {_KINDS[kind]}, not {text!r}.")


def declared_agents(store: Store) -> dict[str, Resource]:
    return {str(name): one for one in declared(store, "Agent") for name in one.all("name")}


def agent_fields(one: Resource) -> dict[str, Any]:
    return {
        "system_prompt": single(one, "systemPrompt", str),
        "tools": sorted(map(str, one.all("tool"))) or None,
        "planner": single(one, "planner", str) or "react",
        "llm": single(one, "model", str),
        "temperature": single(one, "temperature", float),
        "max_output_tokens": single(one, "maxOutputTokens", int),
        "description": single(one, "description", str),
    }
