"""The walk-through in docs/batches.md, on a real server with a scripted model on loopback.

Its updates and commands are read from that page, so the page cannot drift from what is checked.
"""

import io
import itertools
import json
import re
import shlex
import threading
import time
from collections import deque
from contextlib import redirect_stderr, redirect_stdout
from decimal import Decimal

from kgagent.cli import main
from tests.support.providers import Fault, ModelServer, call, results_in, texts_in
from tests.support.server import ROOT, Server, eventually

PAGE = (ROOT / "docs/batches.md").read_text()
BATCH, EX, KEY = "urn:batch:countries", "http://example.org/", "scripted-key"
GRAPHS = [f"{EX}graph/{name}" for name in ("north", "south", "west")]

#: A supplier's number modulo 20 gives its fate, so each of these is 5%.
FAILS, MISSPELT, UK, DORMANT = 1, 2, 3, 4


def suppliers(size):
    return f"@prefix ex: <{EX}> .\n" + "".join(
        f'<{GRAPHS[n % 3]}> {{ <{EX}supplier/{n}> a ex:Supplier ; ex:name "Supplier {n}" ; '
        f"ex:dormant {str(n % 20 == DORMANT).lower()} }}\n"
        for n in range(size)
    )


class Script:
    """Proposes a country and then answers. It spoils the key at one call, and hangs from a later one."""

    def __init__(self, model, size):
        self.model, self.calls, self.spoil_at, self.hang_at = (
            model,
            itertools.count(),
            size // 2,
            size * 3 // 2,
        )
        self.spoiled, self.hanging, self.killed = threading.Event(), threading.Event(), threading.Event()
        self.is_mended = False

    def __call__(self, body):
        number = next(self.calls)
        if number == self.spoil_at:
            self.model.key = "another-key"
            self.spoiled.set()
        if number >= self.hang_at:
            self.hanging.set()
            self.killed.wait()
        supplier, n = re.search(r"country of (<\S+/(\d+)>)", " ".join(texts_in(body))).groups()
        fate, results = int(n) % 20, results_in(body)
        if not results or (fate == MISSPELT and len(results) == 1):
            code = {MISSPELT: "NO" if results else "Norway", UK: "UK"}.get(fate, "SE")
            return call("kg.add", turtle=f'{supplier} <{EX}country> "{code}" .')
        return Fault(400, "scripted failure") if fate == FAILS and not self.is_mended else "Done."


