"""What the IRIs and prefixed names in a text stand for. The engine decides, so no spelling can fool us."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import pyoxigraph as ox

from kgagent.store.sparql.tokens import Tokens

EMPTY = ox.Store()


@dataclass(frozen=True)
class Scope:
    """A prologue, and what was declared before it."""

    prologue: str
    prefixes: Mapping[str, str]
    base_iri: str | None

    def resolve(self, tokens: Tokens, indexes: Iterable[int]) -> dict[int, ox.NamedNode]:
        """The IRI of each token. Raises SyntaxError if one has none."""
        spellings = {}
        for index in indexes:
            if tokens.kind(index) not in ("iri", "name"):
                raise SyntaxError
            spellings[index] = tokens.spelling(index)
        distinct = list(dict.fromkeys(spellings.values()))
        if not distinct:
            return {}
        iris = dict(zip(distinct, self.evaluate(distinct), strict=True))
        return {index: iris[spelling] for index, spelling in spellings.items()}

    def evaluate(self, names: list[str]) -> list[ox.NamedNode]:
        rows = " ".join(f"({number} {name})" for number, name in enumerate(names))
        found = EMPTY.query(
            f"{self.prologue} SELECT ?iri {{ VALUES (?number ?iri) {{ {rows} }} }} ORDER BY ?number",
            base_iri=self.base_iri,
            prefixes=dict(self.prefixes),
        )
        assert isinstance(found, ox.QuerySolutions)
        return [row[0] for row in found]

    def in_full(self, tokens: Tokens, indexes: Iterable[int]) -> dict[int, str]:
        """Edits that write these names as absolute IRIs."""
        return {index: str(iri) for index, iri in self.resolve(tokens, indexes).items()}


def names_in(tokens: Tokens, span: range) -> list[int]:
    return [index for index in span if tokens.kinds[index] in ("iri", "name")]
