"""An index of runs by time, since a store can only find the newest by sorting them all.

A run is listed in the second in which it began, which is within ten minutes, within a day, within all time.
Each run states the whole chain, so no writer has to know what others have stored or pruned.
"""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from itertools import batched, islice

from kgagent.history.rdf import describe, in_history, select
from kgagent.store.base import Commit, Store
from kgagent.terms import IRI

_PREFIX = "urn:kgagent:period:"
_ALL = IRI(_PREFIX + "all")
_LEVELS = 3
_MOST_AT_ONCE = 500


def describe_listing(run: str, time: datetime) -> str:
    day, minutes, second = _chain(time)
    return (
        describe(run, listedIn=second)
        + describe(second, within=minutes)
        + describe(minutes, within=day)
        + describe(day, within=_ALL)
    )


def _chain(time: datetime) -> tuple[IRI, IRI, IRI]:
    """The names sort as their times do, and each before those within it."""
    text = time.astimezone(UTC).isoformat()
    return IRI(_PREFIX + text[:10]), IRI(f"{_PREFIX}{text[:15]}0"), IRI(_PREFIX + text[:19])


def newest_seconds(store: Store, until: datetime | None) -> Iterator[str]:
    """Those in which runs are listed, newest first. It reads little more than is taken."""
    last = until and _chain(until)[-1]

    def below(periods: Iterable[str]) -> Iterator[str]:
        for values in growing_values(periods):
            pattern = f"{values} LATERAL {{ {in_history('?part trails:within ?period')} }}"
            parts = (part for (part,) in select(store, f"SELECT ?part {{ {pattern} }}"))
            yield from sorted((part for part in parts if not last or part <= last), reverse=True)

    return below(below(below([_ALL])))


def growing_values(periods: Iterable[str]) -> Iterator[str]:
    """VALUES clauses for ?period, the first with one of them and each next one with more."""
    rest, size = iter(periods), 1
    while some := " ".join(f"<{period}>" for period in islice(rest, size)):
        yield f"VALUES ?period {{ {some} }}"
        size = min(size * 3, _MOST_AT_ONCE)


def remove_empty(store: Store) -> Iterator[Commit]:
    """Make each commit before taking the next."""
    pattern = in_history(
        "?period trails:within ?above FILTER NOT EXISTS { ?run trails:listedIn ?period } "
        "FILTER NOT EXISTS { ?part trails:within ?period }"
    )
    for _ in range(_LEVELS):
        empty = (period for (period,) in select(store, f"SELECT ?period {{ {pattern} }}"))
        for some in batched(empty, _MOST_AT_ONCE):
            yield Commit(sweep=some)
