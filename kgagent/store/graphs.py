"""Which graphs a request may read and write."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import pyoxigraph as ox

from kgagent.errors import Refused, Superseded
from kgagent.store.base import Commit, Query, View
from kgagent.vocabulary import HISTORY

UserGraph = ox.NamedNode | ox.BlankNode  # a file can name a graph by a blank node
Graph = UserGraph | ox.DefaultGraph

HISTORY_GRAPH = ox.NamedNode(HISTORY)
DEFAULT_GRAPH = ox.DefaultGraph()


@dataclass(frozen=True)
class Dataset:
    default: list[Graph]  # to be merged
    named: list[UserGraph] | None  # None: every named graph, the history too


def check_writable(graph: Graph | None) -> None:
    if graph == HISTORY_GRAPH:
        raise Refused(f"The graph {HISTORY_GRAPH} is kgagent's own and read-only; write to another graph.")


def check_fence(commit: Commit, holds: Callable[[ox.Quad], bool]) -> None:
    if commit.only_if:
        subject, predicate, text = commit.only_if
        if not holds(
            ox.Quad(ox.NamedNode(subject), ox.NamedNode(predicate), ox.Literal(text), HISTORY_GRAPH)
        ):
            raise Superseded(f"Someone else has taken over <{subject}>, so nothing was written.")


def history_quads(triples: str) -> list[ox.Quad]:
    """N-Triples as quads of the history, with their blank node labels kept."""
    parsed = ox.parse(triples, ox.RdfFormat.N_TRIPLES)
    return [ox.Quad(quad.subject, quad.predicate, quad.object, HISTORY_GRAPH) for quad in parsed]


def dataset_of(
    query: Query,
    from_graphs: Sequence[ox.NamedNode],
    from_named: Sequence[ox.NamedNode],
    union: bool,
    user_graphs: Callable[[], list[UserGraph]],
) -> Dataset:
    """The protocol's dataset, else the text's, else the view's. The view bounds all three."""
    has_from = bool(from_graphs or from_named)
    if query.view is View.MERGED:
        given = [DEFAULT_GRAPH, *user_graphs()] if query.default_graphs is None else query.default_graphs
        visible: list[Graph] = _without_history(given)
        if not has_from:
            return Dataset(visible, [graph for graph in visible if not isinstance(graph, ox.DefaultGraph)])
        return Dataset(
            [g for g in visible if g in from_graphs], [g for g in _distinct(from_named) if g in visible]
        )

    keep = _without_history if query.view is View.DATA else _distinct
    if query.default_graphs is not None or query.named_graphs is not None:
        return Dataset(list(keep(query.default_graphs or ())), list(keep(query.named_graphs or ())))
    if has_from:
        return Dataset(list(keep(from_graphs)), list(keep(from_named)))
    if query.view is View.DATA:
        return Dataset([DEFAULT_GRAPH], user_graphs())
    if query.view is View.OWN:
        return Dataset([DEFAULT_GRAPH], None)
    return Dataset([DEFAULT_GRAPH, HISTORY_GRAPH, *(user_graphs() if union else ())], None)


def _distinct[G: Graph](graphs: Iterable[G]) -> list[G]:
    return list(dict.fromkeys(graphs))


def _without_history[G: Graph](graphs: Iterable[G]) -> list[G]:
    return [graph for graph in _distinct(graphs) if graph != HISTORY_GRAPH]
