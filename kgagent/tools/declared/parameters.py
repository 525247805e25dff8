"""SHACL-style parameters: their JSON Schema, and arguments as RDF terms."""

import json
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from functools import cached_property
from typing import Any

import pyoxigraph as ox

from kgagent.capability.base import Arguments
from kgagent.errors import BadInput
from kgagent.history.rdf import Resource, term
from kgagent.history.register import Declaration
from kgagent.store.base import Term
from kgagent.terms import IRI, from_term, node, storable
from kgagent.tools.declared.checks import check_properties
from kgagent.tools.prefixes import DeclaredPrefixes, Prefixes
from kgagent.vocabulary import XSD
lazy from kgagent.capability.schemas import from_schema

_SCHEMAS: dict[str, dict[str, Any]] = {
    "string": {"type": "string"},
    "boolean": {"type": "boolean"},
    **{name: {"type": "integer"} for name in ("integer", "long", "int")},
    "nonNegativeInteger": {"type": "integer", "minimum": 0},
    "positiveInteger": {"type": "integer", "minimum": 1},
    **{name: {"type": "number"} for name in ("decimal", "double", "float")},
    "date": {"type": "string", "format": "date"},
    "dateTime": {"type": "string", "format": "date-time"},
}
_CONSTRAINTS: dict[str, tuple[str, tuple[type, ...]]] = {
    "description": ("description", (str,)),
    "minInclusive": ("minimum", (int, float)),
    "maxInclusive": ("maximum", (int, float)),
    "minLength": ("minLength", (int,)),
    "maxLength": ("maxLength", (int,)),
    "pattern": ("pattern", (str,)),
}
_PROPERTIES = ("path", "datatype", "class", "nodeKind", "optional", "defaultValue", "in", "name", "order")
_RESOURCE_KINDS = (term("sh_IRI"), term("sh_BlankNodeOrIRI"))


@dataclass(frozen=True)
class Parameter:
    name: str
    schema: dict[str, Any]
    datatype: str | None  # None for a resource
    of_class: IRI | None
    choices: tuple[Term, ...]
    default: Term | None
    is_required: bool

    def to_term(self, value: Any, prefixes: Prefixes) -> Term:
        """`value` has passed the schema."""
        if self.choices:
            return next(choice for choice in self.choices if from_term(choice) == value)
        if self.datatype is None:
            return node(prefixes.expand(value))
        try:
            return ox.Literal(_lexical(value, self.schema), datatype=ox.NamedNode(self.datatype))
        except ValueError, OverflowError:
            wanted = f"an ISO 8601 {self.schema['format']}" if "format" in self.schema else "a finite number"
            raise BadInput(f"{self.name}: {value!r} is not {wanted}") from None


class Parameters:
    def __init__(self, declaration: Declaration, prefixes: DeclaredPrefixes) -> None:
        self._prefixes = prefixes
        found = [_parameter(declaration, part) for part in declaration.said().all("sh_parameter")]
        self.all = {one.name: one for one in sorted(found, key=lambda one: (not one.is_required, one.name))}
        if len(self.all) < len(found):
            raise BadInput("Two parameters have the same name; give each its own sh:path.")
        self.schema = {
            "type": "object",
            "properties": {name: one.schema for name, one in self.all.items()},
            "required": [name for name, one in self.all.items() if one.is_required],
            "additionalProperties": False,
        }

    def samples(self) -> dict[str, Term]:
        """Something to bind to each, to try a query with."""
        return {name: ox.NamedNode("urn:kgagent:sample") for name in self.all}

    def validate(self, text: str) -> Arguments:
        """RDF terms by name. Models send null for an argument that they mean to leave out."""
        given = {name: value for name, value in json.loads(text).items() if value is not None}
        self._check(json.dumps(given))
        defaults = {name: one.default for name, one in self.all.items() if one.default is not None}
        prefixes = self._prefixes.get()
        return defaults | {name: self.all[name].to_term(value, prefixes) for name, value in given.items()}

    def check_classes(self, ctx: Any, arguments: Arguments) -> None:
        for name, value in arguments.items():
            wanted = self.all[name].of_class
            if wanted and not ctx.kg.query("ASK { ?it a/rdfs:subClassOf* ?wanted }", it=value, wanted=wanted):
                raise BadInput(
                    f"{name}: the graph does not have {value} as a <{wanted}>; look for one that is."
                )

    @cached_property
    def _check(self) -> Callable[[str], Arguments]:
        return from_schema("a declared capability", self.schema)[0]


