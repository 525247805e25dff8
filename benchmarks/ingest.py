"""Spans per second until they can be queried, in kgagent and in Arize Phoenix, side by side.

Both servers start on a fresh folder and get the same OTLP/protobuf requests from one client: traces of an
agent with five model calls and four tool calls, with their messages, in the stock exporter's batches of 512.
The clock runs from the first request until the server's own query interface counts every span. The systems
take turns, and each figure is the median of the rounds.

    python -m venv /tmp/phoenix
    /tmp/phoenix/bin/pip install 'arize-phoenix==23.7.*'
    python benchmarks/ingest.py --phoenix /tmp/phoenix
"""

import argparse
import hashlib
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

BATCH, TURNS, WARM_UP_TRACES, PATIENCE_S = 512, 5, 5, 600
SPANS_PER_TRACE = 2 * TURNS

# Phoenix's gRPC port binds every interface, and only its read-only mode turns that off.
PHOENIX = """
from phoenix.server.grpc_server import GrpcServer
async def stay_closed(self): pass
GrpcServer.__aenter__ = stay_closed
from phoenix.server.main import main
main()
"""


def text(seed, size):
    return hashlib.shake_128(str(seed).encode()).hexdigest(size // 2)


def trace(number):
    """Its spans in the order in which they end."""
    began = time.time_ns()

    def span(position, name, attributes, length=1):
        kinds = {int: "int_value", str: "string_value"}
        values = {
            key: value if type(value) in kinds else json.dumps(value) for key, value in attributes.items()
        }
        return {
            "trace_id": bytes.fromhex(text(number, 32)),
            "span_id": bytes.fromhex(text((number, position), 16)),
            "parent_span_id": bytes.fromhex(text((number, 0), 16)) if position else b"",
            "name": name,
            "start_time_unix_nano": began + position * 10**6,
            "end_time_unix_nano": began + (position + length) * 10**6,
            "attributes": [
                {"key": f"gen_ai.{key}", "value": {kinds[type(value)]: value}}
                for key, value in values.items()
            ],
        }

    messages = [{"role": "user", "parts": [{"type": "text", "content": text((number, "goal"), 100)}]}]
    for turn in range(TURNS):
        call = {
            "type": "tool_call",
            "id": f"call_{turn}",
            "name": "look",
            "arguments": {"q": text((number, turn), 92)},
        }
        is_last = turn == TURNS - 1
        reply = {"role": "assistant", "parts": [{"type": "text", "content": "Done."} if is_last else call]}
        chat = {"operation.name": "chat", "provider.name": "anthropic", "request.model": "claude-haiku-5-5"}
        chat |= {"usage.input_tokens": 200 * turn + number, "usage.output_tokens": 40}
        yield span(2 * turn + 1, "chat", chat | {"input.messages": messages, "output.messages": [reply]})
        if not is_last:
            result = text((number, turn, "result"), 500)
            tool = {"operation.name": "execute_tool", "tool.name": "look", "tool.call.id": call["id"]}
            tool |= {"tool.call.arguments": call["arguments"], "tool.call.result": result}
            yield span(2 * turn + 2, "execute_tool look", tool)
            answer = {"type": "tool_call_response", "id": call["id"], "response": result}
            messages += [reply, {"role": "tool", "parts": [answer]}]
    yield span(0, "invoke_agent", {"operation.name": "invoke_agent", "agent.name": "bench"}, SPANS_PER_TRACE)


def bodies(numbers):
    spans = [span for number in numbers for span in trace(number)]
    batches = (spans[start : start + BATCH] for start in range(0, len(spans), BATCH))
    requests = (
        ExportTraceServiceRequest(resource_spans=[{"scope_spans": [{"spans": one}]}]) for one in batches
    )
    return [request.SerializeToString() for request in requests]


def kgagent_command(folder, port, _):
    return [sys.executable, "-m", "kgagent", "serve", "--data", f"{folder}/data", "--port", str(port)], {}


def kgagent_count(http):
    query = "SELECT (COUNT(*) AS ?n) { GRAPH <urn:kgagent:history> { ?s prov:endedAtTime ?end } }"
    return int(http.post("/sparql", data={"query": query}).json()["results"]["bindings"][0]["n"]["value"])


def phoenix_command(folder, port, environment):
    settings = {
        "WORKING_DIR": folder,
        "HOST": "127.0.0.1",
        "PORT": str(port),
        "TELEMETRY_ENABLED": "false",
        "ALLOW_EXTERNAL_RESOURCES": "false",
        "DISABLE_AGENT_ASSISTANT": "true",
        "ENABLE_MCP_SERVER": "false",
    }
    command = [str(environment / "bin/python"), "-c", PHOENIX, "serve"]
    return command, {f"PHOENIX_{name}": value for name, value in settings.items()}


def phoenix_count(http):
    answer = http.post(
        "/graphql", json={"query": "{ projects(first: 9) { edges { node { recordCount } } } }"}
    ).json()
    return sum(edge["node"]["recordCount"] for edge in answer["data"]["projects"]["edges"])


SYSTEMS = {"kgagent": (kgagent_command, kgagent_count), "Phoenix": (phoenix_command, phoenix_count)}


@contextmanager
def serving(system, environment):
    make_command, count = SYSTEMS[system]
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as log:
        command, variables = make_command(folder, port, environment)
        variables["PATH"] = os.environ["PATH"]  # and none of the caller's settings or keys
        server = subprocess.Popen(command, env=variables, cwd=folder, stdout=log, stderr=log)
        try:
            with httpx.Client(
                base_url=f"http://127.0.0.1:{port}", timeout=PATIENCE_S, trust_env=False
            ) as http:
                while not answers(count, http):
                    if server.poll() is not None:
                        log.seek(0)
                        sys.exit(f"{system} did not start:\n{log.read().decode()[-2000:]}")
                    time.sleep(0.2)
                yield http, count
        finally:
            server.terminate()
            server.wait()


def answers(count, http):
    try:
        return count(http) == 0
    except httpx.TransportError:
        return False


def seconds(http, count, requests, total):
    began = time.perf_counter()
    for body in requests:
        headers = {"Content-Type": "application/x-protobuf"}
        while (response := http.post("/v1/traces", content=body, headers=headers)).status_code == 503:
            time.sleep(0.1)  # its queue is full
        response.raise_for_status()
    while (found := count(http)) < total:
        if time.perf_counter() - began > PATIENCE_S:
            sys.exit(f"Only {found} of {total} spans could be queried after {PATIENCE_S} s.")
        time.sleep(0.1)
    return time.perf_counter() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--phoenix", type=Path, help="a virtual environment with arize-phoenix")
    parser.add_argument("--traces", type=int, default=500)
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    warm_up, requests = (
        bodies(range(WARM_UP_TRACES)),
        bodies(range(WARM_UP_TRACES, WARM_UP_TRACES + given.traces)),
    )
    before, spans = WARM_UP_TRACES * SPANS_PER_TRACE, given.traces * SPANS_PER_TRACE
    rates = {system: [] for system in SYSTEMS if given.phoenix or system == "kgagent"}
    for _ in range(given.rounds):
        for system in rates:
            with serving(system, given.phoenix and given.phoenix.absolute()) as (http, count):
                seconds(http, count, warm_up, before)
                rates[system].append(spans / seconds(http, count, requests, before + spans))
    print(f"{spans:,} spans, {given.rounds} rounds, load {os.getloadavg()[0]:.1f}")
    medians = {system: statistics.median(found) for system, found in rates.items()}
    for system, found in rates.items():
        print(f"{system:8} {medians[system]:8,.0f} spans/s ({min(found):,.0f} to {max(found):,.0f})")
    if given.phoenix:
        print(f"ratio    {medians['kgagent'] / medians['Phoenix']:8.1f}")


if __name__ == "__main__":
    main()
