"""Work that its caller can stop waiting for.

Python cannot stop a thread, so a time-out or a cancellation abandons it. The threads are daemons, unlike
an executor's, so that one that hangs cannot keep the process alive.
"""

import asyncio
import os
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, wait
from contextvars import ContextVar, copy_context
from functools import cache
from queue import Empty, SimpleQueue
from typing import Any

POLL_S = 0.2  # how soon a waiting run notices that it should stop
_IDLE_S = 30
_idle: list[SimpleQueue[Job[Any]]] = []


class Overdue(Exception):
    """A job was still going at its deadline."""


class Job[T]:
    """Runs `function` on another thread, in a copy of this one's context."""

    def __init__(self, function: Callable[[], T]) -> None:
        self._function = function
        self._context = copy_context()
        if loop := asyncio._get_running_loop():
            self._context.run(_blocked.set, (*_blocked.get(), loop))
        self._done = threading.Lock()
        self._done.acquire()
        self._result: T
        self._error: BaseException | None = None
        try:
            _idle.pop().put(self)
        except IndexError:
            threading.Thread(target=_work, args=(self,), name="kgagent-job", daemon=True).start()

    def result(self, check: Callable[[], None] = lambda: None, timeout_s: float = float("inf")) -> T:
        """Wait once for the result. `check` is called now and then, and raises to give up."""
        deadline = time.monotonic() + timeout_s
        poll_s = POLL_S * min(5, 1 + threading.active_count() // 200)  # or a crowd would do little but wake
        while not self._done.acquire(timeout=max(0, min(poll_s, deadline - time.monotonic()))):
            check()
            if time.monotonic() >= deadline:
                raise Overdue
        if self._error:
            raise self._error
        return self._result


def _work(job: Job[Any]) -> None:
    inbox: SimpleQueue[Job[Any]] = SimpleQueue()
    while True:
        try:
            job._result = job._context.run(job._function)
        except BaseException as error:
            job._error = error
        _idle.append(inbox)
        job._done.release()
        del job
        try:
            job = inbox.get(timeout=_IDLE_S)
        except Empty:
            try:
                return _idle.remove(inbox)
            except ValueError:  # somebody has just taken this thread
                job = inbox.get()


#: The loop of an `arun` or `astream` caller, whose async clients are bound to it.
_callers_loop: ContextVar[asyncio.AbstractEventLoop | None] = ContextVar("callers_loop", default=None)

#: The loops whose own threads are waiting for this job, so that they cannot run anything for it.
_blocked: ContextVar[tuple[object, ...]] = ContextVar("blocked_loops", default=())


async def off_loop[T](function: Callable[[], T], *, lend_loop: bool = True) -> T:
    """`asyncio.to_thread` without its small pool, since a run holds its thread for minutes."""
    loop = asyncio.get_running_loop()
    future: Future[T] = Future()

    def work() -> None:
        _callers_loop.set(loop if lend_loop else None)
        _blocked.set(tuple(other for other in _blocked.get() if other is not loop))
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    future.set_running_or_notify_cancel()
    Job(work)
    return await asyncio.wrap_future(future)


def await_[T](awaitable: Awaitable[T], abandoned: Callable[[], bool]) -> T:
    """Run on a long-lived loop, so that async capabilities can share a client across calls."""

    async def shielded() -> tuple[Any, BaseException | None]:
        try:
            return await awaitable, None
        except (SystemExit, KeyboardInterrupt) as error:  # these would end the loop itself
            return None, error

    loop = _callers_loop.get() or _shared_loop()
    if loop in _blocked.get():
        result, error = asyncio.run(shielded())
    else:
        future = asyncio.run_coroutine_threadsafe(shielded(), loop)
        while not wait([future], POLL_S / 4).done:
            if abandoned():
                future.cancel()
                raise Overdue
        result, error = future.result()
    if error:
        raise error
    return result  # type: ignore[no-any-return]


_loop_lock = threading.Lock()


def _shared_loop() -> asyncio.AbstractEventLoop:
    with _loop_lock:
        return _start_loop()


@cache
def _start_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="kgagent-async", daemon=True).start()
    return loop


os.register_at_fork(after_in_child=_idle.clear)
os.register_at_fork(after_in_child=_start_loop.cache_clear)
