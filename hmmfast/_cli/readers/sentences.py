"""Sentences to tag: CoNLL-U, through conllu, or text with a sentence a line."""

import re
import unicodedata
from collections.abc import Container, Iterator
from pathlib import Path
from typing import Any

import conllu
from conllu.exceptions import ParseException

from hmmfast._cli.messages import CommandError
from hmmfast._cli.readers.files import NOT_TEXT, Input, bare_name, blamed

_FIELDS = conllu.parser.DEFAULT_FIELDS
_TOKEN_LINE = re.compile(r"\d[-.\d]*(\t[^\t]*){9}")
# Only the number is parsed, so that the rest is written back as it came.
_AS_TEXT: dict[str, Any] = {field: lambda line, n: line[n] for field in _FIELDS[1:]}


def is_conllu(path: Path) -> bool:
    """By the file's name, or else by its first line that is no comment."""
    if bare_name(path).suffix.lower() in (".conllu", ".conll"):
        return True
    first = next((line for _, line in _lines(path, None) if line and line[0] != "#"), "")
    return bool(_TOKEN_LINE.fullmatch(first))


def _lines(path: Path, work: str | None) -> Iterator[tuple[int, str]]:
    with blamed(path), Input(path, work) as file:
        for number, line in enumerate(file.text(), 1):
            if "\0" in line:
                raise CommandError(path, NOT_TEXT)
            if number % 4096 == 0:
                file.show_progress()
            yield number, line.strip()


def treebank(path: Path, work: str) -> Iterator[tuple[int, conllu.TokenList]]:
    """Each sentence, after the number of its first line."""
    lines: list[str] = []
    first = 0
    for number, line in _lines(path, work):
        if line and line[0] != "#" and not _TOKEN_LINE.fullmatch(line):
            cause = f"{line[:40]!r} is not CoNLL-U, which has ten fields between tabs"
            raise CommandError(path, cause, f"line {number}")
        if line:
            first = first if lines else number
            lines.append(line)
        elif lines:
            yield first, _parsed(path, first, lines)
            lines = []
    if lines:
        yield first, _parsed(path, first, lines)


def _parsed(path: Path, first: int, lines: list[str]) -> conllu.TokenList:
    try:
        tokens = conllu.parse_token_and_metadata("\n".join(lines), field_parsers=_AS_TEXT)
    except ParseException as error:
        raise CommandError(path, str(error), f"sentence at line {first}") from None
    if [token["id"] for token in words(tokens)] != list(range(1, len(words(tokens)) + 1)):
        cause = "its words aren't numbered from 1 up; is an empty line missing or out of place?"
        raise CommandError(path, cause, f"sentence at line {first}")
    return tokens


def words(sentence: conllu.TokenList) -> list[conllu.Token]:
    """The tokens that take a tag: not multiword ranges, nor empty nodes."""
    return [token for token in sentence if type(token["id"]) is int]


def plain_text(path: Path, work: str, known: Container[str]) -> Iterator[conllu.TokenList]:
    """Each line's words. Punctuation at a word's ends comes off, unless the word is `known`."""
    blank = dict.fromkeys(_FIELDS, "_")
    for _, line in _lines(path, work):
        if forms := [part for word in line.split() for part in _peeled(word, known)]:
            tokens = [conllu.Token(blank, id=n, form=form) for n, form in enumerate(forms, 1)]
            yield conllu.TokenList(tokens, conllu.Metadata(text=line))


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
