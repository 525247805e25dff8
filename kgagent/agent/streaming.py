"""A run as an iterator of its events."""

import sys
from collections.abc import AsyncIterator, Callable, Iterator

from kgagent.agent.events import Event, Subscription
from kgagent.agent.launch import Launch
from kgagent.capability.threads import Job, off_loop


def stream(ready: Launch) -> Iterator[Event]:
    with ready.workspace.events.subscribe(ready.record.iri) as subscription:
        job = _start(ready, subscription)
        try:
            while event := subscription.get():
                yield event
        finally:
            ready.cancel()  # does nothing if the run is over
            if not sys.is_finalizing():  # when its thread no longer runs
                job.result()


async def astream(prepare: Callable[[], Launch]) -> AsyncIterator[Event]:
    ready = await off_loop(prepare)
    with ready.workspace.events.subscribe(ready.record.iri) as subscription:
        try:
            job = await off_loop(lambda: _start(ready, subscription))
            while event := subscription.get(0) or await off_loop(subscription.get):
                yield event
        finally:
            ready.cancel()
        await off_loop(job.result)


def _start(ready: Launch, subscription: Subscription) -> Job[None]:
    def work() -> None:
        try:
            ready.go()
        finally:
            subscription.end()

    return Job(work)
