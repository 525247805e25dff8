"""Commits that are synced without waiting for the engine."""

import subprocess
import sys

import pytest

from kgagent.store.base import Query, View
from kgagent.store.folder import FolderStore
from kgagent.store.process import layout
from kgagent.store.process.redo import SIZE, Redo
from kgagent.store.results import solutions

CRASH = """
import os, signal, sys, pathlib, psutil
from kgagent.store.base import Commit, Until
from kgagent.store.folder import FolderStore

store = FolderStore(pathlib.Path(sys.argv[1]))
store.commit(Commit("<x:s> <x:status> <x:running> ."), Until.SYNCED)
store.commit(Commit("<x:s> <x:status> <x:done> .", (("x:s", "x:status"),)), Until[sys.argv[2]])
store.commit(Commit("<x:s> <x:step> <x:1> ."), Until.SYNCED)
children = psutil.Process().children(recursive=True)
for child in children:
    child.suspend()  # so the engine never gets what follows
store.commit(Commit("<x:s> <x:step> <x:2> ."), Until.SENT)
store.commit(Commit("<x:s> <x:step> <x:3> ."), Until.SYNCED)
for child in children:
    child.kill()
os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.mark.parametrize("until", ["SENT", "SYNCED"])
def test_synced_commits_outlive_an_engine_that_never_got_them_and_no_removal_is_undone(tmp_path, until):
    assert subprocess.run([sys.executable, "-c", CRASH, tmp_path, until], timeout=60).returncode == -9
    store = FolderStore(tmp_path)
    _, rows = solutions(store.query(Query("SELECT ?o { GRAPH ?g { <x:s> ?p ?o } }", View.OWN)))
    store.close()
    assert sorted(row[0].value for row in rows) == ["x:1", "x:2", "x:3", "x:done"]
    assert not (tmp_path / layout.REDO).read_bytes().strip(b"\0")


def recovered(path):
    found, redo = [], Redo(path, lambda: None)
    redo.recover(found.append)
    redo.close()
    return found


def test_a_torn_record_is_left_out(tmp_path):
    redo = Redo(tmp_path / "redo", lambda: None)
    for text in ("first", "second"):
        redo.secure(redo.note(text))
    redo.close()
    (tmp_path / "redo").write_bytes((tmp_path / "redo").read_bytes().replace(b"second", b"sec\0\0\0"))
    assert recovered(tmp_path / "redo") == ["first"]


def test_a_full_file_is_emptied_only_after_a_sync_of_the_engine(tmp_path):
    noted, synced = [], []
    redo = Redo(tmp_path / "redo", lambda: synced.extend(noted[len(synced) :]))
    for n in range(12):
        noted.append(f"{n:x}" * (SIZE // 8))
        redo.secure(redo.note(noted[-1]))
    redo.close()
    assert synced and synced + recovered(tmp_path / "redo") == noted
