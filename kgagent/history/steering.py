"""Changing a goal's limits, as its user would."""

from kgagent.history.rdf import term
from kgagent.history.records import Limits
from kgagent.history.runs import LIMITS
from kgagent.store.base import Update, View
from kgagent.terms import IRI, to_term


def new_limits(goal: str, limits: Limits) -> Update | None:
    """Puts each limit that is not None in place of the goal's own, in whichever graph that is."""
    given = {
        name: value for name, value in zip(LIMITS, vars(limits).values(), strict=True) if value is not None
    }
    operations: list[str] = []
    for name in given:
        old, new = (f"?goal <{term(name)}> ?{value}" for value in ("old", name))
        operations += (
            f"DELETE {{ {old} }} WHERE {{ {old} }}",
            f"DELETE {{ GRAPH ?g {{ {old} }} }} WHERE {{ GRAPH ?g {{ {old} }} }}",
            f"INSERT {{ {new} }} WHERE {{ }}",
        )
    bindings = {name: to_term(value) for name, value in {"goal": IRI(goal), **given}.items()}
    return Update(" ; ".join(operations), View.DATA, bindings) if given else None
