"""Scripted models, and small helpers for reading what they did."""

import time

from kgagent.llm import LLMClient


def call(action, thought="", **arguments):
    return {"thought": thought, "action": action, "action_input": arguments}


def results(messages):
    return [message.content for message in messages if message.role == "tool"]


class Script:
    """A scripted model that keeps its prompts. Its reply depends on the prompt alone."""

    def __init__(self, *replies, cost_usd=0.0):
        self.prompts = []
        self._replies = replies
        self.llm = LLMClient.mock(self._reply, cost_usd)

    def _reply(self, messages):
        self.prompts.append(list(messages))
        turn = sum(message.role == "assistant" for message in messages)
        reply = self._replies[min(turn, len(self._replies) - 1)]
        return reply(messages) if callable(reply) else reply


def script(*replies, cost_usd=0.0):
    return Script(*replies, cost_usd=cost_usd).llm


def endless(action, **options):
    """Calls `action` with a new n on every turn."""
    return Script(lambda messages: call(action, n=len(messages)), **options)


def until(condition, timeout_s=30):
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.01)
    return value


def count(kg, pattern, **bindings):
    return kg.query(f"SELECT (COUNT(*) AS ?n) {{ {pattern} }}", **bindings)[0]["n"]
