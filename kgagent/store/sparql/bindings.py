"""Give variables their values.

The engine's own substitution only reaches projected variables, and not updates. Here a variable becomes
a token of its own: the term as the engine serialises it, or a call that returns it.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import pyoxigraph as ox

from kgagent.errors import BadInput
from kgagent.store.base import Term
from kgagent.store.sparql.tokens import Frame, Place, Tokens

Functions = dict[ox.NamedNode, Callable[..., Term | None]]


@dataclass
class Bound:
    edits: dict[int, str] = field(default_factory=dict)
    functions: Functions = field(default_factory=dict)


def bind(tokens: Tokens, bindings: Mapping[str, Term]) -> Bound:
    bound = Bound()
    if not bindings:
        return bound
    uses: dict[str, list[int]] = {}
    for index in tokens.find("variable"):
        uses.setdefault(tokens.spelling(index)[1:], []).append(index)
    has_minus = "MINUS" in tokens.kinds  # it removes nothing unless its two sides share a variable
    binds: dict[int, dict[str, str]] = {}  # by a group's opening brace, then by variable

    for number, (name, term) in enumerate(bindings.items()):
        if name not in uses:
            raise BadInput(f"A value was given for ?{name}, which the text does not use; check the name.")
        has_syntax = isinstance(term, ox.NamedNode | ox.Literal)
        value = str(term)
        if not has_syntax:
            function = ox.NamedNode(f"urn:kgagent:bound:{number}")
            bound.functions[function] = _constant(term)
            value = f"COALESCE({function}(), 0)"  # the engine joins by index only on what cannot be unbound
        for index in uses[name]:
            place = tokens.frames[index].place
            if _is_assigned(tokens, index):
                raise BadInput(f"The text itself assigns ?{name}, so it cannot be given a value; rename one.")
            if tokens.kind(index - 2) == "BOUND":
                bound.edits |= {index - 2: "sameTerm", index: f"{value}, {value}"}
            elif place is Place.EXPRESSION or (has_syntax and _takes_constant(tokens, index, has_minus)):
                bound.edits[index] = value
            elif (group := _group(tokens, index)) is not None:
                binds.setdefault(group, {})[name] = value
        if (group := _group_of_select_all(tokens)) is not None:
            binds.setdefault(group, {})[name] = value

    for group, values in binds.items():
        clauses = " ".join(f"BIND({value} AS ?{name})" for name, value in values.items())
        _open_group_with(tokens, group, clauses, bound.edits)
    return bound


def _constant(term: Term) -> Callable[[], Term]:
    return lambda: term


def _is_assigned(tokens: Tokens, index: int) -> bool:
    return (
        tokens.kind(index - 1) in ("AS", "VALUES") or tokens.kind(tokens.frames[index].start - 1) == "VALUES"
    )


def _takes_constant(tokens: Tokens, index: int, has_minus: bool) -> bool:
    place = tokens.frames[index].place
    if place is Place.CLAUSE:
        while tokens.kind(index) in ("variable", "iri", "name"):
            index -= 1
        return tokens.kind(index) == "DESCRIBE"
    return place is Place.DATA or not has_minus


def _group(tokens: Tokens, index: int) -> int | None:
    """The group that must bind the variable at `index`, if any must."""
    frame: Frame = tokens.frames[index]
    if frame.place is Place.CLAUSE and frame.parent:
        return None  # a sub-select can project, group and order by it unbound
    while frame.parent and (tokens.kinds[frame.start] != "{" or frame.place is Place.DATA):
        if frame.parent.parent is None and tokens.kind(frame.start - 1) == "DATA":
            raise BadInput("A blank node cannot be bound in DATA; write INSERT or DELETE { ... } WHERE {}.")
        frame = frame.parent
    if frame.parent:
        outer = frame
        while outer.parent and outer.parent.parent:
            outer = outer.parent
        return outer.start if _is_short_form(tokens, outer.start) else frame.start
    following = _outer_groups(tokens, index)
    if not following and "DESCRIBE" in tokens.kinds and not _outer_groups(tokens, 0):
        raise BadInput("DESCRIBE of a bound blank node needs a pattern; add WHERE {}.")
    return following[0] if following else None


def _is_short_form(tokens: Tokens, start: int) -> bool:
    """CONSTRUCT WHERE or DELETE WHERE, whose pattern can hold no BIND."""
    return tokens.kind(start - 1) == "WHERE" and tokens.kind(start - 2) in ("CONSTRUCT", "DELETE")


def _outer_groups(tokens: Tokens, after: int) -> list[int]:
    return [
        start
        for start, frame in tokens.opened.items()
        if start > after and frame.depth == 1 and tokens.kinds[start] == "{" and frame.place is not Place.DATA
    ]


def _group_of_select_all(tokens: Tokens) -> int | None:
    form = tokens.after_prologue()
    selects_all = tokens.kind(form) == "SELECT" and "*" in tokens.kinds[form + 1 : form + 3]
    return next(iter(_outer_groups(tokens, form)), None) if selects_all else None


def _open_group_with(tokens: Tokens, start: int, clauses: str, edits: dict[int, str]) -> None:
    end = tokens.opened[start].end
    if _is_short_form(tokens, start):
        edits[start - 1] = tokens.render(range(start, end + 1), edits) + " WHERE"
    if tokens.kind(start + 1) == "SELECT":
        edits[start], edits[end] = f"{{ {clauses} {{", "} }"
    else:
        edits[start] = f"{{ {clauses}"
