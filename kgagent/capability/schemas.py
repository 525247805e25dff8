"""A capability's JSON Schema and its validator, from type hints or from a given schema."""

import functools
import inspect
import json
from annotationlib import Format, get_annotations
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any, TypeAliasType, get_args

import docstring_parser
import pydantic
from pydantic.json_schema import GenerateJsonSchema
lazy import jsonschema
lazy import referencing

from kgagent.capability.base import Arguments, parameters_of
from kgagent.errors import BadInput

Validator = Callable[[str], Arguments]


def documentation(function: Any) -> tuple[str, dict[str, str]]:
    """The docstring's prose, and what it says of each parameter."""
    text = inspect.getdoc(_plain(function)) if _plain(function).__doc__ else function.__doc__
    parsed = docstring_parser.parse(text or "")
    prose = "\n\n".join(filter(None, (parsed.short_description, parsed.long_description)))
    return prose, {one.arg_name: one.description for one in parsed.params if one.description}


def from_hints(
    id: str, function: Any, docs: Mapping[str, str]
) -> tuple[dict[str, Any], Validator, tuple[str, ...]]:
    """The schema, its validator and the names of the secret parameters."""
    parameters = parameters_of(function).values()
    named = [
        one
        for one in parameters
        if one.name != "ctx" and one.kind not in (one.VAR_KEYWORD, one.VAR_POSITIONAL)
    ]
    is_open = any(one.kind is one.VAR_KEYWORD for one in parameters)
    scope = getattr(inspect.unwrap(_plain(function)), "__globals__", {})
    try:
        # Fields get neutral names, since a parameter may be called `json`, `schema` or `_x`.
        fields: dict[str, Any] = {
            f"p{n}": _field(one, scope, docs.get(one.name)) for n, one in enumerate(named)
        }
        config = pydantic.ConfigDict(extra="allow" if is_open else "forbid")
        model = pydantic.create_model("Arguments", __config__=config, **fields)
        schema = model.model_json_schema(schema_generator=_Untitled)
    except (pydantic.PydanticUserError, NameError) as error:
        cause = str(error).splitlines()[0].partition(". ")[0]
        raise BadInput(
            f"The type hints of {id} give no JSON Schema ({cause}); change them or pass schema=."
        ) from None
    del schema["title"]
    names = {f"p{n}": one.name for n, one in enumerate(named)}

    def validate(text: str) -> Arguments:
        try:
            values = model.model_validate_json(text)
        except pydantic.ValidationError as error:
            problems = (f"{'.'.join(map(str, one['loc']))}: {one['msg']}" for one in error.errors()[:5])
            raise BadInput("; ".join(problems)) from None
        return {names[field]: value for field, value in vars(values).items()} | (values.model_extra or {})

    secrets = tuple(names[field] for field, info in model.model_fields.items() if _is_secret(info.annotation))
    return schema, validate, secrets


def from_schema(id: str, schema: Mapping[str, Any]) -> tuple[Validator, tuple[str, ...]]:
    kind = jsonschema.validators.validator_for(schema)
    try:
        kind.check_schema(dict(schema))
    except jsonschema.SchemaError as error:
        raise BadInput(f"The schema of {id} is not a JSON Schema: {error.message}.") from None
    if schema.get("type") != "object":
        raise BadInput(f'The schema of {id} must have "type": "object", with a property for each argument.')
    validator = kind(schema, registry=referencing.Registry())  # an empty registry fetches no $ref

    def validate(text: str) -> Arguments:
        arguments: Arguments = json.loads(text)
        if error := jsonschema.exceptions.best_match(validator.iter_errors(arguments)):
            where = ".".join(map(str, error.absolute_path))
            raise BadInput(f"{where}: {error.message}" if where else error.message)
        return arguments

    properties = schema.get("properties", {}).items()
    return validate, tuple(
        name for name, part in properties if isinstance(part, dict) and part.get("writeOnly")
    )


def _field(parameter: inspect.Parameter, scope: dict[str, Any], doc: str | None) -> tuple[Any, Any]:
    hint = Any if parameter.annotation is parameter.empty else parameter.annotation
    if isinstance(hint, str):  # one by one, since ctx's hint may be imported for type checkers alone
        hint = eval(hint, scope)
    described: dict[str, Any] = {"description": doc} if doc else {}
    default = ... if parameter.default is parameter.empty else parameter.default
    return Annotated[hint, pydantic.Field(alias=parameter.name, **described)], default


def _is_secret(hint: Any) -> bool:
    """Whether a secret is anywhere inside. Types may refer to each other, so each is opened once."""
    todo, opened = [hint], set[object]()
    while todo:
        hint = todo.pop()
        kind = getattr(hint, "__origin__", hint)
        if kind in (pydantic.SecretStr, pydantic.SecretBytes, pydantic.Secret):
            return True
        todo += get_args(hint)
        if isinstance(kind, type | TypeAliasType) and kind not in opened:
            opened.add(kind)
            todo += _hints_in(kind)
    return False


def _hints_in(kind: type | TypeAliasType) -> Iterable[Any]:
    if isinstance(kind, TypeAliasType):
        return [kind.__value__]
    if issubclass(kind, pydantic.BaseModel):
        return [field.annotation for field in kind.model_fields.values()]
    return get_annotations(kind, format=Format.FORWARDREF).values()  # a dataclass or a TypedDict


def _plain(function: Any) -> Any:
    """The function behind a partial or a callable object."""
    if isinstance(function, functools.partial):
        return _plain(function.func)
    return function if inspect.isroutine(function) else function.__call__


class _Untitled(GenerateJsonSchema):
    """Titles only repeat the names, at a price in tokens."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False
