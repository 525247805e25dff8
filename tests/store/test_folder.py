"""The folder itself, and ordinary work on it."""

import os
import stat
import threading
from contextlib import closing
from pathlib import Path

import pyoxigraph as ox
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kgagent.errors import BadInput, StoreUnavailable
from kgagent.store.base import Commit, Load, Options, Query, Until, Update, View
from kgagent.store.disk import WriteAheadLog
from kgagent.store.folder import FolderStore, is_locked, try_lock
from kgagent.store.process import codec, layout
from kgagent.store.process.child import Engine
from tests.support.folders import (
    INCREMENT,
    counter,
    cross_product,
    elsewhere,
    eventually,
    in_background,
    step,
    steps,
    workers,
)


@pytest.fixture
def store(tmp_path):
    with closing(FolderStore(tmp_path / "data")) as store:
        yield store


def test_a_long_accented_path_is_private_shared_and_kept(tmp_path):
    folder = tmp_path / ("données de l'été " * 10) / ("x" * 200)
    folder.mkdir(mode=0o755, parents=True)
    with closing(FolderStore(folder)) as store, closing(FolderStore(folder)) as guest:
        guest.update(INCREMENT)
        store.commit(step(1), Until.SENT)
        assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert workers(folder) == []
    with pytest.raises(StoreUnavailable, match="closed"):
        store.commit(step(2), Until.SENT)
    with closing(FolderStore(folder)) as store:
        assert (counter(store), steps(store)) == (1, 1)


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "kgagent-format").write_text("2\n")
    with pytest.raises(BadInput, match=r"format 2 .* upgrade"):
        FolderStore(tmp_path)


def test_someone_elses_folder_or_file_is_left_as_it_was(tmp_path):
    tmp_path.chmod(0o755)
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(BadInput, match="not a data folder"):
        FolderStore(tmp_path)
    with pytest.raises(BadInput, match="is a file"):
        FolderStore(tmp_path / "thesis.tex")
    assert not is_locked(tmp_path, "server")
    assert os.listdir(tmp_path) == ["thesis.tex"]
    assert stat.S_IMODE(tmp_path.stat().st_mode) == 0o755


def test_each_thread_reads_its_own_commits_in_order(store):
    def work(thread):
        for number in range(30):
            state = Commit(
                f"<urn:t:{thread}> <urn:at> {ox.Literal(number)} .", ((f"urn:t:{thread}", "urn:at"),)
            )
            store.commit(step(f"{thread}-{number}"), list(Until)[number % 3])
            store.commit(state, Until.SENT)
            answer = store.query(Query(f"SELECT ?at {{ <urn:t:{thread}> <urn:at> ?at }}"))
            assert b"".join(answer.chunks) == b"?at\n%d\n" % number

    for future in [in_background(work, thread) for thread in range(8)]:
        future.result()
    assert steps(store) == 240


def test_a_bad_commit_is_reported_later_and_takes_no_other_with_it(store):
    store.commit(step(1), Until.SENT)
    store.commit(Commit("not N-Triples"), Until.SENT)
    with pytest.raises(BadInput):
        store.commit(step(2))
    store.commit(step(3))
    assert steps(store) == 3


def test_the_log_is_flushed_while_commits_go_on(store):
    def tables_appear():
        store.commit(Commit("".join(step(os.urandom(8).hex()).insert for _ in range(500))))
        return len(list(store.path.glob("graph/*.sst"))) > tables

    tables = len(list(store.path.glob("graph/*.sst")))
    eventually(tables_appear)
    assert sum(log.stat().st_size for log in store.path.glob("graph/*.log")) < 48 << 20


def test_a_worker_syncs_when_asked_and_only_then(tmp_path, monkeypatch):
    syncs, sync = [], WriteAheadLog.sync
    monkeypatch.setattr(WriteAheadLog, "sync", lambda log: syncs.append(sync(log)))
    layout.prepare(tmp_path)
    engine = Engine()
    engine.on_open(None, tmp_path, Options())
    engine.on_change(None, INCREMENT, None)
    engine.on_settle(None, sync=False)
    assert len(syncs) == 0
    engine.on_settle(None, sync=True)
    assert len(syncs) == 1


def test_suspect_queries_see_every_write_and_leave_one_checkpoint(store):
    for number in (1, 2, 3):
        store.update(INCREMENT)
        assert counter(store, suspect=True) == number
        store.commit(step(number), Until.SENT)
        [checkpoint] = store.path.glob("run/checkpoint-*")
        assert counter(store, suspect=True) == number
        assert checkpoint.exists(), "a view without the history needs no new checkpoint for a commit"
        assert steps(store, suspect=True) == number


