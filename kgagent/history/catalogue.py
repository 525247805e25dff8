"""What runs share and that never changes: the ontology, capability versions, agents and tool lists."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any
from urllib.parse import quote

import pyoxigraph as ox

from kgagent import shipped
from kgagent.history.rdf import compact_json, describe, digest, resource, term
from kgagent.history.texts import toolset
from kgagent.messages import Tool
from kgagent.store.base import Commit, Store, Until
from kgagent.terms import IRI

_ONTOLOGY = "urn:kgagent:trails"


def capability_version(tool: Tool, *, idempotent: bool, approval: bool, code: str) -> tuple[str, str]:
    """The IRI of one version of a capability, and its N-Triples."""
    schema = compact_json(tool.schema)
    version = digest(tool.description, schema, f"{idempotent} {approval}", code)[:12]
    iri = f"urn:kgagent:capability:{quote(tool.id, safe='')}:{version}"
    parameters: Mapping[str, Any] = tool.schema.get("properties", {})
    iris = {name: IRI(f"{iri}#{quote(name, safe='')}") for name in parameters}
    facts = describe(
        iri,
        a=(term("Capability"), term("prov_Entity")),
        id=tool.id,
        description=tool.description,
        inputSchema=schema,
        idempotent=idempotent,
        approval=approval,
        parameter=list(iris.values()),
    )
    for name, part in parameters.items():
        facts += describe(
            iris[name],
            a=(term("Parameter"), term("prov_Entity")),
            name=name,
            description=part.get("description") if isinstance(part, Mapping) else None,
            required=name in tool.schema.get("required", ()),
            inputSchema=compact_json(part),
        )
    return iri, facts


def agent_version(name: str, description: str, planner: str, system_prompt: str | None) -> tuple[str, str]:
    version = digest(description, planner, system_prompt or "")[:12]
    iri = f"urn:kgagent:agent:{quote(name, safe='')}:{version}"
    types = (term("Agent"), term("prov_SoftwareAgent"))
    return iri, describe(
        iri, a=types, name=name, description=description, planner=planner, systemPrompt=system_prompt
    )


class Catalogue:
    """Writes each shared resource once per process, so that a run pays only for its own quads."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._written: set[str] = set()
        self._last: tuple[tuple[Tool, ...], str] | None = None

    def ensure(self, iri: str, facts: str) -> str:
        if iri not in self._written:
            self._store.commit(Commit(facts), Until.SENT)
            self._written.add(iri)
        return iri

    def toolset(self, tools: Sequence[Tool]) -> str:
        last = self._last
        if last is None or last[0] != tuple(tools):
            last = self._last = tuple(tools), self.ensure(*toolset(tools))
        return last[1]

    def install_ontology(self) -> None:
        """Put this release's ontology in the history, in place of any other release's."""
        version = digest(shipped.ONTOLOGY.read_text(encoding="utf-8"))
        if resource(self._store, _ONTOLOGY).get("owl_versionInfo") != version:
            triples = _ontology()
            stale = {(triple.subject.value, triple.predicate.value) for triple in triples}  # type: ignore[union-attr]
            facts = "".join(f"{triple} .\n" for triple in triples) + describe(
                _ONTOLOGY, owl_versionInfo=version
            )
            self._store.commit(Commit(facts, (*stale, (_ONTOLOGY, term("owl_versionInfo")))))


@cache
def _ontology() -> list[ox.Triple]:
    return [quad.triple for quad in ox.parse(path=shipped.ONTOLOGY)]


#: Terms that only kgagent writes, so an update that looks for them in the user's graphs finds nothing.
HISTORY_TERMS = frozenset(
    str(term(name))
    for name in (
        *("Run", "ReActPlan", "PlanAndExecutePlan", "ReflexionPlan", "SupervisorPlan", "LLMCompletion"),
        *("Invocation", "Critique", "Decision", "goal", "status", "answer", "cites", "error", "run", "index"),
        *("wasTerminatedBy", "totalInputTokens", "totalOutputTokens", "totalCostUsd", "inputTokens"),
        *("outputTokens", "costUsd", "capability", "output", "needsApproval", "parentRun", "forkOf"),
        "retryOf",
    )
)
