"""A note in the engine's directory that some graphs share no triple, which saves its next opener a scan.

The note is named after the engine's newest log and that log's size. Each write lengthens the log, and each
opening that can write starts a new one, so a note is found only if nothing has changed since, whoever had
the directory meanwhile and however they ended.
"""

from collections.abc import Iterable
from pathlib import Path

import pyoxigraph as ox

from kgagent.store.graphs import HISTORY_GRAPH, Graph


def write(directory: Path, graphs: Iterable[Graph]) -> None:
    for old in directory.glob("disjoint-*"):
        old.unlink()
    ox.serialize(
        (ox.Quad(HISTORY_GRAPH, HISTORY_GRAPH, HISTORY_GRAPH, one) for one in graphs), _path(directory)
    )


def read(directory: Path) -> frozenset[Graph]:
    """Call it before opening the engine. A note that was cut short names fewer graphs, or none."""
    try:
        return frozenset(quad.graph_name for quad in ox.parse(path=_path(directory)))
    except OSError, SyntaxError:
        return frozenset()


def _path(directory: Path) -> Path:
    log = max(directory.glob("*.log"), key=lambda path: (len(path.name), path.name), default=None)
    return directory / (f"disjoint-{log.stem}-{log.stat().st_size}.nq" if log else "disjoint-0-0.nq")
