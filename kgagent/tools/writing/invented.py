"""Refuse what a model made up: IRIs that nothing has, and literals that their datatype does not allow."""

import re
from collections.abc import Callable, Iterator, Sequence
from difflib import get_close_matches
from functools import cache
from typing import Any

import pyoxigraph as ox
lazy from rdflib import namespace

from kgagent.errors import BadInput
from kgagent.store.casts import CASTS
from kgagent.tools.view import GraphView
from kgagent.tools.writing.data import Draft, Pattern
from kgagent.tools.writing.shapes import TYPE, Shapes
from kgagent.vocabulary import PREFIXES, RDF, RDFS, XSD

_SHOWN = 5
_INTRODUCING = (TYPE, ox.NamedNode(RDFS + "label"), ox.NamedNode(PREFIXES["skos"] + "prefLabel"))
_CASTS = (
    *("double", "float", "boolean", "date", "dateTime", "time", "gYear", "gYearMonth", "gMonth", "gMonthDay"),
    *("gDay", "duration", "dayTimeDuration", "yearMonthDuration"),
)
# By their form, since the engine casts no number past 64 bits or 18 decimal places.
_WHOLE, _DECIMAL = re.compile(r"[+-]?[0-9]+"), re.compile(r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)")
_VOCABULARIES = ("RDF", "RDFS", "OWL", "XSD", "SKOS", "PROV", "DC", "DCTERMS", "DCAT", "FOAF", "ORG", "SDO")


def created(
    view: GraphView, triples: Sequence[Pattern], data: Draft, shapes: Shapes, is_given: Callable[[Any], bool]
) -> set[Any]:
    """The resources that `triples` create on purpose. Raises if they use any other unknown IRI."""
    base = view.knowledge.options.base_iri
    iris = {part for triple in triples for part in triple if isinstance(part, ox.NamedNode)}
    datatypes = {o.datatype: p for _, p, o in triples if _has_own_datatype(o)}
    iris |= datatypes.keys()
    unknown = {iri for iri in iris - shapes.terms if not _is_standard(iri.value)}
    unknown -= data.occurring(unknown)
    new = {s for s, p, _ in triples if s in unknown and p in _INTRODUCING and s.value.startswith(base)}
    unvouched = {iri for iri in unknown - new if not is_given(iri)}
    unvouched -= {
        iri for iri in unvouched & datatypes.keys() if data.stored.has_datatype(iri, datatypes[iri])
    }
    if invented := sorted(iri.value for iri in unvouched):
        more = f"; and {len(invented) - _SHOWN} more" if len(invented) > _SHOWN else ""
        raise BadInput(
            f"Nothing was added: {'; '.join(_missing(view, iri) for iri in invented[:_SHOWN])}{more}. "
            f"Use what the graph has, or create a resource on purpose: name it <{base}NAME> and "
            "give it a type or an rdfs:label in the same call."
        )
    if fault := next(_ill_typed(view, triples), None):
        raise BadInput(f"Nothing was added: {fault}.")
    return new


def _has_own_datatype(value: Any) -> bool:
    return isinstance(value, ox.Literal) and not (value.language or value.datatype.value.startswith(XSD))


def _missing(view: GraphView, iri: str) -> str:
    namespace = next((one for one in _standard() if iri.startswith(one)), None)
    if namespace:
        names = get_close_matches(iri.removeprefix(namespace), _standard()[namespace], 3)
        near: Sequence[str] = [namespace + name for name in names]
    else:
        near = view.near(iri)
    hint = f" (did you mean {' or '.join(map(view.compact, near))}?)" if near else ""
    return f"{view.compact(iri)} occurs nowhere in the graph{hint}"


def _ill_typed(view: GraphView, triples: Sequence[Pattern]) -> Iterator[str]:
    for _, _, value in triples:
        if isinstance(value, ox.Literal) and (datatype := value.datatype.value).startswith(XSD):
            if not _is_standard(datatype):
                yield _missing(view, datatype)
            elif not _is_valid(value.value, datatype.partition("#")[2]):
                yield f'"{value.value[:100]}" is not a valid {view.compact(datatype)}'


def _is_valid(text: str, datatype: str) -> bool:
    if in_range := CASTS.get(ox.NamedNode(XSD + datatype)):
        return bool(_WHOLE.fullmatch(text)) and in_range(ox.Literal(text)) is not None
    if datatype in ("decimal", "integer"):
        return bool((_DECIMAL if datatype == "decimal" else _WHOLE).fullmatch(text))
    if datatype not in _CASTS:
        return True
    cast = f"<{XSD}{datatype}>({ox.Literal(text)})"
    return bool(ox.Store().query(f"ASK {{ BIND({cast} AS ?value) FILTER BOUND(?value) }}"))


def _is_standard(iri: str) -> bool:
    cut = max(iri.rfind("#"), iri.rfind("/")) + 1
    return iri[cut:] in _standard().get(iri[:cut], ()) or iri.removeprefix(RDF + "_").isdigit()


@cache
def _standard() -> dict[str, frozenset[str]]:
    """The terms of the standard vocabularies, by namespace."""
    spaces = [getattr(namespace, name) for name in _VOCABULARIES]
    terms = {str(one): frozenset(str(term).removeprefix(str(one)) for term in dir(one)) for one in spaces}
    return terms | {"http://schema.org/": terms[str(namespace.SDO)]}  # graphs use either scheme
