"""Where a model is served and the credentials for it. Only this module holds secrets."""

import base64
import os
import re
from dataclasses import dataclass
from urllib.parse import SplitResult, unquote, urlsplit

from kgagent.errors import BadInput, ModelUnavailable

_LOOPBACK = re.compile(r"localhost|::1|127(\.\d+){3}")


@dataclass(frozen=True)
class Address:
    """A provider's usual URL and environment variables."""

    url: str
    url_variable: str
    key_variable: str


class Endpoint:
    def __init__(self, address: Address, base_url: str | None, api_key: str | None) -> None:
        self._address = address
        self._api_key = api_key
        usual = urlsplit(address.url)
        chosen = os.environ.get(address.url_variable) or address.url
        if "://" not in chosen and usual.port:  # OLLAMA_HOST is usually a bare host
            chosen = f"http://{chosen}" if re.search(r":\d+/?$", chosen) else f"http://{chosen}:{usual.port}"
        parts = _split(base_url or chosen)
        self.host = parts.netloc.rpartition("@")[2]
        #: Free of credentials, since HTTP libraries log it.
        self.url = f"{parts.scheme}://{self.host}{parts.path.rstrip('/')}"
        self.is_loopback = bool(_LOOPBACK.fullmatch(parts.hostname or ""))
        self.is_official = parts[:2] == usual[:2] and not self.is_loopback
        self._gets_usual_key = self.is_official or self.is_loopback or parts[:2] == _split(chosen)[:2]
        self._login = [unquote(part or "") for part in (parts.username, parts.password)]
        self._basic = base64.b64encode(":".join(self._login).encode()).decode() if any(self._login) else ""

    @property
    def key(self) -> str:
        """Read for each call, so that waiting work goes on once a key is set."""
        usual = os.environ.get(self._address.key_variable, "") if self._gets_usual_key else ""
        return (usual if self._api_key is None else self._api_key).strip()

    @property
    def headers(self) -> dict[str, str]:
        if self._basic:
            return {"Authorization": f"Basic {self._basic}"}
        return {"Authorization": f"Bearer {self.key}"} if self.key else {}

    @property
    def key_fix(self) -> str:
        key, url = self._address.key_variable, self._address.url_variable
        if self._basic:
            return "check the user and password in the model URL"
        if self._api_key is not None:
            return "pass a valid api_key"
        if self._gets_usual_key:
            return f"set {key} to a valid key"
        return f"set {key} to this server's key and {url} to its URL, which lets the key be sent there"

    def check_key(self) -> None:
        if self.is_official and not self.key:
            raise ModelUnavailable(f"There is no API key for {self.host}; {self.key_fix}.")
        if not (self.key.isascii() and self.key.isprintable()):
            raise ModelUnavailable(f"The API key has characters that no key has; {self.key_fix}.")

    def quote(self, text: str) -> str:
        """A server's or library's words, as one short line with no secrets and no control characters."""
        for secret in sorted(filter(None, [self.key, self._basic, *self._login]), key=len, reverse=True):
            whole_word = r"\b" if len(secret) < 8 and secret.isalnum() else ""  # keys such as "x" are common
            text = re.sub(whole_word + re.escape(secret) + whole_word, "***", text)
        text = re.sub(r"\bsk-[\w*.-]+|(?<=://)[^/@\s]+(?=@)", "***", text[:2000])
        return " ".join("".join(c if c.isprintable() else " " for c in text).split())[:300].rstrip(".")


def _split(url: str) -> SplitResult:
    try:
        parts = urlsplit(url.strip())
        has_host = parts.hostname and parts.port != 0
    except ValueError:
        has_host = False
    # The URL is never repeated, as it may hold a password.
    if not has_host or parts.scheme not in ("http", "https") or parts.query or parts.fragment:
        raise BadInput(
            "A model URL must look like http://HOST:PORT/PATH or https://HOST/PATH, with no query."
        )
    return parts
