"""Everything that commands print passes through here, so that no text can steer the terminal."""

import json
import logging
import re
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

lazy from rich.console import Console
lazy from rich.table import Table
lazy from rich.text import Text

#: Text, or text and a style.
Part = str | tuple[str, str]

# Controls but tab and newline, those that reorder text, and lone surrogates.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_WIDE = 10_000  # columns, where there is no terminal to fit


def plain(text: str) -> str:
    """Unsafe characters as escapes, which mean the same inside JSON and Turtle strings."""
    return _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", text.replace("\r\n", "\n"))


def brief(text: str, length: int = 200) -> str:
    """One line of at most `length` characters."""
    line = " ".join(text.split(maxsplit=length))
    return line if len(line) <= length else line[: length - 1] + "…"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def styled(*parts: Part) -> Text:
    return Text.assemble(*(plain(one) if isinstance(one, str) else (plain(one[0]), one[1]) for one in parts))


def console(*, stderr: bool = False) -> Console:
    width = None if (sys.stderr if stderr else sys.stdout).isatty() else _WIDE
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)


def say(*parts: Part) -> None:
    """A result, on stdout."""
    if all(isinstance(part, str) for part in parts):  # as it is: rich would expand its tabs
        print(plain("".join(map(str, parts))), flush=True)
    else:
        console().print(styled(*parts), soft_wrap=True)


def note(*parts: Part) -> None:
    """Progress and advice, on stderr."""
    console(stderr=True).print(styled(*parts), soft_wrap=True)


def complain(sentence: str) -> None:
    print(plain(sentence), file=sys.stderr)


def say_json(value: Any) -> None:
    say(json.dumps(value, indent=2, ensure_ascii=False, default=lambda time: time.isoformat()))


def table(
    columns: Sequence[str],
    rows: Iterable[Sequence[Part]],
    *,
    numbers: Collection[str] = (),
    whole: Collection[str] = (),
) -> None:
    """`numbers` are aligned right. They and the `whole` columns are never broken across lines."""
    grid = Table(box=None, pad_edge=False)
    for name in columns:
        grid.add_column(
            styled(name),
            justify="right" if name in numbers else "left",
            no_wrap=name in numbers or name in whole,
            overflow="fold",
        )
    for row in rows:
        grid.add_row(*map(styled, row))
    console().print(grid)


def labelled(lines: Iterable[tuple[str, Part]]) -> Table:
    """Each text beside its label, wrapping clear of it."""
    grid = Table.grid(padding=(0, 1))
    grid.add_column(style="dim", no_wrap=True)
    grid.add_column(overflow="fold")
    for label, text in lines:
        grid.add_row(styled(label), styled(text))
    return grid


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return plain(super().format(record) if self._fmt != "%(message)s" else record.getMessage())


@contextmanager
def logging_to_stderr(*, as_server: bool = False) -> Iterator[None]:
    """A server logs times, warnings and tracebacks. Other commands say for themselves what went wrong."""
    handler = logging.StreamHandler()
    handler.setLevel(logging.INFO if as_server else logging.ERROR)
    handler.setFormatter(_Formatter("%(asctime)s %(levelname)s %(message)s" if as_server else None))
    root = logging.getLogger()
    before, root.handlers = root.handlers, [handler]
    try:
        yield
    finally:
        root.handlers = before
