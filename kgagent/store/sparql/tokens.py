"""Split SPARQL into tokens, and write them out so that the engine can only read them the same way.

The grammar needs no spaces (`?o.SERVICESILENT<x>{`), and `<` may open an IRI or mean less-than. Wherever
a second reading exists, the rendered text rules it out. A wrong guess here is then a syntax error, and
never a keyword that the guards did not see.
"""

import re
import string
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto

from kgagent.errors import TooLarge
from kgagent.store import limits


def _letter_or(others: str = "") -> str:
    """Anything past ASCII is a letter. The class is negated, since a wide range is slow to compile."""
    allowed = f"{string.ascii_letters}_{others}"
    return "[^" + "".join(f"\\x{code:02x}" for code in range(128) if chr(code) not in allowed) + "]"


_LETTER, _ALPHANUMERIC = _letter_or(), _letter_or(string.digits)
_NAME, _PREFIX = _letter_or(string.digits + "-"), _letter_or(string.digits + "-.")
_LOCAL = rf"{_letter_or(string.digits + '-:%')}++|\\[_~.\-!$&'()*+,;=/?#@%]"
_HEX = "[0-9A-Fa-f]"
_ESCAPE = rf"""\\(?:[tbnrf"'\\]|(?:u|U0000)(?![dD][89a-fA-F]){_HEX}{{4}}|U00(?:0[1-9a-fA-F]|10){_HEX}{{4}})"""
_STRING = "|".join(
    rf"{q * 3}(?:{q}{{0,2}}(?:[^{q}\\]++|{_ESCAPE}))*+{q * 3}|(?!{q * 3}){q}(?:[^{q}\\\r\n]++|{_ESCAPE})*+{q}"
    for q in "\"'"
)
_TOKEN = re.compile(
    rf"""(?:[ \t\r\n]++|\#[^\r\n]*+)*+(?:
      (?P<iri><[^<>"{{}}|^`\x00-\x20]*+>)
    | (?P<string>{_STRING})
    | (?P<variable>[?$]{_ALPHANUMERIC}++)
    | (?P<blank>_:{_NAME}++(?:\.++{_NAME}++)*+)
    | (?P<name>(?:{_LETTER}{_PREFIX}{{0,255}}+(?<!\.))?:(?:(?!-)(?:{_LOCAL})(?:\.*+(?:{_LOCAL}))*+)?)
    | (?P<word>{_LETTER}{_ALPHANUMERIC}{{0,63}})
    | (?P<number>(?:[0-9]++\.?[0-9]*+|\.[0-9]++)[eE][+-]?[0-9]++|[0-9]*+\.[0-9]++|[0-9]++)
    | (?P<language>@[A-Za-z]++(?:--?[A-Za-z0-9]++)*+)
    | (?P<mark><<\(|\)>>|<<|>>|<=|\{{\||\|\}}|\|\||&&|\^\^|!=|.)
    | \Z)""",
    re.VERBOSE | re.DOTALL,
)
_KEYWORD = re.compile(
    "ADD|ALL|AS(?![CK])|ASK|BASE|BIND|BOUND|BY|CLEAR|CONSTRUCT|COPY|CREATE|DATA(?!TYPE)|DEFAULT|DELETE|DESCRIBE"
    "|DISTINCT|DROP|FILTER|FROM|GRAPH|GROUP(?!_)|HAVING|INSERT|INTO|LOAD|MINUS|MOVE|NAMED|ORDER|PREFIX|REDUCED"
    "|SELECT|SERVICE|SILENT|TO|USING|VALUES|VERSION|WHERE|WITH",
    re.IGNORECASE | re.ASCII,
)
_GUARDED = re.compile("GRAPH|SERVICE|FROM", re.IGNORECASE | re.ASCII)
_HIDES_CODE = {ord(character): f"\\u{ord(character):04X}" for character in "#'()"}
_OPENER_OF = {"}": "{", ")": "(", "]": "[", ">>": "<<", ")>>": "<<(", "|}": "{|"}
_OPENERS = frozenset(_OPENER_OF.values())
_LINKS = frozenset(["{", "[", "<<", "~", "BIND", "FILTER", "||", "&&", *".;+-*/|!^"])
_OPERAND_ENDS = frozenset([")", ")>>", "}", "TRUE", "FALSE"])
_TERMS = frozenset(["iri", "string", "variable", "name", "number", "language"])


class Place(Enum):
    """The kind of syntax that a token stands in."""

    CLAUSE = auto()  # outside any group, or in a sub-select's own clauses
    PATTERN = auto()
    EXPRESSION = auto()
    DATA = auto()  # a template, the quads of INSERT DATA, the rows of VALUES


@dataclass(slots=True)
class Frame:
    """What lies between a bracket and its partner."""

    start: int
    place: Place
    parent: Frame | None
    depth: int = 0
    in_parentheses: bool = False
    end: int = -1


