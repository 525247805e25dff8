"""Keep a pattern out of some named graphs, where the engine cannot be given a dataset that does so."""

from collections.abc import Callable, Mapping

import pyoxigraph as ox

from kgagent.errors import Refused
from kgagent.store.sparql.tokens import Place, Tokens


def fence_graphs(
    tokens: Tokens,
    where: range,
    edits: Mapping[int, str],
    constant: Callable[[int], ox.NamedNode],
    test: Callable[[str], str],
) -> dict[int, str]:
    """`edits`, with each GRAPH fenced where it stands.

    `constant` gives the graph to read for the name at an index, and `test` the condition on a variable.
    """
    edits = dict(edits)
    filters: dict[int, str] = {}  # by a group's closing brace
    for keyword in tokens.find("GRAPH", where):
        name, group = keyword + 1, tokens.opened.get(keyword + 2)
        if group is None:
            raise SyntaxError
        if tokens.kinds[name] != "variable":
            edits[name] = str(constant(name))
            continue
        graph = tokens.spelling(name)
        if tokens.find("SELECT", range(group.start, group.end)):
            # The engine matches it against every graph, by a variable that no filter can name.
            raise Refused(
                f"This request cannot have a sub-select inside GRAPH {graph}; put GRAPH in the sub-select."
            )
        fence = f" FILTER(!BOUND({graph}) || {test(graph)}) "
        # The idle filters keep the new group from making `OPTIONAL GRAPH ...` valid.
        edits[keyword], edits[group.end] = "FILTER(true) { GRAPH", f"}} {fence} }} FILTER(true)"
        # An inner group, as of EXISTS, may be matched before the variable is bound.
        for start in tokens.find("{", range(group.start + 1, group.end)):
            if (inner := tokens.opened[start]).place is Place.PATTERN:
                filters[inner.end] = filters.get(inner.end, "") + fence
    for end, fence in filters.items():
        edits[end] = fence + edits.get(end, "}")
    return edits
