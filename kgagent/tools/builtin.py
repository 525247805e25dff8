"""The capabilities with which agents read. Their words are in every prompt, so they are few."""

from dataclasses import replace
from typing import Any

from kgagent.capability import Capability
from kgagent.capability.decorator import build
from kgagent.errors import BadInput, NotFound
from kgagent.terms import IRI
from kgagent.tools import describing, querying
from kgagent.tools.facts import existing, facts_of
from kgagent.tools.hints import absent
from kgagent.tools.knowledge import Knowledge
from kgagent.tools.recall import own_history
from kgagent.tools.search import finding
from kgagent.tools.search.ranking import SAME
from kgagent.tools.source import Source, shortened

#: Beyond the store's own limit, so that the model hears the store's reason and gets its hints.
_GRACE_S = querying.HINTS_S + 2


def search(ctx: Any, text: str, type: str | None = None, endpoint: str | None = None) -> dict[str, Any]:
    """Find resources, classes and properties in the knowledge graph by name, best match first.

    Args:
        text: One name, or part of one.
        type: Only instances of this class.
    """
    source = _source(ctx, endpoint)
    hits, is_behind = finding.search(source, text, _class(source, type))
    source = replace(source, names=source.names.recording())
    result: dict[str, Any] = {"hits": []}
    for hit in hits:
        shown = {
            "iri": source.names.compact(hit.iri),
            "label": hit.facts.label and shortened(hit.facts.label, 120),
            "type": " ".join(map(source.names.compact, sorted(hit.facts.types)[:3])),
            "match": hit.value and f"{source.names.compact(hit.value[0])} {source.turtle(hit.value[1], 120)}",
        }
        result["hits"].append({key: value for key, value in shown.items() if value})
    source.touch(IRI(hit.iri) for hit in hits)
    if source.names.used:
        result["prefixes"] = source.names.used
    if is_behind:
        result["note"] = "The index is still being built, so hits may be missing; search again soon."
    return result


def describe(ctx: Any, iri: str, endpoint: str | None = None) -> str:
    """Show a resource's properties and what links to it."""
    source = _source(ctx, endpoint)
    if ":" not in iri:
        raise BadInput(f"{shortened(iri, 80)!r} is not an IRI; kg.search finds the IRI for a name.")
    full = source.names.expand(iri)
    if text := describing.describe(source, full):
        return text
    if not full.startswith("_:") and source.run(f"ASK {{ ?s <{full}> ?o }}"):
        return f"{source.names.compact(full)} is a property with no description; kg.schema shows its use."
    raise NotFound(absent(source, full))


def schema(ctx: Any, type: str | None = None, endpoint: str | None = None) -> str:
    """List the knowledge graph's classes and properties, with counts and examples. Use before querying.

    Args:
        type: Only what instances of this class use.
    """
    source = _source(ctx, endpoint)
    return str(ctx.kg.knowledge.summaries.get(source, endpoint or ctx.kg.graphs, _class(source, type)))


def query(ctx: Any, query: str, endpoint: str | None = None) -> dict[str, Any]:
    """Run a read-only SPARQL query on the knowledge graph (50 rows at most). Prefixes are predeclared."""
    return querying.run_query(_source(ctx, endpoint), query)


def history(ctx: Any, query: str) -> dict[str, Any]:
    """Run SPARQL on your earlier runs, with no GRAPH clause.

    A trails:Run has trails:goalText, status, answer, error and prov:startedAtTime. A trails:Invocation has
    trails:run, index, capability (with trails:id), input, output and error.
    """
    with own_history(ctx.kg.knowledge, _source(ctx, ""), ctx.principal) as (source, newest):
        result = querying.run_query(source, query, explain=False)
    return result | {"note": f"Only the newest {newest} runs were read."} if newest else result


def _source(ctx: Any, endpoint: str | None) -> Source:
    source: Source = ctx.kg.source(ctx.seconds_left, endpoint or "")
    return source


def _class(source: Source, text: str | None) -> str | None:
    """Models give a class by its bare name as often as by its IRI."""
    if not text or not text.strip():
        return None
    if ":" not in text:
        for hit in finding.search(source, text)[0]:
            is_called = hit.named_by or (hit.weakest >= SAME and not hit.value)
            if is_called and source.run(f"ASK {{ ?s a|rdfs:subClassOf <{hit.iri}> }}"):
                return hit.iri
        raise NotFound(f"No class is called {text!r}; kg.schema lists the classes.")
    iri = source.names.expand(text)
    if iri.startswith("_:") or not existing(source, [iri]) or facts_of(source, [iri])[iri].is_control:
        raise NotFound(absent(source, iri))
    return iri


def builtins(knowledge: Knowledge) -> dict[str, Capability]:
    timeout_s = knowledge.options.timeout_s + _GRACE_S
    functions: dict[str, Any] = {
        "kg.search": search,
        "kg.describe": describe,
        "kg.schema": schema,
        "kg.query": query,
        "history.query": history,
    }
    made = {}
    for id, function in functions.items():
        one = build(function, id, idempotent=True, timeout=timeout_s, attempts=1)
        made[id] = replace(
            one,
            schema={**one.schema, "properties": _parameters(one, list(knowledge.endpoints))},
            offered="on_request" if function is history else "always",
        )
    return made


def _parameters(capability: Capability, endpoints: list[str]) -> dict[str, Any]:
    """With `endpoint` only where there are some. All are text; the null that some models send is let pass."""
    parameters = {
        name: {"type": "string"} | {key: one[key] for key in one if key == "description"}
        for name, one in capability.schema["properties"].items()
    }
    if parameters.pop("endpoint", None) and endpoints:
        about = "A remote graph to read instead."
        parameters["endpoint"] = {"type": "string", "enum": endpoints, "description": about}
    return parameters
