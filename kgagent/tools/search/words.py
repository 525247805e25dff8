"""Names as words, in the same way for the index, the query and the ranking."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from itertools import groupby

lazy from tantivy import Filter, TextAnalyzerBuilder, Tokenizer

#: They say little of which resource is meant, and often stand in only one of a name and a question.
_MINOR = frozenset(
    "a an and are at by for from has have in is of on or our s the to what which who with "  # noqa: SIM905
    "dr frau herr madam miss mme mr mrs ms mx prof sir".split()
)
_IRREGULAR = {"people": "person", "men": "man", "women": "woman", "children": "child", "indices": "index"}
_SHORTER = {"USA": "US"}  # graphs leave out "of America"
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # scripts with no spaces, in which each character is a word
_RUN = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]{{1,60}}")
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z0-9])(?=[A-Z][a-z]{2})")
_DOTTED = re.compile(r"\b(?:[A-Z]\.){2,}")
_OF_A_PLACE = re.compile("([a-z]{3,}?)(?:ish|ese|i?an)")
_STARTS_A_CODE = re.compile(r"[^\W\d]{1,3}\d*")
_SHORTEST_NUMBER = 8  # digits, as in an ISSN; 1.5 is not 15
_ACRONYM = re.compile(r"\b([A-Z]{2,6})s?\b")


@dataclass(frozen=True)
class Name:
    text: str
    words: tuple[str, ...]  # in lower case, with no accents, and split at each hump of camelCase
    compounds: tuple[str, ...]  # neighbours that others would write as one word: SkySync, K-367, an ISBN

    @cached_property
    def major(self) -> list[int]:
        """The positions of the words that matter."""
        every = range(len(self.words))
        return [at for at in every if self.words[at] not in _MINOR] or list(every)

    @cached_property
    def stems(self) -> list[str]:
        """Of the words that matter."""
        return [stem(self.words[at]) for at in self.major]

    @cached_property
    def joins(self) -> dict[str, range]:
        """The stem of each two or three neighbours as one word, and each long number, with positions."""
        spans = (range(at, at + size) for size in (2, 3) for at in range(len(self.words) - size + 1))
        return {stem("".join(self.words[span.start : span.stop])): span for span in spans} | self.numbers

    @cached_property
    def numbers(self) -> dict[str, range]:
        return dict(_grouped_numbers(self.words))

    @property
    def initials(self) -> set[str]:
        if not 2 <= len(self.major) <= 6 or not all(map(str.isalpha, self.words)):
            return set()
        return {"".join(word[0] for word in self.words), "".join(self.words[at][0] for at in self.major)}

    @cached_property
    def acronyms(self) -> dict[str, str]:
        """For each word that was written in capitals, the initials that it may stand for."""
        return {
            found[0].lower(): _SHORTER.get(found[1], found[1]).lower()
            for found in _ACRONYM.finditer(self.text)
        }


def name_of(text: str) -> Name:
    if not text.isascii():
        text = "".join(c for c in unicodedata.normalize("NFKD", text) if unicodedata.category(c)[0] != "M")
    if "." in text:
        text = _DOTTED.sub(lambda found: found[0].replace(".", "") + " ", text)
    words: list[str] = []
    compounds = []
    for run in _RUN.findall(text):
        parts = _parts(run)
        if len(parts) > 1:
            compounds.append("".join(parts))
        elif words and run.isdigit() and _STARTS_A_CODE.fullmatch(words[-1]):
            compounds.append(words[-1] + parts[0])
        words += parts
    compounds += (number for number, _ in _grouped_numbers(words))
    return Name(text, tuple(words), tuple(compounds))


@lru_cache(maxsize=2**16)
def stem(word: str) -> str:
    return "".join(_analyzer("english")(_IRREGULAR.get(word, word))) if word.isalpha() else word


def singular(word: str) -> str:
    """A guess that, unlike a stem, survives a typo."""
    return word.removesuffix("s")


def place_root(word: str) -> str | None:
    """How the place may begin that an adjective such as Polish, Chinese or Italian comes from."""
    found = _OF_A_PLACE.fullmatch(word)
    return found[1][: max(3, len(found[1]) - 1)] if found else None


def typos_allowed(word: str) -> int:
    """A number with a typo is another number."""
    if len(word) < 4 or word.isdigit():
        return 0
    return 2 if len(word) >= 6 and word.isalpha() else 1


def _grouped_numbers(words: Sequence[str]) -> Iterator[tuple[str, range]]:
    """Those written in groups, such as phone numbers and ISBNs, whose last digit may be X."""
    if not any(map(str.isdigit, words)):
        return
    for is_number, group in groupby(range(len(words)), lambda at: words[at].isdigit() or words[at] == "x"):
        first, *rest = group
        if is_number and rest and len(number := "".join(words[first : rest[-1] + 1])) >= _SHORTEST_NUMBER:
            yield number, range(first, rest[-1] + 1)


@lru_cache(maxsize=2**16)
def _parts(run: str) -> tuple[str, ...]:
    plain = run if run.isascii() else "".join(_analyzer(None)(run))
    return tuple(part.casefold() for part in _HUMP.split(plain))


@cache
def _analyzer(language: str | None) -> Callable[[str], list[str]]:
    """Stems a word of `language`; with None, spells such letters as ø and ß in ASCII."""
    step = Filter.stemmer(language) if language else Filter.ascii_fold()
    return TextAnalyzerBuilder(Tokenizer.raw()).filter(step).build().analyze
