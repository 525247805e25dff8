"""The store's contract, on another kgagent, on `oxigraph serve` and on Virtuoso.

Many of its tests read the whole history, so they are quick only while this file sorts before those with runs.
"""

import pyoxigraph as ox
import pytest

from kgagent.errors import StoreUnavailable
from kgagent.store.base import Commit, Query, Until, Update
from tests.store import test_contract as contract
from tests.support.server import eventually
from tests.support.stores import H, iri, rows

globals().update({name: test for name, test in vars(contract).items() if name.startswith("test_")})

#: What cannot hold, by store and by the start of a test's name. docs/stores.md has the same list.
_BLANK = "SPARQL cannot name a stored blank node"
_BLANK_GRAPH = "a_sweeping_update_passes_the_history_by[INSERT { GRAPH ?g"
_ON_ENDPOINTS = {
    "a_commit_keeps_blank_nodes": _BLANK,
    "a_change_says_what_it_touched": _BLANK,
    _BLANK_GRAPH: _BLANK,
}
CANNOT = {
    "peer": {},
    "oxigraph": _ON_ENDPOINTS,
    "virtuoso": _ON_ENDPOINTS
    | {
        "a_triple_in_two_merged_graphs": "it matches a triple once for each merged graph that holds it",
        "a_sweeping_update_passes_the_history_by[CLEAR ALL": "it has no empty graphs",
        "a_sweeping_update_passes_the_history_by[DELETE WHERE": "it has no empty graphs",
        "a_failing_update": "it has no empty graphs, so dropping a missing one is no error",
        _BLANK_GRAPH: "it has no BNODE()",
    },
}


@pytest.fixture(autouse=True)
def _without_the_servers_marks(monkeypatch):
    """A whole kgagent notes in its history who last wrote what could be a goal."""
    whole = contract.history
    monkeypatch.setattr(
        contract, "history", lambda store: {q for q in whole(store) if "wroteGoalsAt" not in str(q.predicate)}
    )


@pytest.fixture(scope="module")
def shared_store(remote):
    with remote.connect(contract.OPTIONS) as store:
        store.commit(Commit('<x:s> <x:p> "history" .', erase=("x:run",)))
        yield store
        store.commit(Commit(erase=("x:s", "x:run", "x:load")))


@pytest.fixture
def store(shared_store, remote, request):
    name = request.node.name.replace(f"{remote.kind}-", "").removeprefix("test_")
    for start, reason in CANNOT[remote.kind].items():
        if name.startswith(start):
            request.applymarker(pytest.mark.xfail(reason=f"On {remote.kind}: {reason}.", strict=True))
    shared_store.update(
        Update(
            'DROP ALL; INSERT DATA { <x:s> <x:p> "default" '
            'GRAPH <x:a> { <x:s> <x:p> "a" } GRAPH <x:b> { <x:s> <x:p> "b" } }'
        )
    )
    yield shared_store
    if remote.kind == "oxigraph" and name.startswith(_BLANK_GRAPH):  # which only the store itself can drop
        remote.service.update(f"COPY {H} TO DEFAULT; DROP NAMED; MOVE DEFAULT TO {H}")


@pytest.fixture
def new_store(store, remote):
    with remote.connect() as own:
        own.commit(Commit(erase=("x:run",)))
        yield own


def test_a_watcher_sees_each_change_and_can_commit_while_others_do(new_store):
    """In place of the contract's own, which needs a new store and a holder."""
    store = new_store
    seen, first = [], store.last_change().number + 1

    def watcher(change):
        if change.number >= first:
            store.commit(Commit(f"<x:run> <x:heard> {ox.Literal(change.principal)} ."), Until.SENT)
            seen.append((change.number - first, change.principal, change.quads))

    store.watch(watcher)
    text = ox.Literal('"} ; DROP ALL # _:b \\u0022 \\ \r\n\t\x00é\U0001f600')
    quads = tuple((ox.Quad(iri("s"), iri("q"), value),) for value in (ox.Literal(1), text))
    store.update(Update("INSERT DATA { <x:s> <x:q> 01 }", principal="did:local:ann"))
    store.commit(Commit(add=quads[1], principal="did:local:bo"))
    eventually(lambda: len(seen) == 2)
    assert seen == [(0, "did:local:ann", quads[0]), (1, "did:local:bo", quads[1])]
    assert rows(store, "SELECT ?o { <x:run> <x:heard> ?o }") == ["did:local:ann", "did:local:bo"]
    assert rows(store, "SELECT ?s { ?s <x:q> ?text }", bindings={"text": text}) == ["x:s"]
    assert rows(store, "SELECT ?o { ?s <x:q> ?o }") == [text.value, "1"]
    store.close()
    with pytest.raises(StoreUnavailable):
        store.query(Query("ASK {}"))
