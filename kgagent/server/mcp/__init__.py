"""The Model Context Protocol, at /mcp and over stdio. Only `protocol` imports the optional SDK."""

import threading

from flask import Request, Response
from werkzeug import exceptions

from kgagent.runtime.graph import KnowledgeGraph
from kgagent.runtime.mcp_client import NO_SDK, has_sdk
from kgagent.server import incoming, limits
from kgagent.server.access import Caller
lazy from kgagent.server.mcp import protocol, runs, tools

MESSAGE_BYTES = 4 * limits.MB


def mcp(kg: KnowledgeGraph, closing: threading.Event, request: Request, caller: Caller) -> Response:
    """One message. There are no sessions, so each has the rights that its own token has at that moment."""
    if not has_sdk():
        raise exceptions.NotImplemented(NO_SDK)
    body = b"".join(incoming.body(request, MESSAGE_BYTES, "upload data at /store"))
    return protocol.answer(tools.Tools(runs.Runs(kg, caller, closing)), request, body)
