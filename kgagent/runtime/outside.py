"""What other clients write straight into the store: goals, approvals, cancellations, retries and limits.

When a look finds something new, an update that matches nothing names the predicates concerned. It is a
numbered change like any other, so the usual watchers act on it, under a principal that says "unknown".
"""

import logging
import threading
import time
from collections.abc import Iterable
from typing import Any

from kgagent.errors import KGAgentError
from kgagent.history import goals, proposals, retries
from kgagent.history.rdf import term
from kgagent.store.base import Store, Update
from kgagent.vocabulary import UNKNOWN_PRINCIPAL

POLL_S = 0.5
_IDLE_SHARE = 20  # a slow look is followed by a pause this many times as long, up to the longest
_LONGEST_PAUSE_S = 5
_SETTLING_S = 0.05
_NOTHING = "<urn:kgagent:refresh>"

log = logging.getLogger("kgagent")


def refresh(store: Store) -> None:
    """Have everything that is kept about the user's graphs read afresh."""
    _announce(store, ["?p"])


def catch_up(store: Store, *, blank_goals: bool) -> None:
    """Act on what was written while no kgagent was looking."""
    names = _requests(store, blank_goals)
    if any(predicate == term("cancel") and value for _, predicate, value in goals.steering(store)):
        names.append(term("cancel"))
    _announce(store, (f"<{name}>" for name in names))


class Poll:
    def __init__(self, store: Store, *, blank_goals: bool) -> None:
        self._store, self._blank_goals = store, blank_goals
        self._steering: set[tuple[Any, ...]] = set()  # that has been announced
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._work, name="kgagent-poll", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        self._thread.join()

    def _work(self) -> None:
        pause_s = POLL_S
        while not self._closed.wait(pause_s):
            began = time.monotonic()
            try:
                self._look()
                pause_s = min(_LONGEST_PAUSE_S, max(POLL_S, _IDLE_SHARE * (time.monotonic() - began)))
            except KGAgentError as error:
                log.warning("Could not look for goals that other clients have written: %s", error)
                pause_s = _LONGEST_PAUSE_S

    def _look(self) -> None:
        names = _requests(self._store, self._blank_goals)
        if names and not self._closed.wait(_SETTLING_S):  # they may be of a write that is passing through us
            names = _requests(self._store, self._blank_goals)
        steering = goals.steering(self._store)
        names += {predicate for _, predicate, _ in steering - self._steering}
        _announce(self._store, (f"<{name}>" for name in names))
        self._steering = steering


def _requests(store: Store, blank_goals: bool) -> list[str]:
    """The predicates of those that stop showing once they have been acted on."""
    found = {
        "goalText": next(goals.without_run(store, None, blank=blank_goals), None),
        "approved": goals.answered_calls(store, None) or proposals.answers(store, None),
        "retry": retries.new_requests(store, None),
    }
    return [term(name) for name, any_found in found.items() if any_found]


def _announce(store: Store, predicates: Iterable[str]) -> None:
    if pattern := " . ".join(f"{_NOTHING} {predicate} ?o" for predicate in predicates):
        store.update(Update(f"DELETE WHERE {{ {pattern} }}", principal=UNKNOWN_PRINCIPAL))
