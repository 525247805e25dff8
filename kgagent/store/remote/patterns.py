"""Give a pattern its dataset by rewriting it.

SPARQL has no name for a store's default graph, and stores disagree on what that holds and on what FROM leaves
visible. So patterns outside GRAPH are pointed at their graphs, and each GRAPH is fenced.
"""

from collections.abc import Iterator, Sequence

import pyoxigraph as ox

from kgagent.store.remote.texts import iri_at
from kgagent.store.sparql.fences import fence_graphs
from kgagent.store.sparql.tokens import Place, Tokens

NOWHERE = ox.NamedNode("urn:kgagent:nowhere")

_BETWEEN = frozenset(["OPTIONAL", "UNION", "MINUS", "LATERAL"])
_ENDS_TRIPLES = _BETWEEN | {"{", "GRAPH", "SERVICE", "FILTER", "BIND", "VALUES"}


def default_blocks(tokens: Tokens, span: range) -> Iterator[range]:
    """Each run of triples that matches in the default graph, in the groups that open within `span`."""
    at = span.start
    while at < span.stop:
        if tokens.kinds[at] == "{":
            if tokens.opened[at].place is not Place.DATA:
                yield from blocks_of_group(tokens, at)
            at = tokens.opened[at].end
        at += 1


def blocks_of_group(tokens: Tokens, start: int) -> Iterator[range]:
    """Likewise for the one group, or template, that opens at `start`."""
    at, end = start + 1, tokens.opened[start].end
    if tokens.kind(at) == "SELECT":
        yield from default_blocks(tokens, range(at, end))
        return
    while at < end:
        first, kind = at, tokens.kinds[at]
        if kind in _BETWEEN or kind == ".":
            at += 1
        elif kind in _ENDS_TRIPLES:
            openers = ("(", "{") if kind in ("FILTER", "BIND") else ("{",)
            opener = next((i for i in range(at, end) if tokens.kinds[i] in openers), None)
            if opener is None:
                raise SyntaxError
            at = tokens.opened[opener].end + 1
            if kind in ("{", "FILTER", "BIND"):
                yield from default_blocks(tokens, range(opener, at))
        else:
            while at < end and tokens.kinds[at] not in _ENDS_TRIPLES:
                at += 1
            yield range(first, at)


def replaced(block: range, text: str) -> dict[int, str]:
    return dict.fromkeys(block, "") | {block.start: text}


def moved_to(tokens: Tokens, blocks: Iterator[range], graph: ox.NamedNode) -> dict[int, str]:
    edits: dict[int, str] = {}
    for block in blocks:
        edits |= replaced(block, f"GRAPH {graph} {{ {tokens.render(block)} }}")
    return edits


def fenced(
    tokens: Tokens, span: range, graphs: Sequence[ox.NamedNode], *, are_hidden: bool
) -> dict[int, str]:
    """Edits by which GRAPH sees only `graphs`, or all but them."""
    if are_hidden and not graphs:
        return {}
    listed = ", ".join(map(str, graphs or [NOWHERE]))

    def constant(index: int) -> ox.NamedNode:
        graph = iri_at(tokens, index)
        return NOWHERE if (graph in graphs) == are_hidden else graph

    return fence_graphs(tokens, span, {}, constant, lambda name: f"{name} {'NOT ' * are_hidden}IN ({listed})")
