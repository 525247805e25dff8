"""What an update may change, as far as its text shows."""

from dataclasses import dataclass

import pyoxigraph as ox

from kgagent.store.sparql.names import Scope
from kgagent.store.sparql.operations import Data, Manage, Operation
from kgagent.store.sparql.tokens import Tokens
from kgagent.vocabulary import RDF

_EXACT_TOKENS = 5_000
_TERM_KINDS = frozenset(["iri", "name", "A", "variable", "blank", "string", "number", "TRUE", "FALSE"])
_IMPLIED = {"(": ("first", "rest"), "<<": ("reifies",), "{|": ("reifies",), "~": ("reifies",), "A": ("type",)}


@dataclass(frozen=True)
class Effects:
    """Each may say too much, never too little. None: not known."""

    quads: tuple[ox.Quad, ...] | None = None
    predicates: frozenset[str] | None = None
    inserted: frozenset[str] | None = None  # the predicates of added triples alone

    @staticmethod
    def of(quads: tuple[ox.Quad, ...]) -> Effects:
        predicates = frozenset(quad.predicate.value for quad in quads)
        return Effects(quads, predicates, predicates)


def effects_of(tokens: Tokens, operations: list[Operation]) -> Effects:
    if len(tokens.kinds) <= _EXACT_TOKENS and (quads := _exact(tokens, operations)) is not None:
        return Effects.of(quads)
    found: dict[str, set[str | None]] = {"INSERT": set(), "DELETE": set()}  # None stands for any predicate
    for operation in operations:
        shape = operation.shape
        if isinstance(shape, Manage):
            if shape.verb != "CREATE":
                found["DELETE" if shape.source is None else "INSERT"].add(None)
            continue
        for verb, block in shape.templates.items():
            found[verb] |= _predicates(tokens, block, operation.scope)
    return Effects(None, _known(found["INSERT"] | found["DELETE"]), _known(found["INSERT"]))


def _known(predicates: set[str | None]) -> frozenset[str] | None:
    return None if None in predicates else frozenset(filter(None, predicates))


def _exact(tokens: Tokens, operations: list[Operation]) -> tuple[ox.Quad, ...] | None:
    """Inserting the data into an empty store shows its quads as the real store will hold them."""
    scratch = ox.Store()
    for operation in operations:
        if not isinstance(operation.shape, Data):
            return None
        text, scope = "INSERT DATA " + tokens.render(operation.shape.block), operation.scope
        scratch.update(text, base_iri=scope.base_iri, prefixes=dict(scope.prefixes))
    quads = tuple(scratch)
    has_blank_nodes = any(
        isinstance(quad.subject, ox.BlankNode) or isinstance(quad.object, ox.BlankNode | ox.Triple)
        for quad in quads
    )
    return None if has_blank_nodes else quads


def _predicates(tokens: Tokens, block: range, scope: Scope) -> set[str | None]:
    """The terms in a template that follow a subject, a `;` or a `[`."""
    found: set[str | None] = set()
    names = []
    terms_since_dot = 0
    for index in block:
        kind, previous = tokens.kinds[index], tokens.kinds[index - 1]
        if kind in _IMPLIED:
            found.update(RDF + name for name in _IMPLIED[kind])
        if tokens.kind(tokens.frames[index].start) == "{":
            if kind in ("{", "}", "."):
                terms_since_dot = 0
            elif (kind in _TERM_KINDS or kind in ("[", "(", "<<", "<<(")) and previous != "^^":
                terms_since_dot += 1
            follows_subject = terms_since_dot == 2 and previous != "^^"
        else:
            follows_subject = False
        if follows_subject or previous in (";", "[", "{|"):
            if kind == "variable":
                return {None}
            if kind in ("iri", "name"):
                names.append(index)
    return found | {iri.value for iri in scope.resolve(tokens, names).values()}
