"""Checks that declarations of every kind share."""

import difflib
from collections.abc import Collection

from kgagent.errors import BadInput
from kgagent.history.declarations import single
from kgagent.history.rdf import Resource
from kgagent.vocabulary import PREFIXES


def check_properties(said: Resource, prefix: str, known: Collection[str]) -> None:
    """A misspelt limit or constraint must not be passed over in silence."""
    for predicate in said.values:
        name = predicate.removeprefix(PREFIXES[prefix])
        if name != predicate and name not in known:
            near = difflib.get_close_matches(name, known, n=1)
            fix = f"did you mean {prefix}:{near[0]}?" if near else f"it can have {', '.join(known)}."
            raise BadInput(f"This declaration cannot have {prefix}:{name}; {fix}")


def count_at(said: Resource, name: str, usual: int, most: int) -> int:
    count: int | None = single(said, name, int)
    if count is not None and not 1 <= count <= most:
        raise BadInput(f"trails:{name} cannot be {count}; give 1 to {most:,}.")
    return count or usual