class Walk:
    def __init__(self, server, script, size, patience_s):
        self.patience_s = patience_s
        self.server, self.script, self.size, self.share = server, script, size, size // 20

    def update(self, comment):
        text = re.search(f"```sparql\n(# {comment}.*?)```", PAGE, re.DOTALL)[1]
        self.server.update(text, timeout=self.patience_s)

    def command(self, line, *more, status=0):
        """Gives its stdout."""
        assert f"\n{line}\n" in PAGE
        with redirect_stdout(io.TextIOWrapper(io.BytesIO())) as out, redirect_stderr(io.StringIO()) as err:
            assert main([*shlex.split(line)[1:], *more, "--data", str(self.server.data)]) == status, (
                err.getvalue()
            )
        out.seek(0)
        return out.read()

    def history(self, head, pattern, tail=""):
        return self.server.select(f"SELECT {head} {{ GRAPH <urn:kgagent:history> {{ {pattern} }} }} {tail}")

    def tally(self, pattern):
        rows = self.history("?status (COUNT(*) AS ?n)", pattern, "GROUP BY ?status")
        return {row["status"].rpartition("#")[2]: int(row["n"]) for row in rows}

    def graphs(self):
        got = (self.server.http.get("/store", params={"graph": g}, headers=_NT) for g in GRAPHS)
        return [set(response.raise_for_status().text.splitlines()) for response in got]

    def load(self):
        trig = {"Content-Type": "application/trig"}
        self.server.http.post("/store", content=suppliers(self.size), headers=trig).raise_for_status()
        self.originals = self.graphs()
        assert sum(map(len, self.originals)) == 3 * self.size
        self.update("A country is two capitals")

    def make_goals(self):
        self.update("One goal for each supplier")
        assert sum(self.tally(_CURRENT).values()) == self.size

    def outage(self):
        assert self.script.spoiled.wait(self.patience_s)
        held = "?run trails:reason ?reason FILTER(CONTAINS(?reason, 'Incorrect API key'))"
        run = eventually(lambda: self.history("?run", held, "LIMIT 1"), self.patience_s)[0]["run"]
        assert set(self.tally(f"<{run}> trails:status ?status")) <= {"Queued", "Running"}
        assert "Queued" in self.command("kgagent query batch-progress")
        self.script.model.key = KEY

    def kill(self):
        assert self.script.hanging.wait(self.patience_s)
        self.server.kill()
        self.script.killed.set()
        self.server.start()

    def finish(self):
        self.command(f"kgagent run --batch {BATCH}", status=1)
        assert self.tally(_CURRENT) == {"Succeeded": self.size - self.share, "Failed": self.share}
        broke = "?call trails:input ?input ; trails:error ?error FILTER(CONTAINS(?input, 'Norway'))"
        assert ["shape" in row["error"] for row in self.history("?error", broke)] == [True] * self.share
        assert self.graphs() == self.originals  # so far there are only proposals

    def retry(self):
        failed = json.loads(self.command(f"kgagent runs --batch {BATCH} --status Failed", "--json"))
        assert failed and all("scripted failure" in run["error"] for run in failed)
        self.script.is_mended = True
        assert f"retry {self.share:,} run" in self.command(f"kgagent retry --batch {BATCH} --dry-run")
        self.command(f"kgagent retry --batch {BATCH}")
        self.command(f"kgagent run --batch {BATCH}")
        assert self.tally(_CURRENT) == {"Succeeded": self.size}
        assert self.tally("?new trails:retryOf ?old . ?old trails:status ?status") == {"Failed": self.share}

    def accept(self):
        self.update("Only these countries")
        self.update("Accept what the successful runs proposed")
        approved = "?proposal trails:reviewStatus trails:Approved"
        eventually(lambda: not self.history("?proposal", approved, "LIMIT 1"), self.patience_s)
        accepted = self.size - 2 * self.share
        left = 2 * self.share  # the dormant suppliers', and the failed runs'
        assert self.tally(_PROPOSALS) == {"Accepted": accepted, "Refused": self.share, "Proposed": left}
        for index, (now, before) in enumerate(zip(self.graphs(), self.originals, strict=True)):
            wanted = {n for n in range(index, self.size, 3) if n % 20 not in (UK, DORMANT)}
            assert now >= before and {int(re.search(r"/(\d+)>", line)[1]) for line in now - before} == wanted

    def undo(self):
        audit = json.loads(self.command(f"kgagent audit {EX}supplier/{FAILS} --since 7d", "--json"))
        ways = [(one["status"], one["how"]) for one in audit]
        assert ways == [("Succeeded", ["used", "added"]), ("Failed", ["used", "proposed"])]
        removed = f"{self.size - 2 * self.share:,} triples removed"
        assert removed in self.command(f"kgagent undo --batch {BATCH} --dry-run")
        assert removed in self.command(f"kgagent undo --batch {BATCH}")
        assert self.graphs() == self.originals
        assert self.tally(_PROPOSALS)["Withdrawn"] == 3 * self.share

    def add_up(self):
        runs, completions = (
            Decimal(self.history("(SUM(?usd) AS ?sum)", f"?s trails:{name} ?usd")[0]["sum"])
            for name in ("totalCostUsd", "costUsd")
        )
        assert runs == completions > 0


_NT = {"Accept": "application/n-triples"}
_CURRENT = "?run trails:goal ?goal ; trails:status ?status"
_PROPOSALS = "?proposal trails:reviewStatus ?status"
STAGES = ("load", "make_goals", "outage", "kill", "finish", "retry", "accept", "undo", "add_up")


def walk_through(folder, size, report=lambda stage, seconds: None, *, patience_s=3600, **settings):
    """`size` is a multiple of 20."""
    with ModelServer("openai", key=KEY) as model:
        model.script = script = Script(model, size)
        model.bodies = model.headers = deque(maxlen=0)  # a large batch's would fill the memory
        settings |= {
            "model": model.model,
            "model_url": model.url,
            "model_price": "3,15",
            "daily_cost_usd": 100,
        }
        with Server(folder, env={"OPENAI_API_KEY": KEY}, **settings) as server:
            walk = Walk(server, script, size, patience_s)
            try:
                for stage in STAGES:
                    began = time.monotonic()
                    getattr(walk, stage)()
                    report(stage, time.monotonic() - began)
            finally:
                script.killed.set()