@dataclass
class Tokens:
    """Parallel lists, one entry a token. A bracket belongs to the frame around it."""

    kinds: list[str] = field(default_factory=list)  # a word in upper case, a mark, or a lower-case class
    spellings: list[str] = field(default_factory=list)  # as rendered, with the space before it
    frames: list[Frame] = field(default_factory=list)
    opened: dict[int, Frame] = field(default_factory=dict)  # by the index of the opening bracket
    undeclared: list[str] = field(default_factory=list)  # prefixes
    well_formed: bool = True  # brackets pair up and strings end

    def kind(self, index: int) -> str:
        return self.kinds[index] if 0 <= index < len(self.kinds) else ""

    def spelling(self, index: int) -> str:
        return self.spellings[index].strip()

    def find(self, kind: str, span: range | None = None) -> list[int]:
        return [i for i in (range(len(self.kinds)) if span is None else span) if self.kinds[i] == kind]

    def render(self, span: range | None = None, edits: Mapping[int, str] | None = None) -> str:
        """The tokens with no comments, and with `edits` in place of some."""
        span = range(len(self.kinds)) if span is None else span
        if not edits:
            return "".join(self.spellings[span.start : span.stop])
        return "".join(f" {edits[i]} " if i in edits else self.spellings[i] for i in span)

    def after_prologue(self, index: int = 0) -> int:
        while length := {"PREFIX": 3, "BASE": 2, "VERSION": 2}.get(self.kind(index)):
            index += length
        return min(index, len(self.kinds))

    def could_hide_keyword(self) -> list[int]:
        """Prefixed names that the engine might split, as it does `GRAPH:g {`. Write them in full."""
        before_groups = {
            start - back for start in self.opened if self.kinds[start] == "{" for back in (1, 2, 3)
        }
        return [i for i in before_groups if self.kind(i) == "name" and _GUARDED.search(self.spellings[i])]


def tokenize(text: str, prefixes: Iterable[str]) -> Tokens:
    """Raises TooLarge past the limits on structure. `prefixes` are the predeclared ones."""
    tokens, declared = Tokens(), set(prefixes)
    kinds, frame = tokens.kinds, Frame(-1, Place.CLAUSE, None)
    position = links = 0
    while (match := _TOKEN.match(text, position)) and (kind := match.lastgroup):
        token, start = match[kind], match.start(kind)
        previous = kinds[-1] if kinds else ""
        if (
            token[0] == "<"
            and frame.place is Place.EXPRESSION
            and (previous in _TERMS or previous in _OPERAND_ENDS)
        ):
            kind, token = "mark", "<=" if token.startswith("<=") else "<"
        elif token == ")>>" and tokens.kind(frame.start) != "<<(":
            token = ")"
        elif kind == "name" and (prefix := token.partition(":")[0]) not in declared:
            if previous == "PREFIX":
                declared.add(prefix)
                tokens.undeclared.clear()
            else:
                tokens.undeclared.append(prefix)
                if _KEYWORD.match(prefix) or _GUARDED.search(prefix):
                    kind = "word"
        if kind == "word":
            token = _first_word(token)
            kind = token.upper() if token.isascii() else "word"
        elif kind == "mark":
            kind = token
            if kind in "\"'":
                tokens.well_formed = False
                return tokens

        if kind in _OPENER_OF:
            tokens.well_formed &= tokens.kind(frame.start) == _OPENER_OF[kind]
            frame.end, frame = len(kinds), frame.parent or frame
        elif kind == "SELECT":
            frame.place = Place.CLAUSE
        tokens.spellings.append((" " if start > position else "") + _unambiguous(kind, token, frame))
        tokens.frames.append(frame)
        kinds.append(kind)
        position = start + len(token)

        if frame.place is not Place.DATA and _deepens(tokens, kind, frame):
            links = 0 if kind == ";" and frame.parent is None else links + 1
            if links > limits.OPERATORS:
                raise TooLarge(
                    f"The text has over {limits.OPERATORS:,} patterns and operators; "
                    "put long lists in VALUES or IN, or split it."
                )
        if kind in _OPENERS:
            frame = tokens.opened[len(kinds) - 1] = _open(tokens, frame)
    tokens.well_formed &= frame.parent is None
    return tokens


def _deepens(tokens: Tokens, kind: str, frame: Frame) -> bool:
    """Whether a token adds a level to the tree that the engine builds."""
    if frame.place is Place.PATTERN and (kind == "," or tokens.kind(frame.start) == "("):
        return True  # another object, or a member of a collection
    if kind in ("+", "-") and tokens.kind(len(tokens.kinds) - 2) == ",":
        return False  # the sign of a member of a list
    return kind in _LINKS or (kind == "(" and frame.place is Place.CLAUSE)


def _first_word(letters: str) -> str:
    if keyword := _KEYWORD.match(letters):
        return keyword[0]
    guarded = _GUARDED.search(letters)
    return letters[: guarded.start()] if guarded else letters


def _unambiguous(kind: str, token: str, frame: Frame) -> str:
    if kind == "iri":
        return token.translate(_HIDES_CODE) if frame.in_parentheses else token
    if kind == "name" and token.count(".") > 1:  # the engine would end `ex:a.b.c` at the second dot
        prefix, _, local = token.partition(":")
        return prefix + ":" + re.sub(r"\\?\.", r"\\.", local)
    return token + " " if token[0] == "<" else token


def _open(tokens: Tokens, outer: Frame) -> Frame:
    if outer.depth >= limits.NESTING:
        raise TooLarge(f"The text nests brackets over {limits.NESTING} deep; flatten it.")
    index = len(tokens.kinds) - 1
    bracket = tokens.kinds[index]
    place = Place.DATA if outer.place is Place.DATA else _place(tokens, index, outer)
    return Frame(index, place, outer, outer.depth + 1, outer.in_parentheses or bracket == "(")


def _place(tokens: Tokens, index: int, outer: Frame) -> Place:
    bracket, previous, before = (tokens.kind(index - back) for back in range(3))
    if bracket == "{":
        header = tokens.frames[index - 2].start if previous == ")" and before == "variable" else index - 1
        is_values = tokens.kind(header - 1) == "VALUES"
        is_template = previous in ("DATA", "INSERT", "DELETE", "CONSTRUCT")
        return Place.DATA if is_values or is_template else Place.PATTERN
    if bracket != "(":
        return Place.PATTERN
    if outer.place is not Place.PATTERN or previous in ("FILTER", "BIND"):
        return Place.EXPRESSION
    return Place.EXPRESSION if before == "FILTER" and previous != "(" else Place.PATTERN
