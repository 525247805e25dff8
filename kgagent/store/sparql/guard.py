"""Rewrite a user's update so that it cannot change the history, nor under View.DATA see it.

Each operation's head is written out again with absolute IRIs. Only templates and patterns keep the
user's tokens, and every GRAPH in them is checked or fenced.
"""

import secrets
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import pyoxigraph as ox

from kgagent.errors import BadInput, TimedOut, TooLarge
from kgagent.store import limits, network
from kgagent.store.base import Options, Update, View
from kgagent.store.graphs import HISTORY_GRAPH, UserGraph, check_writable
from kgagent.store.sparql.bindings import Functions, bind
from kgagent.store.sparql.effects import Effects, effects_of
from kgagent.store.sparql.fences import fence_graphs
from kgagent.store.sparql.names import names_in
from kgagent.store.sparql.operations import Data, Manage, Modify, Operation, Reader, Target
from kgagent.store.sparql.tokens import Tokens, tokenize
from kgagent.store.transactions import Transaction, empty_named_graphs
from kgagent.vocabulary import PREFIXES

#: Stand for graphs and variables that no user can name.
_SECRET = secrets.token_hex(8)
_NOWHERE = ox.NamedNode(f"urn:kgagent:nowhere:{_SECRET}")


@dataclass(frozen=True)
class Guarded:
    transaction: Transaction
    effects: Effects
    prefixes: dict[str, str]  # those that the update declared
    uses_service: bool


def guard(update: Update, options: Options, named_graphs: Callable[[], Iterable[UserGraph]]) -> Guarded:
    """Raises SyntaxError, for `syntax.explain`, as well as our own errors."""
    limits.check_length(update.text, limits.UPDATE_CHARACTERS)
    tokens, functions = _tokens(update.text), Functions()
    if update.bindings:
        bound = bind(tokens, update.bindings)
        tokens, functions = _tokens(tokens.render(edits=bound.edits)), bound.functions
    reader = Reader(tokens, PREFIXES, update.base_iri)
    first = reader.scope
    operations = list(reader)
    transaction = Transaction(functions=functions, prefixes=dict(first.prefixes), base_iri=first.base_iri)
    writer = _Writer(update, options, tokens, transaction, named_graphs)
    for operation in operations:
        writer.write(operation, in_full=operation.scope != first)
    effects = effects_of(tokens, operations)
    return Guarded(transaction, effects, reader.declared, "SERVICE" in tokens.kinds)


def _tokens(text: str) -> Tokens:
    tokens = tokenize(text, PREFIXES)
    if not tokens.well_formed:
        raise SyntaxError
    return tokens


