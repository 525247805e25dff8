"""Updates, loads and commits, as operations of standard SPARQL."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import batched

import pyoxigraph as ox

from kgagent.errors import BadInput
from kgagent.store.base import Commit, GraphName
from kgagent.store.graphs import DEFAULT_GRAPH, HISTORY_GRAPH, history_quads
from kgagent.store.remote import patterns, texts
from kgagent.store.remote.dialect import Dialect
from kgagent.store.sparql.operations import Data, Manage, Modify, Reader
from kgagent.store.sparql.syntax import check_syntax
from kgagent.store.sparql.tokens import Tokens
from kgagent.store.transactions import Transaction, empty_named_graphs
from kgagent.vocabulary import RDF, TRAILS

_ROWS = 500  # in one operation; Virtuoso's parser gives out at a few thousand
_TYPE, _GOAL = ox.NamedNode(RDF + "type"), ox.NamedNode(TRAILS + "Goal")
_FACTS = f"GRAPH {HISTORY_GRAPH} {{ ?s ?p ?o }}"
_QUADS = "GRAPH ?g { ?s ?p ?o }"
_STANDARD_SWEEP = f"DELETE {{ {_QUADS} }} WHERE {{ {_QUADS} FILTER(!sameTerm(?g, {HISTORY_GRAPH})) }}"


def of_transaction(transaction: Transaction, dialect: Dialect) -> list[str]:
    """A guarded update. Raises SyntaxError, for `syntax.explain`."""
    sweep = Transaction()
    empty_named_graphs(sweep, "CLEAR", ())
    # The guard's last sweep is for graphs that an earlier template made, so it is seldom worth its scan.
    has_templates = any(" WHERE " in one and one not in sweep.operations for one in transaction.operations)
    operations = [
        _STANDARD_SWEEP if one in sweep.operations else one
        for one in transaction.operations
        if has_templates or one not in sweep.operations
    ]
    text, prefixes, base_iri = " ;\n".join(operations), transaction.prefixes, transaction.base_iri
    check_syntax(text, prefixes, base_iri, update=True)  # no guard knows a store's extensions
    tokens = texts.portable(text, prefixes, base_iri, transaction.functions, dialect)
    return [_placed(tokens, one.shape, one.span, dialect) for one in Reader(tokens, {}, None)]


def of_commits(commits: Sequence[Commit], dialect: Dialect) -> list[str]:
    operations: list[str] = []
    inserts: list[ox.Quad] = []  # of neighbouring commits, which can share an operation
    for commit in commits:
        if commit.erase or commit.unset or commit.remove:
            operations += data("INSERT", inserts, dialect)
            inserts = []
        operations += _deleting("?s", [(subject,) for subject in commit.erase], dialect)
        operations += _deleting("?s ?p", commit.unset, dialect)
        operations += data("DELETE", commit.remove, dialect)
        inserts += (*history_quads(commit.insert), *commit.add)
        if commit.sweep:
            unused = f"FILTER NOT EXISTS {{ GRAPH {HISTORY_GRAPH} {{ ?user ?link ?s }} }}"
            operations += data("INSERT", inserts, dialect)
            operations += _deleting("?s", [(subject,) for subject in commit.sweep], dialect, unused)
            inserts = []
    return operations + data("INSERT", inserts, dialect)


def data(verb: str, quads: Sequence[ox.Quad], dialect: Dialect) -> list[str]:
    """INSERT or DELETE exactly these."""
    if any(map(blank_nodes, quads)):
        raise texts.no_blank_nodes()
    return [f"{verb} DATA {_block(some, dialect)}" for some in batched(quads, _ROWS)]


def of_new_quads(quads: Iterable[ox.Quad], dialect: Dialect) -> Iterator[str]:
    """A file's quads. A blank node's label holds within one operation, so connected ones stay together."""
    plain: list[ox.Quad] = []
    blank: list[ox.Quad] = []
    for quad in quads:
        (blank if blank_nodes(quad) else plain).append(quad)
        if len(plain) == _ROWS:
            yield f"INSERT DATA {_block(plain, dialect)}"
            plain = []
    yield from data("INSERT", plain, dialect)
    _refuse_blank_goals(blank)
    together: list[ox.Quad] = []
    for component in _components(blank):
        if together and len(together) + len(component) > _ROWS:
            yield f"INSERT {_block(together, dialect)} WHERE {{}}"
            together = []
        together += component
    if together:
        yield f"INSERT {_block(together, dialect)} WHERE {{}}"


def emptying(graph: GraphName, verb: str, dialect: Dialect) -> str:
    name = graph if isinstance(graph, ox.NamedNode) else dialect.stand_in
    return f"{verb} SILENT GRAPH {name}" if name else "CLEAR DEFAULT"


def blank_nodes(quad: ox.Quad | ox.Triple) -> list[ox.BlankNode]:
    found = []
    for term in quad:
        if isinstance(term, ox.BlankNode):
            found.append(term)
        elif isinstance(term, ox.Triple):
            found += blank_nodes(term)
    return found


def _placed(tokens: Tokens, shape: Data | Modify | Manage, span: range, dialect: Dialect) -> str:
    """One operation, with the default graph's stand-in in that graph's place."""
    stand_in, edits = dialect.stand_in, dict[int, str]()
    if isinstance(shape, Manage):
        if stand_in:
            edits = dict.fromkeys(tokens.find("DEFAULT", span), f"GRAPH {stand_in}")
        if edits and dialect.has_empty_graphs:  # a default graph always exists, and a named one need not
            return f"CREATE SILENT GRAPH {stand_in} ; {tokens.render(span, edits)}"
        if shape.verb == "DROP" and not (shape.silent or dialect.has_empty_graphs):
            edits[span.start] = "DROP SILENT"  # or Virtuoso refuses a graph that CREATE did not make
        return tokens.render(span, edits)
    has_with = isinstance(shape, Modify) and shape.with_graph is not None
    if stand_in and not has_with:
        for block in shape.templates.values():
            edits |= patterns.moved_to(tokens, patterns.blocks_of_group(tokens, block.start), stand_in)
    inserted = shape.templates.get("INSERT", range(0))
    if not {"blank", "[", "("}.isdisjoint(tokens.kinds[inserted.start : inserted.stop]):
        if _GOAL.value in (template := tokens.render(inserted)):
            scratch = ox.Store()
            scratch.update(f"INSERT {template} WHERE {{}}")
            _refuse_blank_goals(scratch)
        if isinstance(shape, Data):  # Virtuoso takes no blank node in DATA
            return f"INSERT {tokens.render(inserted, edits)} WHERE {{}}"
    if isinstance(shape, Modify):
        if shape.using or shape.using_named:
            named = [texts.iri_at(tokens, index) for index in shape.using_named]
            edits |= patterns.fenced(tokens, shape.where, named, are_hidden=False)
        else:
            edits |= patterns.fenced(tokens, shape.where, dialect.hidden, are_hidden=True)
        if stand_in and not shape.using and (shape.using_named or not has_with):
            graph = patterns.NOWHERE if shape.using_named else stand_in
            edits |= patterns.moved_to(tokens, patterns.default_blocks(tokens, shape.where), graph)
    return tokens.render(span, edits)


def _refuse_blank_goals(quads: Iterable[ox.Quad]) -> None:
    if any(q.object == _GOAL and q.predicate == _TYPE and isinstance(q.subject, ox.BlankNode) for q in quads):
        raise BadInput("On a remote store a run cannot refer to a blank node; give each goal an IRI.")


def _deleting(
    names: str, rows: Sequence[tuple[str, ...]], dialect: Dialect, condition: str = ""
) -> list[str]:
    operations = []
    for some in batched(rows, _ROWS):
        listed = (" ".join(str(ox.NamedNode(iri)) for iri in row) for row in some)
        values = f"VALUES ({names}) {{ ({') ('.join(listed)}) }}"
        operations.append(
            f"DELETE {{ {_FACTS} }} WHERE {{ {values} {dialect.then} {{ {_FACTS} }} {condition} }}"
        )
    return operations


def _block(quads: Iterable[ox.Quad], dialect: Dialect) -> str:
    lines: dict[object, list[str]] = {}
    for quad in quads:
        graph = quad.graph_name
        if isinstance(graph, ox.BlankNode):
            raise BadInput("SPARQL cannot write a graph that a blank node names; give each graph an IRI.")
        lines.setdefault(dialect.stand_in if graph == DEFAULT_GRAPH else graph, []).append(
            f"{quad.triple} .\n"
        )
    parts = (
        f"GRAPH {graph} {{ {''.join(some)} }}" if graph else "".join(some) for graph, some in lines.items()
    )
    return f"{{ {' '.join(parts)} }}"


def _components(quads: Sequence[ox.Quad]) -> Iterator[list[ox.Quad]]:
    uses: dict[ox.BlankNode, list[ox.Quad]] = {}
    for quad in quads:
        for node in blank_nodes(quad):
            uses.setdefault(node, []).append(quad)
    while uses:
        component: dict[ox.Quad, None] = {}
        waiting = uses.popitem()[1]
        while waiting:
            component[quad := waiting.pop()] = None
            for node in blank_nodes(quad):
                waiting += uses.pop(node, ())
        yield list(component)
