"""Requests and replies as JSON. Unlike a pickle, a message can only build the types named here."""

from collections.abc import Callable, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

import pyoxigraph as ox

from kgagent import errors
from kgagent.store.base import Change, Commit, Load, Options, Query, Until, Update, View

_DEFAULTS = {
    record: [(field.name, field.default, field.default_factory is dict) for field in fields(record)]
    for record in (Change, Commit, Load, Options, Query, Update)
}


def _literal(value: str, datatype: str, language: str | None, direction: str | None) -> ox.Literal:
    if language is None:
        return ox.Literal(value, datatype=ox.NamedNode(datatype))
    return ox.Literal(value, language=language, direction=ox.BaseDirection(direction) if direction else None)


#: For each type: how to take a value apart, and how to build it from those parts.
_TYPES: dict[type, tuple[Callable[[Any], Any], Callable[..., Any]]] = {
    ox.NamedNode: (lambda node: [node.value], ox.NamedNode),
    ox.BlankNode: (lambda node: [node.value], ox.BlankNode),
    ox.Literal: (
        lambda term: [
            term.value,
            term.datatype.value,
            term.language,
            term.direction and term.direction.value,
        ],
        _literal,
    ),
    ox.DefaultGraph: (lambda _: [], ox.DefaultGraph),
    ox.Triple: (iter, ox.Triple),
    ox.Quad: (iter, ox.Quad),
    tuple: (iter, lambda *items: items),
    list: (iter, lambda *items: list(items)),
    frozenset: (iter, lambda *items: frozenset(items)),
    set: (iter, lambda *items: set(items)),
    Mapping: (lambda mapping: mapping.items(), lambda *pairs: dict(pairs)),
    View: (lambda view: [view.name], View.__getitem__),
    Until: (lambda until: [until.name], Until.__getitem__),
    Path: (lambda path: [str(path.absolute())], Path),  # the other process has its own working directory
    **{
        kind: (lambda error: [str(error)], kind)
        for kind in reversed(vars(errors).values())  # subclasses before their bases
        if isinstance(kind, type)
    },
}
_PLAIN = (str, int, float, type(None))
_BUILDERS = {kind.__name__: build for kind, (_, build) in _TYPES.items()}
_RECORDS = {record.__name__: record for record in _DEFAULTS}


def pack(value: Any, blobs: list[bytes]) -> Any:
    """A value that JSON can hold. Bytes go to `blobs`, to travel beside it as they are."""
    if isinstance(value, _PLAIN):
        return value
    kind = type(value)
    if kind in _DEFAULTS:
        given = {
            name: pack(part, blobs)
            for name, default, is_mapping in _DEFAULTS[kind]
            if (part := getattr(value, name)) is not default and (part or not is_mapping)
        }
        return [kind.__name__, given]
    if kind is bytes or kind is bytearray:
        start = sum(map(len, blobs))
        blobs.append(value)
        return ["bytes", start, start + len(value)]
    if kind not in _TYPES:
        kind = next((known for known in _TYPES if isinstance(value, known)), kind)
    if kind not in _TYPES:
        raise errors.BadInput(f"The store cannot take a {kind.__name__}; give it an RDF term.")
    return [kind.__name__, *[pack(part, blobs) for part in _TYPES[kind][0](value)]]


def unpack(packed: Any, blob: bytes) -> Any:
    if type(packed) is not list:
        return packed
    name, *parts = packed
    if name in _RECORDS:
        return _RECORDS[name](**{field: unpack(part, blob) for field, part in parts[0].items()})
    if name == "bytes":
        return blob[parts[0] : parts[1]]
    return _BUILDERS[name](*[unpack(part, blob) for part in parts])
