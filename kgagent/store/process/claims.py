"""How a guest's change is applied once even if the holder dies before it can reply.

Before applying it, the holder leaves an empty file named by the guest's ticket and the number that the change
will get. The store's own receipt then shows whether that number was reached, and a claim to a number that was
not is removed before another change can take it. A power cut ends the guests too, so nothing here is synced.
"""

import math
import time
from contextlib import suppress
from pathlib import Path

from kgagent.store.process import layout

_FORGET_AFTER_S = 24 * 3600  # the claims of guests that died


class Claims:
    """`last` is always the number of the store's newest change."""

    def __init__(self, folder: Path) -> None:
        self._directory = folder / layout.CLAIMS
        self._highest = math.inf  # that any claim may name

    def find(self, ticket: str, last: int) -> int | None:
        """The number of the change that was made with this ticket."""
        return next((number for number, _ in self._of(ticket) if number <= last), None)

    def stake(self, ticket: str | None, last: int) -> None:
        """Call before every change, the holder's own included."""
        if self._highest > last:
            for number, claim in self._of("*"):
                with suppress(FileNotFoundError):  # its guest has just released it
                    if number > last or claim.stat().st_mtime < time.time() - _FORGET_AFTER_S:
                        claim.unlink()
        self._highest = last + bool(ticket)
        if ticket:
            with layout.usable(self._directory):
                (self._directory / f"{ticket}.{last + 1}").touch()

    def release(self, ticket: str) -> None:
        for _, claim in self._of(ticket):
            claim.unlink(missing_ok=True)

    def _of(self, ticket: str) -> list[tuple[int, Path]]:
        return [(int(claim.suffix[1:]), claim) for claim in self._directory.glob(f"{ticket}.[0-9]*")]
