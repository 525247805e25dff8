"""`Commit.only_if`, on each store that serialises its writes."""

from contextlib import closing

import pyoxigraph as ox
import pytest

from kgagent.errors import Superseded
from kgagent.store.base import Commit, Until
from kgagent.store.folder import FolderStore
from kgagent.store.local import LocalStore
from kgagent.store.remote import RemoteStore
from tests.support.stores import iri, rows


@pytest.fixture(params=["local", "folder", "kgagent"])
def store(request, tmp_path):
    if request.param == "kgagent":
        peer = request.getfixturevalue("peer")
        store = RemoteStore(peer.url, token=peer.tokens["admin"])
    else:
        store = LocalStore() if request.param == "local" else FolderStore(tmp_path / "data")
    with closing(store):
        yield store


def test_a_fenced_commit_applies_only_while_its_token_stands(store):
    first, second = (("x:run", "x:owner", token) for token in "12")
    store.commit(Commit('<x:run> <x:owner> "1" .'), Until.SENT)
    store.commit(Commit('<x:run> <x:step> "a" .', only_if=first), Until.SENT)
    store.commit(Commit('<x:run> <x:owner> "2" .', (first[:2],), only_if=first))
    number = store.last_change().number
    for data in ((), (ox.Quad(iri("run"), iri("step"), ox.Literal("late data")),)):
        with pytest.raises(Superseded):
            store.commit(Commit('<x:run> <x:step> "late" .', add=data, only_if=first), Until.SENT)
    store.commit(Commit('<x:run> <x:step> "b" .', only_if=second), Until.SYNCED)
    assert rows(store, "SELECT ?o { <x:run> <x:step> ?o }") == ["a", "b"]
    assert store.last_change().number == number
    assert store.serialises_writes
    if isinstance(store, FolderStore):
        assert store.incidents() == (0, 0)
