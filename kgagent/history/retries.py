"""Requests to run a goal again. A goal's `trails:goal` link moves to its newest run."""

from kgagent.history import runs
from kgagent.history.goals import Subjects, each, natural
from kgagent.history.rdf import describe, in_data, in_history, now, select, unset
from kgagent.history.records import RunRecord
from kgagent.store.base import Commit, Store
from kgagent.terms import IRI


def new_requests(store: Store, subjects: Subjects) -> list[tuple[RunRecord, list[str]]]:
    """Each current run with `trails:retry` values, on it or on its goal, that have not been heard yet."""
    asked: dict[str, set[str]] = {}
    for link in ("?run trails:goal ?s", "?s trails:goal ?goal BIND(?s AS ?run)"):
        pattern = f"{in_data('?s trails:retry ?value')} {in_history(link)}"
        for subject, run, value in each(store, "?s ?run ?value", pattern, subjects):
            if str(value).lower() != "false":
                asked.setdefault(run, set()).add(f"{subject} {value}")
    heard = in_history("?run trails:retryOf* ?earlier . ?earlier trails:retryRequest ?request")
    found = []
    for run, requests in asked.items():
        old = select(store, f"SELECT ?request {{ {heard} }}", run=IRI(run))
        if new := sorted(requests - {request for (request,) in old}):
            found.append((runs.read_run(store, run), new))
    return sorted(found, key=lambda pair: natural(pair[0].goal or ""))


def successor(old: RunRecord, principal: str) -> RunRecord:
    return RunRecord(
        runs.run_iri("retry", old.iri), goal=old.goal, retry_of=old.iri, principal=principal, queued=now()
    )


def answer(old: RunRecord, requests: list[str], new: RunRecord | None) -> Commit:
    """Note the requests as heard, so that none acts twice, and hand the goal to its new run if it has one."""
    heard = describe(old.iri, retryRequest=requests)
    return Commit(heard + runs.describe_new(new), unset(old.iri, "goal")) if new else Commit(heard)
