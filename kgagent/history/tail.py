"""What is new in a run and its children, for a reader who asks again and again. Each step is read once."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from kgagent.history.rdf import Resource, in_history, now, resource, select
from kgagent.history.records import Invocation
from kgagent.messages import ToolCall
from kgagent.store.base import Store
from kgagent.terms import IRI

_STEPS = in_history("?step trails:run ?run ; trails:index ?index FILTER(?index > ?seen)")
_CHILDREN = in_history("?child trails:parentRun ?run OPTIONAL { ?child prov:wasInformedBy ?call }")


@dataclass(frozen=True)
class News:
    kind: Literal["completion", "call", "result"]
    time: datetime
    depth: int  # how far below the first run's own steps
    index: int
    name: str  # the model or the tool
    text: str  # the thought behind calls, the input, or the observation
    is_error: bool = False


class Tail:
    def __init__(self, store: Store, run: str, depth: int = 0) -> None:
        self._store, self._run, self._depth = store, IRI(run), depth
        self._seen = 0
        self._open: dict[str, News] = {}  # calls with no result yet
        self._children: dict[str, Tail] = {}

    def news(self) -> list[News]:
        """Oldest first. Effects are read after their causes, so nothing comes out before what led to it."""
        found = self._steps()
        active = set(self._open)  # a child whose call had ended by last time has nothing more to say
        found += self._results()
        for child, call in select(self._store, f"SELECT ?child ?call {{ {_CHILDREN} }}", run=self._run):
            if call is None or call in active:
                found += self._children.setdefault(child, Tail(self._store, child, self._depth + 1)).news()
        return sorted(found, key=lambda one: one.time)

    def _steps(self) -> list[News]:
        text = f"SELECT ?step ?index {{ {_STEPS} }} ORDER BY ?index"
        new = dict(select(self._store, text, run=self._run, seen=self._seen))
        found = []
        for iri, index in new.items():
            step = resource(self._store, iri)
            depth = self._depth + iri.removeprefix(f"{self._run}/").count("/") // 2
            if step.is_a("LLMCompletion"):
                said = step.get("error") or (step.get("text") if f"{iri}/0" in new else "")
                time = step.time("prov_endedAtTime") or now()
                found.append(
                    News("completion", time, depth, index, step.get("model"), said, bool(step.get("error")))
                )
            else:
                time = step.time("prov_startedAtTime") or now()
                self._open[iri] = News("call", time, depth, index, self._tool(step), step.get("input"))
                found.append(self._open[iri])
            self._seen = index
        return found

    def _tool(self, step: Resource) -> str:
        capability = step.get("capability")
        return str(resource(self._store, capability).get("id") if capability else step.get("unknownTool"))

    def _results(self) -> list[News]:
        found = []
        for iri, call in list(self._open.items()):
            step = resource(self._store, iri)
            if ended := step.time("prov_endedAtTime"):
                del self._open[iri]
                error, output = step.get("error"), step.get("output")
                done = Invocation(
                    self._run, "", 0, error=error, call=ToolCall(""), capability=None, output=output
                )
                time = max(ended, call.time)
                found.append(
                    News("result", time, call.depth, call.index, call.name, done.observation, bool(error))
                )
        return found
