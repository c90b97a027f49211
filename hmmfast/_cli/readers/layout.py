"""Where the table is in a CSV file, judged from its first lines."""

import re
from pathlib import Path
from typing import NamedTuple

from hmmfast._cli.messages import CommandError, counted, say
from hmmfast._cli.readers.cells import MARKS, is_number, marks_in_use
from hmmfast._cli.readers.headers import find_header
from hmmfast._cli.readers.hints import Hints
from hmmfast._cli.readers.separators import Rows, split


class Layout(NamedTuple):
    """How to read the rest."""

    separator: str
    is_aligned: bool
    #: The cells in a row, and how many of them are columns: separators may trail.
    width: int
    n_columns: int
    names: list[str] | None
    #: The rows above the first one of data.
    n_skipped: int
    decimal_marks: str


def find_layout(path: Path, lines: list[str], hints: Hints) -> Layout:
    """The layout on which the header and the rows agree."""
    separator, is_aligned, rows, width, _ = split(path, lines, hints)
    if not width:
        raise CommandError(path, "the file is empty")
    if hints.header is None:
        n_skipped, names = find_header(path, rows, width, hints)
    elif hints.header > len(rows):
        raise CommandError(path, f"has no row {hints.header} near its top")
    else:
        n_skipped, names = hints.header, rows[hints.header - 1] if hints.header else None
    data = [row for row in rows[n_skipped:] if len(row) == width and any(row)]
    n_columns = max(map(_n_filled, data), default=0)
    if names is None:
        positions = [int(name) for name in hints.required if name.isdecimal()]
        n_columns = min(width, max(n_columns, hints.n_columns or 1, *positions))
    else:
        if len(names) == width - 1 > 0 and separator != "," and _has_row_names(data, lines[-1]):
            say("the header is one cell short, so the first column is taken as R's row names")
            names = ["", *names]
        n_columns = max(n_columns, _n_filled(names))
        if n_columns > min(width, len(names)):
            cause = f"the header has {counted(len(names), 'cell')}, but the rows have {width}"
            raise CommandError(path, f"{cause}; see --header, --separator and --decimal comma")
        names = names[:n_columns]
    cells = [cell for row in data for cell in row]
    if share := next((cell for cell in cells if "%" in cell and is_number(cell)), None):
        say(f"percentages are read as they stand: {share} is {share.strip('% ')}")
    marks = MARKS.get(hints.decimal or "") or marks_in_use(cells)
    if not marks:  # semicolons hint at a country where 1.234 is a whole number
        marks = ".," if separator == ";" or any("," in cell for cell in cells) else "."
    return Layout(separator, is_aligned, width, n_columns, names, n_skipped, marks)


def _n_filled(row: list[str]) -> int:
    return next((n for n in range(len(row), 0, -1) if row[n - 1]), 0)


def _has_row_names(data: Rows, line: str) -> bool:
    """R's are distinct, and no measurements. Its quotes tell them from a trailing separator."""
    names = {row[0] for row in data if row[0].isdecimal() or not is_number(row[0])}
    is_quoted = re.match(r'"\d+".[^"]', line)
    return len(names) == len(data) and bool(is_quoted or any(row[-1] for row in data))
