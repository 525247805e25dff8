"""Our tools on the SDK's server and its two transports."""

import json
import logging
from functools import partial
from importlib.metadata import version
from typing import Any, TextIO

import anyio
from anyio.to_thread import run_sync
from flask import Request, Response
from mcp import MCPError, stdio_server, types
from mcp.server.lowlevel import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

from kgagent.errors import KGAgentError
from kgagent.server.mcp.tools import Outcome, Tools

log = logging.getLogger("kgagent.server")

_VERSION = version("kgagent")
_INSTRUCTIONS = (
    "An RDF knowledge graph, the capabilities declared for it, and agents that work on it. "
    "The kg_ tools use the graph directly. Every call is recorded."
)


def serve_stdio(tools: Tools, wire: TextIO) -> None:
    """Until stdin ends."""

    async def serve() -> None:
        server = _server(tools)
        async with stdio_server(stdout=anyio.wrap_file(wire)) as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())

    anyio.run(serve)


def answer(tools: Tools, request: Request, body: bytes) -> Response:
    """The SDK speaks ASGI. A server and a loop for each request leave nothing shared, and none to close."""
    response, unread = Response(), [body]
    headers = [
        (name.lower().encode("latin-1"), value.encode("latin-1"))
        for name, value in request.headers
        if name.lower() not in ("content-length", "content-encoding")
    ]
    scope = {"type": "http", "method": "POST", "path": request.path, "query_string": b"", "headers": headers}

    async def receive() -> dict[str, Any]:
        if not unread:
            await anyio.sleep_forever()
        return {"type": "http.request", "body": unread.pop()}

    async def send(message: Any) -> None:
        if message["type"] == "http.response.start":
            response.status_code = message["status"]
            response.headers.update([(name.decode(), value.decode()) for name, value in message["headers"]])
        else:
            response.data += message.get("body", b"")

    async def exchange() -> None:
        manager = StreamableHTTPSessionManager(_server(tools), json_response=True, stateless=True)
        async with manager.run():
            await manager.handle_request(scope, receive, send)

    anyio.run(exchange)
    return response


def _server(tools: Tools) -> Server[Any]:
    async def list_tools(context: object, params: object) -> types.ListToolsResult:
        try:
            listing = await run_sync(tools.listing, abandon_on_cancel=True)
        except KGAgentError as error:
            raise MCPError(types.INTERNAL_ERROR, str(error)) from None
        return types.ListToolsResult(tools=[types.Tool.model_validate(one) for one in listing])

    async def call_tool(context: object, params: types.CallToolRequestParams) -> types.CallToolResult:
        call = partial(tools.call, params.name, params.arguments or {})
        try:
            return _result(await run_sync(call, abandon_on_cancel=True))
        except KGAgentError as error:
            sentence = str(error)
        except Exception:
            log.exception("An MCP call failed.")
            sentence = "The server failed unexpectedly; its log has the cause."
        return types.CallToolResult(content=[types.TextContent(text=sentence)], is_error=True)

    return Server(
        "kgagent",
        version=_VERSION,
        instructions=_INSTRUCTIONS,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )


def _result(outcome: Outcome) -> types.CallToolResult:
    """A call that waits is an error, so that no client takes it for done."""
    value = outcome.value
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return types.CallToolResult(
        content=[types.TextContent(text=text)],
        structured_content=json.loads(text) if isinstance(value, dict) else None,
        is_error=not outcome.has_run,
        _meta=outcome.meta,
    )