def _parameter(declaration: Declaration, part: Any) -> Parameter:
    said = declaration.said(part) if isinstance(part, IRI) else Resource()
    check_properties(said, "sh", (*_PROPERTIES, "minCount", "maxCount", *_CONSTRAINTS))
    name = re.split("[#/:]", _only(said, "path", IRI) or "")[-1]
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise BadInput(
            "Each sh:parameter needs an sh:path that ends in its variable's name, such as ex:title."
        )
    datatype, of_class, kind = (_only(said, key, IRI) for key in ("datatype", "class", "nodeKind"))
    is_resource = bool(of_class) or kind in _RESOURCE_KINDS
    if kind not in (None, term("sh_Literal"), *_RESOURCE_KINDS) or (
        is_resource and (datatype or kind == term("sh_Literal"))
    ):
        raise BadInput(f"The parameter {name} must be a literal or an sh:IRI, and not both.")
    if datatype == term("rdf_langString"):
        raise BadInput(f"An argument has no language tag; make {name} an xsd:string and compare with STR().")
    datatype = None if is_resource else str(datatype or XSD + "string")
    head = _only(said, "in", IRI)
    choices = tuple(declaration.members(head)) if head else ()
    _only(said, "defaultValue", object)
    default = next(iter(declaration.terms("sh_defaultValue", part)), None)
    if head and not (choices and default in (None, *choices)):
        raise BadInput(f"The sh:in of {name} must not be empty, and must hold its sh:defaultValue.")
    if default is not None and not choices and isinstance(default, ox.Literal) == is_resource:
        raise BadInput(f"The sh:defaultValue of {name} must be {'an IRI' if is_resource else 'a literal'}.")

    schema = _schema(said, name, datatype, choices)
    if of_class:
        schema["description"] = f"{schema.get('description', '')} The IRI of a <{of_class}>.".strip()
    if default is not None:
        schema["default"] = from_term(default)
    least = _only(said, "minCount", int)
    if least not in (None, 0, 1) or _only(said, "maxCount", int) not in (None, 1):
        raise BadInput(f"The parameter {name} takes one value; give it sh:maxCount 1 and sh:minCount 0 or 1.")
    is_required = default is None and least != 0 and not _only(said, "optional", bool)
    return Parameter(name, schema, datatype, of_class, choices, default, is_required)


def _schema(said: Resource, name: str, datatype: str | None, choices: tuple[Term, ...]) -> dict[str, Any]:
    schema: dict[str, Any]
    if choices:
        schema = {"enum": list(map(from_term, choices))}
        if all(isinstance(value, str) for value in schema["enum"]):
            schema["type"] = "string"
    elif datatype is None:
        schema = {"type": "string", "format": "iri"}
    else:
        schema = dict(_SCHEMAS.get(datatype.removeprefix(XSD), _SCHEMAS["string"]))
    for constraint, (keyword, kinds) in _CONSTRAINTS.items():
        if (value := _only(said, constraint, *kinds)) is not None:
            schema[keyword] = value
    if schema.keys() & {"minimum", "maximum"} and schema.get("type") not in ("integer", "number"):
        raise BadInput(f"The parameter {name} has a least or greatest value; give it a numeric sh:datatype.")
    try:
        re.compile(schema.get("pattern", ""))
    except re.error as error:
        raise BadInput(f"The sh:pattern of {name} is not a regular expression: {error}.") from None
    return schema


def _only(said: Resource, name: str, *kinds: type) -> Any:
    values = said.all(f"sh_{name}")
    if len(values) > 1:
        raise BadInput(f"A parameter has {len(values)} values for sh:{name}; keep one.")
    if values and not isinstance(values[0], kinds):
        wanted = {IRI: "an IRI or a list", str: "text", bool: "true or false"}.get(kinds[0], "a number")
        raise BadInput(f"The sh:{name} of a parameter must be {wanted}, not {values[0]!r}.")
    return values[0] if values else None


def _lexical(value: Any, schema: dict[str, Any]) -> str:
    match schema["type"], schema.get("format"):
        case "string", "date":
            return date.fromisoformat(value).isoformat()
        case "string", "date-time":
            return datetime.fromisoformat(value).isoformat()
        case "string", _:
            return storable(value)
        case "boolean", _:
            return str(value).lower()
        case "integer", _:
            return str(int(value))
    if not math.isfinite(value):
        raise ValueError
    return f"{Decimal(str(value)):f}"
