"""The HTTP endpoint: a Flask extension, and a server that runs it."""

from kgagent.server.extension import KGAgent

__all__ = ["KGAgent"]
