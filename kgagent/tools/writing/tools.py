"""`kg.add` and `kg.remove`."""

import re
from dataclasses import replace
from typing import Any

import pyoxigraph as ox

from kgagent.capability import Capability
from kgagent.capability.decorator import build
from kgagent.errors import BadInput
from kgagent.tools.knowledge import Knowledge
from kgagent.tools.writing import inputs, invented
from kgagent.tools.writing.data import Pattern
from kgagent.tools.writing.guard import check_allowed
from kgagent.tools.writing.shapes import TYPE
from kgagent.tools.writing.view import WritingView, listed, shown


def add(ctx: Any, turtle: str) -> None:
    """Add triples to the knowledge graph, using IRIs that it already has.

    To create a resource, name it new:some-unique-name and give it a type or an rdfs:label.

    Args:
        turtle: The triples, in Turtle. The graph's prefixes are already declared.
    """
    view: WritingView = ctx.kg
    written = _as_written(view, turtle)  # the stored form of a literal may have lost its datatype
    triples, shapes, evidence = inputs.all_as_stored(written), view.shapes(), view.evidence()
    # First, so that a model that writes a goal is told so, and not that its IRIs are unknown.
    check_allowed(view.knowledge.store, {ox.Quad(*triple): True for triple in triples}, shapes)

    def is_given(iri: ox.NamedNode) -> bool:
        return _is_in_goal(view, iri.value) or evidence.vouches_for(iri)

    new = invented.created(view, written, view.data(), shapes, is_given)
    base = view.knowledge.options.base_iri
    reused = {s for s, p, _ in triples if p == TYPE and str(s).startswith(f"<{base}")} - new
    named = {"created": new, "existed_before": reused}
    view.report = {
        key: sorted(view.compact(one.value) for one in some)[:20] for key, some in named.items() if some
    }
    view.add(triples)


def remove(ctx: Any, turtle: str) -> None:
    """Remove triples from the knowledge graph, exactly as it has them.

    Args:
        turtle: The triples, in Turtle. The graph's prefixes are already declared.
    """
    view: WritingView = ctx.kg
    triples, data = inputs.all_as_stored(_as_written(view, turtle)), view.data()
    quads = [ox.Quad(*triple, view.target) for triple in triples]
    check_allowed(view.knowledge.store, dict.fromkeys(quads, False), view.shapes())
    data.stored.fetch(triples)
    faults = [
        shown(view, triple)
        + (" is in a graph that this run cannot change" if data.match(*triple) else " is not in the graph")
        for triple, quad in zip(triples, quads, strict=True)
        if not data.holds(quad)
    ]
    if faults:
        blank = {part for triple in triples for part in triple if isinstance(part, ox.BlankNode)}
        is_unknown = blank != data.occurring(blank)
        hint = " Name a blank node by the _:label that kg.describe gives it." if is_unknown else ""
        raise BadInput(f"Nothing was removed: {listed(faults)}.{hint}")
    view.report = {}
    view.remove(triples)


def write_tools(knowledge: Knowledge) -> dict[str, Capability]:
    # Idempotent, because a change commits with its call's result: a call with no result changed nothing.
    adding, removing = (
        replace(build(tool, f"kg.{tool.__name__}", idempotent=True, attempts=1), offered="with_target")
        for tool in (add, remove)
    )
    removing = replace(removing, approval=knowledge.options.approve_removals, approval_unless_review=True)
    return {adding.id: adding, removing.id: removing}


def _as_written(view: WritingView, turtle: str) -> list[Pattern]:
    if triples := view.as_written(turtle):
        return triples
    raise BadInput('The Turtle has no triples; write them as: <https://example.org/a> rdfs:label "A" .')


def _is_in_goal(view: WritingView, iri: str) -> bool:
    """Whether the user named the IRI. A delegated task is a model's text, so it does not count."""
    if not (view.run and view.run.task) or view.run.parent:
        return False
    # Punctuation is not stripped from the text, since an IRI can end in it: dbr:Mercury_(planet).
    names = "|".join(map(re.escape, (iri, view.compact(iri))))
    named = rf"""(?<![^\s<(\["'`])(?:{names})[>)\]"'`.,;:?!]*(?!\S)"""
    return iri in view.run.task.about or bool(re.search(named, view.run.task.text))
