"""What resources are called and what they are."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import batched
from urllib.parse import unquote

import pyoxigraph as ox

from kgagent.tools.source import Source, is_text, values
from kgagent.vocabulary import RDF, TRAILS

TYPE = RDF + "type"

#: Longer text is prose, not a name or a value to look up.
MAX_NAME_CHARACTERS = 300

_XL = "http://www.w3.org/2008/05/skos-xl#"
XL_LABELS = tuple(_XL + name for name in ("prefLabel", "altLabel", "hiddenLabel"))
XL_TEXT = _XL + "literalForm"
_IS_XL_LABEL = f"?p IN ({', '.join(f'<{iri}>' for iri in XL_LABELS)})"
#: A SKOS-XL label is a resource of its own. This matches its text as if that were the property's value.
XL_PATTERN = f"?s ?p ?label . ?label <{XL_TEXT}> ?o FILTER({_IS_XL_LABEL})"

_BATCH = 500
_LAST_PART = re.compile(r"[^/#:]*")

#: The local names, in any vocabulary, of properties that name their subject. The best to show come first.
_NAMING = (
    *("preflabel", "label", "name", "title", "fullname", "displayname", "legalname", "fn", "hasname"),
    *("altlabel", "alternatename", "alternative", "alias", "nick", "hiddenlabel", "hasexactsynonym"),
    *("familyname", "lastname", "surname", "givenname", "firstname"),
)


@dataclass
class Facts:
    types: list[str] = field(default_factory=list)
    texts: list[tuple[str, ox.Literal]] = field(default_factory=list)  # short ones, each with its property
    is_control: bool = False  # a goal, a trigger or the like: kgagent's business, not knowledge

    @property
    def labels(self) -> list[str]:
        """The best first."""
        ranked = [(naming_rank(predicate), text) for predicate, text in self.texts]
        named = [(rank, language_rank(text), text.value) for rank, text in ranked if rank is not None]
        return list(dict.fromkeys(label for *_, label in sorted(named)))

    @property
    def label(self) -> str | None:
        return next(iter(self.labels), None)


def facts_of(source: Source, iris: Iterable[str]) -> dict[str, Facts]:
    """An entry for each IRI, empty if nothing is said of it."""
    found = {str(iri): Facts() for iri in iris}
    asked = list(found)
    is_short = f"isLiteral(?o) && STRLEN(STR(?o)) <= {MAX_NAME_CHARACTERS}"
    wanted = f"{is_short} || ?p = rdf:type || {control('?p')} || {_IS_XL_LABEL}"
    for some in batched(asked, _BATCH):
        subjects = values("?s", some)
        rows = source.select(f"SELECT ?s ?p ?o {{ {subjects} ?s ?p ?o FILTER({wanted}) }}")
        if any(p.value in XL_LABELS for _, p, _ in rows):
            rows += source.select(f"SELECT ?s ?p ?o {{ {subjects} {XL_PATTERN} FILTER({is_short}) }}")
        for s, p, o in rows:
            facts = found.get(s.value) or Facts()
            if is_control(p.value, o):
                facts.is_control = True
            elif p.value == TYPE and isinstance(o, ox.NamedNode):
                facts.types.append(o.value)
            elif is_text(o):
                facts.texts.append((p.value, o))
    return found


def existing(source: Source, iris: Collection[str]) -> set[str]:
    """Those that occur in a triple, other than as the value in a control triple."""
    occurs = (
        f"EXISTS {{ ?x ?p ?o }} || EXISTS {{ ?s ?x ?o }} || EXISTS {{ ?s ?p ?x FILTER(!{control('?p')}) }}"
    )
    rows = source.select(f"SELECT ?x {{ {values('?x', iris)} FILTER({occurs}) }}") if iris else []
    return {x.value for (x,) in rows}


def is_control(predicate: str, value: object) -> bool:
    """Whether a triple with these makes its subject a goal, a trigger, a declared capability or the like."""
    is_typing = predicate == TYPE and isinstance(value, ox.NamedNode) and value.value.startswith(TRAILS)
    return is_typing or predicate.startswith(TRAILS)


def control(variable: str) -> str:
    """A SPARQL test for a term of kgagent's own vocabulary."""
    return f'STRSTARTS(STR({variable}), "{TRAILS}")'


def local_name(iri: str) -> str:
    backwards = _LAST_PART.match(iri.rstrip("/#:")[::-1])
    return unquote(backwards[0][::-1] if backwards else "")


@lru_cache(maxsize=4096)
def naming_rank(predicate: str) -> int | None:
    """None for a property that does not name its subject."""
    name = local_name(predicate).lower().replace("_", "").replace("-", "")
    return _NAMING.index(name) if name in _NAMING else None


def language_rank(text: ox.Literal) -> int:
    return 0 if (text.language or "en").partition("-")[0] == "en" else 1
