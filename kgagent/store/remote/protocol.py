"""The SPARQL 1.1 Protocol, from the client's side. Every query is a SELECT or an ASK, answered in JSON."""

import json
import re
import time
from collections.abc import Mapping, Sequence
from typing import Any

import httpx
import pyoxigraph as ox

from kgagent.errors import BadInput, Refused, TimedOut, TooLarge
from kgagent.store.base import Options
from kgagent.store.remote.link import Down, Link
from kgagent.vocabulary import XSD

HIDDEN = "kgagent_hidden_"  # starts the name of each variable that we add to a query
DEFAULT_GRAPH_PARAMETER = "default-graph-uri"

_ACCEPT = {"Accept": "application/sparql-results+json"}
_GROWTH = 16  # from an answer's bytes to the memory that reading it takes
_OWN_UPDATE_URL = "; if it takes updates at another URL, give that as store_update"

Results = ox.QuerySolutions | ox.QueryBoolean


class Failed(BadInput):
    """A status of 500 or so, which stores give for their own faults and for a request's alike."""


class Protocol:
    def __init__(self, queries: Link, updates: Link, options: Options) -> None:
        self.queries, self._updates, self._options = queries, updates, options
        self.is_virtuoso = self._has_written = False

    def query(
        self, text: str, dataset: Mapping[str, Sequence[str]] | None = None, limit_s: float | None = None
    ) -> Results:
        """All of the results, or an error: never a part of them."""
        link, limit_s = self.queries, limit_s or self._options.timeout_s
        deadline, body = time.monotonic() + limit_s, bytearray()
        form = {**_parameters(link), "query": text, **(dataset or {})}
        with link.post("", limit_s, data=form, headers=_ACCEPT) as response:
            _check(link, response)
            self.is_virtuoso = response.headers.get("Server", "").startswith("Virtuoso")
            for chunk in response.iter_bytes():
                body += chunk
                if time.monotonic() > deadline:
                    raise TimedOut(f"The query passed its time limit of {limit_s:g} s; narrow it.")
                if len(body) * _GROWTH > self._options.memory_mb << 20:
                    raise TooLarge(
                        f"The answer is over {self._options.memory_mb // _GROWTH} MB; "
                        "narrow the query, or raise memory_mb."
                    )
        try:
            return _results(json.loads(body))
        except ValueError, LookupError, TypeError, SyntaxError:
            ending = link.scrubbed(body[-200:].decode(errors="replace"))
            raise Failed(
                f"{link.name} did not answer with whole SPARQL results; they end: {ending}."
            ) from None

    def rows(self, text: str) -> list[ox.QuerySolution]:
        found = self.query(text)
        assert isinstance(found, ox.QuerySolutions)
        return list(found)

    def update(self, operations: Sequence[str], limit_s: float | None) -> None:
        # Virtuoso otherwise commits row by row, and readers would see a run between two statuses.
        text = "DEFINE sql:log-enable 1\n" * self.is_virtuoso + " ;\n".join(operations)
        link = self._updates
        with link.post("", limit_s, data={**_parameters(link), "update": text}) as response:
            is_in_doubt = link is self.queries and not (self._has_written or self.is_virtuoso)
            _check(link, response, _OWN_UPDATE_URL * is_in_doubt)
            response.read()
        self._has_written = True


def _parameters(link: Link) -> dict[str, Any]:
    given = link.parameters
    return {name: given.get_list(name) for name in given if name != DEFAULT_GRAPH_PARAMETER}


def _check(link: Link, response: httpx.Response, hint: str = "") -> None:
    status, name = response.status_code, link.name
    if rows := response.headers.get("X-SPARQL-MaxRows"):
        raise TooLarge(
            f"The store at {name} cut the answer at its limit of {link.scrubbed(rows)} rows; "
            "narrow the query, or raise its ResultSetMaxRows."
        )
    if response.headers.get("X-SQL-State") == "S1TAT" or status == 504:
        raise TimedOut(f"The store at {name} stopped the request at its own time limit; narrow it.")
    if response.is_success:
        return
    said = link.said(response) or response.reason_phrase
    if said.startswith("Virtuoso 40001"):  # a deadlock, of which this request was the victim
        raise Down(f"The store at {name} cannot serve now ({said}).", was_sent=True)
    if status in (404, 405, 415):
        raise BadInput(
            f"{name} answers {status}; give the store's query URL, and its update URL as store_update."
        )
    error = {403: Refused, 413: TooLarge}.get(status, BadInput if status < 500 else Failed)
    raise error(f"The store at {name} refused the request: {said}{hint * (status == 400)}.")


def _results(document: dict[str, Any]) -> Results:
    """Without our own variables, and with Virtuoso's spellings made standard."""
    if "boolean" in document:
        document = {"head": {}, "boolean": document["boolean"]}
    else:
        names = [name for name in document["head"]["vars"] if not name.startswith((HIDDEN, "_star_fake"))]
        rows = [
            {name: _term(row[name]) for name in names if name in row}
            for row in document["results"]["bindings"]
        ]
        document = {"head": {"vars": names}, "results": {"bindings": rows}}
    return ox.parse_query_results(json.dumps(document), ox.QueryResultsFormat.JSON)


def _term(term: dict[str, Any]) -> dict[str, Any]:
    if term["type"] == "bnode":
        term["value"] = re.sub(r"[^A-Za-z0-9_]", "_", term["value"].removeprefix("nodeID://"))
    elif term.get("datatype") == XSD + "boolean":
        term["value"] = {"1": "true", "0": "false"}.get(term["value"], term["value"])
    elif term.get("datatype") == XSD + "dateTime":
        term["value"] = re.sub(r"(\.\d*[1-9])0+(?!\d)|\.0+(?!\d)", r"\1", term["value"])
    return term
