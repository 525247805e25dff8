"""Reaching other hosts, for SERVICE, LOAD and lookups: only those that are allowed."""

import re
import time

import pyoxigraph as ox
lazy import httpx

from kgagent.errors import BadInput, KGAgentError, Refused, TimedOut, TooLarge
from kgagent.store import files, limits
from kgagent.store.base import Load, Options
from kgagent.store.sparql.names import Scope
from kgagent.store.sparql.tokens import Tokens

#: Narrow enough that every URL parser finds the same host in it.
_URL = re.compile(
    r"(https?)://(?:[\w.~%:-]*@)?([a-z0-9.-]+|\[[0-9a-f:]+\])(?::([0-9]{1,5}))?(?:[/?#]|\Z)", re.ASCII
)
_ACCEPT = "text/turtle, application/n-triples, application/rdf+xml, application/ld+json"
_REDIRECTS = 5


def check_services(tokens: Tokens, span: range, scope: Scope, allowed_hosts: tuple[str, ...]) -> None:
    for keyword in tokens.find("SERVICE", span):
        endpoint = keyword + (2 if tokens.kind(keyword + 1) == "SILENT" else 1)
        if tokens.kind(endpoint + 1) != "{":
            raise SyntaxError
        if tokens.kinds[endpoint] == "variable":
            raise Refused("SERVICE with a variable could reach any host; name the endpoint by its IRI.")
        check_url("SERVICE", scope.resolve(tokens, [endpoint])[endpoint].value, allowed_hosts)


def check_url(keyword: str, url: str, allowed_hosts: tuple[str, ...]) -> str:
    """The URL's host and port. No message holds the URL itself, which may carry credentials."""
    match = _URL.match(url.lower())
    if not match:
        raise Refused(f"{keyword} takes only a plain http or https URL on a host in allow_hosts.")
    scheme, host, port = match.groups()
    address = f"{host}:{port or (443 if scheme == 'https' else 80)}"
    if not any(allowed.lower() in (host, address) for allowed in allowed_hosts):
        raise Refused(f"{keyword} may not reach {address}; add it to the allow_hosts setting to permit that.")
    return address


def get(
    keyword: str,
    url: str,
    options: Options,
    accept: str,
    max_bytes: int,
    failure: type[KGAgentError] = BadInput,
) -> tuple[httpx.Response, bytes]:
    """A whole body, within a size and a time, with each redirect checked as the URL is."""
    deadline, headers = time.monotonic() + options.timeout_s, {"Accept": accept, "User-Agent": "kgagent"}
    for _ in range(_REDIRECTS + 1):
        address = check_url(keyword, url, options.allowed_hosts)
        late = TimedOut(f"{address} did not answer within {options.timeout_s:g} s; try again later.")
        left_s = max(deadline - time.monotonic(), 0.001)
        try:
            with httpx.stream("GET", url, headers=headers, timeout=left_s) as response:
                if response.next_request:
                    url = str(response.next_request.url)
                    continue
                if not response.is_success:
                    raise failure(f"{keyword} got status {response.status_code} from {address}.")
                body = bytearray()
                for chunk in response.iter_bytes():
                    body += chunk
                    if len(body) > max_bytes:
                        raise TooLarge(f"{keyword} takes at most {max_bytes >> 20} MB; {address} sent more.")
                    if time.monotonic() > deadline:
                        raise late
                return response, bytes(body)
        except httpx.TimeoutException:
            raise late from None
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise failure(f"{keyword} could not read from {address} ({type(error).__name__}).") from None
    raise failure(f"{keyword} was redirected more than {_REDIRECTS} times; give the final URL.")


def fetch(url: str, options: Options) -> list[ox.Triple]:
    """A document's triples. The engine's own LOAD would check no redirect and cap no size."""
    response, body = get("LOAD", url, options, _ACCEPT, limits.FETCH_BYTES)
    media_type = response.headers.get("Content-Type", "")
    if by_name := files.format_by_extension(response.url.path):
        is_vague = media_type.startswith("text/plain") or not ox.RdfFormat.from_media_type(media_type)
        media_type = by_name.media_type if is_vague else media_type
    base_iri = str(response.url.copy_with(userinfo=b""))
    return [
        quad.triple for quad in files.Reading(Load(body, media_type, ox.DefaultGraph(), base_iri=base_iri))
    ]
