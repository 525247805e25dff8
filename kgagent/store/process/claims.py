"""How a guest's change is applied once even if the holder dies before it can reply.

Before applying it, the holder leaves an empty file named by the guest's ticket and the number that the change
will get. The store's own receipt then shows whether that number was reached, and a claim to a number that was
not is removed before another change can take it. A power cut ends the guests too, so nothing here is synced.
"""

import time
from pathlib import Path

from kgagent.store.process import layout

_FORGET_AFTER_S = 24 * 3600  # the claims of guests that died


def stake(folder: Path, ticket: str, number: int) -> None:
    with layout.usable(folder):
        (folder / layout.CLAIMS / f"{ticket}.{number}").touch()


def find(folder: Path, ticket: str) -> int | None:
    """The number of the change that was made with this ticket."""
    return next((int(claim.suffix[1:]) for claim in _claims(folder, ticket)), None)


def release(folder: Path, ticket: str) -> None:
    for claim in _claims(folder, ticket):
        claim.unlink(missing_ok=True)


def drop_unmet(folder: Path, last_number: int) -> None:
    for claim in _claims(folder, "*"):
        try:
            if int(claim.suffix[1:]) > last_number or claim.stat().st_mtime < time.time() - _FORGET_AFTER_S:
                claim.unlink()
        except FileNotFoundError:  # its guest has just released it
            continue


def _claims(folder: Path, ticket: str) -> list[Path]:
    return list((folder / layout.CLAIMS).glob(f"{ticket}.[0-9]*"))
