"""A declaration as a trigger: its query, and the goal for each solution."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import pyoxigraph as ox

from kgagent.errors import BadInput
from kgagent.history.declarations import single
from kgagent.history.rdf import Resource, digest, term
from kgagent.history.register import Declaration
from kgagent.runtime import goals
from kgagent.runtime.triggers.reads import predicates_read
from kgagent.store.base import Term
from kgagent.store.sparql.tokens import tokenize
from kgagent.terms import IRI
from kgagent.tools.declared.checks import check_properties, count_at
from kgagent.tools.declared.texts import form_of, with_prefixes
from kgagent.tools.knowledge import Knowledge
from kgagent.vocabulary import PREFIXES

USUAL_DEPTH, MAX_DEPTH = 3, 100
USUAL_SOLUTIONS, MAX_SOLUTIONS = 10_000, 1_000_000

_OWN = ("query", "maxDepth", "maxSolutions", "description")
_SLOT = re.compile(r"\{\??(\w+)\}")
_UNREPEATABLE = ("RAND", "UUID", "STRUUID", "BNODE")

Solution = Mapping[str, Term]  # without its unbound variables


@dataclass(frozen=True)
class Trigger:
    iri: IRI
    query: str
    text: str
    about: tuple[Term, ...]  # resources, and literals that are a {variable}
    properties: Mapping[str, list[Term]]  # the goals' others, by predicate
    max_depth: int
    max_solutions: int
    reads: frozenset[str] | None  # the predicates that its solutions depend on; None for any
    is_timed: bool  # whether they can change with no write

    def check_variables(self, selected: list[str]) -> None:
        templates = [self.text, *(one.value for one in self.about if isinstance(one, ox.Literal))]
        check_slots(" ".join(templates), selected)

    def goal_iri(self, solution: Solution) -> str:
        return "urn:kgagent:goal:" + digest(
            self.iri, *(f"{name}={solution[name]}" for name in sorted(solution))
        )

    def goal(self, solution: Solution) -> dict[str, list[Term]]:
        about = [
            solution.get(one.value.strip("{?}")) if isinstance(one, ox.Literal) else one for one in self.about
        ] or list(solution.values())
        resources: list[Term] = [one for one in about if isinstance(one, ox.NamedNode | ox.BlankNode)]
        text = ox.Literal(fill(self.text, solution))
        return {**self.properties, term("about"): resources, term("goalText"): [text]}


def check_slots(template: str, selected: list[str]) -> None:
    for name in _SLOT.findall(template):
        if name not in selected:
            raise BadInput(f"The goal uses {{{name}}}, which the query does not select; add ?{name} to it.")


def fill(template: str, solution: Solution) -> str:
    """In one pass, so that braces in a value stay as they are. An unbound variable leaves nothing."""

    def shown(slot: re.Match[str]) -> str:
        value = solution.get(slot[1])
        return value.value if isinstance(value, ox.Literal) else str(value or "")

    return _SLOT.sub(shown, template)


def define(one: Declaration, knowledge: Knowledge) -> Trigger:
    said = one.said()
    if one.iri.startswith("_:"):
        raise BadInput("A trigger is remembered by its IRI, so it cannot be a blank node; give it one.")
    inherited = [name for name in goals.PROPERTIES if name not in ("cancel", "retry")]
    check_properties(said, "trails", (*_OWN, *inherited))
    query, text = single(said, "query", str), single(said, "goalText", str)
    if not query or not text:
        raise BadInput(
            "A trigger starts once it has a trails:query and a trails:goalText; add the text last."
        )
    query = with_prefixes(query, one, knowledge)
    if (form := form_of(query, knowledge, {})) != "SELECT":
        raise BadInput(f"A trigger's query must be a SELECT, not {form}.")
    tokens = tokenize(query, PREFIXES)
    for name in _UNREPEATABLE:
        if name in tokens.kinds:
            raise BadInput(f"With {name}() the query would have new solutions every time; remove it.")
    _check_goal(said)
    properties: dict[str, list[Term]] = {term(name): one.terms(name) for name in inherited}
    properties[term("a")] = [ox.NamedNode(term("Goal"))]
    properties[term("batch")] = one.terms("batch") or [ox.NamedNode(f"{one.iri}/batch")]
    return Trigger(
        one.iri,
        query,
        text,
        tuple(one.terms("about")),
        properties,
        count_at(said, "maxDepth", USUAL_DEPTH, MAX_DEPTH),
        count_at(said, "maxSolutions", USUAL_SOLUTIONS, MAX_SOLUTIONS),
        predicates_read(tokens),
        is_timed="NOW" in tokens.kinds or "SERVICE" in tokens.kinds,
    )


def _check_goal(said: Resource) -> None:
    """One error on the trigger is better than the same one on each of its goals."""
    goals.own_limits(said)
    single(said, "review", bool)
    for name in ("session", "batch", "targetGraph"):
        goals.iri_at(said, name)
    for name in ("sourceGraph", "after", "plan"):
        goals.resources_at(said, name)
    for value in said.all("about"):
        if not isinstance(value, IRI) and not _SLOT.fullmatch(str(value)):
            raise BadInput(f'A trigger\'s trails:about takes an IRI or "{{variable}}", not {value!r}.')
