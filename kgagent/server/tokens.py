"""Access tokens, kept as hashes in one file in the data folder."""

import hashlib
import json
import os
import re
import secrets
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path

from kgagent.errors import BadInput, KGAgentError, NotFound
from kgagent.store.process.layout import Lock, lock_path, prepare, usable
from kgagent.terms import principal_iri
from kgagent.vocabulary import LOCAL_PRINCIPAL

FILE = "tokens.json"
ROLES = ("read", "write", "admin")


@dataclass(frozen=True)
class Token:
    name: str
    role: str
    data_only: bool  # the history is hidden from it
    created: str


def create_token(folder: Path, name: str, role: str, data_only: bool = False) -> str:
    """Returns the secret, which is kept nowhere."""
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.@-]{0,63}", name):
        raise BadInput(f"A token cannot be named {name!r}; use up to 64 letters, digits and _ . @ -.")
    if principal_iri(name) == LOCAL_PRINCIPAL:
        raise BadInput(f"The name {name!r} stands for whoever acts without a token; choose another.")
    if role not in ROLES:
        raise BadInput(f"There is no role {role!r}; the roles are {', '.join(ROLES)}.")
    if data_only and role != "read":
        raise BadInput("Only a read token can be limited to the data; use the role read.")
    secret = "kga_" + secrets.token_urlsafe(32)
    with _editing(folder) as tokens:
        if any(token.name == name for token in tokens.values()):
            raise BadInput(f"There is already a token named {name!r}; revoke it or choose another name.")
        tokens[digest(secret)] = Token(name, role, data_only, datetime.now(UTC).isoformat(timespec="seconds"))
    return secret


def list_tokens(folder: Path) -> list[Token]:
    return list(read_tokens(folder.expanduser() / FILE).values())


def revoke_token(folder: Path, name: str) -> None:
    if not any(token.name == name for token in list_tokens(folder)):
        raise NotFound(f"There is no token named {name!r} in {folder}.")
    with _editing(folder) as tokens:
        for key in [key for key, token in tokens.items() if token.name == name]:
            del tokens[key]


def digest(secret: str) -> str:
    """A secret is 256 random bits, so a fast hash with no salt is enough."""
    return hashlib.sha256(secret.encode()).hexdigest()


def read_tokens(file: Path) -> Mapping[str, Token]:
    """The tokens of this moment, by digest. A file that cannot be read never counts as no tokens."""
    try:
        with open(file, "rb", buffering=0) as opened:
            return _parsed(opened.readall())
    except FileNotFoundError, NotADirectoryError:
        return {}
    except OSError, ValueError, TypeError, AttributeError:
        raise KGAgentError(f"The data folder's {FILE} cannot be read; restore it, or delete it.") from None


@lru_cache(maxsize=8)
def _parsed(content: bytes) -> Mapping[str, Token]:
    return {key: Token(**fields) for key, fields in json.loads(content).items()}


@contextmanager
def _editing(folder: Path) -> Iterator[dict[str, Token]]:
    """One editor at a time. Readers see the old file or the new, and a revocation survives a power cut."""
    folder = folder.expanduser()
    file = folder / FILE
    prepare(folder)
    with usable(folder), closing(Lock(lock_path(folder, "tokens"), wait=True)):
        tokens = dict(read_tokens(file))
        yield tokens
        with open(file.with_suffix(".new"), "w", opener=_private) as new:
            json.dump({key: asdict(token) for key, token in tokens.items()}, new, indent=2)
            new.flush()
            os.fsync(new.fileno())
        os.replace(new.name, file)
        directory = os.open(folder, os.O_RDONLY)
        os.fsync(directory)
        os.close(directory)


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
