"""Where the table is in a CSV file, judged from its first lines."""

import csv
import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from hmmfast._cli.messages import CommandError
from hmmfast._cli.readers.cells import MARKS, is_number, marks_in_use
from hmmfast._model.alphabet import NO_VALUE

Rows = list[list[str]]
_ASK = "pass --header with the number of the row of column names, or 0 if there is none"


class Layout(NamedTuple):
    """How to read the rest."""

    separator: str
    width: int
    names: list[str] | None
    #: The rows above the first one of data.
    n_skipped: int
    decimal_marks: str


def folded(name: str) -> str:
    """A column's name, as it is compared."""
    return name.strip().casefold()


def find_layout(
    path: Path, lines: list[str], header: int | None, decimal: str | None, named: list[str]
) -> Layout:
    """`header` and `decimal` are the user's word, and `named` the columns that are looked for."""
    separator, rows, width = _split(lines, decimal)
    if not width:
        raise CommandError(path, "the file is empty")
    if header is None:
        n_skipped, has_names = _find_header(path, rows, width, named)
    elif header > len(rows):
        raise CommandError(path, f"has no row {header} near its top")
    else:
        n_skipped, has_names = header, header > 0
    names = rows[n_skipped - 1] if has_names else None
    if names is not None and len(names) == width - 1 > 0 and separator != ",":
        names = ["", *names]  # R gives its row names no heading
    marks = MARKS.get(decimal or "")
    if marks is None:
        cells = [cell for row in rows[n_skipped:] for cell in row]
        marks = marks_in_use(cells)
        if not marks:  # semicolons hint at a country where 1.234 is a whole number
            marks = ".," if separator == ";" or any("," in cell for cell in cells) else "."
    if names is not None and len(names) != width:
        cause = f"the header has {len(names)} cells, but the rows have {width}"
        raise CommandError(path, f"{cause}; for decimal commas, pass --decimal comma")
    return Layout(separator, width, names, n_skipped, marks)


def _split(lines: list[str], decimal: str | None) -> tuple[str, Rows, int]:
    """The first separator that splits most rows, the rows, and their usual width."""

    def split_at(separator: str) -> tuple[str, Rows, int]:
        rows = [[cell.strip() for cell in row] for row in csv.reader(lines, delimiter=separator)]
        widths = Counter(len(row) for row in rows if any(row))
        return separator, rows, max(widths, key=lambda n: (widths[n], n), default=0)

    for separator in "\t;|,":
        _, rows, width = found = split_at(separator)
        # A lone column with decimal commas only seems to be two.
        seems = separator == "," and decimal == "comma" and width == 2 and 1 in map(len, rows)
        if width > 1 and not seems:
            return found
    _, rows, width = found = split_at(" ")
    if width > 1 and all(map(is_number, [row for row in rows if any(row)][-1])):
        return found
    return split_at("\t" if decimal == "comma" else ",")


def _find_header(path: Path, rows: Rows, width: int, named: list[str]) -> tuple[int, bool]:
    """The number of rows above the data, and whether the last of them names the columns."""
    wanted = {folded(name) for name in named if not name.isdecimal()}
    for n, row in enumerate(rows):
        if wanted and wanted <= set(map(folded, row)):
            return n + 1, True
    full = {n: row for n, row in enumerate(rows) if len(row) == width and any(row)}
    lower = list(full.values())[len(full) // 2 :]
    numeric = [c for c in range(width) if 2 * sum(is_number(r[c]) for r in lower) > len(lower)]
    used = [c for c in range(width > 1, width) if all(row[c] for row in lower)]
    if not numeric:
        return _header_of_text(rows, {n: r for n, r in full.items() if all(r[c] for c in used)})

    def is_data(row: list[str]) -> bool:
        return all(is_number(row[c]) or row[c] in NO_VALUE for c in numeric) and (
            width == 1 or any(row[c] for c in numeric)
        )

    first = next((n for n, row in full.items() if is_data(row)), len(rows))
    above = [n for n in range(first) if any(rows[n]) and not rows[n][0].startswith("#")]
    headings = [
        n for n in above if n in full and all(rows[n][c] for c in used) and not _has_number(rows[n])
    ]
    if headings:  # titles end at an empty row; of the rows after it, the first is the header
        gap = max((n for n in range(headings[-1]) if not any(rows[n])), default=-1)
        header = next(n for n in headings if n > gap)
        for n in range(header + 1, first):
            texts = [rows[n][c] for c in numeric if n in full and not is_number(rows[n][c])]
            if text := next((text for text in texts if text not in NO_VALUE), None):
                cause = f"{text!r} is not a number; remove a row of units, and for a header pass"
                raise CommandError(path, f"{cause} --header {n + 1}", f"row {n + 1}")
        return header + 1, True
    if above:
        row = rows[above[-1]]
        if len(row) == width - 1 and not _has_number(row):
            return above[-1] + 1, True
        raise CommandError(
            path, f"this is neither a header nor data; {_ASK}", f"row {above[-1] + 1}"
        )
    return _header_of_numbers(path, rows, first, lower)


def _has_number(row: list[str]) -> bool:
    return any(map(is_number, row))


def _header_of_numbers(path: Path, rows: Rows, first: int, lower: Rows) -> tuple[int, bool]:
    """pandas calls unnamed columns 0, 1, 2…, and NumPy writes its header as a comment."""
    row = rows[first] if first < len(rows) else []
    counting = [str(n) for n in range(len(row))]
    if len(row) > 1 and row == ["", *counting[:-1]]:
        return first + 1, True
    has_fractions = any(re.search(r"[.,]", cell) for cells in lower for cell in cells)
    if row == counting and (has_fractions or len(row) > 2):
        raise CommandError(path, f"this could be a header or data; {_ASK}", f"row {first + 1}")
    if first and len(rows[first - 1]) == len(row) > 1 and any(rows[first - 1]):
        rows[first - 1][0] = rows[first - 1][0].lstrip("# ")
        return first, True
    return first, False


def _header_of_text(rows: Rows, full: dict[int, list[str]]) -> tuple[int, bool]:
    """With no numbers to go by: a header is the first full row, unless it recurs as data."""
    numbers = list(full) or [0]
    is_title = len(numbers) > 1 and not any(rows[numbers[0] + 1]) and " " in rows[numbers[0]][0]
    first, *rest = numbers[is_title:]
    recurs = any(rows[n] != rows[first] and rows[first][-1] == rows[n][-1] for n in rest) or (
        len(rows[first]) == 1 and any(rows[n] == rows[first] for n in rest)
    )
    return (first, False) if recurs else (first + 1, True)
