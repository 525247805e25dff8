"""The SPARQL 1.1 Protocol and Service Description."""

import pyoxigraph as ox
from flask import Request, Response
from werkzeug.exceptions import MethodNotAllowed, UnsupportedMediaType

from kgagent.errors import BadInput
from kgagent.server import formats, incoming, limits
from kgagent.server.access import Caller
from kgagent.server.incoming import Parameters
from kgagent.server.outgoing import answer_response, empty_response, give_up, rdf_response
from kgagent.store.base import Query, Store, Update, View

_FORM = "application/x-www-form-urlencoded"
_DIRECT = {"application/sparql-query": "query", "application/sparql-update": "update"}


def sparql(store: Store, view: View, request: Request, caller: Caller) -> Response:
    if view is View.ALL:
        caller.must_see_history()
    given = _parameters(request)
    texts = given.get("query", []) + given.get("update", [])
    if not texts and request.method != "POST":
        return _description(request)
    if len(texts) != 1:
        raise BadInput(f"A request needs exactly one query or update parameter, and this has {len(texts)}.")
    text = texts[0].removeprefix("\ufeff")
    if "query" in given:
        return _query(store, view, request, text, given)
    if request.method != "POST":
        raise MethodNotAllowed(["POST"], f"An update cannot be sent with {request.method}; use POST.")
    caller.must_write()
    using, using_named = _dataset(given, "using-graph-uri", "using-named-graph-uri")
    store.update(
        Update(
            text,
            view,
            using_graphs=using,
            using_named_graphs=using_named,
            base_iri=incoming.base_iri(request),
            principal=caller.principal,
        )
    )
    return empty_response()


def _parameters(request: Request) -> Parameters:
    """Those of the URL and of the body together. A direct POST's body counts as one."""
    given = incoming.parameters(request.query_string)
    if request.method != "POST":
        return given
    if request.mimetype != _FORM and request.mimetype not in _DIRECT:
        raise UnsupportedMediaType(f"A POST needs the Content-Type {', '.join(_DIRECT)} or {_FORM}.")
    body = b"".join(incoming.body(request, limits.SPARQL_BYTES, "send large data to /store"))
    if request.mimetype == _FORM:
        posted = incoming.parameters(body)
    else:
        charset = request.mimetype_params.get("charset", "utf-8").lower()
        if charset not in ("utf-8", "utf8") and not (body.isascii() and b"\0" not in body):
            raise UnsupportedMediaType(f"SPARQL cannot be sent as {charset!r}; use UTF-8.")
        posted = {_DIRECT[request.mimetype]: [incoming.text(body)]}
    return {name: given.get(name, []) + posted.get(name, []) for name in given | posted}


def _query(store: Store, view: View, request: Request, text: str, given: Parameters) -> Response:
    # Only the store knows the query's form, so it is given a format for either.
    accept = request.headers.get("Accept", "")
    results_type, graph_type = formats.choose(accept, "results"), formats.choose(accept, "graph")
    default, named = _dataset(given, "default-graph-uri", "named-graph-uri")
    answer = store.query(
        Query(
            text,
            view,
            default_graphs=default,
            named_graphs=named,
            base_iri=incoming.base_iri(request),
            results_type=results_type or Query.results_type,
            graph_type=graph_type or Query.graph_type,
        )
    )
    if not (graph_type if answer.form == "graph" else results_type):
        give_up(answer)
        raise formats.not_acceptable("graph" if answer.form == "graph" else "results")
    return answer_response(request, answer)


def _dataset(
    given: Parameters, default: str, named: str
) -> tuple[tuple[ox.NamedNode, ...], tuple[ox.NamedNode, ...]] | tuple[None, None]:
    """Either parameter describes the whole dataset. An empty value is a form's unfilled field."""
    if default not in given and named not in given:
        return None, None
    defaults, nameds = (
        tuple(incoming.iri(each) for each in given.get(name, ()) if each) for name in (default, named)
    )
    return (defaults, nameds) if defaults or nameds else (None, None)


def _description(request: Request) -> Response:
    media_type = formats.require(request.headers.get("Accept", ""), "graph")
    offered = ", ".join(f"<{each.iri}>" for each in formats.FORMATS["results"] + formats.FORMATS["graph"])
    turtle = f"""
        PREFIX sd: <http://www.w3.org/ns/sparql-service-description#>
        <> a sd:Service ;
           sd:endpoint <> ;
           sd:supportedLanguage sd:SPARQL11Query, sd:SPARQL11Update ;
           sd:feature sd:EmptyGraphs ;
           sd:resultFormat {offered} ."""
    return rdf_response(formats.convert(turtle, media_type, incoming.base_iri(request)), media_type)
