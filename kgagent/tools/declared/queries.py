"""A capability that is a query."""

from dataclasses import dataclass
from typing import Any

import pyoxigraph as ox

from kgagent.capability.base import Arguments
from kgagent.errors import TooLarge
from kgagent.store import results
from kgagent.terms import from_term
from kgagent.tools.declared.parameters import Parameters

USUAL_ROWS = 50
USUAL_WRITES = 1_000
MAX_ROWS = 10_000


@dataclass(frozen=True)
class DeclaredQuery:
    text: str
    parameters: Parameters
    max_rows: int
    writes: bool

    attempts = 1  # it would fail in the same way again

    @property
    def code(self) -> str:
        return f"{self.text} {self.max_rows} {self.writes}"

    def __call__(self, ctx: Any, arguments: Arguments) -> Any:
        ctx.kg.touch(map(from_term, arguments.values()))
        self.parameters.check_classes(ctx, arguments)
        answer = ctx.kg.answer(self.text, arguments, max_rows=self.max_rows + 1, suspect=True)
        if answer.form == "ask":
            return results.boolean(answer)
        if answer.form == "select":
            columns, found = results.solutions(answer)
            rows = [dict(zip(columns, map(from_term, row), strict=True)) for row in found[: self.max_rows]]
            ctx.kg.touch(value for row in rows for value in row.values())
            return self._flagged({"rows": rows}, len(found))
        triples = results.triples(answer)
        if self.writes and len(triples) > self.max_rows:
            raise TooLarge(f"This would add over {self.max_rows:,} triples, so it added none; ask for less.")
        shown = list(dict.fromkeys(triples[: self.max_rows]))
        ctx.kg.touch(from_term(value) for one in shown for value in (one.subject, one.object))
        if self.writes:
            ctx.kg.add(shown)
            ctx.kg.report = {}  # if there is anything to commit, its counts become the result
            return {"added": 0}
        turtle = ox.serialize(sorted(shown, key=str), format=ox.RdfFormat.TURTLE) or b""
        return self._flagged({"turtle": turtle.decode()}, len(triples))

    def _flagged(self, result: dict[str, Any], count: int) -> dict[str, Any]:
        return result | {"truncated": True} if count > self.max_rows else result
