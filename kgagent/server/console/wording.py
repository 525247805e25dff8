"""How pages write amounts, names and long texts."""

import json
import re
from datetime import UTC, datetime
from typing import Any
from urllib.parse import unquote

import pyoxigraph as ox

from kgagent.money import dollars
from kgagent.vocabulary import XSD

_MAX_PARSED_CHARS = 200_000  # longer JSON is shown as it was stored
_UNSEEN = re.compile(r"[\x00-\x08\x0e-\x1b\u202a-\u202e\u2066-\u2069]")


def amount(number: float) -> str:
    if number < 10_000:
        return f"{number:,.0f}"
    return f"{number / 1e3:.1f}k" if number < 999_950 else f"{number / 1e6:,.2f}M"


def duration(seconds: float) -> str:
    for size, unit in ((86400, "d"), (3600, "h"), (120, "min")):
        if seconds >= size:
            return f"{seconds / (60 if unit == 'min' else size):.1f} {unit}"
    if seconds >= 0.9995:
        return f"{seconds:.1f} s"
    return "<1 ms" if 0 < seconds < 0.001 else f"{seconds * 1000:.0f} ms"


def plural(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def visible(text: str) -> str:
    """Escapes what a browser would drop or would reorder text by, so that one approves what one reads."""
    return _UNSEEN.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def brief(text: Any, length: int = 160) -> str:
    """One line."""
    whole = "" if text is None else str(text)
    line = visible(" ".join(whole[: length * 4].split()))
    return line[:length].rstrip() + "…" if len(line) > length or len(whole) > length * 4 else line


def person(principal: str) -> str:
    name = principal.removeprefix("urn:kgagent:principal:")
    return principal if name == principal else unquote(name)


def utc(time: datetime | str) -> datetime:
    return (datetime.fromisoformat(time) if isinstance(time, str) else time).astimezone(UTC)


def parsed(text: str) -> Any:
    """A JSON text's value, or the text itself if it is too long or is not JSON."""
    try:
        return json.loads(text) if len(text) <= _MAX_PARSED_CHARS else text
    except ValueError, RecursionError:
        return text


def readable(value: Any) -> str:
    """Text as itself, and anything else as JSON, on one line if it fits."""
    if isinstance(value, str):
        return value
    line = json.dumps(value, ensure_ascii=False)
    if len(line) <= 70:
        return line
    if isinstance(value, list):
        return "[" + ",\n ".join(json.dumps(one, ensure_ascii=False) for one in value) + "]"
    return json.dumps(value, ensure_ascii=False, indent=2)


def columns(rows: list[dict[str, Any]]) -> list[str]:
    return list({name: None for row in rows for name in row})


def arguments(text: str) -> str:
    """A call's JSON arguments on one line, without their punctuation."""
    value = parsed(text)
    if not isinstance(value, dict):
        return brief(text)
    return brief(", ".join(f"{name}: {brief(readable(one))}" for name, one in list(value.items())[:20]))


def annotation(literal: ox.Literal) -> str:
    """What follows a literal's text, unless the text shows it."""
    if literal.language:
        return f"@{literal.language}"
    name = literal.datatype.value.removeprefix(XSD)
    return "" if name in ("string", "integer", "decimal", "boolean") else name


def kind(term: Any) -> str:
    return type(term).__name__


FILTERS = {
    function.__name__: function
    for function in (
        *(dollars, amount, duration, plural, brief, person, utc),
        *(parsed, readable, columns, arguments, annotation, kind, visible),
    )
}
