"""Values in a query that are not of the kind that their property has, such as 35 for "35"."""

from collections.abc import Iterator

from kgagent.store.sparql.tokens import Place, Tokens
from kgagent.tools.source import Source
from kgagent.vocabulary import XSD

_SAMPLE = 20_000
_COMPARING = ("=", "<", ">", "<=")  # `>=` is two tokens
_SUMMING = ("SUM", "AVG")
_NUMBER = "isNumeric(?o)"
_TEXT = f'isLiteral(?o) && (LANG(?o) != "" || DATATYPE(?o) = <{XSD}string>)'


def expectations(tokens: Tokens, properties: dict[int, str]) -> Iterator[tuple[str, str]]:
    """Each of `properties`, which are by position, with a test of `?o` for what the query takes it to be."""
    for at, iri in properties.items():
        if tokens.kind(at + 1) != "variable":
            uses = [_kind_at(tokens, at + 1)]
        else:
            name = tokens.spelling(at + 1)
            uses = [_use_at(tokens, one) for one in tokens.find("variable") if tokens.spelling(one) == name]
        yield from ((iri, test) for test in uses if test)


def mismatch(source: Source, property: str, test: str) -> str | None:
    sample = f"{{ SELECT ?o {{ ?s <{property}> ?o }} LIMIT {_SAMPLE} }}"
    if source.run(f"ASK {{ {sample} FILTER({test}) }}"):
        return None
    for (example,) in source.select(f"SELECT ?o {{ ?s <{property}> ?o }} LIMIT 1"):
        has = f"{source.names.compact(property)} has values such as {source.turtle(example, 60)}"
        return f"{has}; write yours in that form, or convert them."
    return None


def _use_at(tokens: Tokens, at: int) -> str | None:
    """What an expression expects of a variable that it compares or sums as it is."""
    if tokens.frames[at].place is not Place.EXPRESSION:
        return None
    if tokens.kind(at - 2) in _SUMMING and tokens.kind(at + 1) == ")":
        return _NUMBER
    if tokens.kind(at + 1) in _COMPARING:
        return _kind_at(tokens, at + (3 if tokens.kind(at + 2) == "=" else 2))
    return None


def _kind_at(tokens: Tokens, at: int) -> str | None:
    if tokens.kind(at) == "number":
        return _NUMBER
    return _TEXT if tokens.kind(at) == "string" and tokens.kind(at + 1) != "^^" else None
