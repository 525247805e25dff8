"""Figures for the whole history, read from runs alone and never from their steps."""

from kgagent.history.rdf import in_history, term
from kgagent.history.records import Status
from kgagent.store.base import Query, Store, View
from kgagent.store.results import solutions

_PATIENCE_S = 600  # the usual time limit would kill the store's worker over a very large history


def runs_by_status(store: Store) -> dict[Status, float]:
    return {status: _figure(store, "COUNT(*)", f"?run trails:status <{term(status)}>") for status in Status}


def total(store: Store, name: str) -> float:
    """The sum of a run's property, such as totalCostUsd."""
    return _figure(store, "SUM(?n)", f"?run trails:{name} ?n")


def _figure(store: Store, aggregate: str, pattern: str) -> float:
    text = f"SELECT ({aggregate} AS ?figure) {{ {in_history(pattern)} }}"
    _, [row] = solutions(store.query(Query(text, View.OWN, timeout_s=_PATIENCE_S)))
    return 0 if row[0] is None else float(row[0].value)
