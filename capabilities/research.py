"""A research assistant over a shelf of notes: it searches, reads, and has a second model summarise.

    kgagent run --capabilities capabilities --agent researcher --max-cost-usd 0.05 "Why is tin alloyed?"

Set RESEARCH_SUMMARISER to PROVIDER:NAME to summarise with a cheaper model than the run's own.
"""

import os
import re

from kgagent import Agent, capability
from kgagent.errors import CapabilityError
from kgagent.llm import LLMClient

NOTES = {
    "bronze": "Bronze is copper alloyed with about a tenth of tin. The tin makes it harder than copper "
    "and lowers its melting point, so that it casts well.",
    "brass": "Brass is copper alloyed with zinc. It is easy to machine and resists corrosion.",
    "steel": "Steel is iron with up to two percent of carbon. Chromium makes it stainless.",
}

summariser = LLMClient.named(name) if (name := os.environ.get("RESEARCH_SUMMARISER")) else None


@capability(id="notes.search", idempotent=True)
def search(words: str) -> list[str]:
    """The names of the notes that mention any of the words, best first."""
    wanted = set(re.findall(r"\w+", words.lower()))
    scores = {name: len(wanted & set(re.findall(r"\w+", text.lower()))) for name, text in NOTES.items()}
    return sorted((name for name in scores if scores[name]), key=lambda name: -scores[name])


@capability(id="notes.read", idempotent=True)
def read(name: str) -> str:
    """The text of one note."""
    if name not in NOTES:
        raise CapabilityError(f"there is no note {name!r}; notes.search gives their names.")
    return NOTES[name]


@capability(id="notes.summarise", idempotent=True)
def summarise(ctx, names: list[str], question: str) -> str:
    """What some notes say about a question, in a sentence."""
    notes = "\n".join(map(read, names))
    # This call is a step of the run, under the run's budget, and is not paid for again after a restart.
    reply = (summariser or ctx.llm).complete(f"{notes}\n\nIn one sentence: {question}", max_tokens=200)
    return reply.text


researcher = Agent(
    name="researcher",
    description="Answers questions about metals from a shelf of notes.",
    system_prompt="Search the notes, read or summarise the best ones, and name them in your answer.",
    tools=[search, read, summarise],
)
