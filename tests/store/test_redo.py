"""Commits that are on disk before the engine has them."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import closing

import psutil
import pyoxigraph as ox
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kgagent.errors import StoreUnavailable
from kgagent.store.base import Commit, Query, Until, View
from kgagent.store.folder import FolderStore
from kgagent.store.local import LocalStore
from kgagent.store.process import layout, redo
from kgagent.store.process.changes import Changes
from kgagent.store.process.redo import SIZE, Redo
from kgagent.store.results import solutions
from tests.support.folders import workers

STATUS = (("x:s", "x:status"),)
CRASH = """
import os, signal, sys, pathlib, psutil
from kgagent.store.base import Commit, Until
from kgagent.store.folder import FolderStore

store = FolderStore(pathlib.Path(sys.argv[1]))
store.commit(Commit("<x:s> <x:status> <x:running> ."), Until.APPLIED)
store.commit(Commit("<x:s> <x:step> <x:1> ."), Until.APPLIED)
children = psutil.Process().children(recursive=True)
for child in children:
    child.suspend()  # so the engine never gets what follows
store.commit(Commit("<x:s> <x:step> <x:2> ."), Until.SENT)
store.commit(Commit("<x:s> <x:status> <x:done> .", (("x:s", "x:status"),)), Until[sys.argv[2]])
for child in children:
    child.kill()
os.kill(os.getpid(), signal.SIGKILL)
"""


def facts(store):
    _, rows = solutions(store.query(Query("SELECT ?p ?o { GRAPH ?g { <x:s> ?p ?o } }", View.OWN)))
    return sorted((row[1].value, row[0].value) for row in rows)


@pytest.mark.parametrize("until", ["SENT", "SYNCED"])
def test_commits_outlive_an_engine_that_never_got_them(tmp_path, until):
    assert subprocess.run([sys.executable, "-c", CRASH, tmp_path, until], timeout=60).returncode == -9
    with closing(FolderStore(tmp_path)) as store:
        assert [value for value, _ in facts(store)] == ["x:1", "x:2", "x:done"]
    assert not (tmp_path / layout.REDO).read_bytes().strip(b"\0")


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with closing(FolderStore(tmp_path_factory.mktemp("redo"))) as store:
        yield store


DATA = (ox.Quad(ox.NamedNode("x:a"), ox.NamedNode("x:b"), ox.NamedNode("x:c")),)
COMMITS = st.builds(
    lambda predicate, value, more: Commit(f"<x:s> <x:{predicate}> <x:{value}> .", **more),
    st.sampled_from(["status", "step"]),
    st.integers(0, 3),
    st.sampled_from(
        [{}, {"unset": STATUS}, {"erase": ("x:s",)}, {"add": DATA}, {"add": DATA, "unset": STATUS}]
    ),
)


@settings(max_examples=60)
@given(st.lists(st.tuples(COMMITS, st.sampled_from(Until)), max_size=8))
def test_applying_the_file_again_changes_nothing(store, writes):
    store.commit(Commit(erase=("x:s",)))
    for commit, until in writes:
        store.commit(commit, until)
    assert holds_after_a_crash(store)


def test_a_removal_is_synced_before_the_engine_has_it(store, monkeypatch):
    """Or after a power cut the commits before it could be applied over it."""
    on_disk = []
    store.commit(Commit("<x:s> <x:status> <x:running> ."), Until.SYNCED)
    monkeypatch.setattr(redo, "sync_data", lambda _: on_disk.append((store.path / layout.REDO).read_bytes()))
    store.commit(Commit("<x:s> <x:status> <x:over> .", STATUS), Until.SENT)
    assert ("x:over", "x:status") in facts(store)
    assert b"x:over" in on_disk[-1]


def holds_after_a_crash(store):
    copy = LocalStore()
    copy.commit(Commit("".join(f"<x:s> <{predicate}> <{value}> .\n" for value, predicate in facts(store))))
    for commit in recovered(store.path / layout.REDO):
        copy.commit(commit)
    return facts(copy) == facts(store)


def test_a_commit_that_overtakes_a_change_does_not_undo_it(store, monkeypatch):
    apply = Changes.apply

    def overtaken(*arguments):
        store.commit(Commit("<x:s> <x:status> <x:pending> .", STATUS))
        return apply(*arguments)

    monkeypatch.setattr(Changes, "apply", overtaken)
    store.commit(Commit("<x:s> <x:status> <x:accepted> .", STATUS, add=DATA))
    assert holds_after_a_crash(store)


@pytest.mark.skipif(sys.platform != "linux", reason="it limits the files of another process")
def test_a_commit_that_a_full_disk_refused_does_not_come_back(tmp_path):
    with closing(FolderStore(tmp_path / "data")) as store:
        workers(store.path)[0].rlimit(psutil.RLIMIT_FSIZE, (1, 1))
        with pytest.raises(StoreUnavailable):
            store.commit(Commit("<x:s> <x:reply> <x:refused> ."))
        store.commit(Commit("<x:s> <x:reply> <x:taken> ."), Until.SYNCED)
        assert facts(store) == [("x:taken", "x:reply")] and holds_after_a_crash(store)


def recovered(path):
    found, copy = [], shutil.copy(path, path.parent.with_suffix(".redo"))
    with closing(Redo(copy, lambda: None)) as file:
        file.recover(found.append)
    return found


def test_a_torn_record_is_left_out(tmp_path):
    with closing(Redo(tmp_path / "redo", lambda: None)) as file:
        for text in ("first", "second"):
            assert file.append(Commit(text, STATUS), is_hurried=True)
    (tmp_path / "redo").write_bytes((tmp_path / "redo").read_bytes().replace(b"second", b"sec\0\0\0"))
    assert [(one.insert.split("\n")[1], one.unset) for one in recovered(tmp_path / "redo")] == [
        ("first", STATUS)
    ]


def test_nothing_is_put_behind_a_write_that_was_broken_off(tmp_path, monkeypatch):
    with closing(Redo(tmp_path / "redo", lambda: None)) as file:
        file.append(Commit("first"), is_hurried=True)
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(os, "pwrite", lambda *_: signal.default_int_handler(2, None))
            file.append(Commit("broken"), is_hurried=True)
        assert file.append(Commit("last"), is_hurried=True)
    assert recovered(tmp_path / "redo")[-1].insert.strip() == "last"


def test_a_full_file_is_emptied_only_after_a_sync_of_the_engine(tmp_path):
    texts, appended, synced = [f"{n:x}" * (SIZE // 8) for n in range(12)], [], []
    with closing(Redo(tmp_path / "redo", lambda: synced.extend(appended[len(synced) :]))) as file:
        for text in texts:
            assert file.append(Commit(text), is_hurried=True)
            appended.append(text)
    assert synced and synced + [one.insert.strip() for one in recovered(tmp_path / "redo")] == texts
