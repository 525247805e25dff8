"""Python functions as capabilities."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, overload

from kgagent.capability.base import Arguments, Capability, parameters_of, register, registry
from kgagent.errors import BadInput
lazy from kgagent.capability import schemas


@overload
def capability[Function: Callable[..., Any]](function: Function, /, **options: Any) -> Function: ...
@overload
def capability[Function: Callable[..., Any]](
    id: str | None = None, /, **options: Any
) -> Callable[[Function], Function]: ...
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
    made = None if _is_unbound_method(function) else build(function, **options)
    if made:
        if made.id.startswith(("kg.", "history.", "agent.")):
            raise BadInput(f"The id {made.id!r} is in a namespace that kgagent keeps; choose another.")
        register(made)
    _declared[_identity(function)] = function, options, made
    return function


# By identity, since a bound method or a frozen object can hold no attribute.
_declared: dict[object, tuple[Any, dict[str, Any], Capability | None]] = {}


def from_function(function: Callable[..., Any]) -> Capability:
    """What `function` was declared as, or else a capability for one run only.

    A method or wrapper of a declared function keeps that one's options, so that no approval is lost.
    """
    inner: Any = function
    while inner is not None:
        if found := _declared.get(_identity(inner)):
            _, options, made = found
            return made if made and inner is function else build(function, **options)
        inner = next(
            filter(None, (getattr(inner, name, None) for name in ("__func__", "__wrapped__", "func"))), None
        )
    made = build(function)
    if made.id in registry and registry[made.id].approval:
        raise BadInput(
            f"The capability {made.id} needs approval, so pass its id, not another function of that name."
        )
    return made


def _identity(function: Any) -> object:
    return (id(function.__self__), id(function.__func__)) if inspect.ismethod(function) else id(function)


def _is_unbound_method(function: Any) -> bool:
    """One that is decorated in its class has no instance yet, so only `tools=[it.method]` offers it."""
    return inspect.isfunction(function) and next(iter(parameters_of(function)), "") == "self"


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
    id = id or getattr(function, "__name__", type(function).__name__)
    assert id
    summary, parameter_docs = schemas.documentation(function)
    if schema is None:
        schema, validate, secrets = schemas.from_hints(id, function, parameter_docs)
    else:
        validate, secrets = schemas.from_schema(id, schema)
    parameters = parameters_of(function)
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
    except OSError, TypeError:  # typed at a prompt, or not written in Python
        return ""
