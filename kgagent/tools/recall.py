"""Querying a principal's earlier runs. The query runs on a copy that holds nobody else's."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path

from kgagent.history.recall import runs_of, triples_of
from kgagent.store.base import Load, Options, Query, Store, View
from kgagent.store.folder import FolderStore
from kgagent.store.local import LocalStore
from kgagent.tools.knowledge import Knowledge
from kgagent.tools.source import Source, Table, read

MAX_RUNS = 200
MAX_BYTES = 32 * 2**20

_BATCH = 20


@contextmanager
def own_history(knowledge: Knowledge, source: Source, principal: str) -> Iterator[tuple[Source, int | None]]:
    """`source` turned to the principal's runs, and their number if older ones had to be left out."""
    runs = runs_of(knowledge.store, principal, MAX_RUNS + 1)
    triples, taken = bytearray(), 0
    while len(triples) < MAX_BYTES and (batch := runs[:MAX_RUNS][taken : taken + _BATCH]):
        triples += b"".join(triples_of(knowledge.store, batch))
        taken += len(batch)
    options = Options(knowledge.options.timeout_s)  # no SERVICE: nothing here is to leave
    with ExitStack() as stack:
        copy: Store
        if knowledge.folder:  # a runaway query must be as stoppable here as in the store itself
            copy = FolderStore(Path(stack.enter_context(tempfile.TemporaryDirectory())), options)
        else:
            copy = LocalStore(None, options)
        stack.enter_context(closing(copy))
        copy.load(Load(bytes(triples), "application/n-triples"))

        def evaluate(query: Query) -> Table | bool:
            return read(copy.query(replace(query, view=View.DATA, suspect=False)), None)

        yield replace(source, evaluate=evaluate), taken if taken < len(runs) else None
