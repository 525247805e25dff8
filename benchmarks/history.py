"""Reading a large history: how the time grows with it, and the same questions put to LangGraph's checkpoints.

From the project's root: python -m benchmarks.history [--runs 200] [--keep FOLDER] [PART]...

The histories have RUNS, 10 times and 100 times as many runs, spread over the last 30 days. Only 20 runs are
real: a scripted model makes 1 to 9 tool calls in each, as in step.py. The rest are copies of their triples,
or of their checkpoints, under new IRIs, times and texts. Half come from goals, and the data grows with them.

LangGraph is read in the quickest way that we found: one SQL query for each thread's last checkpoint, and a
loop over its messages, which are plain dicts. Two more of its times are shown: through its own API, and by
SQL where the messages are LangChain's objects, as they are in its prebuilt agents.

Times are medians, taken in turns. Memory is how far the peaks of this process and of the store's rose, which
only Linux tells; it leaves out what they reuse from earlier work, so measure a line alone with --only.
Commands run in this process, without imports.
"""

import argparse
import contextlib
import io
import math
import operator
import re
import shutil
import sqlite3
import tempfile
import time
from collections import defaultdict
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Annotated, TypedDict

import psutil
import pyoxigraph as ox
from flask import Flask

import kgagent
from benchmarks.step import text
from benchmarks.targets import at_least, at_most, in_turns, seconds
from kgagent import cli
from kgagent.agent import Session
from kgagent.agent.planners import react
from kgagent.errors import CapabilityError, ModelError, TimedOut
from kgagent.history import runs as stored_runs
from kgagent.history.periods import describe_listing
from kgagent.history.queries import named_queries
from kgagent.history.rdf import term
from kgagent.llm import LLMClient
from kgagent.messages import Reply, ToolCall, Usage
from kgagent.server import KGAgent
from kgagent.store.results import solutions
from kgagent.terms import from_term
from kgagent.vocabulary import HISTORY
from tests.support.server import Server

REAL, DAYS = 20, 30
TOOLS = ("look", "fetch", "count")
TIMES = ("queuedAt", "prov_startedAtTime")
ERROR = "The prompt is too long."
EX = "https://example.org/"
FLAT, AHEAD, SLACK = 1.5, 2, 1.2  # the targets; ten times the runs may take twelve times as long

# The work, which both systems do


def reply(goal, turn):
    """What the model says. Goal 7 ends in the model's error, and goal 13 meets a tool's."""
    n = int(goal.split()[1])
    if (n, turn) == (7, 3):
        raise ModelError(ERROR)
    said = {"model": "large" if n % 3 == 0 else "small", "in": 300 + 200 * turn, "out": 40 + n}
    said["cost"] = (said["in"] + 5 * said["out"]) / 1e6
    if turn > n % 9:
        return said | {"tool": None, "text": f"It is {text(goal, 100)}."}
    query = "nothing" if (n, turn) == (13, 1) else text((goal, turn), 92)
    return said | {"tool": TOOLS[(n + turn) % 3], "text": "Looking.", "input": {"q": query}}


def look(q: str):
    """Look something up."""
    if q == "nothing":
        raise CapabilityError("Nothing was found.")
    return text(q, 500)


def goal_text(n):
    return f"Goal {n} asks for {text(n, 40)}"


def scripted(seen):
    turn = sum(message.role == "tool" for message in seen)
    said = reply(re.search(r"Goal \d+ asks for \w+", str(seen[1].content))[0], turn)
    calls = (ToolCall.of(said["tool"], **said["input"]),) if said["tool"] else ()
    return Reply(said["text"], calls, Usage(said["in"], said["out"]), said["cost"], said["model"])


# Building


