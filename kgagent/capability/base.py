"""What a capability is, and the process's registry of them."""

import inspect
import json
import re
from annotationlib import Format
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal
from weakref import WeakSet

from kgagent.errors import BadInput
from kgagent.history.catalogue import capability_version
from kgagent.messages import Tool

HIDDEN = "**********"

Arguments = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Capability:
    id: str
    description: str
    schema: Mapping[str, Any]
    validate: Callable[[str], Arguments]  # from the JSON text of an object; raises BadInput
    function: Callable[[Any, Arguments], Any]  # of ctx and arguments; may return an awaitable
    idempotent: bool = False
    approval: bool = False
    timeout_s: float | None = 60  # None: it runs on the caller's thread and minds the budget itself
    attempts: int = 3  # if idempotent
    offered: Literal["always", "with_target", "on_request"] = "always"  # to a run that names no tools
    secrets: tuple[str, ...] = ()  # parameters that are never recorded
    code: str = ""  # tells versions apart
    approval_unless_review: bool = False  # under review its changes are only proposals, so nobody is asked

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[\w][\w.:/-]{0,127}", self.id) or self.id == "finish":
            raise BadInput(
                f"{self.id!r} cannot be a capability's id; use up to 128 letters, digits and . _ -"
            )
        if self.attempts < 1 or (self.timeout_s is not None and self.timeout_s <= 0):
            raise BadInput(f"The attempts and timeout of {self.id} must be above zero.")

    @cached_property
    def tool(self) -> Tool:
        return Tool(self.id, self.description, self.schema)

    @cached_property
    def version(self) -> tuple[str, str]:
        """Its IRI and its description as N-Triples."""
        return capability_version(
            self.tool, idempotent=self.idempotent, approval=self.approval, code=self.code
        )

    def is_gated(self, *, review: bool) -> bool:
        return self.approval and not (review and self.approval_unless_review)

    def arguments(self, text: str) -> Arguments:
        text = text.strip() or "{}"
        try:
            given = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise BadInput(f"the arguments are not valid JSON ({error}); {self._usage}") from None
        if not isinstance(given, dict):
            raise BadInput(f"the arguments must be a JSON object; {self._usage}")
        if any(given.get(name) == HIDDEN for name in self.secrets):
            raise BadInput("a secret argument is not kept across a wait or a restart; make the call again.")
        try:
            return self.validate(text)
        except BadInput as error:
            raise BadInput(f"invalid arguments: {error}; {self._usage}") from None

    def redact(self, text: str) -> tuple[str, list[str]]:
        """The arguments as they may be recorded, and the secret values that were taken out."""
        if not self.secrets:
            return text, []
        try:
            given = dict(json.loads(text))
        except ValueError, TypeError, RecursionError:
            return HIDDEN, []
        found = {name: str(given[name]) for name in self.secrets if given.get(name)}
        return json.dumps(given | dict.fromkeys(found, HIDDEN), ensure_ascii=False), list(found.values())

    @property
    def _usage(self) -> str:
        required = self.schema.get("required", ())
        names = [
            name if name in required else f"{name} (optional)" for name in self.schema.get("properties", {})
        ]
        return f"{self.id} takes {', '.join(names) or 'no arguments'}."


def parameters_of(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    """A hint may name what is imported for type checkers alone."""
    return inspect.signature(function, annotation_format=Format.FORWARDREF).parameters


#: The user's capabilities by id, oldest first. Defining an id again replaces it.
registry: dict[str, Capability] = {}


#: Also those that have been replaced since.
ever_registered: WeakSet[Capability] = WeakSet()


def register(capability: Capability) -> None:
    ever_registered.add(capability)
    registry.pop(capability.id, None)
    registry[capability.id] = capability
