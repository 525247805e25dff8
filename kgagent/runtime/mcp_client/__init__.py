"""The tools of other MCP servers as capabilities. Only `link` imports the optional SDK."""

import threading
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

from kgagent.agent.workspace import Workspace
from kgagent.capability import Capability
from kgagent.errors import BadInput, KGAgentError
from kgagent.runtime.mcp_client.address import Address, parse
from kgagent.runtime.settings import Settings
lazy from kgagent.runtime.mcp_client.link import Links

NO_SDK = "MCP needs an optional package; install kgagent with the extra [mcp]."


def has_sdk() -> bool:
    return find_spec("mcp") is not None


class Servers:
    """None is started or contacted until capabilities are first asked for."""

    def __init__(self, addresses: list[Address], on_tools: Callable[[], None]) -> None:
        self._addresses, self._on_tools = addresses, on_tools
        self._links: Links | None = None
        self._lock = threading.Lock()

    def capabilities(self) -> dict[str, Capability]:
        with self._lock:
            if self._addresses and not self._links:
                if not has_sdk():
                    raise KGAgentError(NO_SDK)
                self._links = Links(self._addresses, self._on_tools)
            links = self._links
        return links.capabilities() if links else {}

    def close(self) -> None:
        with self._lock:
            links, self._links, self._addresses = self._links, None, []
        if links:
            links.close()


def connect(settings: Settings, on_tools: Callable[[], None] = lambda: None) -> Servers:
    """`on_tools` is called when a server's tools have appeared or changed, since runs may wait for them."""
    addresses = [parse(text) for text in settings.mcp_servers if text.strip()]
    if len({one.name for one in addresses}) < len(addresses):
        raise BadInput("Two entries of mcp_servers have the same name; give each its own.")
    return Servers(addresses, on_tools)


class ConnectedWorkspace(Workspace):
    """A workspace that also has the tools of MCP servers. The user's own capabilities win over those."""

    def __init__(self, servers: Servers, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._servers = servers

    def capabilities(self) -> dict[str, Capability]:
        own = super().capabilities()
        return own | {id: one for id, one in self._servers.capabilities().items() if id not in own}

    def close(self) -> None:
        self._servers.close()
        super().close()
