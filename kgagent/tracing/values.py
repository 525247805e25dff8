"""Anything that traced code hands over, as text that can be stored. Nothing here raises."""

import json
from typing import Any

from kgagent.capability import output
from kgagent.history.rdf import compact_json
from kgagent.terms import storable

MAX_CHARS = 500_000  # a received span holds four such texts in one literal, which may have 16 MB
MAX_NAME_CHARS = 200


def cut(text: str, limit: int = MAX_CHARS) -> str:
    return storable(text if len(text) <= limit else text[:limit] + " [cut]")


def as_name(value: Any) -> str:
    return cut(as_text(value), MAX_NAME_CHARS) or "unnamed"


def as_json(value: Any, limit: int = MAX_CHARS) -> str:
    """What is too long, or has no JSON form, becomes a JSON string."""
    try:
        text = output.to_json(value)
    except Exception:
        return compact_json(cut(_shown(value), limit))
    return text if len(text) <= limit else compact_json(cut(value if isinstance(value, str) else text, limit))


def as_text(value: Any, limit: int = MAX_CHARS) -> str:
    return cut(value, limit) if isinstance(value, str) else as_json(value, limit)


def parsed(value: Any) -> Any:
    """Attributes cannot always nest, so senders put JSON in strings."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except ValueError, RecursionError:
        return value


def _shown(value: Any) -> str:
    try:
        return value if isinstance(value, str) else repr(value)
    except Exception:
        return f"<{type(value).__name__}>"
