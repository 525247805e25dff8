"""Who may use the server: this machine, a token's holder or a logged-in user; never another origin's page."""

import ipaddress
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from flask import Request
from werkzeug.datastructures import WWWAuthenticate
from werkzeug.exceptions import HTTPException, Unauthorized
from werkzeug.wrappers import Response

from kgagent.errors import BadInput, KGAgentError, Refused
from kgagent.runtime.settings import Settings
from kgagent.server import tokens
from kgagent.terms import principal_iri
from kgagent.vocabulary import LOCAL_PRINCIPAL

#: The host application's: a user's id and role, None for nobody, or a response to send instead.
Login = Callable[[], tuple[str | int, str] | Response | None]

LOGIN_LASTS_S = 300  # for an event stream, which cannot ask the host again

_USER, _ANSWER = "kgagent.user", "kgagent.answer"  # in a request's environ
_MAKE_ONE = "make one with `kgagent token`"
_PROXY_HEADERS = ("HTTP_FORWARDED", "HTTP_X_FORWARDED_FOR", "HTTP_X_FORWARDED_HOST", "HTTP_X_REAL_IP")


@dataclass(frozen=True)
class Caller:
    principal: str
    role: str
    data_only: bool = False

    def must_write(self) -> None:
        if self.role not in ("write", "admin"):
            raise Refused("This token or user can only read; use one with the role write.")

    def must_see_history(self) -> None:
        if self.data_only:
            raise Refused("This token is limited to the data; use /data/sparql or /store.")


_LOCAL = Caller(LOCAL_PRINCIPAL, "admin")


class Access:
    def __init__(self, settings: Settings, folder: Path | None, login: Login | None = None) -> None:
        self._login = login
        self._file = folder.absolute() / tokens.FILE if folder else None
        self._origins = frozenset(map(_origin, settings.allow_origins))
        # Never unset, so that revoking the last token does not open a running server.
        self._locked = not is_loopback(settings.host)

    def allowed_origin(self, request: Request) -> str | None:
        origin = request.environ.get("HTTP_ORIGIN")
        return origin if origin in self._origins else None

    def check_origin(self, request: Request) -> None:
        if not is_own_origin(request) and not self.allowed_origin(request):
            raise Refused("A page on another origin cannot use this server; add its origin to allow_origins.")

    def identify(self, request: Request) -> Caller:
        if self._login and not _secret(request).startswith("kga_"):  # other credentials are the host's own
            return _logged_in(self._login, request)
        known = tokens.read_tokens(self._file) if self._file else {}
        if known:
            self._locked = True
        if not self._locked and not self._login:
            _check_local(request)
            return _LOCAL
        if not known:
            raise _unauthorized(f"This server needs a token and has none; {_MAKE_ONE}.")
        if request.authorization is None:
            raise _unauthorized("This server needs a token; send it as Bearer, or as the password in Basic.")
        token = known.get(tokens.digest(_secret(request)))
        if token is None:
            raise _unauthorized(f"This token is unknown or revoked; {_MAKE_ONE}.")
        return Caller(principal_iri(token.name), token.role, token.data_only)


def hosts_answer(request: Request) -> Response | None:
    """What the host's login gave in place of a user. If it aborted, this raises that for its handlers."""
    answer: Response | HTTPException | None = request.environ.pop(_ANSWER, None)
    if isinstance(answer, HTTPException):
        raise answer
    return answer


def _logged_in(login: Login, request: Request) -> Caller:
    if _USER not in request.environ:
        # A browser sends the cookie whichever page asks, so here even an allowed origin is a stranger.
        if not is_own_origin(request):
            raise Refused(f"A page on another origin cannot use a login and needs a token; {_MAKE_ONE}.")
        try:
            answer: Any = login()
        except HTTPException as aborted:
            answer = aborted
        if isinstance(answer, Response | HTTPException):
            request.environ[_ANSWER] = answer
        elif answer is not None:
            request.environ[_USER] = _user(answer), time.monotonic() + LOGIN_LASTS_S
    known: tuple[Caller | None, float] = request.environ.get(_USER, (None, 0))
    caller, until = known
    if caller is None or time.monotonic() > until:
        # No Basic challenge, at which a browser would ask for a password that its user does not have.
        raise _unauthorized("Log in to the application first, or send a token as Bearer.", ("bearer",))
    return caller


def _user(answer: object) -> Caller:
    match answer:
        case (str() | int() as name, role) if role in tokens.ROLES and not isinstance(name, bool):
            principal = principal_iri(name)
            if principal == LOCAL_PRINCIPAL:
                raise Refused(f"The user id {name!r} stands for whoever acts without a login; use another.")
            return Caller(principal, "read" if role == "read" else "write")  # only a token may write history
    raise KGAgentError("The application's login must return (id, 'read' or 'write'), None or a response.")


def _secret(request: Request) -> str:
    given = request.authorization
    return "" if given is None else given.token or given.password or given.username or ""


def is_own_origin(request: Request) -> bool:
    """Browsers say where a request comes from, and pages cannot change that. Others say nothing."""
    origin, site = request.environ.get("HTTP_ORIGIN"), request.environ.get("HTTP_SEC_FETCH_SITE")
    if site:
        return site in ("same-origin", "none")
    return origin is None or origin.partition("://")[2] == request.environ.get("HTTP_HOST")


def check_address(settings: Settings) -> None:
    if not is_loopback(settings.host) and not tokens.list_tokens(settings.data):
        raise Refused(f"Serving on {settings.host} needs a token, and {settings.data} has none; {_MAKE_ONE}.")


@lru_cache(maxsize=64)
def is_loopback(host: str) -> bool:
    """By its spelling alone: what a name resolves to is for its owner to change."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.lower() == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def _check_local(request: Request) -> None:
    """A host application may listen anywhere, and a proxy makes every client look local."""
    environ = request.environ
    if not is_loopback(environ.get("REMOTE_ADDR", "")) or any(name in environ for name in _PROXY_HEADERS):
        raise Refused(f"A request from another machine or through a proxy needs a token; {_MAKE_ONE}.")
    # With DNS rebinding, a page reaches this machine as its own origin. It has no token, but keeps its name.
    host = re.sub(r":\d*$", "", environ.get("HTTP_HOST", "localhost")).strip("[]")
    if not is_loopback(host[:256]):
        raise Refused(f"Under any name but localhost or 127.0.0.1 this server needs a token; {_MAKE_ONE}.")


def _origin(text: str) -> str:
    """As a browser spells it."""
    origin = text.lower().removesuffix("/")
    if not re.fullmatch(r"[a-z][a-z0-9+.-]*://[a-z0-9_.:\[\]-]+", origin):
        raise BadInput(f"allow_origins cannot hold {text!r}; name each origin, as in https://app.example.")
    return origin.removesuffix({"http": ":80", "https": ":443"}.get(origin.partition(":")[0], ""))


def _unauthorized(sentence: str, schemes: tuple[str, ...] = ("basic", "bearer")) -> Unauthorized:
    challenges = [WWWAuthenticate(scheme, {"realm": "kgagent"}) for scheme in schemes]
    return Unauthorized(sentence, www_authenticate=challenges)
