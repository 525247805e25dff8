"""Remote SPARQL endpoints that the settings name. No message holds a URL, which may carry credentials."""

import re
import time
from base64 import b64encode
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass, field
from functools import cache
from typing import Literal
from urllib.parse import parse_qsl, quote, unquote, urlsplit
lazy import ssl

lazy import httpx

from kgagent.errors import BadInput, CapabilityError, Refused, TimedOut, TooLarge
from kgagent.store.base import Answer, Query
from kgagent.store.sparql.queries import scan
from kgagent.store.sparql.tokens import tokenize
from kgagent.tools.source import Table, read, shortened

MAX_BYTES = 8 * 2**20

#: Strict, as a URL parser's own complaint could quote part of a password.
_SETTING = re.compile(
    r"([\w.-]+)=(https?://(?:[^\s/?#@\[\]]*@)?(?:[\w.-]+|\[[0-9a-fA-F:]+\])(?::[0-9]{1,5})?(?:[/?][!-~]*)?)"
)
_REDIRECTS = 3
_ACCEPT = {
    "select": "application/sparql-results+json, application/sparql-results+xml;q=0.9",
    "graph": "application/n-triples, text/turtle;q=0.9, application/rdf+xml;q=0.8",
}


@dataclass(frozen=True)
class Endpoint:
    name: str
    url: str = field(repr=False)

    def evaluate(self, query: Query, allowed_hosts: tuple[str, ...]) -> Table | bool:
        if query.bindings:
            raise BadInput("A blank node of a remote endpoint cannot be named; query through its neighbours.")
        tokens = tokenize(query.text, query.prefixes)
        try:
            text = scan(query, query.prefixes, allowed_hosts).text  # which holds SERVICE to the allow-list
        except SyntaxError:
            raise BadInput("Syntax error: a bracket or a quote has no partner.") from None
        used = {tokens.spelling(at).partition(":")[0] for at in tokens.find("name")}
        used -= {tokens.spelling(at + 1)[:-1] for at in tokens.find("PREFIX")}
        prologue = "".join(
            f"PREFIX {one}: <{query.prefixes[one]}> " for one in sorted(used & {*query.prefixes})
        )
        is_graph = tokens.kind(tokens.after_prologue()) in ("CONSTRUCT", "DESCRIBE")
        form: Literal["graph", "select"] = "graph" if is_graph else "select"
        media_type, body = self._post(prologue + text, _ACCEPT[form], query.timeout_s or 30)
        try:
            found = read(Answer(form, media_type, iter([body])), query.max_rows)
        except SyntaxError, ValueError:
            found = None
        if len(body) > MAX_BYTES and not (isinstance(found, Table) and len(found.rows) == query.max_rows):
            raise TooLarge(f"The answer of {self.name} is over {MAX_BYTES >> 20} MB; ask for less.")
        if found is None:
            raise CapabilityError(f"{self.name} did not answer with SPARQL results; check its URL.")
        return found

    def _post(self, text: str, accept: str, timeout_s: float) -> tuple[str, bytes]:
        given = httpx.URL(self.url)
        url, give_up_at = given.copy_with(userinfo=b""), time.monotonic() + timeout_s
        auth = (given.username, given.password) if given.userinfo else None
        headers = {"Accept": accept, "Accept-Encoding": "identity", "User-Agent": "kgagent"}
        try:
            with httpx.Client(auth=auth, headers=headers, verify=_certificates()) as client:
                for _ in range(_REDIRECTS + 1):
                    left_s = max(give_up_at - time.monotonic(), 0.01)
                    request = client.build_request("POST", url, data={"query": text}, timeout=left_s)
                    with closing(client.send(request, stream=True)) as response:
                        if not response.next_request:
                            return self._body(response, give_up_at)
                        url = response.next_request.url
                    if (url.scheme, url.netloc) != (given.scheme, given.netloc):
                        break
        except httpx.TimeoutException:
            raise TimedOut(f"{self.name} did not answer in {timeout_s:g} s; ask for less.") from None
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise CapabilityError(f"{self.name} cannot be reached ({type(error).__name__}).") from None
        raise Refused(f"{self.name} redirects elsewhere; put its final URL in the endpoints setting.")

    def _body(self, response: httpx.Response, give_up_at: float) -> tuple[str, bytes]:
        body = bytearray()
        for chunk in response.iter_bytes():
            body += chunk
            if len(body) > MAX_BYTES:
                break
            if time.monotonic() > give_up_at:
                raise httpx.ReadTimeout("")
        if not response.is_success:
            said = shortened(" ".join(self._scrubbed(body[:4000].decode(errors="replace")).split()), 300)
            raise CapabilityError(f"{self.name} answered with status {response.status_code}: {said}")
        return response.headers.get("Content-Type", ""), bytes(body)

    def _scrubbed(self, text: str) -> str:
        """An error page may repeat the request."""
        parts = urlsplit(self.url)
        login = [unquote(parts.username or ""), unquote(parts.password or "")]
        secrets = [b64encode(":".join(login).encode()).decode(), *login, parts.query, parts.path.strip("/")]
        secrets += (value for _, value in parse_qsl(parts.query))
        for secret in sorted(filter(None, secrets), key=len, reverse=True):
            text = text.replace(secret, "***").replace(quote(secret, safe=""), "***")
        return text


@cache
def _certificates() -> ssl.SSLContext:
    """Loading them takes longer than a query."""
    return httpx.create_ssl_context()


def parse_endpoints(settings: Iterable[str]) -> dict[str, Endpoint]:
    endpoints = {}
    for position, setting in enumerate(settings, 1):
        found = _SETTING.fullmatch(setting.strip())
        if not found:
            raise BadInput(
                f"Endpoint number {position} must be NAME=URL, as in wiki=https://example.org/sparql."
            )
        endpoints[found[1]] = Endpoint(found[1], found[2])
    return endpoints
