"""Casts to the types derived from xsd:integer, such as `xsd:int(?x)`, which the engine lacks."""

import math
import re
from collections.abc import Callable
from decimal import Decimal

import pyoxigraph as ox

from kgagent.store.base import Term
from kgagent.store.sparql.bindings import Functions
from kgagent.vocabulary import XSD

INTEGER_RANGES = {
    "long": (-(2**63), 2**63 - 1),
    "int": (-(2**31), 2**31 - 1),
    "short": (-(2**15), 2**15 - 1),
    "byte": (-(2**7), 2**7 - 1),
    "unsignedLong": (0, 2**64 - 1),
    "unsignedInt": (0, 2**32 - 1),
    "unsignedShort": (0, 2**16 - 1),
    "unsignedByte": (0, 2**8 - 1),
    "nonNegativeInteger": (0, math.inf),
    "positiveInteger": (1, math.inf),
    "nonPositiveInteger": (-math.inf, 0),
    "negativeInteger": (-math.inf, -1),
}
_INTEGER = re.compile(r"\s*[+-]?[0-9]{1,100}\s*")
_NUMBER = re.compile(r"[+-]?(?:[0-9]{1,400}\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,3})?")


def _integer(term: Term) -> int | None:
    if not isinstance(term, ox.Literal):
        return None
    datatype = term.datatype.value.removeprefix(XSD)
    if datatype == "boolean":
        return {"true": 1, "false": 0}.get(term.value)
    if datatype in ("string", "integer") and _INTEGER.fullmatch(term.value):
        return int(term.value)
    if datatype in ("decimal", "float", "double") and _NUMBER.fullmatch(term.value):
        return int(Decimal(term.value))
    return None


def _cast(low: float, high: float) -> Callable[..., Term | None]:
    def cast(*arguments: Term) -> Term | None:
        value = _integer(arguments[0]) if len(arguments) == 1 else None
        return ox.Literal(value) if value is not None and low <= value <= high else None

    return cast


CASTS: Functions = {ox.NamedNode(XSD + name): _cast(*bounds) for name, bounds in INTEGER_RANGES.items()}
