"""One entry of the setting `mcp_servers`, and the credentials in it. No message here repeats an entry."""

import base64
import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from kgagent.capability.base import HIDDEN
from kgagent.errors import BadInput

_KEPT = ("kg", "history", "agent")
_SECRET_NAME = re.compile(r"key|token|secret|passw|auth|credential|header", re.IGNORECASE)
_SHORTEST = 8  # to hide less would blot out ordinary words


@dataclass(frozen=True, repr=False)
class Address:
    name: str
    credentials: tuple[str, ...]  # the parts that are known to be secret
    parts: tuple[str, ...]  # those that may be
    url: str = ""
    headers: Mapping[str, str] = field(default_factory=dict)
    command: tuple[str, ...] = ()
    variables: Mapping[str, str] = field(default_factory=dict)

    def cleaned(self, value: Any) -> Any:
        """JSON from the server, with no credential in it. Other parts, such as a folder's path, must stay."""
        if isinstance(value, dict):
            return {self.cleaned(key): self.cleaned(part) for key, part in value.items()}
        if isinstance(value, list):
            return [self.cleaned(part) for part in value]
        return _without(value, _long(self.credentials)) if isinstance(value, str) else value

    def quote(self, error: str) -> str:
        """Errors tend to repeat what the server was given, so here every part is hidden."""
        return _without(error, [*self.credentials, *_long(self.parts)])


def parse(entry: str) -> Address:
    name, _, place = (part.strip() for part in entry.partition("="))
    if not (re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,31}", name) and place):
        raise BadInput(
            "An entry of mcp_servers must be NAME=URL or NAME=COMMAND, "
            "with a name of up to 32 letters, digits, _ and -."
        )
    if name in _KEPT:
        raise BadInput(f"An MCP server cannot be named {name!r}, which kgagent keeps; choose another name.")
    try:
        is_url = re.match(r"\w+://", place)
        return _from_url(name, os.path.expandvars(place)) if is_url else _from_command(name, place)
    except ValueError:
        raise BadInput(
            f"The MCP server {name} needs an http or https URL, or a command whose quotes are closed."
        ) from None


def _from_url(name: str, url: str) -> Address:
    """USER:PASSWORD@ is sent as Basic, and TOKEN@ as Bearer."""
    split = urlsplit(url)
    if split.scheme not in ("http", "https") or not split.hostname or split.port == 0:
        raise ValueError
    user, password = unquote(split.username or ""), unquote(split.password or "")
    token = base64.b64encode(f"{user}:{password}".encode()).decode() if password else user
    headers = {"Authorization": f"{'Basic' if password else 'Bearer'} {token}"} if token else {}
    query = parse_qsl(split.query)
    credentials = (password, token, *(value for key, value in query if _SECRET_NAME.search(key)))
    parts = (*split.path.split("/"), *re.split("[&=]", split.query), *(value for _, value in query))
    bare = split._replace(netloc=split.netloc.rpartition("@")[2]).geturl()
    return Address(name, credentials, parts, bare, headers)


def _from_command(name: str, line: str) -> Address:
    """As in a shell, NAME=VALUE before the program sets a variable and $NAME reads one."""
    words = [os.path.expandvars(word) for word in shlex.split(line)]
    assignments = list(takewhile(re.compile(r"[A-Za-z_]\w*=").match, words))
    command = tuple(words[len(assignments) :])
    if not command:
        raise ValueError
    variables = {key: value for key, _, value in (word.partition("=") for word in assignments)}
    parts = (*variables.values(), *command[1:], *(word.partition("=")[2] for word in command[1:]))
    return Address(name, tuple(_credentials(words)), parts, command=command, variables=variables)


def _credentials(words: list[str]) -> Iterator[str]:
    for before, word in zip(["", *words], words, strict=False):
        key, _, value = word.partition("=")
        if _SECRET_NAME.search(key):
            yield value
        if before.startswith("-") and "=" not in before and _SECRET_NAME.search(before):
            yield word.rpartition(" ")[2]  # as in "Authorization: Bearer TOKEN"
        yield from re.findall(r"://[^/:@]*:([^/@]+)@", word)


def _long(texts: Iterable[str]) -> list[str]:
    return [text for text in texts if len(text) >= _SHORTEST]


def _without(text: str, secrets: Iterable[str]) -> str:
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        edge = r"\b" if len(secret) < _SHORTEST and secret.isalnum() else ""
        text = re.sub(edge + re.escape(secret) + edge, HIDDEN, text)
    return text
