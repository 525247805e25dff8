"""Prompts as recipes over the steps, so that a run's size is linear in its length.

A message is named by a reference: the key of the step that produced it, or the IRI of a stored message.
A recipe's `parts` are references and `[start, stop]` ranges of the messages of the completion `base`.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from kgagent.history.rdf import resource
from kgagent.history.records import Completion, Invocation, Prompt, Step
from kgagent.history.texts import read_message, read_toolset
from kgagent.messages import Message, Request
from kgagent.store.base import Store


def encode(references: list[str], base: list[str]) -> list[Any]:
    if base and references[: len(base)] == base:  # the usual turn: the conversation grew
        return [[0, len(base)], *references[len(base) :]]
    positions = {reference: position for position, reference in enumerate(base)}
    parts: list[Any] = []
    for reference in references:
        position = positions.get(reference)
        if position is None:
            parts.append(reference)
        elif parts and isinstance(parts[-1], list) and parts[-1][1] == position:
            parts[-1][1] += 1
        else:
            parts.append([position, position + 1])
    return parts


def decode(parts: Sequence[Any], base: list[str]) -> list[str]:
    references: list[str] = []
    for part in parts:
        references += [part] if isinstance(part, str) else base[part[0] : part[1]]
    return references


def references_of(prompt: Prompt, steps: Mapping[str, Step]) -> list[str]:
    chain = [prompt]
    while key := chain[-1].base:
        base = steps[key]
        assert isinstance(base, Completion)
        chain.append(base.prompt)
    references: list[str] = []
    for link in reversed(chain):
        references = decode(link.parts, references)
    return references


def message_at(store: Store, reference: str, steps: Mapping[str, Step]) -> Message:
    step = steps.get(reference)
    if isinstance(step, Completion):
        return step.reply.message
    return step.message if isinstance(step, Invocation) else read_message(resource(store, reference))


def rebuild(store: Store, prompt: Prompt, steps: Mapping[str, Step]) -> Request:
    messages = [message_at(store, reference, steps) for reference in references_of(prompt, steps)]
    tools = read_toolset(store, prompt.toolset) if prompt.toolset else None
    return Request(messages, tools, prompt.max_tokens, prompt.temperature)
