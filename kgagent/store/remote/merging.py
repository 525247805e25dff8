"""Match patterns in a merge of graphs. No FROM can name the default graph, and some stores keep doubles.

Each triple pattern becomes a union over the graphs, in which a triple counts once.
"""

from collections.abc import Callable, Sequence
from itertools import count

import pyoxigraph as ox

from kgagent.errors import Refused
from kgagent.store.remote.patterns import default_blocks, replaced
from kgagent.store.remote.protocol import HIDDEN
from kgagent.store.sparql.tokens import Tokens
from kgagent.vocabulary import RDF

Ask = Callable[[str], bool]

_NARROW = "name the graphs with GRAPH or FROM, or query /data/sparql"


def merged(tokens: Tokens, graphs: Sequence[ox.NamedNode], ask: Ask | None) -> dict[int, str]:
    """Edits for a whole query. `ask` puts a question to the store.

    Without it the real default graph is left out, and the query must be sent with `graphs` as its dataset.
    """
    merger = _Merger(tokens, graphs, ask)
    edits: dict[int, str] = {}
    for block in default_blocks(tokens, range(len(tokens.kinds))):
        edits |= replaced(block, merger.block(block))
    for index in tokens.find("DISTINCT"):
        if tokens.kind(index + 1) == "*" and any(HIDDEN in text for text in edits.values()):
            if tokens.kind(index - 1) != "SELECT":
                raise Refused("This store cannot give COUNT(DISTINCT *) here; count a sub-select's rows.")
            end = tokens.frames[index].end
            variables = tokens.find("variable", range(index, end if end > 0 else len(tokens.kinds)))
            names = dict.fromkeys(tokens.spelling(i)[1:] for i in variables) or [f"{HIDDEN}none"]
            edits[index + 1] = " ".join(f"?{name}" for name in names)
    return edits


