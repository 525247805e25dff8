"""An MCP server on the SDK. Run as a program, it speaks stdio."""

import os
import sys

import anyio
from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations


def shop():
    server = MCPServer("shop", log_level="CRITICAL")

    @server.tool(annotations=ToolAnnotations(read_only_hint=True))
    def price(item: str) -> dict[str, int]:
        """What an item costs."""
        if item != "tea":
            raise ToolError(f"We have no {item}.")
        return {"cents": 300}

    @server.tool(structured_output=False)
    def about() -> str:
        return f"{os.getpid()} {os.environ.get('SHOP_TOKEN')} {os.environ.get('ANTHROPIC_API_KEY')}"

    @server.tool()
    async def hang() -> None:
        await anyio.sleep_forever()

    @server.tool()
    def crash() -> None:
        os._exit(1)

    return server


if __name__ == "__main__":
    print("started with", os.environ.get("SHOP_TOKEN"), file=sys.stderr)
    shop().run()
