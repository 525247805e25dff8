"""Where SPARQL stores differ, found out by asking the store itself."""

import re
import secrets
from contextlib import suppress
from dataclasses import dataclass

import pyoxigraph as ox

from kgagent.errors import BadInput, Refused
from kgagent.store.graphs import HISTORY_GRAPH
from kgagent.store.remote.protocol import DEFAULT_GRAPH_PARAMETER, Protocol
from kgagent.vocabulary import RDFS

STAND_IN = ox.NamedNode("urn:kgagent:default")

_WRITE_S = 30
_IDENTIFIER = "<urn:kgagent:store> <http://purl.org/dc/terms/identifier>"
_JENA_UNION = ox.NamedNode("urn:x-arq:UnionGraph")
_VIRTUOSO_GRAPHS = re.compile(
    r"http://www\.openlinksw\.com/schemas/virtrdf#|http://www\.w3\.org/(ns/ldp|2002/07/owl)#"
    r"|http://(localuriqaserver|localhost:\d+)/(sparql|DAV/?)"
)


@dataclass(frozen=True)
class Dialect:
    identifier: str  # of this store, whatever URL reaches it
    stand_in: ox.NamedNode | None  # the named graph that serves as the default one, if that is a union
    hidden: tuple[ox.NamedNode, ...]  # the named graphs that are not the user's, apart from the history
    has_empty_graphs: bool  # whether `GRAPH ?g {}` lists the graphs
    has_lateral: bool
    is_virtuoso: bool
    blank_node: str | None  # an expression for the stored blank node whose label is {}

    @property
    def then(self) -> str:
        """Put between two patterns of a join. Oxigraph needs telling to look up the second for each row."""
        return "LATERAL" if self.has_lateral else ""

    @property
    def mark(self) -> str:
        """An update that changes nothing."""
        return _marking(self.identifier)


def probe(protocol: Protocol) -> Dialect:
    identifier = _identifier(protocol)
    stand_in = None
    if named := protocol.queries.parameters.get(DEFAULT_GRAPH_PARAMETER):
        stand_in = _graph(named)
    elif protocol.is_virtuoso or _is_union(protocol):
        stand_in = STAND_IN
    hidden = [stand_in] if stand_in else []
    if _holds(protocol, f"ASK {{ GRAPH {_JENA_UNION} {{ {_IDENTIFIER} ?id }} }}"):
        hidden.append(_JENA_UNION)
    listed = _holds(protocol, f"ASK {{ GRAPH ?g {{}} FILTER(?g = {HISTORY_GRAPH}) }}")
    has_empty_graphs = listed and not protocol.is_virtuoso
    if protocol.is_virtuoso:
        hidden += (one for one in named_graphs(protocol, False) if _VIRTUOSO_GRAPHS.fullmatch(one.value))
        blank_node: str | None = 'IRI("nodeID://{}")'
    else:
        ((made,),) = protocol.rows('SELECT (BNODE("a1") AS ?node) {}')
        blank_node = 'BNODE("{}")' if made == ox.BlankNode("a1") else None
    has_lateral = _holds(protocol, "ASK { BIND(1 AS ?a) LATERAL { FILTER(?a = 1) } }")
    return Dialect(
        identifier, stand_in, tuple(hidden), has_empty_graphs, has_lateral, protocol.is_virtuoso, blank_node
    )


def named_graphs(protocol: Protocol, has_empty_graphs: bool) -> list[ox.NamedNode]:
    rows = protocol.rows(f"SELECT DISTINCT ?g {{ GRAPH ?g {{ {'' if has_empty_graphs else '?s ?p ?o'} }} }}")
    return [row[0] for row in rows if isinstance(row[0], ox.NamedNode)]


def _identifier(protocol: Protocol) -> str:
    text = f"SELECT ?id {{ GRAPH {HISTORY_GRAPH} {{ {_IDENTIFIER} ?id }} }} ORDER BY ?id"
    if not (rows := protocol.rows(text)):
        try:
            protocol.update([_marking(secrets.token_hex(12))], _WRITE_S)
        except Refused as error:
            if "is kgagent's own" in str(error):
                raise BadInput(
                    f"{protocol.queries.name} is one path of a kgagent; give that server's own URL as store."
                ) from None
            raise
        if not (rows := protocol.rows(text)):
            raise BadInput(
                f"Queries at {protocol.queries.name} do not see what was just written; "
                "give the query and update URLs of one store, which must take named graphs."
            )
    return str(rows[0][0].value)


def _is_union(protocol: Protocol) -> bool:
    """Whether the store's default graph shows the history."""
    if not protocol.query(f"ASK {{ {_IDENTIFIER} ?id }}"):
        return False
    fact = f'<urn:kgagent:probe> <{RDFS}label> "{secrets.token_hex(8)}"'  # a user may have copied that one
    protocol.update([f"INSERT DATA {{ GRAPH {HISTORY_GRAPH} {{ {fact} }} }}"], _WRITE_S)
    try:
        return bool(protocol.query(f"ASK {{ {fact} }}"))
    finally:
        protocol.update([f"DELETE DATA {{ GRAPH {HISTORY_GRAPH} {{ {fact} }} }}"], _WRITE_S)


def _marking(identifier: str) -> str:
    return f"INSERT DATA {{ GRAPH {HISTORY_GRAPH} {{ {_IDENTIFIER} {ox.Literal(identifier)} }} }}"


def _holds(protocol: Protocol, text: str) -> bool:
    with suppress(BadInput):
        return bool(protocol.query(text))
    return False


def _graph(iri: str) -> ox.NamedNode:
    with suppress(ValueError):
        if (graph := ox.NamedNode(iri)) != HISTORY_GRAPH:
            return graph
    raise BadInput(f"The {DEFAULT_GRAPH_PARAMETER} in the store's URL must be the IRI of one of your graphs.")
