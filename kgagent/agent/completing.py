"""One model call: the recorded one if the graph holds it, else a new one within the budget."""

import math
import time
from dataclasses import replace
from itertools import zip_longest

from kgagent.agent import events
from kgagent.agent.execution import Execution, Position
from kgagent.agent.halts import Pause
from kgagent.agent.invoking import requested
from kgagent.capability.threads import Job
from kgagent.errors import Diverged, ModelError, ModelUnavailable
from kgagent.history import prompts
from kgagent.history.rdf import now
from kgagent.history.records import Completion, Prompt
from kgagent.llm import LLMClient
from kgagent.messages import Reply, Request
from kgagent.terms import IRI, storable


def complete(position: Position, llm: LLMClient | str | None, request: Request) -> Completion:
    """`llm` may be a name, or None for the run's; a replayed step needs no client."""
    journal = position.execution.journal
    references = journal.references(request.messages)
    key = position.next_key(lambda key: _recorded_references(position, key) == references)
    step = journal.steps.get(key)
    if isinstance(step, Completion):
        _compare(position, step, references, request)
    elif step or f"{key}/0" in journal.steps:
        raise Diverged(f"At step {key} the planner calls a model, but <{journal.run.iri}> ran a tool there.")
    else:
        position.go_live()
        step = _perform(position, key, llm, request, references)
    position.base = key, references
    position.informed_by = [IRI(step.iri)]
    journal.name(step.reply.message, key)
    if step.error is not None:
        raise ModelError(step.error)
    if step.reply.stop == "budget":  # cut short by the budget; if that has room by now, ask again
        return complete(position, llm, request)
    return step


def _perform(
    position: Position, key: str, llm: LLMClient | str | None, request: Request, references: list[str]
) -> Completion:
    execution = position.execution
    journal, workspace = execution.journal, execution.workspace
    started, began = now(), time.monotonic()
    client = None
    try:
        client = _client(execution, llm)
        with execution.budget.reserve(client, request) as max_tokens:
            is_capped = max_tokens < request.max_tokens
            sent = replace(request, max_tokens=max_tokens) if is_capped else request
            reply, error = _send(position, f"{journal.run.iri}/{key}", client, sent)
            execution.budget.charge(reply)
    except (ModelUnavailable, Pause) as outage:
        execution.budget.check()  # the time-out may have been the budget's own
        pause = Pause(str(outage), cause=getattr(outage, "cause", None) or client or llm)
        pause.lost_s = time.monotonic() - began
        raise pause from None
    if is_capped and reply.stop == "max_tokens":
        reply = replace(reply, calls=(), stop="budget")
    base_key, base = position.base
    toolset = None if request.tools is None else workspace.catalogue.toolset(request.tools)
    prompt = Prompt(
        base_key,
        prompts.encode(references, base),
        toolset,
        client.description,
        max_tokens,
        request.temperature,
    )
    calls = [
        requested(execution, f"{key}/{n}", call, request.tools or ()) for n, call in enumerate(reply.calls)
    ]
    text, recorded = storable(reply.text), tuple(call.call for call in calls)
    if text is not reply.text or recorded != reply.calls:
        reply = replace(
            reply, text=text, calls=recorded, native="" if recorded != reply.calls else reply.native
        )
    step = Completion(journal.run.iri, key, 0, started, now(), error, prompt=prompt, reply=reply)
    journal.add(step, calls, position.informed_by, journal.texts(request.messages, references, prompt.parts))
    execution.announce(events.of_request, step, *calls)
    return step


def _client(execution: Execution, llm: LLMClient | str | None) -> LLMClient:
    chosen = llm or execution.kit.llm
    return execution.workspace.models(chosen) if chosen is None or isinstance(chosen, str) else chosen


def _send(position: Position, iri: str, llm: LLMClient, request: Request) -> tuple[Reply, str | None]:
    """The reply, or an empty one with the provider's reason for rejecting the request."""
    execution = position.execution
    budget, bus, is_over = execution.budget, execution.workspace.events, False

    def check() -> None:
        budget.check()
        position.go_live()

    def publish(text: str) -> None:
        bus.publish(execution.lineage, [events.Text(execution.record.iri, iri, text)])

    on_text = publish if bus.audience(execution.lineage) else None
    seconds = budget.seconds_left()
    timeout_s = seconds if math.isfinite(seconds) else None
    job = Job(lambda: llm.send(request, timeout_s=timeout_s, on_text=on_text, abandoned=lambda: is_over))
    try:
        reply = job.result(check)
        position.go_live()  # its run may have written its totals by now
        return reply, None
    except ModelUnavailable:
        raise
    except ModelError as error:
        return Reply("", cost_usd=None if llm.rates is None else 0.0, model=llm.model), str(error)
    finally:
        is_over = True


def _recorded_references(position: Position, key: str) -> list[str] | None:
    steps = position.execution.journal.steps
    step = steps.get(key)
    if not isinstance(step, Completion):
        return None
    base_key, base = position.base
    if step.prompt.base == base_key:
        return prompts.decode(step.prompt.parts, base)
    return prompts.references_of(step.prompt, steps)


def _compare(position: Position, step: Completion, references: list[str], request: Request) -> None:
    journal = position.execution.journal
    where = f"At step {step.key} of <{journal.run.iri}>"
    recorded = _recorded_references(position, step.key) or []
    if recorded != references:
        n = next(n for n, (old, new) in enumerate(zip_longest(recorded, references)) if old != new)
        old = (
            prompts.message_at(journal.store, recorded[n], journal.steps).content if n < len(recorded) else ""
        )
        new = request.messages[n].content if n < len(references) else ""
        same = next(
            (at for at, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), min(len(old), len(new))
        )
        shown = slice(max(0, same - 30), same + 60)
        raise Diverged(
            f"{where}, message {n + 1} of the prompt was {old[shown]!r} and is now {new[shown]!r}."
        )
    if (request.tools is None) != (step.prompt.toolset is None):
        raise Diverged(f"{where}, the planner no longer offers the model the same tools.")
