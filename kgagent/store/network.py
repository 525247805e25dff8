"""SERVICE and LOAD, the only ways in which a request can reach another host."""

import re

import pyoxigraph as ox

from kgagent.errors import BadInput, Refused, TooLarge
from kgagent.store import files, limits
from kgagent.store.base import Load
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


def fetch(url: str, allowed_hosts: tuple[str, ...], timeout_s: float) -> list[ox.Triple]:
    """A document's triples. We fetch it, not the engine, to check each redirect and cap the size."""
    import httpx

    for _ in range(_REDIRECTS + 1):
        address = check_url("LOAD", url, allowed_hosts)
        try:
            with httpx.stream("GET", url, headers={"Accept": _ACCEPT}, timeout=timeout_s) as response:
                if response.next_request:
                    url = str(response.next_request.url)
                    continue
                if not response.is_success:
                    raise BadInput(f"LOAD got status {response.status_code} from {address}; check the URL.")
                body = bytearray()
                for chunk in response.iter_bytes():
                    body += chunk
                    if len(body) > limits.FETCH_BYTES:
                        raise TooLarge(
                            f"LOAD fetches at most {limits.FETCH_BYTES >> 20} MB; load the data as a file."
                        )
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise BadInput(
                f"LOAD could not read from {address} ({type(error).__name__}); check the URL."
            ) from None
        media_type = response.headers.get("Content-Type", "")
        if by_name := files.format_by_extension(response.url.path):
            is_vague = media_type.startswith("text/plain") or not ox.RdfFormat.from_media_type(media_type)
            media_type = by_name.media_type if is_vague else media_type
        base_iri = str(response.url.copy_with(userinfo=b""))
        reading = files.Reading(Load(bytes(body), media_type, ox.DefaultGraph(), base_iri=base_iri))
        return [quad.triple for quad in reading]
    raise BadInput(f"LOAD was redirected more than {_REDIRECTS} times; give the document's own URL.")
