"""A capability that is an HTTP GET."""

import json
import re
import time
from contextlib import suppress
from typing import Any
from urllib.parse import quote

from kgagent.capability.base import Arguments
from kgagent.errors import BadInput, CapabilityError, TimedOut, TooLarge
from kgagent.store.network import check_url
from kgagent.tools.declared.parameters import Parameters
from kgagent.tools.knowledge import ToolOptions

MAX_BYTES = 2**20
MAX_REDIRECTS = 5

_SLOT = re.compile(r"\{(\w+)\}")
_TEMPLATE = re.compile(r"(https?://[^/?#@{}\s]+)(/[^?#\s]*)?(?:\?([^#\s]*))?", re.IGNORECASE)
_HEADERS = {"Accept": "application/json, text/*;q=0.8, */*;q=0.1", "User-Agent": "kgagent"}


class Lookup:
    attempts = 2

    def __init__(self, template: str, parameters: Parameters, options: ToolOptions) -> None:
        self.code, self._parameters, self._options = template, parameters, options
        parts = _TEMPLATE.fullmatch(template)
        if not parts or re.search("[{}]", _SLOT.sub("", template)):
            raise BadInput(
                "trails:url takes an http or https URL with no password or fragment, "
                "and with {names} only in its path and query."
            )
        self._origin, self._path, self._query = parts.groups("")
        if odd := sorted(set(_SLOT.findall(template)) ^ parameters.all.keys()):
            raise BadInput(f"{{{odd[0]}}} must be both in the trails:url and an sh:parameter.")
        for one in map(parameters.all.__getitem__, _SLOT.findall(self._path)):
            if not one.is_required and one.default is None:
                raise BadInput(f"{{{one.name}}} is in the URL's path, so it needs an sh:defaultValue.")
        check_url("A lookup", self._origin, options.allowed_hosts)

    def __call__(self, ctx: Any, arguments: Arguments) -> Any:
        self._parameters.check_classes(ctx, arguments)
        media_type, text = self._get(self.url({name: value.value for name, value in arguments.items()}))
        if "json" in media_type:
            with suppress(ValueError, RecursionError):
                return json.loads(text)
        return text

    def url(self, values: dict[str, str]) -> str:
        """A part of the query is left out if its argument is."""

        def fill(template: str) -> str:
            return _SLOT.sub(lambda slot: quote(values[slot[1]], safe=""), template)

        for name in _SLOT.findall(self._path):
            # Some servers decode an escaped slash before they resolve dots, so escaping is not enough.
            if not values[name] or any(set(part) == {"."} for part in re.split(r"[/\\;]", values[name])):
                raise BadInput(
                    f"{name} is part of a URL's path, so it cannot be empty or step out with dots."
                )
        pairs = [pair for pair in self._query.split("&") if values.keys() >= set(_SLOT.findall(pair))]
        query = fill("&".join(pairs))
        return self._origin + fill(self._path) + (f"?{query}" if query else "")

    def _get(self, url: str) -> tuple[str, str]:
        import httpx

        limit_s = self._options.timeout_s
        deadline = time.monotonic() + limit_s
        for _ in range(MAX_REDIRECTS + 1):
            address = check_url("A lookup", url, self._options.allowed_hosts)
            late = TimedOut(f"{address} did not answer within {limit_s:g} s; try again later.")
            left_s = max(deadline - time.monotonic(), 0.001)
            try:
                with httpx.stream("GET", url, headers=_HEADERS, timeout=left_s) as response:
                    if response.next_request:
                        url = str(response.next_request.url)
                        continue
                    if not response.is_success:
                        raise CapabilityError(f"{address} answered with status {response.status_code}.")
                    body = bytearray()
                    for chunk in response.iter_bytes():
                        body += chunk
                        if len(body) > MAX_BYTES:
                            raise TooLarge(f"{address} sent over {MAX_BYTES >> 20} MB; ask for less.")
                        if time.monotonic() > deadline:
                            raise late
            except httpx.TimeoutException:
                raise late from None
            except (httpx.HTTPError, httpx.InvalidURL) as error:
                raise CapabilityError(f"Could not read from {address} ({type(error).__name__}).") from None
            text = body.decode(response.encoding or "utf-8", "replace")
            return response.headers.get("Content-Type", ""), text
        raise CapabilityError(f"The lookup was redirected more than {MAX_REDIRECTS} times.")
