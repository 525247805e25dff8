"""The engine's exceptions as ours."""

from collections.abc import Iterator
from contextlib import contextmanager

from kgagent.errors import BadInput, KGAgentError, StoreUnavailable, TooLarge
from kgagent.store import limits

_DISK_FULL = ("No space left", "Disk quota exceeded", "File too large")


def translate(error: Exception, *, uses_service: bool = False) -> Exception:
    if isinstance(error, KGAgentError):
        return error
    message = " ".join(str(error).split())[:300].rstrip(".")
    if isinstance(error, MemoryError):
        if "buffer" in message:
            return TooLarge(f"A term is over {limits.TERM_BYTES >> 20} MB; shorten it.")
        return TooLarge("The request ran out of memory; make it smaller.")
    if any(sign in message for sign in _DISK_FULL):
        return StoreUnavailable("The disk is full; free some space and try again.")
    if uses_service and isinstance(error, OSError | RuntimeError | SyntaxError):
        return BadInput(f"A SERVICE call failed: {message}.")
    if isinstance(error, OSError) or message.startswith(("Corruption", "Transaction are only")):
        return StoreUnavailable(f"The store's files cannot be used: {message}.")
    if isinstance(error, UnicodeError):
        return BadInput("The text holds a lone surrogate, which is not Unicode; remove it.")
    if isinstance(error, RuntimeError | SyntaxError | ValueError):
        return BadInput(f"{message}.")
    return error


@contextmanager
def translated(*, uses_service: bool = False) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # Kept in a variable, it would make a cycle, and another thread cannot free the engine's results.
        if translate(error, uses_service=uses_service) is error:
            raise
        raise translate(error, uses_service=uses_service) from error
