"""Writing the database anew, since the engine keeps the text of every term that it has ever held."""

import os
import shutil
from contextlib import closing
from pathlib import Path

import pyoxigraph as ox

from kgagent.errors import Refused
from kgagent.store.failures import translated
from kgagent.store.process import layout

_NEW, _OLD = f"{layout.GRAPH}.new", f"{layout.GRAPH}.old"


def compact(folder: Path) -> None:
    """Leave in a folder's files only what its graphs now hold. Needs room for a second copy."""
    if not (holder := layout.try_lock(folder, "store.holder")):
        raise Refused(f"The data folder {folder} is open; stop its server and other users to compact it.")
    engine = layout.lock_path(folder, "store.engine")
    with closing(holder), closing(layout.Lock(engine, wait=True)), translated():
        finish(folder)
        shutil.rmtree(folder / layout.RUN, ignore_errors=True)  # a killed holder's checkpoints
        try:
            _copy(folder / layout.GRAPH, folder / _NEW)
            os.rename(folder / layout.GRAPH, folder / _OLD)
        finally:
            finish(folder)


def finish(folder: Path) -> None:
    """Complete or undo a compaction, wherever it stopped. The old copy moves only once the new is whole."""
    if (folder / _NEW).exists() and not (folder / layout.GRAPH).exists():
        os.rename(folder / _NEW, folder / layout.GRAPH)
    for leftover in (_NEW, _OLD):
        shutil.rmtree(folder / leftover, ignore_errors=True)


def _copy(source: Path, target: Path) -> None:
    old, new = ox.Store(source), ox.Store(target)
    new.bulk_extend(old)
    for graph in old.named_graphs():  # the empty ones too
        new.add_graph(graph)
    new.flush()
