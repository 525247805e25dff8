"""What has been spent, from the completions themselves, so that runs which were cut off count too."""

import json
from datetime import date

from kgagent.history.rdf import compact_json, describe, digest, in_history, select, term, unset
from kgagent.store.base import Commit, Store
from kgagent.terms import IRI

_CALLS = "?step trails:run ?run ; trails:inputTokens ?in ; trails:outputTokens ?out ; prov:endedAtTime ?end"
_COST = "OPTIONAL { ?step trails:costUsd ?cost }"
_USD = "(SUM(COALESCE(?cost, 0)) AS ?usd)"


def spent_on_day(store: Store, day: date) -> tuple[float, int]:
    """What goals and the console spent in a UTC day: dollars, and the tokens that had no price."""
    started = "trails:queuedAt|trails:continuedBy"
    # One path, since the engine would read every run for the second pattern of two.
    runs = f"?run trails:day ?day FILTER EXISTS {{ ?run {started}|trails:parentRun+/({started}) ?any }}"
    pattern = f"{{ {runs} }} LATERAL {{ {_CALLS} {_COST} }} FILTER(STRSTARTS(STR(?end), STR(?day)))"
    tokens = "(SUM(IF(BOUND(?cost), 0, ?in + ?out)) AS ?tokens)"
    usd, count = select(store, f"SELECT {_USD} {tokens} {{ {in_history(pattern)} }}", day=day)[0]
    return usd or 0, count or 0  # Virtuoso leaves the sum of nothing unbound


def spent_in_batch(store: Store, batch: str) -> tuple[float, int]:
    """Dollars and tokens, with those of retries and sub-agents."""
    pattern = in_history(f"?run trails:batch ?batch . {_CALLS} {_COST}")
    usd, count = select(
        store, f"SELECT {_USD} (SUM(?in + ?out) AS ?tokens) {{ {pattern} }}", batch=IRI(batch)
    )[0]
    return usd or 0, count or 0


def tally(cap: str, worker: str, usd: float, tokens: int) -> Commit:
    """What one worker has spent under a cap that it shares with others."""
    iri = f"urn:kgagent:tally:{digest(cap, worker)}"
    facts = describe(iri, a=term("Tally"), cap=cap, details=compact_json([worker, usd, tokens]))
    return Commit(facts, unset(iri, "details"))


def tallies(store: Store, cap: str, but: str) -> tuple[float, int]:
    """What the other workers have spent under it."""
    pattern = in_history("?tally trails:cap ?cap ; trails:details ?details")
    rows = (json.loads(details) for (details,) in select(store, f"SELECT ?details {{ {pattern} }}", cap=cap))
    others = [row for row in rows if row[0] != but]
    return sum(row[1] for row in others), sum(row[2] for row in others)
