"""Changing the user's graph, traceably."""

from kgagent.tools.writing.tools import write_tools
from kgagent.tools.writing.view import WritingView

__all__ = ["WritingView", "write_tools"]
