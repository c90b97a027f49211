"""Which character separates the cells of a CSV file."""

import csv
import itertools
import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from hmmfast._cli.messages import CommandError
from hmmfast._cli.readers.cells import is_number
from hmmfast._cli.readers.hints import Hints

Rows = list[list[str]]
#: Splits nothing, so that the file has one column.
_NONE = "\x1f"


class Split(NamedTuple):
    """The first lines, split in one way."""

    separator: str
    #: Whether a run of spaces counts as one.
    is_aligned: bool
    rows: Rows
    #: That of most rows, and the last row that has it.
    width: int
    last: list[str]


def squeezed(line: str) -> str:
    """The line with single spaces between its cells."""
    return " ".join(line.split()) + "\n"


def split(path: Path, lines: list[str], hints: Hints) -> Split:
    """The split on which the header and the rows agree best."""
    separators = hints.separator or "\t;|, "
    with_commas = [line.strip() for line in lines if "," in line and line[0] != "#"]
    if not hints.separator and all(s.count(",") == 1 and is_number(s) for s in with_commas):
        if hints.decimal == "comma":
            separators = separators.replace(",", "")
        elif with_commas and not hints.decimal and hints.n_columns != 2:
            cause = f"{with_commas[0]!r} could be one number or two"
            raise CommandError(path, f"{cause}; pass --decimal comma for one, or point for two")
    splits = [_split_at(separator, lines) for separator in separators]
    if " " in separators:
        splits.append(_split_at(" ", lines, is_aligned=True))
    if not hints.separator:
        lone = _split_at(_NONE, lines)
        splits = [each for each in splits if _is_plausible(each, hints)]
        if splits and splits[0].separator == "\t":  # as white space, tabs would lose empty cells
            splits = [each for each in splits if each.separator != " "]
        if not splits or any(map(hints.is_named_by, lone.rows[:1])):
            splits.append(lone)
    return max(splits, key=lambda each: _merit(each, hints))


def _split_at(separator: str, lines: list[str], is_aligned: bool = False) -> Split:
    reader = csv.reader(map(squeezed, lines) if is_aligned else lines, delimiter=separator)
    rows = [[cell.strip() for cell in row] for row in reader]
    # NumPy puts "# " before its header.
    rows = [
        [f"# {r[1]}", *r[2:]] if separator == " " and r[1:] and r[0] == "#" else r for r in rows
    ]
    filled = [row for row in rows if any(row)]
    widths = Counter(map(len, [row for row in filled if row[0][:2] != "# "] or filled))
    width = max(widths, key=lambda n: (widths[n], n), default=0)
    last = next((row for row in reversed(filled) if len(row) == width), [])
    return Split(separator, is_aligned, rows, width, last)


def _is_plausible(split: Split, hints: Hints) -> bool:
    """Spaces also stand within text, and after other separators."""
    if split.separator != " " or split.width < 2:
        return split.width > 1
    has_columns = sum(map(is_number, split.last)) > 1 or any(map(hints.is_named_by, split.rows))
    return has_columns and not re.search(r"[;|]|, ", " ".join(split.last))


def _merit(split: Split, hints: Hints) -> tuple[bool, int, int, bool]:
    """A character that is only within the cells leaves the header out of its run of even rows."""
    widths = {split.width, max(2, split.width - 1), split.width + 1}
    are_even = (len(row) in widths for row in split.rows if any(row) and row[0][:2] != "# ")
    run = max((sum(group) for _, group in itertools.groupby(are_even)), default=0)
    is_named = any(hints.is_named_by(row) for row in split.rows if len(row) in widths)
    cells = [cell for row in split.rows[-20:] if len(row) == split.width for cell in row]
    are_numbers = list(map(is_number, cells))
    return is_named, run, sum(are_numbers), all(are_numbers)