@pytest.mark.parametrize("suspect", [False, True])
def test_an_endless_answer_streams_to_a_slow_reader_and_ends_when_closed(store, suspect):
    answer = store.query(Query(f"SELECT * {{ {cross_product(12)} }}", timeout_s=1, suspect=suspect))
    assert len(next(answer.chunks)) < 1 << 20
    threading.Event().wait(1.05)
    assert next(answer.chunks)
    worker = workers(store.path)[-1]
    connections = len(worker.net_connections("unix"))
    answer.chunks.close()
    eventually(lambda: len(worker.net_connections("unix")) < connections)


def test_watchers_query_and_commit_before_the_write_returns(store, caplog):
    seen = []

    def watcher(change):
        seen.append((change.number, change.principal, counter(store), counter(store, suspect=True)))
        store.commit(step(change.number), Until.SENT)

    store.watch(lambda change: 1 / 0)
    store.watch(watcher)
    updates = [in_background(store.update, Update(INCREMENT.text, principal="urn:ann")) for _ in range(3)]
    assert sorted(update.result().number for update in updates) == [1, 2, 3]
    assert seen == [(number, "urn:ann", number, number) for number in (1, 2, 3)]
    assert steps(store) == 3
    assert "ZeroDivisionError" in caplog.text


def test_a_load_is_found_from_the_callers_directory_and_can_be_interrupted(store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.nt").write_text("".join(step(number).insert for number in range(20_000)))

    def give_up(done, total):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        store.load(Load(Path("a.nt")), give_up)
    progress = []
    store.load(Load(Path("a.nt")), lambda *report: progress.append(report))
    assert progress[-1] == (Path("a.nt").stat().st_size,) * 2
    assert b"".join(store.dump("application/n-quads").chunks).count(b"\n") == 20_000


def test_a_backup_from_a_guest_opens_with_everything_so_far(store, tmp_path):
    store.update(INCREMENT)
    store.commit(step(1), Until.SENT)
    (store.path / "tokens").write_text("kept")
    with closing(FolderStore(store.path)) as guest:
        guest.backup(tmp_path / "copy")
    store.update(INCREMENT)
    for target in (tmp_path / "copy", store.path / "inner"):
        with pytest.raises(BadInput, match="back up to"):
            store.backup(target)
    with closing(FolderStore(tmp_path / "copy")) as copy:
        assert (counter(copy), steps(copy), copy.update(INCREMENT).number) == (1, 1, 2)
    assert (tmp_path / "copy/tokens").read_text() == "kept"


def test_a_named_lock_dies_with_its_process(store):
    with elsewhere(store.path, "lock = try_lock(store.path, 'server'); print()") as process:
        assert is_locked(store.path, "server")
        assert try_lock(store.path, "server") is None
        assert not is_locked(store.path, "other")
        process.kill()
    assert not is_locked(store.path, "server")


def test_probing_a_lock_never_makes_taking_it_fail(tmp_path):
    done = threading.Event()

    def probe():
        while not done.is_set():
            is_locked(tmp_path, "server")

    prober = in_background(probe)
    try:
        for _ in range(300):
            try_lock(tmp_path, "server").close()
    finally:
        done.set()
    prober.result()


nodes = st.sampled_from([ox.NamedNode("urn:a"), ox.BlankNode("b0"), ox.BlankNode()])
literals = st.one_of(
    st.builds(ox.Literal, st.text() | st.integers(-9, 9)),
    st.builds(
        ox.Literal, st.text(), language=st.just("ar"), direction=st.sampled_from([None, ox.BaseDirection.RTL])
    ),
)
terms = st.recursive(
    nodes | literals, lambda inner: st.builds(ox.Triple, nodes, st.just(ox.NamedNode("urn:p")), inner)
)
quads = st.builds(ox.Quad, nodes, st.just(ox.NamedNode("urn:p")), terms, nodes | st.just(ox.DefaultGraph()))


@given(
    st.builds(Query, st.text(), st.sampled_from(View), st.dictionaries(st.text(), terms, max_size=2))
    | st.builds(Load, st.binary())
    | st.builds(Commit, add=st.lists(quads, max_size=2).map(tuple))
)
def test_a_request_arrives_as_it_was_sent(request_):
    blobs = []
    packed = codec.pack(request_, blobs)
    assert codec.unpack(packed, b"".join(blobs)) == request_
