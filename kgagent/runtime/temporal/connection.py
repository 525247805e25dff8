"""Reaching Temporal, from an event loop of its own, which no capability can block."""

import asyncio
import os
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from functools import cache
from typing import Any

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.service import RPCError

from kgagent.errors import BadInput, StoreUnavailable

_FORM = "--temporal HOST:PORT[/NAMESPACE]"


def start[T](coroutine: Coroutine[Any, Any, T]) -> Future[T]:
    return asyncio.run_coroutine_threadsafe(coroutine, _loop(os.getpid()))


async def connect(place: str | None) -> Client:
    assert place
    if "://" in place:
        raise BadInput(f"Temporal's address is not a URL; give {_FORM}.")
    address, _, namespace = place.partition("/")
    try:
        client = await Client.connect(address, namespace=namespace or "default")
        await client.workflow_service.describe_namespace(DescribeNamespaceRequest(namespace=client.namespace))
    except RPCError as error:
        cause = error.message.rstrip(".")
        raise StoreUnavailable(f"Cannot use Temporal at {address} ({cause}); check {_FORM}.") from error
    except (RuntimeError, ValueError) as error:
        raise StoreUnavailable(f"Cannot reach Temporal at {address}; start it, or give {_FORM}.") from error
    return client


@cache  # for each process, as a fork does not keep the thread
def _loop(pid: int) -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="kgagent-temporal", daemon=True).start()
    return loop
