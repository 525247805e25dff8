"""The capabilities that every agent has."""

from typing import Any

from kgagent.capability import Capability
from kgagent.capability.decorator import build
from kgagent.store import results
from kgagent.terms import from_term
from kgagent.tools.knowledge import Knowledge

MAX_ROWS = 50


def query(ctx: Any, query: str) -> Any:
    """Run a read-only SPARQL query on the knowledge graph.

    Args:
        query: A SELECT, ASK, CONSTRUCT or DESCRIBE query.
    """
    answer = ctx.kg.answer(query, {}, max_rows=MAX_ROWS + 1, suspect=True)
    if answer.form == "ask":
        return results.boolean(answer)
    columns, found = (
        (list("spo"), results.triples(answer)) if answer.form == "graph" else results.solutions(answer)
    )
    rows = [dict(zip(columns, map(from_term, row), strict=True)) for row in found[:MAX_ROWS]]
    ctx.kg.touch(value for row in rows for value in row.values())
    return {"rows": rows, "truncated": True} if len(found) > MAX_ROWS else {"rows": rows}


def builtins(knowledge: Knowledge) -> dict[str, Capability]:
    return {"kg.query": build(query, "kg.query", idempotent=True, attempts=1)}
