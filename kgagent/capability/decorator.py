"""Python functions as capabilities."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, overload

from kgagent.capability.base import Arguments, Capability, register
from kgagent.errors import BadInput

Function = TypeVar("Function", bound=Callable[..., Any])


@overload
def capability(function: Function, /, **options: Any) -> Function: ...
@overload
def capability(id: str | None = None, /, **options: Any) -> Callable[[Function], Function]: ...
def capability(function: Any = None, /, **options: Any) -> Any:
    """Offer a function, sync or async, or a callable object, to agents. It stays callable as it was.

    Options:
        id, description: by default the function's name and docstring.
        schema: a JSON Schema for the arguments; by default from the type hints and docstring.
        idempotent: it is safe to run twice, so it is retried, also after a crash.
        approval: a person must approve each call.
        timeout: seconds for one attempt (60).
        attempts: how often an idempotent call is tried (3).
    """
    if not callable(function):
        named = options if function is None else {"id": function, **options}
        return lambda function: capability(function, **named)
    made = build(function, **options)
    if made.id.startswith(("kg.", "history.", "agent.")):
        raise BadInput(f"The id {made.id!r} is in a namespace that kgagent keeps; choose another.")
    register(made)
    _made[id(function)] = function, made
    return function


_made: dict[int, tuple[Any, Capability]] = {}  # a bound method or a frozen object can hold no attribute


def from_function(function: Callable[..., Any]) -> Capability:
    """The capability that `function` was declared as, or else one with the defaults, for one run only."""
    return _made[id(function)][1] if id(function) in _made else build(function)


def build(
    function: Callable[..., Any],
    id: str | None = None,
    description: str | None = None,
    schema: Mapping[str, Any] | None = None,
    idempotent: bool = False,
    approval: bool = False,
    timeout: float = 60,
    attempts: int = 3,
) -> Capability:
    from kgagent.capability import schemas  # pydantic is slow to import

    id = id or getattr(function, "__name__", type(function).__name__)
    assert id
    summary, parameter_docs = schemas.documentation(function)
    if schema is None:
        schema, validate, secrets = schemas.from_hints(id, function, parameter_docs)
    else:
        validate, secrets = schemas.from_schema(id, schema)
    parameters = inspect.signature(function).parameters
    positional = [name for name, one in parameters.items() if one.kind is one.POSITIONAL_ONLY]

    def call(ctx: Any, arguments: Arguments) -> Any:
        named = {**arguments, "ctx": ctx} if "ctx" in parameters else dict(arguments)
        return function(*[named.pop(name, parameters[name].default) for name in positional], **named)

    return Capability(
        id,
        description or summary or id,
        schema,
        validate,
        call,
        idempotent,
        approval,
        timeout,
        attempts,
        secrets=secrets,
        code=_source(function),
    )


def _source(function: Any) -> str:
    try:
        return inspect.getsource(function if inspect.isroutine(function) else type(function))
    except (OSError, TypeError):  # typed at a prompt, or not written in Python
        return ""
