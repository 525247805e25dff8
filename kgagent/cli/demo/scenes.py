"""What the demo shows, in order. A scene is a function of the stage, and its docstring is its heading."""

import shlex
import shutil
import sys
import uuid
from collections.abc import Callable
from dataclasses import dataclass

import httpx

from kgagent.cli import goals, results, serve
from kgagent.cli.demo.model import PREFIX, QUESTION
from kgagent.cli.terminal import say
from kgagent.errors import KGAgentError
from kgagent.runtime.graph import KnowledgeGraph
from kgagent.store.base import Answer

SCRIPTED = "scripted: fixed queries, and replies computed from their results (see --model)"
_TSV = "text/tab-separated-values"


@dataclass(frozen=True)
class Stage:
    url: str
    kg: KnowledgeGraph  # a second handle on the server's folder, as any other command would have
    goal: str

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


SCENES: tuple[Callable[[Stage], None], ...] = (the_graph, a_goal, the_history, your_turn)
