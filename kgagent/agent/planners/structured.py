"""JSON in a model's text, which may come in a code fence or among prose."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

_MAX_TRIES = 50


def json_in(text: str) -> Iterator[Any]:
    """Each outermost JSON object or array in `text`."""
    end = 0
    for start in islice(
        (match.start() for match in re.finditer(r"[\[{]", text) if match.start() >= end), _MAX_TRIES
    ):
        try:
            value, end = json.JSONDecoder().raw_decode(text, start)
        except ValueError, RecursionError:
            continue
        yield value
