"""Connections to MCP servers, kept up on a thread of their own, and the capabilities that use them."""

import asyncio
import logging
import os
import threading
import time
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager, nullcontext, suppress
from functools import partial
from typing import Any

import anyio
import httpx2
from anyio.from_thread import BlockingPortal, start_blocking_portal
from mcp import (
    Client,
    ConnectionClosedError,
    MCPError,
    SessionNotFoundError,
    StdioServerParameters,
    stdio_client,
    types,
)
from mcp.client.streamable_http import streamable_http_client

from kgagent.agent.invoking import UNKNOWN
from kgagent.capability import Capability, schemas
from kgagent.capability.base import Arguments
from kgagent.capability.threads import Job
from kgagent.errors import BadInput, CapabilityError
from kgagent.runtime.mcp_client.address import Address

log = logging.getLogger("kgagent")

CALL_S = 60
START_S = 120  # for a server to start and list its tools; its command may first download it
PATIENCE_S = 15  # how much of that a run or a call waits for
FIRST_RETRY_S, LAST_RETRY_S = 0.25, 30
RELIST_S = 60

_THREAD = "kgagent-mcp"

# These log URLs and what a server printed, and either may hold a key. Failures are reported here instead.
for _library in ("httpx2", "mcp.client.streamable_http", "mcp.client.stdio"):
    logging.getLogger(_library).addFilter(lambda record: record.threadName != _THREAD)


class Links:
    def __init__(self, addresses: list[Address], on_tools: Callable[[], None]) -> None:
        self._cleanup = ExitStack()
        portal = self._cleanup.enter_context(start_blocking_portal(name=_THREAD))
        self._links = [_Link(address, portal, on_tools) for address in addresses]
        self._patient_until = time.monotonic() + PATIENCE_S
        self._cleanup.callback(portal.call, portal.stop, True)  # which cancels every task
        for link in self._links:
            portal.start_task_soon(link.keep_up)

    def capabilities(self) -> dict[str, Capability]:
        for link in self._links:
            link.was_tried.wait(self._patient_until - time.monotonic())
        return {one.id: one for link in self._links for one in link.capabilities}

    def close(self) -> None:
        """Returns once the servers' processes have ended."""
        self._cleanup.close()


