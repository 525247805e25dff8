"""The named queries: .rq files whose first comment lines give a title and typed parameters.

# title: The steps of one run
# parameter: run (run) The run's IRI or short id.
# parameter: since (time = 2000-01-01) One with a default.
"""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from kgagent import shipped
from kgagent.errors import BadInput
from kgagent.history import runs
from kgagent.store.base import Query, Term
from kgagent.terms import IRI, to_term

_TITLE = re.compile(r"^# title: (.+)$", re.MULTILINE)
_PARAMETER = re.compile(r"^# parameter: (\w+) \((\w+)(?: = (.*?))?\) (.+)$", re.MULTILINE)


def _iri(text: str) -> IRI:
    return IRI(text.strip().removeprefix("<").removesuffix(">"))


def _run(text: str) -> IRI:
    iri = _iri(text)
    return iri if ":" in iri else IRI(runs.PREFIX + iri)


def _time(text: str) -> datetime:
    time = datetime.fromisoformat(text)
    return time if time.tzinfo else time.replace(tzinfo=UTC)


#: How each type of parameter is read, and what to say that it takes.
_TYPES: dict[str, tuple[Callable[[str], object], str]] = {
    "text": (str, "text"),
    "iri": (_iri, "a full IRI such as https://example.org/x"),
    "term": (str, "an IRI or a literal's text"),
    "run": (_run, "a run's IRI or short id"),
    "time": (_time, "a date or time such as 2027-01-31 or 2027-01-31T09:30Z"),
}


@dataclass(frozen=True)
class Parameter:
    name: str
    type: str
    default: str | None  # None: it must be given
    description: str

    def term(self, text: str) -> Term:
        read, wanted = _TYPES[self.type]
        try:
            return to_term(read(text))
        except ValueError:
            raise BadInput(f"The parameter {self.name} takes {wanted}, not {text!r}.") from None


@dataclass(frozen=True)
class NamedQuery:
    name: str
    title: str
    text: str
    parameters: tuple[Parameter, ...]

    def query(self, /, **values: str) -> Query:
        """The query with each parameter bound to its value, which is given as text."""
        names = [parameter.name for parameter in self.parameters]
        if unknown := sorted(values.keys() - set(names)):
            raise BadInput(
                f"The query {self.name} has no parameter {unknown[0]}; it takes {', '.join(names) or 'none'}."
            )
        bindings = {}
        for parameter in self.parameters:
            text = values.get(parameter.name, parameter.default)
            if text is None:
                wanted = _TYPES[parameter.type][1]
                raise BadInput(f"The query {self.name} needs the parameter {parameter.name}; give {wanted}.")
            bindings[parameter.name] = parameter.term(text)
        return Query(self.text, bindings=bindings)

    def expanding(self, expand: Callable[[str], str], values: Mapping[str, str]) -> Query:
        """Like `query`, for values from a person, who may write an IRI with a prefix."""
        given = dict(values)
        for one in self.parameters:
            if one.type in ("iri", "term") and one.name in given:
                with suppress(BadInput):  # then it is text, or an IRI of a scheme that we do not know
                    given[one.name] = expand(given[one.name])
        return self.query(**{name: str(value) for name, value in given.items()})


def named_queries() -> dict[str, NamedQuery]:
    """Every shipped query by name, in alphabetical order."""
    return {path.stem: _read(path) for path in sorted(shipped.QUERIES.glob("*.rq"))}


def _read(path: Path) -> NamedQuery:
    text = path.read_text(encoding="utf-8")
    (title,) = _TITLE.findall(text)
    parameters = tuple(Parameter(*match.groups()) for match in _PARAMETER.finditer(text))
    return NamedQuery(path.stem, title, text, parameters)
