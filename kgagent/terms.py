"""Python values as RDF terms, and back."""

import datetime
import decimal
import math
import re
import sys
from typing import Any
from urllib.parse import quote

import pyoxigraph as ox
lazy import rdflib
lazy from pydantic_core import core_schema

from kgagent.errors import BadInput
from kgagent.vocabulary import LOCAL_PRINCIPAL, XSD

Term = ox.NamedNode | ox.BlankNode | ox.Literal | ox.Triple

_SURROGATE = re.compile("[\ud800-\udfff]")


class IRI(str):
    """A string that binds as an IRI, not as a literal. `_:label` is one of the store's blank nodes."""

    __slots__ = ()

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> Any:
        def checked(text: str) -> IRI:
            bare = text.strip().removeprefix("<").removesuffix(">")  # as a model saw it in Turtle
            node(bare)
            return cls(bare)

        text = core_schema.str_schema(metadata={"pydantic_js_updates": {"format": "iri"}})
        return core_schema.no_info_after_validator_function(checked, text)


def node(iri: str) -> ox.NamedNode | ox.BlankNode:
    try:
        return ox.BlankNode(iri[2:]) if iri.startswith("_:") else ox.NamedNode(iri)
    except ValueError as error:
        raise BadInput(f"{iri!r} is not a full IRI such as <https://example.org/x>: {error}.") from None


def principal_iri(name: str | int | None) -> str:
    """A principal is an IRI; a plain name such as "alice" gets one of ours."""
    if name is None or name == "":
        return LOCAL_PRINCIPAL
    try:
        return ox.NamedNode(str(name)).value
    except ValueError:
        return "urn:kgagent:principal:" + quote(storable(str(name)), safe="@")


def storable(text: str) -> str:
    """`text` without lone surrogates, which no literal can hold."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def to_term(value: Any) -> Term:
    if isinstance(value, Term):
        return value
    if isinstance(value, IRI):
        return node(value)
    if isinstance(value, getattr(sys.modules.get("rdflib.term"), "Identifier", ())):  # it may be half loaded
        return _from_rdflib(value)
    match value:
        case str():
            return ox.Literal(storable(value))
        case bool() | float():
            return ox.Literal(value)
        case int():
            return _typed(str(value), "integer")
        case decimal.Decimal():
            return _typed(f"{value:f}", "decimal")
        case datetime.datetime():
            return _typed(value.isoformat(), "dateTime")
        case datetime.date():
            return _typed(value.isoformat(), "date")
    raise BadInput(f"A {type(value).__name__} is not an RDF term; use text, a number, a date or an IRI.")


def from_term(term: Term | None) -> Any:
    """A JSON-ready value. Numbers and booleans become Python's; other literals are their text."""
    if isinstance(term, ox.NamedNode):
        return IRI(term.value)
    if isinstance(term, ox.BlankNode):
        return IRI(term)
    if not isinstance(term, ox.Literal):
        return None if term is None else str(term)
    if convert := _CONVERTERS.get(term.datatype.value):
        try:
            return convert(term.value)
        except ValueError, KeyError:  # an ill-typed literal is legal RDF
            pass
    return term.value


def _finite(text: str) -> float | str:
    number = float(text)
    return number if math.isfinite(number) else text  # JSON has no INF or NaN


_CONVERTERS: dict[str, Any] = {
    XSD + "integer": int,
    XSD + "decimal": _finite,
    XSD + "double": _finite,
    XSD + "float": _finite,
    XSD + "boolean": {"true": True, "false": False}.__getitem__,
}


def _typed(text: str, datatype: str) -> ox.Literal:
    return ox.Literal(text, datatype=ox.NamedNode(XSD + datatype))


def _from_rdflib(value: Any) -> Term:
    if isinstance(value, rdflib.BNode):
        return node(f"_:{value}")
    if not isinstance(value, rdflib.Literal):
        return node(str(value))
    datatype = ox.NamedNode(str(value.datatype)) if value.datatype else None
    return ox.Literal(storable(str(value)), datatype=datatype, language=value.language)
