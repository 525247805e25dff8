"""From a triple to the steps, models, goals and principals behind it."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pyoxigraph as ox

from kgagent.errors import BadInput
from kgagent.history import changes
from kgagent.history.changes import Statement
from kgagent.history.rdf import in_history, resource, select
from kgagent.history.records import DEFAULT_GRAPH
from kgagent.store.base import Store
from kgagent.terms import IRI, node, to_term
from kgagent.tools.view import GraphView
from kgagent.tools.writing import inputs
from kgagent.tools.writing.data import Draft, Stored
from kgagent.tools.writing.view import shown


@dataclass(frozen=True)
class Source:
    """A tool result that held the triple's value."""

    step: str
    tool: str | None
    input: str | None
    output: str | None  # JSON text


@dataclass(frozen=True)
class Origin:
    """One thing that a run did to the triple."""

    statement: str
    change: str  # added, asserted again, removed, proposed adding or proposed removing
    graph: str
    time: str | None
    step: str
    tool: str | None
    completion: str | None
    model: str | None  # None if no model was asked
    run: str
    goal: str | None
    goal_text: str | None
    principal: str
    sources: tuple[Source, ...]  # none: no tool result held the value
    review_status: str | None
    decided_by: str | None
    reason: str | None
    undone_by: str | None
    is_superseded: bool


@dataclass(frozen=True)
class Why:
    triple: str  # as Turtle, with the data's prefixes
    graphs: tuple[str, ...]  # those that have it now
    origins: tuple[Origin, ...]  # oldest first; none if no run touched it

    def __str__(self) -> str:
        return "\n".join(self._lines())

    def _lines(self) -> Iterator[str]:
        where = ", ".join("the default graph" if g == DEFAULT_GRAPH else f"<{g}>" for g in self.graphs)
        yield f"{self.triple} is in {where or 'no graph'}."
        if not any(one.change == "added" for one in self.origins):
            yield "No run added it."
        for one in self.origins:
            yield ""
            yield one.change.capitalize()
            for label, text in _details(one):
                if text:
                    yield f"  {label:<10} {text}"


def _details(one: Origin) -> Iterator[tuple[str, str | None]]:
    yield "time", one.time
    yield "step", f"{one.tool} ({one.step})" if one.tool else one.step
    model = f"{one.model or 'no longer known'} ({one.completion})"
    yield "model", model if one.completion else "none was asked"
    yield "goal", _brief(one.goal_text) + (f" ({one.goal})" if one.goal else "")
    yield "principal", one.principal
    for source in one.sources:
        call = f"{source.tool} {_brief(source.input)}"
        yield "value from", f"{call} gave {_brief(source.output)} ({source.step})"
    yield "value from", None if one.sources else "no tool result held it"
    decision = f"{one.review_status}{f', decided by {one.decided_by}' if one.decided_by else ''}"
    yield "review", one.review_status and decision + (f": {one.reason}" if one.reason else "")
    yield "undone by", one.undone_by
    yield "since", "written outside any run, so an undo leaves it" if one.is_superseded else None


def _brief(text: str | None) -> str:
    line = " ".join((text or "")[:1000].split())
    return line if len(line) <= 160 else line[:159] + "…"


def why(view: GraphView, subject: Any, predicate: Any, value: Any) -> Why:
    """Text names an IRI in full or by a prefix. As the object, it is the first reading that is known."""
    store = view.knowledge.store
    data = Stored(store)
    start: Any = [_named(view, subject), _named(view, predicate)]
    if not isinstance(start[1], ox.NamedNode):
        raise BadInput("The predicate must be an IRI.")
    first = None
    for reading in _readings(view, data, start, value):
        triple = ox.Triple(start[0], start[1], reading)
        statements = changes.of_triples(store, [triple])
        graphs = sorted(changes.graph_iri(quad.graph_name) for quad in data.match(*triple))
        origins = sorted((_origin(store, one) for one in statements), key=lambda one: one.time or "")
        found = Why(shown(view, triple), tuple(graphs), tuple(origins))
        if graphs or origins:
            return found
        first = first or found
    assert first
    return first


def _named(view: GraphView, name: Any) -> Any:
    if type(name) is str:
        return node(name if name.startswith("_:") else view.expand("rdf:type" if name == "a" else name))
    if not isinstance(term := to_term(name), ox.NamedNode | ox.BlankNode):
        raise BadInput(f"A subject or a predicate must be an IRI, not {term}.")
    return term


def _readings(view: GraphView, data: Stored, start: list[Any], value: Any) -> Iterator[Any]:
    if type(value) is not str:
        yield inputs.as_stored(to_term(value))
        return
    found = [to_term(value)]
    with suppress(BadInput):
        (triple, *more) = inputs.parse_turtle(f"rdf:s rdf:p {value}", view.prefixes, Draft(data, {}))
        found += [] if more else [inputs.as_stored(triple[2])]
    if ":" in value:
        with suppress(BadInput):
            found.append(_named(view, value))
    yield from reversed(found) if value.startswith(('"', "<")) else found
    others = (quad.object for quad in data.match(start[0], start[1], None))  # such as with a language tag
    yield from (one for one in others if isinstance(one, ox.Literal) and one.value == value)


def _origin(store: Store, one: Statement) -> Origin:
    step, run = resource(store, one.call), resource(store, one.run)
    above = "?run (trails:parentRun|^trails:retryOf)* ?root . ?root trails:goal ?goal"
    goals = select(store, f"SELECT ?goal {{ {in_history(above)} }}", run=IRI(one.run))
    if one.position is None:
        change = "proposed adding" if one.adds else "proposed removing"
    else:
        change = "removed" if not one.adds else "asserted again" if one.was_there else "added"
    return Origin(
        one.iri,
        change,
        changes.graph_iri(one.quad.graph_name),
        step.get("prov_endedAtTime"),
        one.call,
        _source(store, one.call).tool,
        one.completion,
        one.completion and resource(store, one.completion).get("model"),
        one.run,
        goals[0][0] if goals else None,
        run.get("goalText"),
        run.get("prov_wasAssociatedWith"),
        tuple(_source(store, call) for call in one.found_in),
        one.review_status,
        one.decided_by,
        one.reason,
        one.undone_by,
        one.is_superseded,
    )


def _source(store: Store, call: str) -> Source:
    step = resource(store, call)
    tool = step.get("capability") and resource(store, step.get("capability")).get("id")
    return Source(call, tool, step.get("input"), step.get("output"))
