"""Runaway queries, kills and a full disk, all of them real."""

import itertools
import os
import signal
import time
from contextlib import closing

import psutil
import pytest

from kgagent.errors import BadInput, StoreUnavailable, TimedOut, TooLarge
from kgagent.store.base import Commit, Load, Options, Query, Until, Update, View
from kgagent.store.folder import FolderStore
from tests.support.disks import small_disk  # noqa: F401
from tests.support.folders import (
    ENDLESS,
    HOG,
    INCREMENT,
    counter,
    cpu_s,
    cross_product,
    elsewhere,
    eventually,
    has_ended,
    in_background,
    is_idle,
    step,
    steps,
    value,
    workers,
)

SLOW = f"SELECT (COUNT(*) AS ?n) {{ {cross_product(6)} }}"
# The engine's parser takes exponential time over this, and holds the interpreter lock all the while.
UNPARSEABLE = "ASK { FILTER(" + "SUBSTR(" * 40 + "1" + ", 1)" * 40 + ") }"


@pytest.fixture
def store(tmp_path):
    with closing(FolderStore(tmp_path / "data")) as store:
        yield store


def start_working(store, work, *arguments):
    """Start `work`, and return once the main worker is busy with it."""
    worker = workers(store.path)[:1]
    before = cpu_s(worker)
    future = in_background(work, *arguments)
    eventually(lambda: future.done() or cpu_s(worker) > before + 0.03)
    return future


@pytest.mark.parametrize("text", [ENDLESS, UNPARSEABLE], ids=["evaluating", "parsing"])
def test_a_runaway_query_is_stopped_and_nobody_else_fails(store, text):
    runaway = start_working(store, store.query, Query(text, View.OWN, timeout_s=0.3))
    innocent = in_background(value, store, SLOW)
    for number in itertools.count(1):
        store.commit(step(number), Until.SENT)
        assert steps(store, view=View.OWN) == number
        if runaway.done():
            break
    assert isinstance(runaway.exception(), TimedOut)
    assert innocent.result() == 10**6
    eventually(lambda: is_idle(store.path), within_s=3)


def test_a_query_that_freezes_the_worker_is_moved_out_of_everyones_way(store):
    runaway = start_working(store, store.query, Query(UNPARSEABLE, View.OWN))
    hurried = in_background(steps, store, timeout_s=0.5)
    store.commit(step(1))
    assert hurried.result() in (0, 1)
    assert not runaway.done()
    store.close()
    assert isinstance(runaway.exception(), StoreUnavailable)


def test_a_write_finishes_before_a_runaway_query_is_killed(store):
    [worker] = workers(store.path)
    reports = []

    def hold_the_write_open(done, total):
        if not reports:
            with pytest.raises(TimedOut):
                store.query(Query(ENDLESS, timeout_s=0.1))
            time.sleep(0.15)
        reports.append(has_ended(worker))

    store.load(Load(step(1).insert.encode(), "application/n-triples"), hold_the_write_open)
    assert reports and not any(reports)
    eventually(lambda: has_ended(worker))


def test_a_runaway_update_changes_nothing_and_holds_up_no_commit_or_reader(tmp_path):
    with closing(FolderStore(tmp_path, Options(timeout_s=1))) as store:
        text = f"{INCREMENT.text}; INSERT {{ <urn:a> <urn:b> ?n }} WHERE {{ {ENDLESS} }}"
        runaway = start_working(store, store.update, Update(text))
        store.commit(step(1), Until.SENT)
        assert steps(store) == steps(store, suspect=True) == 1
        assert not runaway.done()
        assert isinstance(runaway.exception(), TimedOut)
        assert steps(store) == store.update(INCREMENT).number == counter(store) == 1
        assert is_idle(tmp_path)


def test_runaway_suspects_harm_neither_other_suspects_nor_the_main_worker(store):
    [main] = workers(store.path)
    stream = store.query(Query(f"SELECT * {{ {cross_product(5)} }}", suspect=True))
    runaways = [in_background(store.query, Query(ENDLESS, timeout_s=0.4, suspect=True)) for _ in range(2)]
    for number in itertools.count(1):
        store.commit(step(number))
        assert steps(store, suspect=True) == number
        if all(runaway.done() for runaway in runaways):
            break
    assert all(isinstance(runaway.exception(), TimedOut) for runaway in runaways)
    assert b"".join(stream.chunks).count(b"\n") == 10**5 + 1
    assert not has_ended(main)


def test_after_one_time_out_further_runaways_leave_the_main_worker_alone(store):
    with pytest.raises(TimedOut):
        store.query(Query(ENDLESS, timeout_s=0.05))
    store.commit(step(1))
    [main] = workers(store.path)
    with pytest.raises(TimedOut):
        store.query(Query(ENDLESS, timeout_s=0.05))
    assert not has_ended(main)


