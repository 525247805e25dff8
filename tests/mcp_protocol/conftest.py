import json
from contextlib import asynccontextmanager, contextmanager

import httpx2
import pytest
from anyio.from_thread import start_blocking_portal
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from kgagent.server.tokens import create_token
from tests.support.server import Server

CAPABILITIES = '''
import time
from pathlib import Path
from kgagent import IRI, capability

print("noise while importing")
HERE = Path(__file__).parent

@capability(id="math/add", idempotent=True)
def add(a: int, b: int) -> dict:
    """Add two numbers."""
    print("noise while running", flush=True)
    return {"sum": a + b}

@capability(id="bank.pay", approval=True)
def pay(to: str) -> str:
    with open(HERE / f"paid-{to}", "a") as ledger:
        ledger.write("x")
    time.sleep(0.05)
    return f"paid {to}"

@capability
def hold(until: str) -> str:
    while not (HERE / until).exists():
        time.sleep(0.01)
    return "released"

@capability
def label(ctx, target_graph: str) -> None:
    ctx.kg.add(f'<urn:ex:labelled> rdfs:label "{target_graph}" .')

@capability
def broken() -> None:
    raise ValueError("no luck")
'''

#: A scripted model that makes the call that the goal's text spells out, and answers with its result.
MODEL = "LLMClient.mock(lambda messages: 'Got ' * (messages[-1].role == 'tool') + messages[-1].content)"


class Peer:
    """The SDK's client, for tests that are not async."""

    def __init__(self, portal, client):
        self._portal, self._client = portal, client

    def tools(self):
        return {tool.name: tool for tool in self._portal.call(self._client.list_tools).tools}

    def call(self, name, /, **arguments):
        return self._portal.call(self._client.call_tool, name, arguments)

    def result(self, name, /, **arguments):
        said = self.call(name, **arguments)
        assert not said.is_error, said.content
        return said.structured_content or said.content[0].text

    def error(self, name, /, **arguments):
        said = self.call(name, **arguments)
        assert said.is_error, said.content
        return said.content[0].text

    def goal(self, action, arguments, **options):
        text = json.dumps({"action": action, "action_input": arguments})
        return self.result("run_goal", text=text, **options)


@pytest.fixture(scope="package")
def connected():
    with start_blocking_portal() as portal:

        @contextmanager
        def connect(server, **options):
            with portal.wrap_async_context_manager(Client(server, **options)) as client:
                yield Peer(portal, client)

        yield connect


@pytest.fixture(scope="package")
def code(tmp_path_factory):
    folder = tmp_path_factory.mktemp("code")
    (folder / "mcp_examples.py").write_text(CAPABILITIES)
    return folder


@pytest.fixture(scope="package")
def server(tmp_path_factory, code):
    """`server.http` has the token of root, a person who approves calls."""
    data = tmp_path_factory.mktemp("served") / "data"
    roles = {"root": "admin", "ada": "write", "bob": "write", "reader": "read", "public": "read"}
    tokens = {name: create_token(data, name, role, name == "public") for name, role in roles.items()}
    with Server(data, llm=MODEL, capabilities=code) as running:
        running.tokens = tokens
        running.http.headers["Authorization"] = f"Bearer {tokens['root']}"
        running.update('INSERT DATA { <urn:ex:oslo> rdfs:label "Oslo" }')
        yield running


@pytest.fixture(scope="package")
def connected_as(server, connected):
    @asynccontextmanager
    async def transport(name):
        headers = {"Authorization": f"Bearer {server.tokens[name]}"}
        async with (
            httpx2.AsyncClient(headers=headers, trust_env=False, verify=False, timeout=60) as http,
            streamable_http_client(f"{server.url}/mcp", http_client=http) as streams,
        ):
            yield streams

    return lambda name, **options: connected(transport(name), **options)