def record(folder):
    """Make the real runs."""

    def look_and_note(ctx, q: str):
        """Look something up."""
        if q == text((goal_text(0), 0), 92):
            ctx.kg.add(f'<{EX}copy0/item/0> <{EX}note> "Seen." .')
        return look(q)

    for name in TOOLS:
        kgagent.capability(look_and_note, id=name)
    llm = LLMClient.mock(scripted)
    with kgagent.open(folder) as kg:
        items = (
            f"<{EX}copy0/item/{n}> a ex:Item ; ex:size {n} ; ex:next <{EX}copy0/item/{(n + 1) % REAL}> ; "
            f'<http://www.w3.org/2000/01/rdf-schema#label> "Item {text(n, 40)}" .'
            for n in range(REAL)
        )
        kg.load(data=f"@prefix ex: <{EX}> . {' '.join(items)}")
        kg.serve_goals(llm)
        for n in range(REAL):
            options = {"about": f"{EX}copy0/item/{n}", "target_graph": "default"}
            if n % 2:
                goal = kg.submit(goal_text(n), iri=f"{EX}copy0/goal/{n}", batch=f"{EX}copy0/batch", **options)
                kg.wait(goal)
            else:
                session = Session(principal=f"user{n % 3}", iri=f"{EX}copy0/chat/{n}") if n % 4 else None
                react.run(goal_text(n), llm=llm, session=session, **options)