def test_only_the_request_that_passes_the_memory_cap_fails(tmp_path):
    with closing(FolderStore(tmp_path, Options(memory_mb=120))) as store:
        hog, innocent = in_background(store.query, Query(HOG)), in_background(value, store, SLOW)
        assert isinstance(hog.exception(), TooLarge)
        assert innocent.result() == 10**6
        with pytest.raises(TooLarge, match="120 MB"):
            store.update(Update(f"INSERT {{ <urn:a> <urn:b> ?v0 }} WHERE {{ {HOG} }}"))
        assert store.update(INCREMENT).number == 1


def test_only_the_query_that_crashes_the_engine_fails(store):
    # The limits on nesting refuse every text known to overflow the stack, so the signal is sent from here.
    crasher = start_working(store, store.query, Query(ENDLESS))
    innocent = in_background(value, store, SLOW)
    time.sleep(0.03)
    [main] = workers(store.path)
    main.send_signal(signal.SIGSEGV)
    assert innocent.result() == 10**6
    eventually(lambda: not is_idle(store.path))
    for worker in workers(store.path)[1:]:
        worker.send_signal(signal.SIGSEGV)
    with pytest.raises(BadInput, match="crashed"):
        crasher.result()


def test_an_answer_cut_short_by_a_kill_says_so(store):
    answer = store.query(Query(f"SELECT * {{ {cross_product(6)} }}"))
    workers(store.path)[0].kill()
    with pytest.raises(StoreUnavailable, match="restarted"):
        list(answer.chunks)


def test_killing_the_worker_during_writes_loses_and_repeats_nothing(store):
    heard = []
    store.watch(lambda change: heard.append(change.number))

    def kill():
        for _ in range(4):
            before = len(heard)
            eventually(lambda before=before: len(heard) > before + 2)
            workers(store.path)[0].kill()

    killer = in_background(kill)
    for number in itertools.count(1):
        store.commit(step(number), Until.SENT)
        assert store.update(INCREMENT).number == number
        if killer.done():
            break
    killer.result()
    assert counter(store) == steps(store) == number
    assert heard == list(range(1, number + 1))


def test_commits_that_died_with_the_worker_are_sent_again_unasked(store):
    [worker] = workers(store.path)
    worker.suspend()
    for number in range(5):
        store.commit(step(number), Until.SENT)
    worker.kill()
    eventually(lambda: any(b"urn:step:4" in log.read_bytes() for log in store.path.glob("graph/*.log")))
    assert steps(store) == 5


def test_commits_to_a_stalled_worker_do_not_pile_up_without_end(store):
    [worker] = workers(store.path)
    worker.suspend()
    sender = in_background(lambda: [store.commit(step(number), Until.SENT) for number in range(3000)])
    with pytest.raises(TimeoutError):
        sender.result(timeout=0.2)
    worker.resume()
    sender.result()
    assert steps(store) == 3000


@pytest.mark.parametrize("text", [ENDLESS, UNPARSEABLE], ids=["evaluating", "parsing"])
def test_workers_end_with_a_killed_parent_and_the_folder_opens_at_once(tmp_path, text):
    code = f"""
for number in range(300):
    store.commit(step(number), Until.SENT)
in_background(store.query, Query({text!r}, View.OWN))
print()"""
    with elsewhere(tmp_path, code) as parent:
        children = psutil.Process(parent.pid).children()
        before = cpu_s(children)
        eventually(lambda: cpu_s(children) > before + 0.1)
        parent.kill()
        with closing(FolderStore(tmp_path)) as store:
            assert steps(store) == 300 or text == UNPARSEABLE  # which leaves the worker no chance
    eventually(lambda: all(map(has_ended, children)), within_s=3)


def test_commits_already_sent_survive_the_parent(tmp_path):
    code = """
print()
for number in range(100):
    store.commit(step(number), Until.SENT)
os.kill(os.getpid(), 9)"""
    with elsewhere(tmp_path, code) as parent:
        parent.wait()
    with closing(FolderStore(tmp_path)) as store:
        assert steps(store) == 100


def test_ctrl_c_does_not_reach_the_worker(tmp_path):
    code = "import signal; signal.signal(signal.SIGINT, lambda *_: print(steps(store))); print()"
    with elsewhere(tmp_path, code) as parent:
        [worker] = workers(tmp_path)
        os.killpg(parent.pid, signal.SIGINT)
        assert parent.stdout.readline() == "0\n"
        assert not has_ended(worker)


def test_a_full_disk_refuses_writes_serves_reads_and_recovers(small_disk):  # noqa: F811
    with closing(FolderStore(small_disk / "data")) as store:
        store.update(INCREMENT)
        ballast = small_disk / "ballast"
        with pytest.raises(OSError, match="No space"):
            ballast.write_bytes(bytes(16 << 20))
        padding = f'<urn:a> <urn:b> "{"x" * 2_000_000}" .'
        store.commit(Commit(step(1).insert + padding), Until.SENT)
        for write in (
            lambda: store.commit(step(2)),
            lambda: store.commit(step(3), Until.SENT),
            lambda: store.update(INCREMENT),
        ):
            with pytest.raises(StoreUnavailable):
                write()
        assert counter(store) == counter(store, suspect=True) == 1
        ballast.unlink()
        store.update(INCREMENT)
        assert (counter(store), steps(store)) == (2, 1)
