"""What a provider supplies. Retries, limits, names, prices and errors are shared by all of them."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Protocol

from kgagent.llm.endpoint import Address, Endpoint
from kgagent.messages import Reply, Request

Json = dict[str, Any]


class Response(Protocol):
    @property
    def status_code(self) -> int: ...

    @property
    def headers(self) -> Mapping[str, str]: ...

    def iter_bytes(self) -> Iterator[bytes]: ...


@dataclass(frozen=True)
class Provider:
    address: Address
    #: Its entries for a client's description: whatever `body` must know about the model or the server.
    describe: Callable[[str, Endpoint], Json]
    #: The body for a description and a request that `conversation.prepare` has tidied. It must be pure.
    body: Callable[[Mapping[str, Any], Request], Json]
    #: Posts a body with a time-out in seconds.
    post: Callable[[Endpoint, Json, float], AbstractContextManager[Response]]
    #: The new text in one event of a stream.
    text_in: Callable[[Json], str]
    #: The reply in a stream's events (a whole response is one event), given the body that asked for it.
    read: Callable[[list[Json], Json], Reply]
    streaming: Json = field(default_factory=lambda: {"stream": True})
    concurrency: int = 16
    free: bool = False
    if_down: str = "check that the server is running and that the model URL is right"
    if_unknown: str = "check the model's name and the model URL"


def count(usage: Mapping[str, Any] | None, key: str) -> int:
    """A token count, which servers may leave out or set to null."""
    return max(int((usage or {}).get(key) or 0), 0)
