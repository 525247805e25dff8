"""Reflexion: ReAct inside a loop in which a critic accepts each answer or says what is wrong with it."""

import re

from kgagent.agent.conversation import cut
from kgagent.agent.planner import planner
from kgagent.agent.planners.react import INSTRUCTIONS, act
from kgagent.agent.planners.structured import json_in
from kgagent.agent.run import Run
from kgagent.errors import BadInput
from kgagent.llm import LLMClient
from kgagent.messages import Message

CRITIC = Message(
    "system",
    "You are a critic. Judge whether the answer reaches the goal and whether the tool results support it. "
    'Reply with JSON only: {"verdict": "accept" or "retry", "critique": "what is wrong, and what to do"}',
)
_EVIDENCE_BYTES = 12_000
_ACCEPTING = re.compile(r"\W*(accept|approve|pass)(ed)?\b", re.IGNORECASE)


@planner("reflexion")
def reflexion(run: Run, max_outer_iterations: int = 3, critic: LLMClient | str | None = None) -> str:
    if not isinstance(max_outer_iterations, int) or max_outer_iterations < 1:
        raise BadInput("max_outer_iterations must be a whole number above zero.")
    talk = run.conversation(INSTRUCTIONS)
    for _ in range(max_outer_iterations):
        attempt = act(run, talk, run.tools)
        run.best = attempt.text
        case = f"Goal: {run.briefing}\n\nTool results:\n{_evidence(talk.messages)}\n\nAnswer: {attempt.text}"
        accepted, critique = _verdict(run.complete([CRITIC, Message("user", case)], llm=critic).text)
        run.critique(critique, accepted=accepted)
        if accepted:
            return attempt.text
        talk.add(attempt.message, Message("user", f"A critic rejected that answer: {critique}\nTry again."))
    return run.stop("MaxOuterIterations")


def _evidence(messages: list[Message]) -> str:
    results = [(message.answers, message.content) for message in messages if message.answers][-20:]
    share = _EVIDENCE_BYTES // (len(results) or 1)
    return "\n".join(cut(f"{call.name} {call.arguments}: {text}", share) for call, text in results) or "none"


def _verdict(text: str) -> tuple[bool, str]:
    """Only a clear yes accepts."""
    for value in json_in(text):
        if isinstance(value, dict) and "verdict" in value:
            return bool(_ACCEPTING.match(str(value["verdict"]))), str(
                value.get("critique") or value["verdict"]
            )
    return bool(_ACCEPTING.match(text)), text
