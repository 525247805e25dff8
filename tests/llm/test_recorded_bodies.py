"""Histories hold only a description and a request, so these bodies must never change."""

import json
from pathlib import Path

import pytest

from kgagent.llm import Message, Request, Tool, ToolCall, request_body

RECORDED = json.loads(Path(__file__).with_name("bodies.json").read_text(encoding="utf-8"))
GOOD, BROKEN = ToolCall("kg.query", '{"q":"å"}', "call_a"), ToolCall("kg_query", '{"q":', "bad:id")
MESSAGES = [
    Message("system", "Be brief."),
    Message("system", "Cite."),
    Message("assistant", "Hello."),
    Message("user", "Go"),
    Message("assistant", "Looking.", (GOOD, BROKEN)),
    Message("tool", "", answers=GOOD),
    Message("tool", "error: not JSON", answers=BROKEN, is_error=True),
    Message("system", "Last step."),
]
TOOLS = [Tool("kg.query", "Runs a query.", {"type": "object", "properties": {"q": {"type": "string"}}})]


@pytest.mark.parametrize("name", RECORDED)
def test_a_recorded_request_is_rebuilt_exactly(name):
    case = RECORDED[name]
    request = Request(MESSAGES, TOOLS if case["tools"] else None, 100, 0.5)
    assert request_body(case["description"], request) == case["body"]
