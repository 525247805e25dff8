"""Which tool results held a value, so that a found fact can be told from one that a model made up."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any

import pyoxigraph as ox

from kgagent.history.records import Invocation, Step

MAX_SOURCES = 5

#: These give back what a model wrote.
_ECHOES = ("kg.add", "kg.remove", "agent.", "history.")
_WORD = re.compile(r"\w+")


class _Result:
    def __init__(self, step: Invocation) -> None:
        self.step = step
        self.is_graph_tool = step.call.name.startswith("kg.")
        self.used = set(step.used)

    @cached_property
    def values(self) -> set[str]:
        return set(_leaves(self.step.result))

    @cached_property
    def given(self) -> set[str]:
        return set(_leaves(json.loads(self.step.call.arguments.strip() or "{}")))

    @cached_property
    def text(self) -> str:
        return "\0".join(self.values)

    @cached_property
    def words(self) -> set[str]:
        return set(_WORD.findall(self.text))

    def holds(self, value: str, boundary: str = r"\w") -> bool:
        """As a whole: 15 is not in 2015, nor in 15.5."""
        if value in self.values:
            return True
        if not value.strip() or not self.words.issuperset(_WORD.findall(value)) or value not in self.text:
            return False
        return bool(re.search(rf"(?<!{boundary})(?<!\d\.){re.escape(value)}(?!\.?{boundary})", self.text))


class Evidence:
    def __init__(self, steps: Iterable[Step], compact: Callable[[str], str]) -> None:
        self._compact = compact
        self._results = [
            _Result(step)
            for step in steps
            if isinstance(step, Invocation) and step.output and not step.call.name.startswith(_ECHOES)
        ]

    def sources(self, value: Any, writer: Invocation) -> list[str]:
        """The newest calls whose results held `value`. Its `writer` is no source of what it was given."""
        found = (one for one in self._results if self._holds(one, value))
        own = [one.step.iri for one in found if one.step is not writer or value.value not in one.given]
        return own[-MAX_SOURCES:]

    def vouches_for(self, iri: ox.NamedNode) -> bool:
        """Whether a tool gave this IRI without having been given it."""
        name = re.split(r"[/#:]", iri.value.rstrip("/"))[-1]
        return any(
            self._holds(one, iri)
            and (name if one.is_graph_tool else iri.value) not in one.step.call.arguments
            for one in self._results
        )

    def _holds(self, result: _Result, value: Any) -> bool:
        if isinstance(value, ox.Literal):
            asked = result.is_graph_tool and f'\\"{value.value}\\"' in result.step.call.arguments
            return not asked and result.holds(value.value)
        if isinstance(value, ox.NamedNode):
            if result.is_graph_tool and value.value in result.used:
                return True
            return any(result.holds(form, r"[\w/#%-]") for form in (value.value, self._compact(value.value)))
        return False


def _leaves(result: Any) -> Iterator[str]:
    todo = [result]
    while todo:
        value = todo.pop()
        if isinstance(value, dict):
            todo += value.values()
        elif isinstance(value, list):
            todo += value
        elif isinstance(value, str):
            yield value
        elif value is not None:
            yield json.dumps(value).removesuffix(".0")  # the store holds 5.0 as 5
