"""A capability's result, or its failure, as text for the history and the model."""

import json
import sys
from collections.abc import Mapping
from typing import Any

lazy import pydantic_core

from kgagent.errors import CapabilityError, KGAgentError
from kgagent.terms import storable

MAX_OUTPUT_CHARS = 2_000_000  # escaped and in UTF-8, that fits the 16 MB that the engine allows a literal
MAX_ERROR_CHARS = 4_000


def to_json(result: Any) -> str:
    try:
        try:
            text = _strict.encode(result)
        except TypeError, ValueError:  # NaN, or keys that are not text
            text = _pydantic_json(result)
    except (TypeError, ValueError, RecursionError) as error:
        raise CapabilityError(f"it ran, but its result cannot be written as JSON ({error}).") from None
    if len(text) > MAX_OUTPUT_CHARS:
        raise CapabilityError(
            f"it ran, but its result of {len(text):,} characters is past the limit of {MAX_OUTPUT_CHARS:,}; "
            "ask for less."
        )
    return storable(text)


def to_error(error: BaseException) -> str:
    text = str(error) if isinstance(error, KGAgentError) else f"{type(error).__name__}: {error}"
    return storable(text if len(text) <= MAX_ERROR_CHARS else text[:MAX_ERROR_CHARS] + " [cut]")


def _pydantic_json(value: Any) -> str:
    return pydantic_core.to_json(value, inf_nan_mode="null", fallback=_container).decode()


def _container(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if (pandas := sys.modules.get("pandas")) and isinstance(value, pandas.DataFrame):
        return value.to_dict("records")
    if hasattr(value, "tolist"):  # numpy's arrays and numbers
        return value.tolist()
    raise TypeError(f"it holds a {type(value).__name__}")


_strict = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"))
