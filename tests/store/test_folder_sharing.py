"""Several openers of one folder."""

import itertools
import socket
import stat
from contextlib import closing

import pytest

from kgagent.errors import Refused, TimedOut
from kgagent.store.base import Load, Options, Query, Until, Update
from kgagent.store.folder import FolderStore
from tests.support.folders import (
    ENDLESS,
    INCREMENT,
    counter,
    cross_product,
    elsewhere,
    eventually,
    in_background,
    step,
    steps,
    value,
)


def test_a_guest_has_the_whole_store_under_its_own_time_limit(tmp_path):
    with (
        closing(FolderStore(tmp_path)) as holder,
        closing(FolderStore(tmp_path, Options(timeout_s=1))) as guest,
    ):
        assert (holder.is_holder, guest.is_holder) == (True, False)
        assert stat.S_IMODE((tmp_path / "run/holder").stat().st_mode) == 0o600
        holder_heard, guest_heard, progress = [], [], []
        holder.watch(holder_heard.append)
        guest.watch(guest_heard.append)
        data = step(1).insert.encode()
        change = guest.load(Load(data, "application/n-triples"), lambda *report: progress.append(report))
        assert holder_heard == [change]
        assert progress[-1] == (len(data), len(data))
        holder.update(INCREMENT)
        eventually(lambda: guest_heard == holder_heard)
        answer = guest.query(Query(f"SELECT * {{ {cross_product(5)} }}", timeout_s=30))
        assert b"".join(answer.chunks).count(b"\n") == 10**5 + 1
        with pytest.raises(TimedOut, match="1 s"):
            guest.query(Query(ENDLESS))


def test_each_opener_keeps_its_own_options(tmp_path):
    lax = Options(union=True, allowed_hosts=("127.0.0.1",))
    with (
        socket.create_server(("127.0.0.1", 0)) as mock,
        closing(FolderStore(tmp_path, lax)) as holder,
        closing(FolderStore(tmp_path, Options(timeout_s=2))) as guest,
    ):
        holder.update(Update("INSERT DATA { GRAPH <urn:g> { <urn:a> <urn:b> 1 } }"))
        count = "SELECT (COUNT(*) AS ?n) { <urn:a> ?p ?o }"
        for suspect in (False, True):
            assert [value(store, count, suspect=suspect) for store in (holder, guest, holder)] == [1, 0, 1]
        with pytest.raises(Refused):
            guest.update(Update(f"LOAD <http://127.0.0.1:{mock.getsockname()[1]}/a.ttl>"))


def test_a_load_that_its_guest_gives_up_adds_nothing(tmp_path):
    def give_up(done, total):
        raise Refused("Enough.")

    data = "".join(step(number).insert for number in range(200_000)).encode()
    with closing(FolderStore(tmp_path)) as holder, closing(FolderStore(tmp_path)) as guest:
        with pytest.raises(Refused, match="Enough"):
            guest.load(Load(data, "application/n-triples"), give_up)
        assert holder.update(INCREMENT).number == 1


def test_of_many_that_open_a_new_folder_at_once_one_holds_it_and_each_succeeds_in_turn(tmp_path):
    stores = [opening.result() for opening in [in_background(FolderStore, tmp_path) for _ in range(3)]]
    while stores:
        for store in stores:
            store.update(INCREMENT)
        [holder] = [store for store in stores if store.is_holder]
        total = counter(holder)
        holder.close()
        stores.remove(holder)
    assert total == 3 + 2 + 1


def test_guests_write_through_the_holders_death_exactly_once(tmp_path):
    def write(store, name):
        for number in itertools.count(1):
            store.commit(step(f"{name}{number}"), Until.SENT)
            store.update(INCREMENT)
            if first.is_holder or second.is_holder:
                break
        return number

    with (
        elsewhere(tmp_path, "print()") as holder,
        closing(FolderStore(tmp_path)) as first,
        closing(FolderStore(tmp_path)) as second,
    ):
        heard = []
        first.watch(lambda change: heard.append(change.number))
        writers = [in_background(write, first, "a"), in_background(write, second, "b")]
        eventually(lambda: len(heard) > 5)
        holder.kill()
        total = sum(writer.result() for writer in writers)
        assert counter(first) == steps(second) == total
        eventually(lambda: heard[-1] == total)
        assert heard == sorted(set(heard))


def test_a_change_whose_holder_died_before_replying_is_not_applied_again(tmp_path):
    code = "store.watch(lambda change: os.kill(os.getpid(), 9)); print()"
    with elsewhere(tmp_path, code), closing(FolderStore(tmp_path)) as guest:
        heard = []
        guest.watch(lambda change: heard.append((change.number, change.principal)))
        assert guest.update(Update(INCREMENT.text, principal="urn:ann")).number == 1
        assert guest.is_holder
        assert counter(guest) == 1
        assert heard == [(1, "urn:ann")]
        assert list(tmp_path.glob("claims/*")) == []


def test_a_fork_is_a_guest_and_keeps_nothing_alive(tmp_path):
    code = """
if os.fork() == 0:
    store.update(INCREMENT)
    print()
    while not store.is_holder:
        time.sleep(0.01)
    print(counter(store))
    os._exit(0)"""
    with elsewhere(tmp_path, code) as parent:
        parent.kill()
        assert parent.stdout.readline() == "1\n"
