"""How commands write amounts, ages, statuses and the next command to type."""

import re
import shlex
from datetime import UTC, datetime, timedelta

from kgagent.errors import BadInput
from kgagent.money import dollars
from kgagent.runtime.settings import Settings, read_settings

LIMIT_FLAGS = {
    "MaxSteps": "--max-steps",
    "MaxTokens": "--max-tokens",
    "MaxCost": "--max-cost-usd",
    "MaxWallTime": "--max-wall-time",
}
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_COLOURS = {"Succeeded": "green", "Failed": "red", "Running": "cyan", "Queued": "cyan"}


def status(name: str) -> tuple[str, str]:
    return str(name), _COLOURS.get(name, "yellow")


def cost(usd: float | None) -> str:
    return "cost " * (usd is None) + dollars(usd)


def spending(input_tokens: int, output_tokens: int, usd: float | None) -> str:
    return f"{input_tokens:,} tokens in, {output_tokens:,} out · {cost(usd)}"


def seconds(duration: float) -> str:
    return f"{duration * 1000:.0f} ms" if duration < 1 else f"{duration:,.1f} s"


def age(duration: float) -> str:
    for size, unit in ((86400, "d"), (3600, "h"), (60, "m")):
        if duration >= size:
            return f"{duration // size:.0f}{unit}"
    return f"{max(duration, 0):.0f}s"


def ago(age: str) -> datetime:
    if not (match := re.fullmatch(r"([0-9]{1,5})([smhdw])", age)):
        raise BadInput(f"{age!r} is not an age; write up to five digits and s, m, h, d or w, as in 90d.")
    return datetime.now(UTC) - timedelta(**{_UNITS[match[2]]: int(match[1])})


def command_line(settings: Settings, *words: str) -> str:
    """Ready to paste: it names the data folder unless that is the one found anyway."""
    usual = read_settings({})
    data = () if settings.data == usual.data else ("--data", str(settings.data))
    if settings.store and settings.store != usual.store:
        data = ("--store", settings.store_name)
    return shlex.join(("kgagent", *words, *data))
