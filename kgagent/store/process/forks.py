"""What a fork must let go of: its copy of a lock or a socket would keep that open after the owner died."""

import os
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

_owned: WeakKeyDictionary[Any, Callable[[Any], object]] = WeakKeyDictionary()


def unshared[T](resource: T, let_go: Callable[[T], object] | None = None) -> T:
    """Have every fork call `let_go` on its copy of `resource`, or else close it."""
    _owned[resource] = let_go or (lambda copy: copy.close())
    return resource


def _after_fork() -> None:
    for resource, let_go in list(_owned.items()):
        let_go(resource)


os.register_at_fork(after_in_child=_after_fork)
