"""Changing the user's graph, traceably."""

from kgagent.capability import Capability
from kgagent.tools.knowledge import Knowledge
from kgagent.tools.view import GraphView


class WritingView(GraphView):
    pass


def write_tools(knowledge: Knowledge) -> dict[str, Capability]:
    return {}
