"""HTTP to a store: credentials, outages, and errors that never show a secret."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import httpx

from kgagent.errors import BadInput, KGAgentError, Refused, StoreUnavailable, TimedOut

PATIENCE_S = 60  # into an outage, for the requests of runs; after it they fail at once and are parked
CONNECT_S = 5
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.05, 1.0

log = logging.getLogger("kgagent.store")


class Down(StoreUnavailable):
    """No answer came. Unless `was_sent`, the store cannot have acted on the request."""

    def __init__(self, sentence: str, was_sent: bool = False) -> None:
        super().__init__(sentence)
        self.was_sent = was_sent


def parse_url(text: str) -> httpx.URL:
    try:
        url = httpx.URL(text)
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host or "@" in url.path + url.fragment:
        raise BadInput(
            "A store's URL must be http(s)://[USER:PASSWORD@]HOST/PATH, with the password %-encoded."
        )
    return url


class Link:
    def __init__(self, url: httpx.URL, token: str | None) -> None:
        self.url = url.copy_with(userinfo=b"", query=None, fragment=None)  # parameters may hold a key too
        self.name = str(self.url)
        self.parameters, self.userinfo = url.params, url.userinfo
        self.closing = threading.Event()
        self.patience_s: float = PATIENCE_S
        self._login = (url.username, url.password) if url.userinfo else None
        if token and not (token.isascii() and token.isprintable() and token == token.strip()):
            raise BadInput("The store's token holds a character that HTTP cannot send; check it.")
        self._secrets = [secret for secret in (token, url.password or url.username) if secret]
        self._auth: httpx.Auth | None = None
        self._down_since: float | None = None
        self._client = httpx.Client(
            headers={"Authorization": f"Bearer {token}"} if token else {},
            verify=url.scheme == "https",  # loading the certificates is slow, and nothing is redirected
            trust_env=url.scheme == "https",  # a proxy would read a plain request's credentials
            limits=httpx.Limits(max_connections=None, keepalive_expiry=2),
        )

    @contextmanager
    def post(self, path: str, limit_s: float | None, **request: Any) -> Iterator[httpx.Response]:
        """The response, unread. Statuses that mean the same from every store are raised."""
        url = self.url.copy_with(path=self.url.path.rstrip("/") + path) if path else self.url
        request["timeout"] = httpx.Timeout(limit_s, connect=CONNECT_S)
        try:
            auth = self._auth  # another thread may learn it while this request is under way
            response = self._send(url, request, auth)
            if response.status_code == 401 and self._login and not auth:
                response.close()
                digest = "digest" in response.headers.get("WWW-Authenticate", "").lower()
                self._auth = (httpx.DigestAuth if digest else httpx.BasicAuth)(*self._login)
                response = self._send(url, request, self._auth)
            try:
                self._check(response)
                self._down_since = None
                yield response
            finally:
                response.close()
        except httpx.ReadTimeout:
            raise TimedOut(
                f"The store at {self.name} did not answer in {limit_s:g} s and may still be working; "
                "narrow the request or raise query_timeout."
            ) from None
        except httpx.RequestError as error:
            was_sent = not isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)
            cause = self.scrubbed(str(error)) or type(error).__name__
            raise Down(
                f"The store at {self.name} does not answer ({cause}); check that it is running.", was_sent
            ) from None

    def said(self, response: httpx.Response) -> str:
        """The start of an error's text, on one line."""
        start = next(response.iter_bytes(), b"")[:4000].decode(errors="replace")
        return self.scrubbed(start.strip().partition("\n\n")[0])

    def scrubbed(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return "".join(filter(str.isprintable, " ".join(text.split())))[:400].rstrip(".")

    def patiently[T](self, attempt: Callable[[], T]) -> T:
        """Repeat `attempt` through the first `patience_s` of an outage."""
        pause_s, first_failure = _FIRST_PAUSE_S, None
        while True:
            try:
                return attempt()
            except Down as down:
                now = time.monotonic()
                if self._down_since is None and first_failure is None:
                    log.warning("%s Runs wait for it.", down)
                first_failure = first_failure or now
                since = self._down_since = min(self._down_since or now, first_failure)
                if now - since > self.patience_s or self.closing.wait(pause_s):
                    raise
                pause_s = min(pause_s * 2, _LONGEST_PAUSE_S)

    def close(self) -> None:
        self.closing.set()
        self._client.close()

    def _send(self, url: httpx.URL, request: dict[str, Any], auth: httpx.Auth | None) -> httpx.Response:
        try:
            return self._client.send(
                self._client.build_request("POST", url, **request), auth=auth, stream=True
            )
        except RuntimeError:
            if self._client.is_closed:
                raise closed() from None
            raise

    def _check(self, response: httpx.Response) -> None:
        status = response.status_code
        if status == 401:
            raise Refused(
                f"The store at {self.name} did not accept the credentials; "
                "give USER:PASSWORD in its URL, or a token as store_token."
            )
        if status in (429, 502, 503):
            raise Down(f"The store at {self.name} cannot serve now ({self.said(response) or status}).", True)
        if response.is_redirect:
            raise BadInput(f"{self.name} redirects elsewhere; give the store's own URL.")


def closed() -> KGAgentError:
    return StoreUnavailable("The store is closed; open it again.")