class _Writer:
    def __init__(
        self,
        update: Update,
        options: Options,
        tokens: Tokens,
        transaction: Transaction,
        named_graphs: Callable[[], Iterable[UserGraph]],
    ) -> None:
        self._update, self._options, self._tokens = update, options, tokens
        self._transaction, self._named_graphs = transaction, named_graphs
        self._hides_history = update.view is not View.ALL
        self._could_hide_keyword = set(tokens.could_hide_keyword())
        self._written: set[UserGraph] = set()  # which a later DROP ALL must drop too

    def write(self, operation: Operation, *, in_full: bool) -> None:
        self._scope = operation.scope
        names = names_in(self._tokens, operation.span)
        self._edits = self._scope.in_full(
            self._tokens, names if in_full else self._could_hide_keyword.intersection(names)
        )
        network.check_services(self._tokens, operation.span, self._scope, self._options.allowed_hosts)
        match operation.shape:
            case Data(verb, block):
                self._transaction.append(f"{verb} DATA {self._template(block, {})}")
            case Modify() as modify:
                self._transaction.append(self._modify(modify))
            case Manage(verb="LOAD") as load:
                self._load(load)
            case Manage(target="ALL" | "NAMED") as manage:
                if manage.target == "ALL":
                    self._transaction.append("CLEAR DEFAULT")
                graphs = self._written.union(self._named_graphs())
                empty_named_graphs(self._transaction, manage.verb, graphs)
            case Manage() as manage:
                self._transaction.append(self._manage(manage))

    def _manage(self, manage: Manage) -> str:
        head = f"{manage.verb} SILENT" if manage.silent else manage.verb
        if manage.source is None:
            return f"{head} {self._graph(manage.target, self._writable)}"
        source = self._graph(manage.source, self._writable if manage.verb == "MOVE" else self._readable)
        return f"{head} {source} TO {self._graph(manage.target, self._writable)}"

    def _graph(self, target: Target, check: Callable[[ox.NamedNode], ox.NamedNode]) -> str:
        return target if isinstance(target, str) else f"GRAPH {check(self._iri(target))}"

    def _load(self, load: Manage) -> None:
        assert isinstance(load.source, int)
        url = self._iri(load.source).value
        graph = ox.DefaultGraph() if isinstance(load.target, str) else self._writable(self._iri(load.target))
        if load.silent and not url.lower().startswith(("http:", "https:", "file:")):
            return  # no store can fetch it, so it fails as the standard says, not by our refusal
        try:
            triples = network.fetch(url, self._options)
        except BadInput, TimedOut, TooLarge:
            if load.silent:
                return
            raise
        self._transaction.change(
            "INSERT", [ox.Quad(t.subject, t.predicate, t.object, graph) for t in triples]
        )

    def _modify(self, modify: Modify) -> str:
        head = f"WITH {self._writable(self._iri(modify.with_graph))}" if modify.with_graph else ""
        fences: dict[str, str] = {}
        for verb, block in modify.templates.items():
            head += f" {verb} {self._template(block, fences)}"
        using = self._using(modify)
        if self._hides_history:
            where = self._without_history(modify.where)
        else:
            if not using and not modify.with_graph:
                self._refuse_history_terms(modify.where)
            where = self._tokens.render(modify.where, self._edits)
        if fences:
            # A template skips a quad whose graph is unbound.
            binds = " ".join(
                f"BIND(IF(sameTerm({graph}, {HISTORY_GRAPH}), ?unbound_{_SECRET}, {graph}) AS {fence})"
                for graph, fence in fences.items()
            )
            where = f"{{ {where} {binds} }}"
        return f"{head} {using} WHERE {where}"

    def _template(self, block: range, fences: dict[str, str]) -> str:
        tokens, edits, constants = self._tokens, {}, []
        for keyword in tokens.find("GRAPH", block):
            if tokens.kind(keyword + 1) == "variable":
                variable = "?" + tokens.spelling(keyword + 1)[1:]
                edits[keyword + 1] = fences.setdefault(variable, f"?fence{len(fences)}_{_SECRET}")
            else:
                constants.append(keyword + 1)
        for index, iri in self._scope.resolve(tokens, constants).items():
            edits[index] = str(self._writable(iri))
        return tokens.render(block, self._edits | edits)

    def _using(self, modify: Modify) -> str:
        graphs = [self._iri(index) for index in modify.using]
        named = [self._iri(index) for index in modify.using_named]
        if self._update.using_graphs or self._update.using_named_graphs:
            if graphs or named or modify.with_graph:
                raise BadInput(
                    "The update has USING or WITH, so it cannot also take using-graph-uri; give only one."
                )
            graphs, named = list(self._update.using_graphs or ()), list(self._update.using_named_graphs or ())
        clauses = [f"USING {self._readable(graph)}" for graph in dict.fromkeys(graphs)]
        return " ".join(clauses + [f"USING NAMED {graph}" for graph in dict.fromkeys(named)])

    def _without_history(self, where: range) -> str:
        """The engine takes no dataset for an update, so each GRAPH is fenced where it stands."""
        edits = fence_graphs(
            self._tokens,
            where,
            self._edits,
            lambda name: self._readable(self._iri(name)),
            lambda graph: f"!sameTerm({graph}, {HISTORY_GRAPH})",
        )
        return self._tokens.render(where, edits)

    def _refuse_history_terms(self, where: range) -> None:
        if not self._options.history_terms or self._tokens.find("GRAPH", where):
            return
        for index, iri in self._scope.resolve(self._tokens, names_in(self._tokens, where)).items():
            if iri.value in self._options.history_terms:
                raise BadInput(
                    f"{self._tokens.spelling(index)} is only in the history, which updates read by name; "
                    f"write those patterns as GRAPH {HISTORY_GRAPH} {{ ... }}."
                )

    def _iri(self, index: int) -> ox.NamedNode:
        return self._scope.resolve(self._tokens, [index])[index]

    def _readable(self, graph: ox.NamedNode) -> ox.NamedNode:
        return _NOWHERE if self._hides_history and graph == HISTORY_GRAPH else graph

    def _writable(self, graph: ox.NamedNode) -> ox.NamedNode:
        check_writable(graph)
        self._written.add(graph)
        return graph
