"""The server's figures, in Prometheus's text format."""

import threading
import time
from collections import Counter
from collections.abc import Mapping

from flask import Request, Response

from kgagent.history import totals
from kgagent.history.rdf import now
from kgagent.history.spending import spent_on_day
from kgagent.runtime.settings import Settings
from kgagent.server.access import Caller
from kgagent.store.base import Store
from kgagent.store.folder import FolderStore

CHEAP_S = 0.25  # figures that took no longer than this are read at every scrape
REST = 100  # others are kept for this many times as long as they took


class Metrics:
    def __init__(self, store: Store, settings: Settings) -> None:
        self._store, self._settings = store, settings
        self._responses: Counter[int] = Counter()
        self._counting, self._reading = threading.Lock(), threading.Lock()
        self._figures, self._read_at, self._good_until = "", 0.0, 0.0

    def count(self, status: int) -> None:
        with self._counting:
            self._responses[status] += 1

    def respond(self, request: Request, caller: Caller) -> Response:
        caller.must_see_history()
        return Response(
            self._of_server() + self._kept(), content_type="text/plain; version=0.0.4; charset=utf-8"
        )

    def _of_server(self) -> str:
        with self._counting:
            responses = {f'{{status="{status}"}}': count for status, count in sorted(self._responses.items())}
        restarts, timeouts = self._store.incidents() if isinstance(self._store, FolderStore) else (0, 0)
        return (
            _family("http_requests_total", "Requests answered.", responses)
            + _family("store_restarts_total", "Restarts of the store's main worker.", restarts)
            + _family("store_timeouts_total", "Queries and updates stopped at the time limit.", timeouts)
            + _family("daily_cap_usd", "The setting daily_cost_usd.", self._settings.daily_cost_usd)
            + _family("daily_cap_tokens", "The setting daily_tokens.", self._settings.daily_tokens)
        )

    def _kept(self) -> str:
        """However large the history is, and however many scrape it, it is read for 1% of the time."""
        with self._reading:
            if (began := time.monotonic()) >= self._good_until:
                self._figures, self._read_at = _of_history(self._store), time.monotonic()
                took = self._read_at - began
                self._good_until = began + took * REST if took > CHEAP_S else 0
            age = round(time.monotonic() - self._read_at, 3)
            return self._figures + _family("history_age_seconds", "The age of the history's figures.", age)


def _of_history(store: Store) -> str:
    runs = {f'{{status="{status}"}}': count for status, count in totals.runs_by_status(store).items()}
    tokens = {
        '{kind="input"}': totals.total(store, "totalInputTokens"),
        '{kind="output"}': totals.total(store, "totalOutputTokens"),
    }
    usd, unpriced = spent_on_day(store, now().date())
    return (
        _family("runs", "Runs in the history.", runs)
        + _family("tokens", "Tokens of the runs that have ended or wait.", tokens)
        + _family("cost_usd", "The known cost of those runs.", totals.total(store, "totalCostUsd"))
        + _family("daily_spent_usd", "What goals have spent since 00:00 UTC.", usd)
        + _family("daily_spent_tokens", "Their tokens that had no price.", unpriced)
    )


def _family(name: str, help: str, samples: Mapping[str, float] | float) -> str:
    name, kind = f"kgagent_{name}", "counter" if name.endswith("_total") else "gauge"
    by_labels = samples if isinstance(samples, Mapping) else {"": samples}
    lines = [f"{name}{labels} {value:.15g}\n" for labels, value in by_labels.items()]
    return f"# HELP {name} {help}\n# TYPE {name} {kind}\n{''.join(lines)}"
