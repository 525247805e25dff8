"""A SPARQL server in which agents live. Names are imported on first use, to keep the import quick."""

from kgagent import current
from kgagent.capability import capability
from kgagent.errors import KGAgentError
lazy from kgagent.agent import Agent, Session
lazy from kgagent.agent.context import context
lazy from kgagent.agent.planner import planner
lazy from kgagent.agent.single import invoke
lazy from kgagent.runtime.graph import KnowledgeGraph, open
lazy from kgagent.runtime.settings import read_settings
lazy from kgagent.server import KGAgent
lazy from kgagent.terms import IRI
lazy from kgagent.tracing.anthropic import instrument
lazy from kgagent.tracing.spans import span, trace

__all__ = [
    "IRI",
    "Agent",
    "KGAgent",
    "KGAgentError",
    "Session",
    "capability",
    "instrument",
    "invoke",
    "open",
    "planner",
    "span",
    "trace",
]

current.outermost = lambda: context()  # naming the function here would import it
current.in_memory = lambda: KnowledgeGraph(None, read_settings({})).workspace
