"""What runs are doing, as server-sent events."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack

from flask import Request, Response

from kgagent.agent.events import Event, Subscription
from kgagent.errors import BadInput
from kgagent.runtime.graph import KnowledgeGraph
from kgagent.server import incoming
from kgagent.server.access import Caller
from kgagent.server.outgoing import empty_response

KEEP_ALIVE_S = 15
_TICK_S = 0.5  # how soon a stream notices that its client, its token or the server has gone


def events(
    kg: KnowledgeGraph, welcome: Callable[[Request], bool], request: Request, caller: Caller
) -> Response:
    caller.must_see_history()
    runs = incoming.parameters(request.query_string).get("run", [])
    if len(runs) > 1:
        raise BadInput("A stream can follow only one run; give one ?run=, or none for all runs.")
    run = incoming.iri(runs[0]).value if runs else None
    with ExitStack() as cleanup:
        # Subscribing before reading leaves no gap, and ids tell which events came both ways.
        subscription = cleanup.enter_context(kg.events.subscribe(run))
        recorded = kg.events_so_far(run) if run else []
        own = [event for event in recorded if event.run == run]
        ended = bool(own) and own[-1].kind == "end"
        if ended and request.headers.get("Last-Event-ID") == own[-1].id:
            return empty_response()  # the one status at which an EventSource stops reconnecting

        def stream() -> Iterator[bytes]:
            yield b": connected\n\n"
            yield from map(_frame, recorded)
            if not ended:
                yield from _live(
                    subscription, run, {event.id for event in recorded}, lambda: welcome(request)
                )

        response = Response(stream(), mimetype="text/event-stream", headers={"X-Accel-Buffering": "no"})
        response.call_on_close(cleanup.pop_all().close)
        return response


def _live(
    subscription: Subscription, run: str | None, sent: set[str], welcome: Callable[[], bool]
) -> Iterator[bytes]:
    last_written = time.monotonic()
    while True:
        event = subscription.get(_TICK_S)
        if not welcome():
            return
        if event is None and time.monotonic() - last_written < KEEP_ALIVE_S:
            yield b""  # lets the server end the stream of a client that has left
        elif event is None or event.id not in sent:
            yield _frame(event) if event else b": keep-alive\n\n"
            last_written = time.monotonic()
            if event and event.run == run and event.kind == "end":
                return


def _frame(event: Event) -> bytes:
    return f"id: {event.id}\nevent: {event.kind}\ndata: {json.dumps(event.as_dict())}\n\n".encode()
