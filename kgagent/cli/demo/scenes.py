"""What the demo shows, in order. A scene is a function of the stage, and its docstring is its heading."""

import shlex
import shutil
import sys
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module

import httpx

from kgagent.cli import changes, goals, results, serve
from kgagent.cli.demo.model import PREFIX, QUESTION, TASK
from kgagent.cli.terminal import say
from kgagent.errors import KGAgentError
from kgagent.history.listing import short_id
from kgagent.runtime.graph import KnowledgeGraph
from kgagent.store.base import Answer
from kgagent.terms import IRI

SCRIPTED = "scripted: fixed queries, and replies computed from their results (see --model)"
NOTES = "urn:graph:notes"
TRIGGER_S = 10
_TSV = "text/tab-separated-values"


@dataclass(frozen=True)
class Stage:
    url: str
    kg: KnowledgeGraph  # a second handle on the server's folder, as any other command would have
    goal: str

    @property
    def trigger(self) -> str:
        """A new one each time, since a trigger starts each of its goals only once."""
        return self.goal.replace("goal", "trigger")

    def triggered(self) -> list[str]:
        rows = self.kg.query("SELECT ?run { ?run trails:batch ?batch }", batch=IRI(f"{self.trigger}/batch"))
        return [row["run"] for row in rows]

    def post(self, **form: str) -> bytes:
        response = httpx.post(
            f"{self.url}/sparql", data=form, headers={"Accept": _TSV}, trust_env=False, timeout=60
        )
        if not response.is_success:
            raise KGAgentError(f"The demo's server answered {response.status_code}: {response.text.strip()}")
        return response.content

    def table(self, query: str) -> None:
        results.show_table(Answer("select", _TSV, iter([self.post(query=query)])))

    def curl(self, kind: str, text: str) -> str:
        accept = " -H 'Accept: text/csv'" if kind == "query" else ""
        return f"curl -sS {self.url}/sparql{accept} --data-urlencode {shlex.quote(f'{kind}={text}')}"


def play(url: str, kg: KnowledgeGraph) -> None:
    serve.announce(url, kg.settings, kg.settings.model or SCRIPTED)
    import_module("rdflib")  # now, and not in the middle of the first run that writes
    is_fresh = not kg.query("ASK { <urn:goal:1> ?p ?o }")
    stage = Stage(url, kg, f"urn:goal:{1 if is_fresh else uuid.uuid4().hex[:8]}")
    for number, scene in enumerate(SCENES, 1):
        say("\n", (f"{number}. {scene.__doc__}", "bold"))
        scene(stage)
    say("\nThe server stays up until Ctrl-C.")


def the_graph(stage: Stage) -> None:
    """The graph: the lighthouses of an invented archipelago, and the boats that supply them."""
    stage.table(
        f"{PREFIX} SELECT ?lighthouse ?island ?daysOfFuel {{ ?l rdfs:label ?lighthouse ; "
        ":standsOn/rdfs:label ?island ; :daysOfFuel ?daysOfFuel } ORDER BY ?lighthouse"
    )


def a_goal(stage: Stage) -> None:
    """A goal is two triples, sent to /sparql. An agent takes it at once."""
    update = f'INSERT DATA {{ <{stage.goal}> a trails:Goal ;\n  trails:goalText "{QUESTION}" }}'
    say((update, "blue"))
    stage.post(update=update)
    goals.see_through(stage.kg, stage.goal)


def the_history(stage: Stage) -> None:
    """Every step is in the same graph, so the history is one query away."""
    query = (
        "SELECT ?index ?model ?tokens ?tool {\n"
        f"  ?step trails:run/trails:goal <{stage.goal}> ; trails:index ?index .\n"
        "  OPTIONAL { ?step trails:model ?model ; trails:inputTokens ?tokens }\n"
        "  OPTIONAL { ?step trails:capability/trails:id ?tool }\n"
        "} ORDER BY ?index"
    )
    say((query, "blue"))
    stage.table(query)


def a_trigger(stage: Stage) -> None:
    """A trigger starts a goal for each solution of a query. Given a target graph, the agent can write."""
    update = (
        f"{PREFIX}\nINSERT DATA {{ <{stage.trigger}> a trails:Trigger ; trails:targetGraph <{NOTES}> ;\n"
        '  trails:query "SELECT ?light { ?light :daysOfFuel ?days FILTER(?days < 7) }" ;\n'
        f'  trails:goalText "{TASK}" }}'
    )
    say((update, "blue"))
    stage.post(update=update)
    give_up_at = time.monotonic() + TRIGGER_S
    while not (runs := stage.triggered()) and time.monotonic() < give_up_at:
        time.sleep(goals.POLL_S)
    for run in runs:
        goals.see_through(stage.kg, run)
    stage.post(update=f"DELETE WHERE {{ <{stage.trigger}> ?p ?o }}")  # so that it spends nothing later


def why_and_undo(stage: Stage) -> None:
    """Any triple leads back to the step that wrote it, and any run can be undone."""
    settings, view = stage.kg.settings, stage.kg.workspace.view()
    for row in stage.kg.query(f"SELECT ?s ?p ?o {{ GRAPH <{NOTES}> {{ ?s ?p ?o }} }} LIMIT 1"):
        triple = [view.compact(one) if isinstance(one, IRI) else str(one) for one in row.values()]
        say((shlex.join(("kgagent", "why", *triple)), "blue"))
        say(str(stage.kg.why(*row.values())))
    for run in map(short_id, stage.triggered()):
        say((f"\nkgagent undo {run}", "blue"))
        changes.undo(settings, [run])


def your_turn(stage: Stage) -> None:
    """Your turn: paste these into another terminal."""
    change = (
        f"{PREFIX} DELETE {{ :oldBlinker :daysOfFuel ?days }} INSERT {{ :oldBlinker :daysOfFuel 2 }} "
        "WHERE { :oldBlinker :daysOfFuel ?days }"
    )
    ask = f'INSERT DATA {{ [] a trails:Goal ; trails:goalText "{QUESTION}" }}'
    answers = (
        "SELECT ?status ?answer { ?run trails:queuedAt ?time ; trails:status ?status "
        "OPTIONAL { ?run trails:answer ?answer } } ORDER BY ?time"
    )
    for comment, line in (
        ("Spring a leak at Old Blinker", stage.curl("update", change)),
        ("Ask again", stage.curl("update", ask)),
        ("Compare the answers", stage.curl("query", answers)),
        (
            "See the newest run as a tree",
            f"{_program()} trace --data {shlex.quote(str(stage.kg.settings.data.absolute()))}",
        ),
    ):
        say((f"{comment}:", "dim"))
        say(line)


def _program() -> str:
    """`make demo` runs a kgagent that is not on the path."""
    return "kgagent" if shutil.which("kgagent") else shlex.join((sys.executable, "-m", "kgagent"))


SCENES: tuple[Callable[[Stage], None], ...] = (
    the_graph,
    a_goal,
    the_history,
    a_trigger,
    why_and_undo,
    your_turn,
)
