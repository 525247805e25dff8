"""The SPARQL page. Its URL holds the whole query, so it can be shared."""

import re
from typing import Any

from flask import Response

from kgagent.errors import BadInput, KGAgentError, NotFound
from kgagent.history.queries import NamedQuery
from kgagent.server import incoming
from kgagent.server.console.visit import Visit, shipped_queries
from kgagent.server.outgoing import answer_response, error_response, give_up
from kgagent.store import results
from kgagent.store.base import Query

ROWS = 500

_RESULTS = {
    "csv": "text/csv",
    "tsv": "text/tab-separated-values",
    "json": "application/sparql-results+json",
    "xml": "application/sparql-results+xml",
}
_GRAPHS = {"ttl": "text/turtle", "nt": "application/n-triples", "jsonld": "application/ld+json"}
_PLACE = re.compile(r"at line (\d+), column (\d+)")


def page(visit: Visit) -> Response:
    text, chosen = visit.given.get("query", [""])[0].replace("\r\n", "\n"), _chosen(visit)
    if visit.get("format"):
        return _download(visit, text, visit.get("format"))
    status, shown = 200, {}
    try:
        if chosen:
            text = chosen.text
            if all(one.default is not None or visit.get(one.name) for one in chosen.parameters):
                text = _filled(chosen, visit)
                shown = _answer(visit, text)
        elif text.strip():
            shown = _answer(visit, text)
    except KGAgentError as error:
        place = _PLACE.search(str(error))
        status = error_response(error).status_code
        shown = {"error": str(error), "place": place and (int(place[1]), int(place[2]))}
    return visit.render("sparql", status, text=text, chosen=chosen, shipped=shipped_queries(), **shown)


def _chosen(visit: Visit) -> NamedQuery | None:
    name = visit.get("name")
    if name and name not in shipped_queries():
        raise NotFound("There is no shipped query of that name; the SPARQL page lists them.")
    return shipped_queries().get(name)


def _filled(chosen: NamedQuery, visit: Visit) -> str:
    values = {one.name: value for one in chosen.parameters if (value := visit.get(one.name))}
    return standing_alone(chosen.expanding(visit.prefixes.expand, values))


def standing_alone(query: Query) -> str:
    """Text to edit or to take elsewhere: each `$parameter` as the engine writes its term."""
    body = re.sub(r"^# parameter: .*\n", "", query.text, flags=re.MULTILINE)
    return re.sub(r"#[ ].*|\$(\w+)", lambda found: str(query.bindings.get(found[1], found[0])), body)


def _query(visit: Visit, text: str, **options: Any) -> Query:
    """The data's own prefixes need no declaration here."""
    base = incoming.base_iri(visit.request)
    return Query(text, prefixes=visit.prefixes.table, base_iri=base, suspect=True, **options)


def _answer(visit: Visit, text: str) -> dict[str, Any]:
    answer = visit.kg.store.query(_query(visit, text, max_rows=ROWS + 1))
    if answer.form == "ask":
        return {"truth": results.boolean(answer)}
    rows: list[Any]
    if answer.form == "select":
        names, rows = results.solutions(answer)
    else:
        names, rows = ["subject", "predicate", "object"], results.triples(answer)
    formats = list(_RESULTS if answer.form == "select" else _GRAPHS)
    return {"names": names, "rows": rows[:ROWS], "has_more": len(rows) > ROWS, "formats": formats}


def _download(visit: Visit, text: str, extension: str) -> Response:
    types = {
        "results_type": _RESULTS.get(extension, Query.results_type),
        "graph_type": _GRAPHS.get(extension, Query.graph_type),
    }
    answer = visit.kg.store.query(_query(visit, text, **types))
    if extension not in (offered := _GRAPHS if answer.form == "graph" else _RESULTS):
        give_up(answer)
        raise BadInput(f"This answer has no such format; ask for {', '.join(offered)}.")
    response = answer_response(visit.request, answer)
    response.headers["Content-Disposition"] = f'attachment; filename="results.{extension}"'
    return response
