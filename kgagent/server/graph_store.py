"""The SPARQL 1.1 Graph Store Protocol, over the user's graphs."""

import pyoxigraph as ox
from flask import Request, Response

from kgagent.errors import BadInput, NotFound
from kgagent.runtime.graph import KnowledgeGraph
from kgagent.server import formats, incoming
from kgagent.server.access import Caller
from kgagent.server.outgoing import answer_response, empty_response
from kgagent.server.uploads import spooled
from kgagent.store.base import GraphName, Load, Query, Store, Update, View
from kgagent.store.results import boolean


def graph_store(kg: KnowledgeGraph, request: Request, caller: Caller) -> Response:
    store, graph = kg.store, _target(request)
    if request.method in ("GET", "HEAD"):
        accept = request.headers.get("Accept", "")
        media_type = formats.require(accept, "dataset" if graph is None else "graph")
        return answer_response(request, store.dump(media_type, graph))
    caller.must_write()
    named = graph if isinstance(graph, ox.NamedNode) else None
    if request.method == "DELETE":
        if named and not _exists(store, named):
            raise NotFound(f"There is no graph {named}; check its IRI.")
        what = f"GRAPH {named}" if named else "ALL" if graph is None else "DEFAULT"
        store.update(Update(f"DROP SILENT {what}", View.DATA, principal=caller.principal))
        return empty_response()
    base_iri = named.value if named else incoming.base_iri(request)
    with spooled(request, kg, base_iri) as (file, upload_type):
        new = named is not None and not _exists(store, named)
        store.load(Load(file, upload_type, graph, request.method == "PUT", base_iri, caller.principal))
    return empty_response(201 if new else 204)


def _target(request: Request) -> GraphName | None:
    given = incoming.parameters(request.query_string)
    names = given.get("graph", [])
    if len(names) + ("default" in given) > 1:
        raise BadInput("A request can name only one graph; use either ?default or one ?graph=.")
    if names:
        return incoming.iri(names[0])
    if "default" in given:
        return ox.DefaultGraph()
    if given:  # or a misspelt ?graph= would replace or delete everything
        raise BadInput(
            f"/store has no parameter {next(iter(given))[:100]!r}; "
            "use ?graph=IRI, ?default, or none for the whole dataset."
        )
    return None


def _exists(store: Store, graph: ox.NamedNode) -> bool:
    return boolean(store.query(Query(f"ASK {{ GRAPH {graph} {{}} }}", View.DATA)))