def build(source, folder, size):
    """The real runs and copies of them, at even steps back in time."""
    shutil.copytree(source, folder, ignore=shutil.ignore_patterns("run", "search"))
    store = ox.Store(folder / "graph")
    owner = re.compile(rf"<({stored_runs.PREFIX}\w+|{EX}copy0)")
    lines, times = defaultdict(str), {}
    for quad in store:
        if (found := owner.match(line := f"{quad} .\n")) and quad.predicate.value != term("listedIn"):
            lines[found[1]] += line
            if quad.subject.value == found[1] and quad.predicate.value in map(term, TIMES):
                began = datetime.fromisoformat(quad.object.value)
                times[found[1]] = min(began, times.get(found[1], began))
    varying = re.compile(r"\b(copy0|[0-9a-f]{20,}|\d{4}-\d\d-\d\d(?:T[\d:]{8})?)")
    templates = {name: varying.split(some) for name, some in lines.items()}
    shared = set(re.findall(r"urn:kgagent:(?!run)[^>]*:([0-9a-f]{20,})", "".join(lines.values())))

    def copy(name, number, back):
        def renamed(part):
            if part == "copy0":
                return f"copy{number}"
            if "-" in part:
                moment = datetime.fromisoformat(part) if "T" in part else times[name]
                return (moment - back).isoformat()[: len(part)]
            return part if part in shared else text((part, number), len(part))

        parts = templates[name].copy()
        names = {part: renamed(part) for part in set(parts[1::2])}
        parts[1::2] = map(names.get, parts[1::2])
        if name in times:
            run = stored_runs.PREFIX + names[name.removeprefix(stored_runs.PREFIX)]
            parts += (describe_listing(run, times[name] - back).replace(" .\n", f" <{HISTORY}> .\n"),)
        return "".join(parts)

    with tempfile.NamedTemporaryFile("w", dir=folder.parent) as file:
        for number in range(1, size // REAL):
            for n, name in enumerate(templates):
                file.write(copy(name, number, timedelta(seconds=(number * REAL + n) * DAYS * 86400 // size)))
        file.flush()
        store.bulk_load(path=file.name, format=ox.RdfFormat.N_QUADS, lenient=True)
    store.optimize()


def as_message(said):
    from langchain_core.messages import AIMessage, ToolMessage

    if "model" in said:
        return AIMessage("", response_metadata=said)
    return ToolMessage("", tool_call_id="1", response_metadata=said)


def unwrapped(message):
    return getattr(message, "response_metadata", message)


def build_langgraph(path, size, wrap=dict):
    from langgraph.checkpoint.sqlite import SqliteSaver
    from langgraph.graph import END, START, StateGraph

    class State(TypedDict):
        messages: Annotated[list, operator.add]

    def model(state):
        try:
            return {"messages": [wrap(reply(state["messages"][0], len(state["messages"]) // 2))]}
        except ModelError as error:
            return {"messages": [wrap({"model": "mock", "in": 0, "out": 0, "cost": 0, "error": str(error)})]}

    def tool(state):
        try:
            return {"messages": [wrap({"output": look(**unwrapped(state["messages"][-1])["input"])})]}
        except CapabilityError as error:
            return {"messages": [wrap({"error": str(error)})]}

    graph = (
        StateGraph(State).add_node(model).add_node(tool).add_edge(START, "model").add_edge("tool", "model")
    )
    graph.add_conditional_edges(
        "model", lambda state: "tool" if unwrapped(state["messages"][-1]).get("tool") else END
    )
    with contextlib.closing(sqlite3.connect(path, check_same_thread=False)) as db:
        app = graph.compile(checkpointer=SqliteSaver(db))
        for n in range(REAL):
            app.invoke({"messages": [goal_text(n)]}, {"configurable": {"thread_id": f"0/{n}"}})
        for table in ("checkpoints", "writes"):
            rows = db.execute(f"SELECT * FROM {table}").fetchall()
            copies = ((f"{n}{row[0][1:]}", *row[1:]) for n in range(1, size // REAL) for row in rows)
            db.executemany(f"INSERT INTO {table} VALUES ({','.join('?' * len(rows[0]))})", copies)
        db.commit()


def once(path, make):
    if not path.exists():
        make(unfinished := path.with_suffix(".unfinished"))
        unfinished.rename(path)
    return path


# Measuring


def medians(*works, patience_s=1.0):
    """In milliseconds, after one turn to warm up. Quick work gets more turns."""
    rounds = min(int(patience_s / sum(map(seconds, works))), 15) | 1
    return [one * 1000 for one in in_turns(rounds, *(partial(seconds, work) for work in works))]


def first_time(work):
    """Its milliseconds, and the megabytes by which the peaks of this process and its children rose."""
    processes = [Path(f"/proc/{one.pid}") for one in (psutil.Process(), *psutil.Process().children())]

    def peaks():
        found = {}
        for one in processes:
            with contextlib.suppress(OSError, TypeError):  # it has ended
                found[one] = int(re.search(r"VmHWM:\s*(\d+)", (one / "status").read_text())[1]) / 1024
        return found

    for one in peaks():
        (one / "clear_refs").write_text("5")
    before, took = peaks(), seconds(work)
    return took * 1000, sum(max(peak - before[one], 0) for one, peak in peaks().items())


class Reader:
    """One history, through each door."""

    def __init__(self, folder, stack):
        self.folder, self.kg = folder, stack.enter_context(kgagent.open(folder))
        app = Flask(__name__)
        stack.callback(KGAgent(app, kg=self.kg, llm=LLMClient.mock("Done.")).close)
        self._client = app.test_client()
        self.run = self.kg.run(f"{EX}copy1/goal/17").iri.removeprefix(stored_runs.PREFIX)
        self.values = {
            "run": self.run,
            "session": f"{EX}copy1/chat/2",
            "batch": f"{EX}copy1/batch",
            "resource": f"{EX}copy1/item/0",
            "subject": f"{EX}copy1/item/0",
            "predicate": f"{EX}note",
            "word": text((text(17, 40), 1), 40),
        }

    def query(self, name, **values):
        asked = named_queries()[name]
        needed = {one.name: self.values[one.name] for one in asked.parameters if one.default is None}
        query = asked.query(**needed, **values)

        def rows():
            names, found = solutions(self.kg.store.query(query))
            return [dict(zip(names, map(from_term, row), strict=True)) for row in found]

        return rows

    def page(self, path):
        def get():
            response = self._client.get(path.format(**self.values))
            assert response.status_code == 200, response.text

        return get

    def command(self, line):
        def run():
            output = io.TextIOWrapper(io.BytesIO())
            with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
                status = cli.main([*line.format(**self.values).split(), "--data", str(self.folder)])
            assert status == 0, line

        return run

    def tool(self, name):
        arguments = {key: value.format(**self.values) for key, value in GRAPH_TOOLS[name].items()}
        function = self.kg.workspace.capabilities()[name].function

        def call():
            function(self.kg.context("user1"), arguments)

        return call


GRAPH_TOOLS = {
    "kg.search": {"text": "Item {word}"},
    "kg.describe": {"iri": "{resource}"},
    "kg.schema": {},
    "kg.query": {"query": "SELECT ?next {{ <{resource}> ex:next ?next }}"},
    "history.query": {"query": "SELECT (COUNT(*) AS ?n) {{ ?run a trails:Run }}"},
}
COMMANDS = (
    *("runs", "runs --status Failed", "runs --batch {batch}", "trace", "trace {run}", "prompt {run}"),
    *("audit {resource}", "why {subject} {predicate} Seen.", "approve", "export --run {run}"),
)
PAGES = (
    *("", "?status=Failed", "?status=Cancelled", "?user=user1", "?text=asks", "?text={word}"),
    *("?batch={batch}", "?before={run}", "runs/{run}", "runs/{run}/steps/1", "inbox", "batches", "sessions"),
    *("session?iri={session}", "catalogue", "usage", "usage?days=90", "resource?iri={resource}", "sparql"),
)


def flat(small, large):
    """What should not depend on the size of the history."""
    print(f"With {large.name} runs, over the time with {small.name}:")

    def show(name, first, second):
        at_most(name, second / first, FLAT, f"{first:8.1f} ms {second:8.1f} ms")

    def until_ready(folder):
        began = time.perf_counter()
        with Server(folder) as server:
            assert server.ask(f"ASK {{ ?run trails:goal <{EX}copy1/goal/17> }}")
            return (time.perf_counter() - began) * 1000

    starts = partial(until_ready, small), partial(until_ready, large)
    in_turns(1, *starts)  # the copies were written behind the store's back, so it must scan them once
    show("a restart, and a query at /sparql", *in_turns(3, *starts))
    with contextlib.ExitStack() as stack:
        readers = Reader(small, stack), Reader(large, stack)
        for name, work in (
            ("one trace: the query", lambda reader: reader.query("trace")),
            ("one trace: the command", lambda reader: reader.command("trace {run}")),
            ("one trace: the page", lambda reader: reader.page("/console/runs/{run}")),
            ("the console's first page", lambda reader: reader.page("/")),
        ):
            show(name, *medians(*map(work, readers), patience_s=3))


def by_sql(db):
    from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

    load = JsonPlusSerializer().loads_typed
    last = "SELECT thread_id, checkpoint_ns, MAX(checkpoint_id) FROM checkpoints GROUP BY 1, 2"
    where = f"(thread_id, checkpoint_ns, checkpoint_id) IN ({last})"
    for blob in db.execute(f"SELECT type, checkpoint FROM checkpoints WHERE {where}"):
        yield load(blob)["channel_values"]["messages"]


def from_objects(db):
    return (list(map(unwrapped, messages)) for messages in by_sql(db))


def by_api(db):
    from langgraph.checkpoint.sqlite import SqliteSaver

    saver = SqliteSaver(db)
    for (thread,) in db.execute("SELECT DISTINCT thread_id FROM checkpoints").fetchall():
        yield saver.get({"configurable": {"thread_id": thread}})["channel_values"]["messages"]


def their_costs(key, threads):
    found = defaultdict(lambda: [0, 0, 0])
    for messages in threads:
        for said in messages[1::2]:
            if name := said.get(key):
                sums = found[name]
                sums[0] += said["in"]
                sums[1] += said["out"]
                sums[2] += said["cost"]
    return {name: (*sums[:2], round(sums[2], 6)) for name, sums in found.items()}


def our_costs(rows, key):
    return {row[key]: (row["inputTokens"], row["outputTokens"], round(row["costUsd"], 6)) for row in rows()}


def their_errors(words, threads):
    return sum(any(words in said.get("error", "").lower() for said in messages[1:]) for messages in threads)


def from_checkpoints(question, read, db):
    return question(read(db))


def beside_langgraph(folder, *checkpoints):
    print(f"With {folder.name} runs, LangGraph's time over ours:")
    with contextlib.ExitStack() as stack:
        reader = Reader(folder, stack)
        plain, objects = (
            stack.enter_context(contextlib.closing(sqlite3.connect(one))) for one in checkpoints
        )
        ways = (by_sql, plain), (by_api, plain), (from_objects, objects)
        errors = reader.query("errors", text="too long")
        pairs = {
            f"cost and tokens by {key}": (
                partial(our_costs, reader.query(f"cost-by-{key}"), key),
                partial(their_costs, key),
            )
            for key in ("model", "tool")
        }
        pairs["runs with a given error"] = (
            lambda: len({row["run"] for row in errors()}),
            partial(their_errors, "too long"),
        )
        for name, (ours, question) in pairs.items():
            theirs = [partial(from_checkpoints, question, *way) for way in ways]
            assert all(ours() == one() for one in theirs), name
            own, sql, api, usual = medians(ours, *theirs, patience_s=2)
            detail = f"{own:6.0f} ms; LangGraph {sql:.0f}, by its API {api:.0f}, with objects {usual:.0f}"
            at_least(name, sql / own, AHEAD, detail)


def growth(usual, large, only):
    """Whatever reads the whole history may take ten times as long; the rest should stay near 1."""
    print(f"With {large.name} runs, over the time with {usual.name}:")
    with contextlib.ExitStack() as stack:
        readers = Reader(usual, stack), Reader(large, stack)
        for door, names in (
            (Reader.query, named_queries()),
            (Reader.tool, GRAPH_TOOLS),
            (Reader.command, COMMANDS),
            (Reader.page, [f"/console/{page}" for page in PAGES]),
        ):
            for name in names:
                label = name if door is Reader.page else f"{door.__name__} {name}"
                if not re.search(only, label):
                    continue
                try:
                    compare(label, [door(reader, name) for reader in readers])
                except TimedOut as error:
                    at_most(label, math.inf, 10 * SLACK, str(error))


def compare(label, works):
    times, memory = zip(*map(first_time, works), strict=True)
    if label != "tool kg.schema":  # which keeps its answer
        times = medians(*works, patience_s=0.5)
    detail = "".join(f"{ms:10.1f} ms{mb:5.0f} MB" for ms, mb in zip(times, memory, strict=True))
    at_most(label, times[1] / times[0], 10 * SLACK, detail)


def main(root, size, parts, only):
    root.mkdir(parents=True, exist_ok=True)
    real = once(root / "real", record)
    small, usual, large = (
        once(root / str(runs), partial(build, real, size=runs)) for runs in (size, size * 10, size * 100)
    )
    if "flat" in parts:
        flat(small, large)
    if "langgraph" in parts:
        for folder in (usual, large):
            make = partial(build_langgraph, size=int(folder.name))
            beside_langgraph(
                folder,
                once(root / f"langgraph-{folder.name}", make),
                once(root / f"langchain-{folder.name}", partial(make, wrap=as_message)),
            )
    if "growth" in parts:
        growth(usual, large, only)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help="flat, langgraph or growth; all by default")
    parser.add_argument("--runs", type=int, default=200, help="in the smallest history; a multiple of 20")
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the histories for next time")
    parser.add_argument("--only", default="", metavar="REGEX", help="which lines of growth to measure")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(
            given.keep or Path(scratch),
            given.runs,
            given.parts or ("flat", "langgraph", "growth"),
            given.only,
        )
