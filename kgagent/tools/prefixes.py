"""Prefixed names: learning the data's prefixes, and writing and reading IRIs with them."""

import re
import threading
from collections.abc import Mapping
from copy import copy
from itertools import count

import pyoxigraph as ox

from kgagent.errors import BadInput
from kgagent.history.prefixes import add_prefixes, read_prefixes
from kgagent.store.base import Change, Store
from kgagent.terms import IRI, node
from kgagent.vocabulary import PREFIXES

MAX_PREFIXES = 1_000

_LETTER = "A-Za-z\u00c0-\u00d6\u00d8-\u00f6\u00f8-\u02ff\u0370-\u037d\u037f-\u1fff\u3001-\ud7ff"
_CHARACTER = rf"[{_LETTER}0-9_-]|%[0-9A-Fa-f]{{2}}"
_PREFIX = re.compile(rf"(?:[{_LETTER}][{_LETTER}0-9_-]{{0,63}})?")
#: Local names that Turtle and SPARQL both take with no escapes.
_LOCAL = re.compile(rf"(?!-)(?:{_CHARACTER})(?:\.*+(?:{_CHARACTER}))*+")
#: Schemes whose IRIs have no `//` to tell them from a prefixed name.
_SCHEMES = frozenset(["urn", "did", "mailto", "tel", "tag", "doi", "geo", "info", "file", "data", "_"])


class Prefixes:
    """A table that never changes. Of two names for one namespace, the shorter is written."""

    def __init__(self, table: Mapping[str, str]) -> None:
        self.table = table
        self.used: dict[str, str] = {}  # what `compact` has written, bar the predeclared ones
        self._longest_first = sorted(
            table.items(),
            key=lambda one: (-len(one[1]), one[0] not in PREFIXES, not one[0], len(one[0]), one),
        )

    def recording(self) -> Prefixes:
        """The same table with none used yet, for one result."""
        fresh = copy(self)
        fresh.used = {}
        return fresh

    def declarations(self) -> list[str]:
        return [f"PREFIX {name}: <{namespace}>" for name, namespace in sorted(self.used.items())]

    def compact(self, iri: str) -> str:
        """A prefixed name, else `<iri>`. Either can go into SPARQL or Turtle as it is."""
        if iri.startswith("_:"):
            return str(iri)
        for name, namespace in self._longest_first:
            if iri.startswith(namespace) and _LOCAL.fullmatch(iri, len(namespace)):
                if name not in PREFIXES:
                    self.used[name] = namespace
                return f"{name}:{iri[len(namespace) :]}"
        return f"<{iri}>"

    def expand(self, text: str) -> IRI:
        text = text.strip()
        name, colon, local = text.partition(":")
        if text.startswith("<") and text.endswith(">"):
            text = text[1:-1]
        elif colon and not local.startswith("//"):
            if name in self.table:
                text = self.table[name] + re.sub(r"\\(.)", r"\1", local)
            elif name not in _SCHEMES:
                raise BadInput(f"The prefix {name[:80]}: is not declared; write the IRI in full, as <...>.")
        node(text)
        return IRI(text)


class DeclaredPrefixes:
    """A name keeps its first meaning, as models and stored steps rely on it; a second `ex:` is `ex2:`."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = threading.Lock()
        self._known: Prefixes | None = None
        self._heard: set[tuple[str, str]] = set()

    def get(self) -> Prefixes:
        with self._lock:
            return self._read()

    def note(self, change: Change) -> None:
        if change.predicates is None:  # it may stand for changes that this process missed
            self._known = None
        if not (news := [one for one in change.prefixes.items() if one not in self._heard]):
            return
        with self._lock:
            known = self._read().table
            table = dict(known)
            for name, namespace in sorted(news):
                if len(table) < MAX_PREFIXES and _is_usable(name, namespace):
                    self._heard.add((name, namespace))
                    if name in table and namespace in table.values():
                        continue
                    names = (f"{name or 'ns'}{number}" if number > 1 else name for number in count(1))
                    table[next(one for one in names if one not in table)] = namespace
            if len(table) > len(known):
                add_prefixes(self._store, {name: table[name] for name in table if name not in known})
                self._known = Prefixes(table)

    def _read(self) -> Prefixes:
        known = self._known = self._known or Prefixes(read_prefixes(self._store) | PREFIXES)
        return known


def _is_usable(name: str, namespace: str) -> bool:
    try:
        ox.NamedNode(namespace)
    except ValueError:
        return False
    return bool(_PREFIX.fullmatch(name))
