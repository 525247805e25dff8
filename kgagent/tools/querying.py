"""A model's own query: capped, and with results that can go into the next one as they are."""

import time
from contextlib import suppress
from dataclasses import replace
from typing import Any

import pyoxigraph as ox

from kgagent.errors import BadInput, CapabilityError, Refused, TimedOut, TooLarge
from kgagent.history.rdf import compact_json
from kgagent.store import limits
from kgagent.store.sparql.syntax import UPDATE_FORMS
from kgagent.store.sparql.tokens import Tokens, tokenize
from kgagent.terms import IRI, from_term
from kgagent.tools import hints
from kgagent.tools.facts import existing
from kgagent.tools.prefixes import Prefixes
from kgagent.tools.source import Source, Table, shortened

MAX_ROWS = 50
MAX_CHARACTERS = 16_000
MAX_QUERY_CHARACTERS = 100_000
HINTS_S = 3

_AGGREGATES = ("COUNT", "SUM", "AVG", "MIN", "MAX", "SAMPLE", "GROUP_CONCAT")


def run_query(source: Source, text: str, *, explain: bool = True) -> dict[str, Any]:
    limits.check_length(text, MAX_QUERY_CHARACTERS)
    tokens = tokenize(text, source.names.table)
    if (form := tokens.kind(tokens.after_prologue())) in UPDATE_FORMS:
        raise Refused(f"This tool only reads, so {form} is refused; use SELECT, ASK, CONSTRUCT or DESCRIBE.")
    if tokens.undeclared:
        name = tokens.undeclared[0]
        raise BadInput(f"The prefix {name}: is not declared; add PREFIX {name}: <...> or write IRIs in full.")
    if slip := _slip(tokens):
        raise BadInput(f"Syntax error: {slip}.")
    found = source.run(text, max_rows=MAX_ROWS + 1, suspect=True)
    names = _unshadowed(source.names, tokens).recording()
    result: dict[str, Any] = {}
    if explain:
        # The answer stands even if the extra look at the graph fails.
        with suppress(TimedOut, TooLarge, CapabilityError, SyntaxError):
            brief = replace(source, names=names, deadline=time.monotonic() + HINTS_S)
            terms = hints.terms_of(tokens, source.names)
            named = {term.iri for term in terms if term.role != "property"}
            source.touch(IRI(iri) for iri in sorted(existing(brief, named)))
            if _is_empty(found) and (said := hints.explain_empty(brief, terms, tokens)):
                result["hints"] = said
    result = (_rows(source, found, names) if isinstance(found, Table) else {"answer": found}) | result
    return result | {"prefixes": names.used} if names.used else result


def _slip(tokens: Tokens) -> str | None:
    """Habits from SQL and Markdown, for which the engine gives only a position."""
    if tokens.kind(0) == "`":
        return "give the query alone, with no ``` around it"
    for start in tokens.find("SELECT"):
        for at in range(start + 1, len(tokens.kinds)):
            kind = tokens.kinds[at]
            if tokens.frames[at] is not tokens.frames[start]:
                continue
            if kind == "{":
                break
            if kind == ",":
                return "separate the variables after SELECT with spaces, not commas"
            if kind in _AGGREGATES:
                return f"an aggregate needs brackets and a name, as in ({kind}(?x) AS ?value)"
    return None


def _rows(source: Source, table: Table, names: Prefixes) -> dict[str, Any]:
    length = max(200, MAX_CHARACTERS // 4 // max(len(table.rows) * len(table.columns), 1))

    def cell(term: Any) -> Any:
        value = from_term(term)
        if isinstance(value, IRI):
            return names.compact(value)
        return shortened(value, length) if isinstance(value, str) else value

    rows: list[dict[str, Any]] = []
    room = MAX_CHARACTERS
    for terms in table.rows[:MAX_ROWS]:
        row = dict(zip(table.columns, map(cell, terms), strict=True))
        room -= len(compact_json(row))
        if room < 0 and rows:
            break
        rows.append(row)
        source.touch(IRI(term.value) for term in terms if isinstance(term, ox.NamedNode))
    return {"rows": rows, "truncated": True} if len(table.rows) > len(rows) else {"rows": rows}


def _unshadowed(names: Prefixes, tokens: Tokens) -> Prefixes:
    """A model repeats its PREFIX lines, so results avoid a name that it has given another meaning."""
    own = {tokens.spelling(at + 1)[:-1]: tokens.spelling(at + 2)[1:-1] for at in tokens.find("PREFIX")}
    kept = {name: iri for name, iri in names.table.items() if own.get(name, iri) == iri}
    return names if len(kept) == len(names.table) else Prefixes(kept)


def _is_empty(found: Table | bool) -> bool:
    """No rows, no, or a count of nothing."""
    if isinstance(found, bool):
        return not found
    return len(found.rows) <= 1 and all(from_term(one) in (None, 0) for row in found.rows for one in row)
