"""Make checked SPARQL portable: no prologue, IRIs in full, and nothing that one store reads its own way."""

import re
from collections.abc import Mapping

import pyoxigraph as ox

from kgagent.errors import BadInput, Refused
from kgagent.store.remote.dialect import Dialect
from kgagent.store.remote.protocol import HIDDEN
from kgagent.store.sparql.bindings import Functions
from kgagent.store.sparql.names import EMPTY, Scope, names_in
from kgagent.store.sparql.tokens import Place, Tokens, tokenize

#: By these, Virtuoso, Jena and GraphDB run code of their own or read every graph, past any guard of ours.
_BACK_DOORS = re.compile(
    r"(?!bif:contains\Z)(bif|sql|java|urn:x-arq):|http://www\.ontotext\.com/(explicit|implicit|readwrite)\Z",
    re.IGNORECASE,
)
_ESCAPE = re.compile(r"\\u(002[3789])")


def no_blank_nodes() -> BadInput:
    return BadInput("SPARQL cannot name a blank node that a remote store holds; give that resource an IRI.")


def portable(
    text: str, prefixes: Mapping[str, str], base_iri: str | None, functions: Functions, dialect: Dialect
) -> Tokens:
    """`functions` are those by which the binder names blank nodes."""
    tokens = tokenize(text, prefixes)
    start = tokens.after_prologue()
    body = range(start, len(tokens.kinds))
    scope = Scope(tokens.render(range(start)), prefixes, base_iri)
    edits: dict[int, str] = {}
    for index, iri in scope.resolve(tokens, names_in(tokens, body)).items():
        if _BACK_DOORS.match(iri.value):
            raise Refused(
                f"{iri} would let the store act past kgagent's guards; send this to the store itself."
            )
        edits[index] = str(iri)
        if iri in functions:
            edits |= {index: _blank_node(functions, iri, dialect), index + 1: "", index + 2: ""}
    for index in tokens.find("string", body):
        if "\\u" in tokens.spellings[index].lower():  # some stores undo these first, which may end the string
            (row,) = EMPTY.query(f"SELECT ({tokens.spelling(index)} AS ?text) {{}}")  # type: ignore[misc]
            edits[index] = str(row[0])
    if not dialect.has_empty_graphs:
        _list_graphs_by_their_triples(tokens, edits)
    if dialect.is_virtuoso:
        _drop_spare_semicolons(tokens, edits)
    return tokens_of(tokens.render(body, edits), dialect)


def tokens_of(text: str, dialect: Dialect) -> Tokens:
    """Of a portable text. Virtuoso takes no escape in an IRI, and needs none: it always reads one whole."""
    tokens = tokenize(text, ())
    for index in tokens.find("iri") if dialect.is_virtuoso else ():
        tokens.spellings[index] = _ESCAPE.sub(lambda match: chr(int(match[1], 16)), tokens.spellings[index])
    return tokens


def without_lateral(text: str) -> str:
    """kgagent's own queries use LATERAL only to order a join, unless `Store.has_lateral`."""
    tokens = tokenize(text, ())
    keywords = list(tokens.find("LATERAL"))
    assert not any(tokens.find("LIMIT", range(one, tokens.opened[one + 1].end)) for one in keywords)
    return tokens.render(edits=dict.fromkeys(keywords, ""))


def iri_at(tokens: Tokens, index: int) -> ox.NamedNode:
    """In a portable text."""
    return Scope("", {}, None).resolve(tokens, [index])[index]


def _blank_node(functions: Functions, function: ox.NamedNode, dialect: Dialect) -> str:
    if dialect.blank_node and function.value.startswith("urn:kgagent:bound:"):
        node = functions[function]()
        if isinstance(node, ox.BlankNode):
            return dialect.blank_node.format(node.value)
    raise no_blank_nodes()


def _drop_spare_semicolons(tokens: Tokens, edits: dict[int, str]) -> None:
    for index in tokens.find(";"):
        if tokens.frames[index].parent and tokens.kind(index + 1) in (".", ";"):
            edits[index] = ""


def _list_graphs_by_their_triples(tokens: Tokens, edits: dict[int, str]) -> None:
    for keyword in tokens.find("GRAPH"):
        is_empty = tokens.kinds[keyword + 2 : keyword + 4] == ["{", "}"]
        if is_empty and tokens.frames[keyword].place is not Place.DATA:
            graph = edits.get(keyword + 1) or tokens.spelling(keyword + 1)
            head = graph if tokens.kind(keyword + 1) == "variable" else f"(1 AS ?{HIDDEN}g{keyword})"
            edits[keyword] = f"{{ SELECT DISTINCT {head} {{ GRAPH"
            edits[keyword + 3] = f"?{HIDDEN}s ?{HIDDEN}p ?{HIDDEN}o }} }} }}"
