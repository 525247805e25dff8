"""What has been spent, from the completions themselves, so that runs which were cut off count too."""

from datetime import date

from kgagent.history.rdf import in_history, select
from kgagent.store.base import Store
from kgagent.terms import IRI

_CALLS = "?step trails:run ?run ; trails:inputTokens ?in ; trails:outputTokens ?out ; prov:endedAtTime ?end"
_COST = "OPTIONAL { ?step trails:costUsd ?cost }"
_USD = "(SUM(COALESCE(?cost, 0)) AS ?usd)"


def spent_on_day(store: Store, day: date) -> tuple[float, int]:
    """What goals spent in a UTC day: dollars, and the tokens that had no price."""
    of_a_goal = "FILTER EXISTS { ?run trails:parentRun* ?root . ?root trails:queuedAt ?queued }"
    pattern = f"?run trails:day ?day . {_CALLS} {_COST} {of_a_goal} FILTER(STRSTARTS(STR(?end), STR(?day)))"
    tokens = "(SUM(IF(BOUND(?cost), 0, ?in + ?out)) AS ?tokens)"
    usd, count = select(store, f"SELECT {_USD} {tokens} {{ {in_history(pattern)} }}", day=day)[0]
    return usd, count


def spent_in_batch(store: Store, batch: str) -> tuple[float, int]:
    """Dollars and tokens, with those of retries and sub-agents."""
    pattern = in_history(f"?run trails:batch ?batch . {_CALLS} {_COST}")
    usd, count = select(
        store, f"SELECT {_USD} (SUM(?in + ?out) AS ?tokens) {{ {pattern} }}", batch=IRI(batch)
    )[0]
    return usd, count
