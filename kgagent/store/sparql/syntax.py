"""Turn the engine's syntax errors, which list every token that it tried, into one short sentence."""

import re
from collections.abc import Mapping

from kgagent.errors import BadInput
from kgagent.store.sparql.names import EMPTY
from kgagent.store.sparql.tokens import tokenize

QUERY_FORMS = ("SELECT", "ASK", "CONSTRUCT", "DESCRIBE")
UPDATE_FORMS = ("INSERT", "DELETE", "WITH", "LOAD", "CLEAR", "DROP", "CREATE", "ADD", "MOVE", "COPY")

#: No text that ends in this parses, so the engine reports on the user's own text and runs none of it.
_POISON = "\n" + " " * 32 + "\0"

#: Among its expected tokens, the engine lists the rules that were broken, as sentences.
_BROKEN_RULE = re.compile(r"(?:, |one of |expected )([A-Z][A-Za-z]* [A-Za-z*][A-Za-z* ]{10,})(?=,|$)")


def check_syntax(text: str, prefixes: Mapping[str, str], base_iri: str | None, *, update: bool) -> None:
    """Raises SyntaxError unless the engine would take the text."""
    report = _report(text, prefixes, base_iri, update)
    line = re.match(r"error at (\d+):", report)
    if not line or int(line[1]) <= text.count("\n") + 1:
        raise SyntaxError(report)


def explain(
    error: SyntaxError, text: str, prefixes: Mapping[str, str], base_iri: str | None, *, update: bool
) -> BadInput:
    """`error` came from our rewriting of `text`; the position reported is in `text` itself."""
    tokens = tokenize(text, prefixes)
    form = tokens.kind(tokens.after_prologue())
    if update and form in QUERY_FORMS:
        return BadInput(f"{form} starts a query, not an update; send it as a query.")
    if not update and form in UPDATE_FORMS:
        return BadInput(f"{form} starts an update, not a query; send it as an update.")
    if not update and not form:
        return BadInput("The query is empty; write a SELECT, ASK, CONSTRUCT or DESCRIBE.")

    report = _report(text, prefixes, base_iri, update)
    offset = _offset(text + _POISON, report)
    if offset >= len(text) and error.msg and not error.msg.startswith("error at"):
        return BadInput(f"Syntax error: {error.msg[:200]}.")
    offset = min(offset, len(text.rstrip()))
    line, start = text.count("\n", 0, offset) + 1, text.rfind("\n", 0, offset) + 1
    words = text[start:].partition("\n")[0]

    for prefix in dict.fromkeys(tokens.undeclared[:20]):
        if use := re.search(rf"(?<![\w:/#-]){re.escape(prefix)}:", words):
            return BadInput(
                f"The prefix {prefix}: at line {line}, column {use.start() + 1} is not declared; "
                f"add PREFIX {prefix}: <...> or write the IRI in full."
            )
    column = offset - start + 1
    near = words[max(0, column - 25) : column + 25].strip()
    return BadInput(
        f"Syntax error at line {line}, column {column}{f', near {near!r}' if near else ''}"
        f"{_cause(report + ', ' + str(error), tokens.well_formed)}."
    )


def _report(text: str, prefixes: Mapping[str, str], base_iri: str | None, update: bool) -> str:
    try:
        (EMPTY.update if update else EMPTY.query)(text + _POISON, base_iri=base_iri, prefixes=dict(prefixes))
    except SyntaxError as error:
        return str(error)
    return ""


def _offset(text: str, report: str) -> int:
    """Where the fault is. The engine reports how far it read, which is past each keyword that it tried."""
    where = re.match(r"error at (\d+):(\d+)", report)
    if not where:
        return len(text)
    line, column = int(where[1]), int(where[2])
    tried = re.findall(r"(?:expected|of|,) ([A-Z][A-Za-z0-9_]+)(?=,|$)", report)
    read = sum(len(before) + 1 for before in text.split("\n")[: line - 1]) + column - 1
    return max(0, read - max(map(len, tried), default=0))


def _cause(report: str, well_formed: bool) -> str:
    if not well_formed:
        return ": a bracket or a quote has no partner, or a string has a bad escape"
    if "IRI parsing failed" in report:
        return ": an IRI is malformed, or is relative and there is no BASE"
    if "variable that is unbound" in report:
        return ": each selected variable must be in GROUP BY or inside an aggregate"
    rule = _BROKEN_RULE.search(report)
    return f": {rule[1]}" if rule else ""
