"""A SPARQL server in which agents live. Names are imported on first use, to keep the import quick."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from kgagent import current
from kgagent.capability import capability
from kgagent.errors import KGAgentError

if TYPE_CHECKING:
    from kgagent.agent import Agent, Session
    from kgagent.agent.planner import planner
    from kgagent.agent.single import invoke
    from kgagent.runtime.graph import open
    from kgagent.server import KGAgent
    from kgagent.terms import IRI
    from kgagent.tracing.anthropic import instrument
    from kgagent.tracing.spans import span, trace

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

_HOMES = {
    "Agent": "agent",
    "IRI": "terms",
    "KGAgent": "server",
    "Session": "agent",
    "instrument": "tracing.anthropic",
    "invoke": "agent.single",
    "open": "runtime.graph",
    "planner": "agent.planner",
    "span": "tracing.spans",
    "trace": "tracing.spans",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'kgagent' has no attribute {name!r}")
    return getattr(import_module(f"kgagent.{_HOMES[name]}"), name)


def _outermost() -> current.Recorder:
    from kgagent.agent.context import context

    return context()


def _in_memory() -> Any:
    from kgagent.runtime.graph import KnowledgeGraph
    from kgagent.runtime.settings import read_settings

    return KnowledgeGraph(None, read_settings({})).workspace


current.outermost, current.in_memory = _outermost, _in_memory
