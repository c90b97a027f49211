"""Sentences to tag: CoNLL-U, or text with a sentence per line."""

import itertools
import re
import unicodedata
from collections.abc import Container, Iterator
from typing import NamedTuple

from hmmfast._cli.messages import CommandError
from hmmfast._cli.readers.files import NOT_TEXT, DataFile, bare_name

#: The places of CoNLL-U's fields in a line.
FORM, TAG_FIELDS = 1, {"upos": 3, "xpos": 4}
_TOKEN_LINE = re.compile(r"[0-9]+([-.][0-9]+)?(\t[^\t]*){9}")


class Sentence(NamedTuple):
    """A sentence as CoNLL-U's lines, split into fields, so that it is written back as it came."""

    first_line: int
    lines: list[list[str]]
    #: The lines that take a tag: not comments, multiword ranges, nor empty nodes.
    words: list[list[str]]

    def as_conllu(self) -> str:
        """The lines, and the empty one that ends them."""
        return "\n".join(map("\t".join, self.lines)) + "\n\n"


def is_conllu(file: DataFile) -> bool:
    """By the file's name, or else by its first line that is no comment."""
    if bare_name(file.path).suffix.lower() in (".conllu", ".conll"):
        return True
    lines = (line.strip() for _, line in _lines(file, None))
    return bool(_TOKEN_LINE.fullmatch(next((s for s in lines if s and s[0] != "#"), "")))


def _lines(file: DataFile, work: str | None) -> Iterator[tuple[int, str]]:
    with file.open(work) as (stream, show_progress):
        for number, line in enumerate(file.text(stream), 1):
            if "\0" in line:
                raise CommandError(file.path, NOT_TEXT)
            if number % 4096 == 0:
                show_progress()
            yield number, line


def treebank(file: DataFile, work: str) -> Iterator[Sentence]:
    """The sentences of a CoNLL-U file."""
    for is_blank, group in itertools.groupby(_lines(file, work), lambda item: item[1].isspace()):
        if is_blank:
            continue
        numbered = list(group)
        lines = [_fields(file, number, line) for number, line in numbered]
        words = [fields for fields in lines if fields[0].isdecimal()]
        if [int(word[0]) for word in words] != list(range(1, len(words) + 1)):
            cause = "its words aren't numbered from 1 up; is an empty line missing or out of place?"
            raise CommandError(file.path, cause, f"sentence at line {numbered[0][0]}")
        yield Sentence(numbered[0][0], lines, words)


def _fields(file: DataFile, number: int, line: str) -> list[str]:
    if (stripped := line.strip()).startswith("#"):
        return [line.lstrip().removesuffix("\n")]
    if not _TOKEN_LINE.fullmatch(stripped):
        cause = f"{stripped[:40]!r} is not CoNLL-U, which has ten fields between tabs"
        raise CommandError(file.path, cause, f"line {number}")
    return stripped.split("\t")


def plain_text(file: DataFile, work: str, known: Container[str]) -> Iterator[Sentence]:
    """Each line's words. Punctuation at a word's ends comes off, unless the word is `known`."""
    for number, line in _lines(file, work):
        if forms := [part for word in line.split() for part in _peeled(word, known)]:
            words = [[str(n), form, *"_" * 8] for n, form in enumerate(forms, 1)]
            yield Sentence(number, [[f"# text = {line.strip()}"], *words], words)


def spelling(word: str, known: Container[str]) -> str:
    """The word as a tagger may know it, with each accent joined to its letter."""
    return word if word in known else unicodedata.normalize("NFC", word)


def _peeled(word: str, known: Container[str]) -> list[str]:
    before: list[str] = []
    after: list[str] = []
    while len(word) > 1 and spelling(word, known) not in known:
        if unicodedata.category(word[-1]).startswith("P"):
            word, after = word[:-1], [word[-1], *after]
        elif unicodedata.category(word[0]).startswith("P") and not word[1].isdigit():
            word, before = word[1:], [*before, word[0]]
        else:
            break
    return [*before, word, *after]
