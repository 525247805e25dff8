"""Split an update into its operations. Any shape that is not known here is a syntax error."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from kgagent.store.sparql.names import Scope
from kgagent.store.sparql.tokens import Tokens

#: The index of a graph's name, or DEFAULT, NAMED or ALL.
Target = int | str


@dataclass(frozen=True)
class Data:
    verb: str  # INSERT or DELETE
    block: range  # with its braces, as all blocks here

    @property
    def templates(self) -> dict[str, range]:
        return {self.verb: self.block}


@dataclass
class Modify:
    with_graph: int | None = None
    templates: dict[str, range] = field(default_factory=dict)  # by DELETE and INSERT
    using: list[int] = field(default_factory=list)
    using_named: list[int] = field(default_factory=list)
    where: range = range(0)


@dataclass(frozen=True)
class Manage:
    verb: str  # CLEAR, DROP, CREATE, ADD, MOVE, COPY or LOAD
    silent: bool
    source: Target | None
    target: Target


@dataclass(frozen=True)
class Operation:
    shape: Data | Modify | Manage
    span: range
    scope: Scope


class Reader:
    def __init__(self, tokens: Tokens, prefixes: Mapping[str, str], base_iri: str | None) -> None:
        self._tokens = tokens
        self._at = 0
        self.scope = Scope("", prefixes, base_iri)
        self.declared: dict[str, str] = {}
        self._prologue()

    def __iter__(self) -> Iterator[Operation]:
        while self._tokens.kind(self._at):
            start = self._at
            shape = self._operation()
            yield Operation(shape, range(start, self._at), self.scope)
            if self._tokens.kind(self._at):
                self._expect(";")
                self._prologue()

    def _prologue(self) -> None:
        """Fold declarations into the scope, since the engine takes none after the first operation."""
        tokens, scope = self._tokens, self.scope
        span = range(self._at, tokens.after_prologue(self._at))
        self._at = span.stop
        if not span:
            return
        labels = [tokens.spelling(i + 1) for i in tokens.find("PREFIX", span) if tokens.kind(i + 1) == "name"]
        has_base = bool(scope.base_iri or tokens.find("BASE", span))
        inner = Scope(tokens.render(span), scope.prefixes, scope.base_iri)
        iris = inner.evaluate([*labels, "<>"] if has_base else labels)
        self.declared |= {label[:-1]: iri.value for label, iri in zip(labels, iris, strict=False)}
        self.scope = Scope("", {**scope.prefixes, **self.declared}, iris[-1].value if has_base else None)

    def _operation(self) -> Data | Modify | Manage:
        if self._tokens.kind(self._at + 1) == "DATA":
            verb = self._expect("INSERT", "DELETE")
            self._expect("DATA")
            return Data(verb, self._block())
        verb = self._take("CLEAR", "DROP", "CREATE", "ADD", "MOVE", "COPY", "LOAD")
        return self._manage(verb) if verb else self._modify()

    def _manage(self, verb: str) -> Manage:
        silent = bool(self._take("SILENT"))
        if verb == "LOAD":
            return Manage(verb, silent, self._name(), self._graph() if self._take("INTO") else "DEFAULT")
        if verb == "CREATE":
            return Manage(verb, silent, None, self._graph())
        if verb in ("CLEAR", "DROP"):
            return Manage(verb, silent, None, self._take("DEFAULT", "NAMED", "ALL") or self._graph())
        source = self._graph_or_default()
        self._expect("TO")
        return Manage(verb, silent, source, self._graph_or_default())

    def _modify(self) -> Modify:
        if self._tokens.kinds[self._at : self._at + 2] == ["DELETE", "WHERE"]:
            self._at += 2
            block = self._block()
            return Modify(templates={"DELETE": block}, where=block)
        modify = Modify(self._name() if self._take("WITH") else None)
        for verb in ("DELETE", "INSERT"):
            if self._take(verb):
                modify.templates[verb] = self._block()
        if not modify.templates:
            raise SyntaxError
        while self._take("USING"):
            (modify.using_named if self._take("NAMED") else modify.using).append(self._name())
        self._expect("WHERE")
        modify.where = self._block()
        return modify

    def _graph(self) -> int:
        self._expect("GRAPH")
        return self._name()

    def _graph_or_default(self) -> Target:
        return "DEFAULT" if self._take("GRAPH", "DEFAULT") == "DEFAULT" else self._name()

    def _name(self) -> int:
        self._expect("iri", "name")
        return self._at - 1

    def _block(self) -> range:
        start = self._at
        self._expect("{")
        self._at = self._tokens.opened[start].end
        self._expect("}")
        return range(start, self._at)

    def _take(self, *kinds: str) -> str:
        kind = self._tokens.kind(self._at)
        if kind not in kinds:
            return ""
        self._at += 1
        return kind

    def _expect(self, *kinds: str) -> str:
        if kind := self._take(*kinds):
            return kind
        raise SyntaxError