class _Link:
    """One server. Its tools stay on offer while it is down, so that a run that has them can go on."""

    def __init__(self, address: Address, portal: BlockingPortal, on_tools: Callable[[], None]) -> None:
        self._address, self._portal, self._on_tools = address, portal, on_tools
        self.capabilities: list[Capability] = []
        self.was_tried = threading.Event()
        self._listed: list[types.Tool] = []
        self._client: Client | None = None
        self._problem = ""
        self._clue = ""  # its last words or status, which the SDK's errors leave out
        self._lost, self._wanted, self._tried = asyncio.Event(), asyncio.Event(), asyncio.Event()

    async def keep_up(self) -> None:
        pause = FIRST_RETRY_S
        while True:
            began = time.monotonic()
            self._wanted.clear()
            try:
                await self._stay_connected()
            except Exception as error:
                self._report(error)
            pause = FIRST_RETRY_S if time.monotonic() - began > LAST_RETRY_S else pause
            with anyio.move_on_after(pause):
                await self._wanted.wait()
            pause = min(pause * 2, LAST_RETRY_S)

    async def _stay_connected(self) -> None:
        self._lost, self._clue = asyncio.Event(), ""
        with anyio.fail_after(START_S) as starting:
            async with self._streams() as streams, Client(nullcontext(streams), cache=None) as client:
                await self._list(client)
                starting.deadline = float("inf")
                self._client, self._problem = client, ""
                self._end_attempt()
                try:
                    while not self._lost.is_set():
                        with anyio.move_on_after(RELIST_S):
                            await self._lost.wait()
                            break
                        with anyio.move_on_after(PATIENCE_S), suppress(MCPError):  # it may only be busy
                            await self._list(client)
                finally:
                    self._client = None
        log.warning("The connection to the MCP server %s was lost; connecting again.", self._address.name)

    def _end_attempt(self) -> None:
        self._tried.set()
        self._tried = asyncio.Event()
        self.was_tried.set()

    def _report(self, error: BaseException) -> None:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        cause = str(error) or ("it did not answer" if isinstance(error, TimeoutError) else repr(error))
        problem = self._address.quote(cause).rstrip(".") + self._clue
        if problem != self._problem:
            log.warning("The MCP server %s is unavailable (%s); trying again.", self._address.name, problem)
        self._problem = problem
        self._end_attempt()

    @asynccontextmanager
    async def _streams(self) -> AsyncIterator[Any]:
        """Messages are relayed to notice their end, which the SDK tells only to the next request."""
        inlet, outlet = anyio.create_memory_object_stream[Any]()

        async def relay(incoming: Any) -> None:
            with inlet, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                async for message in incoming:
                    await inlet.send(message)
            self._lost.set()

        transport = self._over_http() if self._address.url else self._over_stdio()
        async with outlet, transport as (incoming, outgoing), anyio.create_task_group() as tasks:
            tasks.start_soon(relay, incoming)
            yield outlet, outgoing
            tasks.cancel_scope.cancel()

    @asynccontextmanager
    async def _over_http(self) -> AsyncIterator[Any]:
        async def note(response: httpx2.Response) -> None:
            self._clue = f"; its status was {response.status_code}" if response.is_error else ""

        url, timeout = self._address.url, httpx2.Timeout(PATIENCE_S, read=None)
        hooks = {"response": [note]}
        async with (
            httpx2.AsyncClient(headers=self._address.headers, timeout=timeout, event_hooks=hooks) as http,
            streamable_http_client(url, http_client=http, keep_open_on_network_error=True) as streams,
        ):
            yield streams

    @asynccontextmanager
    async def _over_stdio(self) -> AsyncIterator[Any]:
        program, *arguments = self._address.command
        # A `kgagent mcp` would read the same kgagent.toml, and start itself without end.
        variables = {"KGAGENT_MCP_SERVERS": " ", **self._address.variables}
        command = StdioServerParameters(command=program, args=arguments, env=variables)
        reading, writing = os.pipe()
        Job(partial(self._read_stderr, reading))
        with open(writing, "w") as stderr:
            async with stdio_client(command, stderr) as streams:
                yield streams

    def _read_stderr(self, pipe: int) -> None:
        with open(pipe, encoding="utf-8", errors="replace") as stderr:
            while line := stderr.readline(100_000):
                if line := self._address.quote(line).strip()[:300]:
                    self._clue = f"; it printed: {line}"
                    log.info("The MCP server %s printed: %s", self._address.name, line)

    async def _list(self, client: Client) -> None:
        page = await client.list_tools()
        tools = list(page.tools)
        while page.next_cursor:
            page = await client.list_tools(cursor=page.next_cursor)
            tools += page.tools
        if tools != self._listed:
            self._listed, self.capabilities = tools, list(filter(None, map(self._capability, tools)))
            Job(self._on_tools)

    def _capability(self, tool: types.Tool) -> Capability | None:
        id, hints = f"{self._address.name}.{tool.name}", tool.annotations or types.ToolAnnotations()
        description, schema = self._address.cleaned([tool.description or tool.title or id, tool.input_schema])

        async def call(ctx: object, arguments: Arguments) -> Any:
            task = self._portal.start_task_soon(self._call, tool.name, arguments)
            try:
                return await asyncio.wrap_future(task)
            except asyncio.CancelledError:
                if (own := asyncio.current_task()) and own.cancelling():  # its caller has timed out
                    raise
                raise CapabilityError(f"the graph was closed during this call, {UNKNOWN}") from None

        try:
            validate, secrets = schemas.from_schema(id, schema)
            idempotent = bool(hints.idempotent_hint or hints.read_only_hint)
            return Capability(
                id, description, schema, validate, call, idempotent, timeout_s=CALL_S, secrets=secrets
            )
        except BadInput as error:
            log.warning("A tool of the MCP server %s is left out: %s", self._address.name, error)
            return None

    async def _call(self, tool: str, arguments: Arguments, is_second_try: bool = False) -> Any:
        server, client, lost = f"the MCP server {self._address.name}", await self._connected(), self._lost
        try:
            result = await client.call_tool(tool, arguments)
        except (ConnectionClosedError, SessionNotFoundError) as error:
            lost.set()
            was_sent = not isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout)
            if isinstance(error, ConnectionClosedError) and was_sent:
                raise CapabilityError(f"the connection to {server} broke in this call, {UNKNOWN}") from None
            if is_second_try:
                raise CapabilityError(f"{server} did not take this call; try again later.") from None
            return await self._call(tool, arguments, is_second_try=True)  # the first never reached the tool
        except Exception as error:
            raise CapabilityError(f"{server} failed: {self._address.quote(str(error))}") from None
        text = "\n".join(map(_text, result.content))
        if result.is_error:
            raise CapabilityError(self._address.quote(text) or f"{server} gave an error with no text.")
        return self._address.cleaned(text if result.structured_content is None else result.structured_content)

    async def _connected(self) -> Client:
        if not self._client or self._lost.is_set():
            self._wanted.set()
            with anyio.move_on_after(PATIENCE_S):
                await self._tried.wait()
        if not self._client or self._lost.is_set():
            why = self._problem or "it is still starting"
            raise CapabilityError(
                f"the MCP server {self._address.name} is unavailable ({why}), so this call did not run."
            )
        return self._client


def _text(block: types.ContentBlock) -> str:
    if isinstance(block, types.TextContent):
        return block.text
    if isinstance(block, types.ResourceLink):
        return str(block.uri)
    if isinstance(block, types.EmbeddedResource) and isinstance(block.resource, types.TextResourceContents):
        return block.resource.text
    return f"[{block.type} left out: only text is passed on]"
