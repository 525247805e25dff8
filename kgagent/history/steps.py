"""The stored shape of completions and invocations. Quads per step are the speed budget: add none lightly."""

import json
from urllib.parse import unquote

from kgagent.history.rdf import Resource, compact_json, describe, link, now, resources, term
from kgagent.history.records import Completion, Decision, Invocation, Prompt, Step
from kgagent.messages import Reply, ToolCall, Usage
from kgagent.store.base import Store
from kgagent.terms import IRI

_COMPLETION = (term("LLMCompletion"), term("prov_Activity"))
_INVOCATION = (term("Invocation"), term("prov_Activity"))


def describe_completion(step: Completion, informed_by: list[IRI]) -> str:
    reply, usage = step.reply, step.reply.usage
    details = vars(step.prompt) | {"stop": reply.stop, "native": reply.native}
    details["calls"] = [call.id for call in reply.calls]
    return describe(
        step.iri,
        a=_COMPLETION,
        run=IRI(step.run),
        index=step.index,
        prov_startedAtTime=step.started,
        prov_endedAtTime=step.ended,
        prov_wasInformedBy=informed_by,
        model=reply.model,
        text=reply.text,
        inputTokens=usage.prompt_tokens,
        outputTokens=usage.completion_tokens,
        cacheReadTokens=usage.cache_read_tokens or None,
        cacheWriteTokens=usage.cache_write_tokens or None,
        costUsd=None if reply.cost_usd is None else float(reply.cost_usd),
        error=step.error,
        details=compact_json(details),
    )


def describe_request(step: Invocation, informed_by: list[IRI]) -> str:
    return describe(
        step.iri,
        a=_INVOCATION,
        run=IRI(step.run),
        index=step.index,
        prov_wasInformedBy=informed_by,
        capability=link(step.capability),
        unknownTool=None if step.capability else step.call.name,
        input=step.call.arguments,
        needsApproval=step.needs_approval or None,
        planStep=link(step.plan_step),
    )


def describe_result(step: Invocation) -> str:
    return describe(
        step.iri,
        prov_endedAtTime=step.ended,
        output=step.output,
        error=step.error,
        attempts=step.attempts if step.attempts > 1 else None,
        prov_used=[IRI(iri) for iri in step.used],
        usedTruncated=step.used_cut or None,
    )


def describe_decision(run: str, invocation: str, decision: Decision) -> str:
    return describe(
        f"{invocation}/decision",
        a=(term("Decision"), term("prov_Entity")),
        inRun=IRI(run),
        decides=IRI(invocation),
        accepted=decision.approved,
        reason=decision.reason,
        prov_wasAttributedTo=IRI(decision.principal),
        prov_generatedAtTime=now(),
    )


def read_steps(store: Store, run: str) -> dict[str, Step]:
    """A run's own steps by key, in order."""
    found = resources(store, "?s trails:run ?run .", run=IRI(run))
    steps: dict[str, Step] = {}
    for one in sorted(found.values(), key=lambda one: one.get("index")):
        key = one.iri.removeprefix(run + "/")
        if one.is_a("LLMCompletion"):
            steps[key] = _completion(one, run, key, found)
        else:
            steps[key] = _invocation(one, run, key, steps)
    if any(one.get("needsApproval") for one in found.values()):
        for one in resources(store, "?s trails:inRun ?run ; trails:decides [] .", run=IRI(run)).values():
            step = steps.get(one.get("decides").removeprefix(run + "/"))
            if isinstance(step, Invocation):
                step.decision = Decision(
                    one.get("accepted"), one.get("prov_wasAttributedTo"), one.get("reason")
                )
    return steps


def _common(one: Resource, run: str, key: str) -> dict[str, object]:
    times = {"started": one.time("prov_startedAtTime"), "ended": one.time("prov_endedAtTime")}
    return {"run": run, "key": key, "index": one.get("index"), "error": one.get("error"), **times}


def _completion(one: Resource, run: str, key: str, found: dict[str, Resource]) -> Completion:
    details = json.loads(one.get("details"))
    calls = tuple(_call(found[f"{one.iri}/{n}"], id) for n, id in enumerate(details.pop("calls")))
    names = ("inputTokens", "outputTokens", "cacheReadTokens", "cacheWriteTokens")
    usage = Usage(*(one.get(name, 0) for name in names))
    stop, native = details.pop("stop"), details.pop("native")
    reply = Reply(one.get("text"), calls, usage, one.get("costUsd"), one.get("model"), stop, native)
    return Completion(**_common(one, run, key), prompt=Prompt(**details), reply=reply)  # type: ignore[arg-type]


def _invocation(one: Resource, run: str, key: str, steps: dict[str, Step]) -> Invocation:
    return Invocation(
        **_common(one, run, key),  # type: ignore[arg-type]
        call=requested_call(key, steps) or _call(one, ""),
        capability=one.get("capability"),
        needs_approval=one.get("needsApproval", False),
        output=one.get("output"),
        used=tuple(one.all("prov_used")),
        used_cut=one.get("usedTruncated", False),
        attempts=one.get("attempts", 1),
        plan_step=one.get("planStep"),
    )


def requested_call(key: str, steps: dict[str, Step]) -> ToolCall | None:
    """The call as its completion asked for it; None if a planner made it."""
    slot, _, position = key.rpartition("/")
    asker = steps.get(slot)
    return asker.reply.calls[int(position)] if isinstance(asker, Completion) else None


def _call(one: Resource, id: str) -> ToolCall:
    capability = one.get("capability")  # urn:kgagent:capability:ID:VERSION
    name = unquote(capability.split(":")[3]) if capability else one.get("unknownTool")
    return ToolCall(name, one.get("input"), id)
