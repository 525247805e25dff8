"""CONSTRUCT and DESCRIBE as a SELECT and a template.

A store may cut a graph at its row limit without a sign, and its own DESCRIBE reads whichever graphs it likes.
"""

from collections.abc import Sequence

import pyoxigraph as ox

from kgagent.store.remote.protocol import HIDDEN
from kgagent.store.sparql.names import EMPTY
from kgagent.store.sparql.tokens import Tokens

_DESCRIBED = f"?{HIDDEN.upper()}s ?{HIDDEN.upper()}p ?{HIDDEN.upper()}o"  # hidden from users, but not dropped


def as_table(tokens: Tokens, max_rows: int | None) -> tuple[str, str | None]:
    """A portable query as a SELECT or ASK with no FROM, and the template for its rows if it makes a graph."""
    edits: dict[int, str] = {}
    for index in tokens.find("FROM"):
        edits |= dict.fromkeys(range(index, index + 2 + (tokens.kind(index + 1) == "NAMED")), "")
    form, size, template = tokens.kind(0), len(tokens.kinds), None
    outer = {kind for kind, frame in zip(tokens.kinds, tokens.frames, strict=True) if frame.parent is None}
    can_limit = form == "DESCRIBE" or (form != "ASK" and outer.isdisjoint(("LIMIT", "VALUES")))
    if form == "CONSTRUCT":
        opener = tokens.kinds.index("{")
        block = range(opener, tokens.opened[opener].end + 1)
        rest = range(block.stop if opener == 1 else 1, size)
        names = sorted(_variables(tokens, block) & _variables(tokens, rest)) or [f"(1 AS ?{HIDDEN}row)"]
        text, template = f"SELECT {' '.join(names)} {tokens.render(rest, edits)}", tokens.render(block)
    elif form == "DESCRIBE":
        text, template = _describing(tokens, edits), f"{{ {_DESCRIBED} }}"
    else:
        text = tokens.render(edits=edits)
    return f"{text} LIMIT {max_rows}" if can_limit and max_rows is not None else text, template


def filled(template: str, names: Sequence[ox.Variable], rows: Sequence[ox.QuerySolution]) -> ox.QueryTriples:
    cell = ox.NamedNode("urn:kgagent:cell")
    binds = " ".join(f"BIND({cell}(?{HIDDEN}, {column}) AS {name})" for column, name in enumerate(names))
    numbers = " ".join(map(str, range(len(rows))))
    found = EMPTY.query(
        f"CONSTRUCT {template} WHERE {{ VALUES ?{HIDDEN} {{ {numbers} }} {binds} }}",
        custom_functions={cell: lambda row, column: rows[int(row.value)][int(column.value)]},
    )
    assert isinstance(found, ox.QueryTriples)
    return found


def _describing(tokens: Tokens, edits: dict[int, str]) -> str:
    """Each resource's own triples."""
    size, subject = len(tokens.kinds), _DESCRIBED.split()[0]
    end = next((i for i in range(1, size) if tokens.kinds[i] not in ("iri", "variable", "*")), size)
    rest = range(end, size)
    wanted = _variables(tokens, rest if tokens.kind(1) == "*" else range(end)) & _variables(tokens, rest)
    sources = [f"{{ BIND({tokens.spelling(i)} AS {subject}) }}" for i in tokens.find("iri", range(end))]
    rows = f"{{ SELECT {' '.join(sorted(wanted))} {tokens.render(rest, edits)} }}"
    sources += (f"{{ {rows} BIND({name} AS {subject}) FILTER(BOUND({name})) }}" for name in sorted(wanted))
    return f"SELECT DISTINCT {_DESCRIBED} {{ {' UNION '.join(sources) or 'FILTER(false)'} {_DESCRIBED} }}"


def _variables(tokens: Tokens, span: range) -> set[str]:
    return {"?" + tokens.spelling(index)[1:] for index in tokens.find("variable", span)}