class _Merger:
    def __init__(self, tokens: Tokens, graphs: Sequence[ox.NamedNode], ask: Ask | None) -> None:
        self._tokens, self._graphs, self._ask = tokens, graphs, ask
        self._numbers = count()
        self._at = self._end = 0

    def block(self, block: range) -> str:
        self._at, self._end = block.start, block.stop
        parts = []
        while self._at < self._end:
            subject, inner = self._node()
            parts += [inner, self._properties(subject)]
            if not self._take(".") and self._at < self._end:
                raise Refused(f"This store cannot match that syntax across graphs; {_NARROW}.")
        return " ".join(parts)

    def _properties(self, subject: str) -> str:
        parts = []
        while self._kind() in ("iri", "variable", "A", "^", "!", "("):
            path = self._path_span()
            while True:
                value, inner = self._node()
                parts += [self._path(subject, path, value), inner]
                if not self._take(","):
                    break
            if not self._take(";"):
                break
            while self._take(";"):
                pass
        return " ".join(parts)

    def _node(self) -> tuple[str, str]:
        """A term or variable, and the patterns that its brackets stand for."""
        first = self._at
        if self._take("["):
            node = self._variable()
            inner = self._properties(node)
            self._take("]")
            return node, inner
        if self._take("("):
            return self._list()
        if self._take("blank"):
            return f"?{HIDDEN}b{self._tokens.spelling(first).encode().hex()}", ""
        if not (self._take("+") or self._take("-") or self._kind() not in ("<<", "<<(", "")):
            raise Refused(f"This store cannot match a quoted triple across graphs; {_NARROW}.")
        self._at += 1
        self._at += 2 if self._kind() == "^^" else self._kind() == "language"
        return self._tokens.render(range(first, self._at)), ""

    def _list(self) -> tuple[str, str]:
        head, cells = f"<{RDF}nil>", []
        while self._kind() and not self._take(")"):
            cells.append(self._node())
        parts = []
        for member, inner in reversed(cells):
            rest, head = head, self._variable()
            parts += [
                self._triple(f"{head} <{RDF}rest> {rest}"),
                self._triple(f"{head} <{RDF}first> {member}"),
            ]
            parts.append(inner)
        return head, " ".join(parts)

    def _path_span(self) -> range:
        first = self._at
        while True:
            while self._take("^") or self._take("!"):
                pass
            self._at = self._tokens.opened[self._at].end + 1 if self._kind() == "(" else self._at + 1
            is_sign = self._kind() == "+" and self._tokens.spellings[self._at + 1][0] in "0123456789."
            self._at += self._kind() in ("*", "+", "?") and not is_sign
            if not (self._take("/") or self._take("|")):
                return range(first, self._at)

    def _path(self, subject: str, path: range, value: str) -> str:
        tokens, first = self._tokens, path.start
        for mark in "|/":
            outer = [i for i in tokens.find(mark, path) if tokens.frames[i] is tokens.frames[first]]
            if outer:
                left, right = range(first, outer[0]), range(outer[0] + 1, path.stop)
                if mark == "|":
                    either = (self._path(subject, side, value) for side in (left, right))
                    return "{{ {{ {} }} UNION {{ {} }} }}".format(*either)
                between = self._variable()
                return f"{self._path(subject, left, between)} {self._path(between, right, value)}"
        if tokens.kinds[first] == "^":
            return self._path(value, path[1:], subject)
        if tokens.kinds[first] == "(" and tokens.opened[first].end == path[-1]:
            return self._path(subject, path[1:-1], value)
        pattern = f"{subject} {tokens.render(path)} {value}"
        if len(path) > 1 and tokens.kinds[path[-1]] in ("*", "+", "?"):
            if self._ask is None:
                return f"{{ {pattern} }}"  # its matches are a set anyway
            self._check_stays_in_one_graph(path, self._ask)
        return self._triple(pattern)

    def _triple(self, pattern: str) -> str:
        if len(self._graphs) == 1:
            named = f"GRAPH {self._graphs[0]} {{ {pattern} }}"
        else:
            graph, other = self._variable(), self._variable()
            earlier = f"{self._in_named(other, pattern)} FILTER(STR({other}) < STR({graph}))"
            named = f"{self._in_named(graph, pattern)} FILTER NOT EXISTS {{ {earlier} }}"
        if self._ask is None:
            return f"{{ {named} }}"
        return f"{{ {{ {pattern} }} UNION {{ {named} FILTER NOT EXISTS {{ {pattern} }} }} }}"

    def _check_stays_in_one_graph(self, path: range, ask: Ask) -> None:
        """A repeated path is followed within each graph, which is right unless a chain can leave one."""
        kinds = self._tokens.kinds[path.start : path.stop]
        steps = [self._tokens.spelling(i) for i in path if self._tokens.kinds[i] in ("iri", "A")]
        steps = [f"!<urn:{HIDDEN}>"] if "!" in kinds else steps
        step = f"({'|'.join(steps)})"
        step = f"({step}|^{step})" if "^" in kinds else step
        into, onward = f"?a {step} ?x", f"?x {step} ?b"
        other = f"{self._in_named('?h', onward)} FILTER(?h != ?g)"
        if ask(
            f"ASK {{ {{ {self._in_named('?g', into)} "
            f"FILTER(EXISTS {{ {onward} }} || EXISTS {{ {other} }}) }} "
            f"UNION {{ {self._in_named('?g', onward)} FILTER EXISTS {{ {into} }} }} }}"
        ):
            raise Refused(
                f"The path {self._tokens.render(path).strip()[:200]} runs between this store's default graph "
                f"and its named graphs, which SPARQL cannot follow; {_NARROW}."
            )

    def _in_named(self, graph: str, pattern: str) -> str:
        return f"GRAPH {graph} {{ {pattern} }} FILTER({graph} IN ({', '.join(map(str, self._graphs))}))"

    def _variable(self) -> str:
        return f"?{HIDDEN}{next(self._numbers)}"

    def _kind(self) -> str:
        return self._tokens.kind(self._at) if self._at < self._end else ""

    def _take(self, kind: str) -> bool:
        found = self._kind() == kind
        self._at += found
        return found
