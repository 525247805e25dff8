"""Work that no query is to blame for does not count against its time limit."""

import socket
import threading
from contextlib import closing, contextmanager

import pytest

from kgagent.store.base import Query, Update, View
from kgagent.store.local import LocalStore
from kgagent.store.process.wire import Connection, Late, frame


def test_a_pause_outlasts_the_limit_and_the_limit_holds_afterwards():
    near, far = map(Connection, socket.socketpair())
    with closing(near), closing(far):
        far.send("pause", None)
        threading.Timer(0.1, far.send_frames, [frame("resume", None) + frame("ok", 1)]).start()
        assert near.reply(0.01) == 1
        with far.untimed():
            pass
        with pytest.raises(Late):
            near.reply(0.01)


def test_only_bringing_the_usual_merge_up_to_date_is_untimed():
    store, pauses = LocalStore(), []

    def pauses_in(query):
        pauses.clear()
        store.evaluate(query, None, contextmanager(lambda: (yield pauses.append(1))))
        return len(pauses)

    assert [pauses_in(Query("ASK {}")) for _ in range(2)] == [1, 0]
    store.update(Update("INSERT DATA { <x:s> <x:p> 1 }"))
    assert pauses_in(Query("ASK FROM <x:a> FROM <x:b> {}")) == pauses_in(Query("ASK {}", View.MERGED)) == 0
    assert pauses_in(Query("ASK {}")) == 1
