"""One request to the console: who asks, what they gave, and how a page is read and written."""

from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import flask
import jinja2
from flask import Request, Response

from kgagent.errors import BadInput
from kgagent.history.listing import short_id
from kgagent.history.queries import named_queries
from kgagent.history.runs import PREFIX
from kgagent.runtime.graph import KnowledgeGraph
from kgagent.server import incoming, limits
from kgagent.server.access import Caller
from kgagent.server.console import wording
from kgagent.store.base import Query, View
from kgagent.store.results import solutions
from kgagent.terms import from_term
from kgagent.tools.prefixes import Prefixes

Row = dict[str, Any]

shipped_queries = cache(named_queries)


@dataclass
class Visit:
    kg: KnowledgeGraph
    request: Request
    caller: Caller

    @cached_property
    def given(self) -> incoming.Parameters:
        if self.request.method != "POST":
            return incoming.parameters(self.request.query_string)
        return incoming.parameters(b"".join(incoming.body(self.request, 16 * limits.MB, "send less")))

    def get(self, name: str) -> str:
        """Empty if it was not given. Forms send a line's end as CRLF."""
        return self.given.get(name, [""])[0].replace("\r\n", "\n").strip()

    def number(self, name: str, default: int = 0) -> int:
        text = self.get(name)
        if text and not (text.isdecimal() and len(text) < 10):
            raise BadInput(f"{name} must be a whole number that is not negative, not {text[:40]!r}.")
        return int(text) if text else default

    def iri(self, name: str) -> str | None:
        """Given in full, or with one of the data's prefixes."""
        return self.prefixes.expand(text) if (text := self.get(name)) else None

    @cached_property
    def prefixes(self) -> Prefixes:
        return self.kg.workspace.knowledge.names

    def solutions(self, query: Query, **options: Any) -> list[Row]:
        """The rows of a shipped query, as terms."""
        names, rows = solutions(self.kg.store.query(replace(query, view=View.OWN, **options)))
        return [dict(zip(names, row, strict=True)) for row in rows]

    def rows(self, query: Query, **options: Any) -> list[Row]:
        return [
            {name: from_term(value) for name, value in row.items()}
            for row in self.solutions(query, **options)
        ]

    def render(self, template: str, status: int = 200, /, **values: Any) -> Response:
        """A page that has not changed is answered with 304, so that watching it sends almost nothing."""
        html = _TEMPLATES.get_template(f"{template}.html").render(
            values,
            visit=self,
            undecided=sum(self.rows(named("undecided"))[0].values()),
            can_write=self.caller.role != "read",
            compact=lambda iri: self.prefixes.compact(iri).removeprefix("<").removesuffix(">"),
        )
        response = Response(html.encode(errors="replace"), status, mimetype="text/html")
        response.add_etag()
        if status == 200:
            response.make_conditional(self.request)
        return response


def named(name: str, /, **values: str) -> Query:
    return shipped_queries()[name].query(**values)


def url(page: str, /, **values: Any) -> str:
    """Empty values are left out."""
    return flask.url_for(f".{page}", **{name: value for name, value in values.items() if value})


def link_to(iri: str) -> str:
    """The console's own page for an IRI. A link never leads to the IRI itself."""
    run, _, key = short_id(iri).partition("/")
    if iri.startswith(PREFIX) and run.isalnum() and (not key or key.replace("/", "").isdecimal()):
        return url("run", name=run, _anchor=key and anchor(iri))
    return url("resource", iri=f"<{iri}>")


def anchor(iri: str) -> str:
    return "s-" + short_id(iri).replace("/", "-")


def error_page(request: Request, response: Response) -> None:
    """Dress the site's sentence as a page, unless a script or a program asked."""
    if "text/html" not in request.headers.get("Accept", ""):
        return
    is_link = request.method == "GET" and request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site")
    html = _TEMPLATES.get_template("error.html").render(
        status=response.status_code, sentence=response.get_data(as_text=True), is_link=is_link, visit=None
    )
    response.set_data(html)
    response.mimetype = "text/html"


# Our own environment, so that a host application's templates and settings cannot change the escaping.
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("kgagent.server.console"),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.globals.update(url=url, link_to=link_to, anchor=anchor, request=flask.request)
_TEMPLATES.filters.update(wording.FILTERS, short_id=short_id)
