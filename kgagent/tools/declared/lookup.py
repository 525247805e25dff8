"""A capability that is an HTTP GET."""

import json
import re
from contextlib import suppress
from typing import Any
from urllib.parse import quote

from kgagent.capability.base import Arguments
from kgagent.errors import BadInput, CapabilityError
from kgagent.store.base import Options
from kgagent.store.network import check_url, get
from kgagent.tools.declared.parameters import Parameters
from kgagent.tools.knowledge import ToolOptions

MAX_BYTES = 2**20

_SLOT = re.compile(r"\{(\w+)\}")
_TEMPLATE = re.compile(r"(https?://[^/?#@{}\s]+)(/[^?#\s]*)?(?:\?([^#\s]*))?", re.IGNORECASE)
_ACCEPT = "application/json, text/*;q=0.8, */*;q=0.1"


class Lookup:
    attempts = 2

    def __init__(self, template: str, parameters: Parameters, options: ToolOptions) -> None:
        self.code, self._parameters = template, parameters
        self._options = Options(options.timeout_s, allowed_hosts=options.allowed_hosts)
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
        url = self.url({name: value.value for name, value in arguments.items()})
        response, body = get("A lookup", url, self._options, _ACCEPT, MAX_BYTES, CapabilityError)
        text = body.decode(response.encoding or "utf-8", "replace")
        if "json" in response.headers.get("Content-Type", ""):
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
