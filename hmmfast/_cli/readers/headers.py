"""Which row of a CSV file names its columns."""

import re
from pathlib import Path

from hmmfast._cli.messages import CommandError, say
from hmmfast._cli.readers.cells import NO_NUMBER, is_number
from hmmfast._cli.readers.hints import Hints
from hmmfast._cli.readers.separators import Rows
from hmmfast._model.alphabet import UNKNOWN, Alphabet

#: The number of rows above the data, and the columns' names if there are any.
Header = tuple[int, list[str] | None]

_ASK = "pass --header with the number of the row of column names, or 0 if there is none"
_FAILED_FORMULA = re.compile(r"#[A-Z/0]+[!?]|Err:\d+")
_TIME = re.compile(r"\d+[-/:]\w|\d+\.\d+\.\d")


def find_header(path: Path, rows: Rows, width: int, hints: Hints) -> Header:
    """By the names that are known, or else by where the numbers or the model's symbols begin."""
    if stacked := _stacked_header(rows, width):
        return stacked
    for n, row in enumerate(rows):
        if hints.is_named_by(row) and (len(row) > 1 or width < 3):
            return n + 1, row
    code = (hints.alphabet or Alphabet([])).code

    def is_value(cell: str) -> bool:
        is_absent = cell in NO_NUMBER or _FAILED_FORMULA.fullmatch(cell)
        # An accountant's (5) or 5- is data too, so that it is refused for what it is.
        return bool(is_absent) or is_number(cell.strip("()-")) or code(cell) != UNKNOWN

    def holds_values(cells: tuple[str, ...]) -> bool:
        filled = [cell for cell in cells if cell not in NO_NUMBER]
        return 2 * sum(map(is_value, filled)) > len(filled)

    full = {n: row for n, row in enumerate(rows) if len(row) == width and any(row)}
    columns = list(zip(*list(full.values())[len(full) // 2 :], strict=True))
    valued = [c for c, cells in enumerate(columns) if holds_values(cells)]
    used = [c for c in range(width > 1, width) if all(columns[c])]
    # The rows that have a cell over every column in use, as a title has not.
    wide = [n for n, r in enumerate(rows) if any(r) and all(any(r[c : c + 1]) for c in used)]
    wide = [n for n in wide if len(rows[n]) >= min(width, 2) and not any(rows[n][width:])]
    if not valued:
        return _header_of_text(rows, [n for n in wide if rows[n][0][:2] != "# "] or [*full])
    data = (n for n, row in full.items() if all(is_value(row[c]) for c in valued))
    first = next((n for n in data if width == 1 or any(rows[n][c] for c in valued)), len(rows))
    above = [n for n in range(first) if any(rows[n]) and not rows[n][0].startswith("#")]
    if headings := [n for n in above if n in wide and not any(map(is_number, rows[n]))]:
        # Titles end at an empty row; of the rows after it, the first is the header.
        gap = max((n for n in range(headings[-1]) if not any(rows[n])), default=-1)
        header = next(n for n in headings if n > gap)
        for n in (n for n in range(header + 1, first) if n in full):
            cells = [rows[n][c] for c in valued]
            if not any(map(is_number, cells)) and (texts := [c for c in cells if not is_value(c)]):
                cause = f"{texts[0]!r} is not a {'symbol' if hints.alphabet else 'number'}"
                advice = f"remove a row of units, and for a header pass --header {n + 1}"
                raise CommandError(path, f"{cause}; {advice}", f"row {n + 1}")
        if hints.alphabet and width == 1:
            say(f"{rows[header][0]!r} is no symbol of the model, so it is taken as a header")
        return header + 1, rows[header]
    if above:
        if len(row := rows[above[-1]]) == width - 1 and not any(map(is_number, row)):
            return above[-1] + 1, row
        cause = f"this is neither a header nor data; {_ASK}"
        raise CommandError(path, cause, f"row {above[-1] + 1}")
    if first and len(comment := rows[first - 1]) == width > 1 and any(comment):
        return first, [comment[0].lstrip("# "), *comment[1:]]
    return _header_of_numbers(path, first, [row for n, row in full.items() if n >= first], valued)


def _stacked_header(rows: Rows, width: int) -> Header | None:
    """pandas, as for yfinance, writes a row for each level of names, then the index's name."""
    top = next((n for n, row in enumerate(rows) if len(row) == width and all(row[1:])), 0)
    n = next((n for n in range(top, len(rows) - 1) if not all(rows[n][1:])), top)
    levels = [row[1:] for row in rows[top:n] if len(row) == width and not any(map(is_number, row))]
    if len(levels) < max(2, n - top) or any(rows[n][1:]) or len(rows[n]) != width:
        return None
    if not re.fullmatch(r"\D+", rows[n][0]) or not re.match(r"\d", "".join(rows[n + 1][:1])):
        return None
    levels = [level for level in levels if len(set(level)) > 1] or levels[:1]
    say(f"rows {top + 1} to {n + 1} are taken as one header")
    return n + 1, [rows[n][0], *map(" ".join, zip(*levels, strict=True))]


def _header_of_numbers(path: Path, n: int, rows: Rows, valued: list[int]) -> Header:
    """Columns may be named by numbers, such as wavelengths, or 0, 1, 2… by pandas."""
    if len(rows) < 2:
        return n, None
    row, *rest = rows
    counting = list(map(str, range(len(row))))
    is_over_times = any(
        cell[:1].isalpha() and cell not in NO_NUMBER and all(_TIME.match(r[c]) for r in rest)
        for c, cell in enumerate(row)
    )
    if is_over_times or (len(row) > 1 and row == ["", *counting[:-1]]):
        say(f"row {n + 1} is taken as the header; if it is data, pass --header 0")
        return n + 1, row
    numbers = [int(row[c]) for c in valued if row[c].isdecimal()]
    is_rising = len(numbers) == len(valued) > 1 and numbers == sorted(set(numbers))
    fractions = [any(re.search(r"[.,]\d", r[c]) for c in valued) for r in rest]
    if (row == counting and (any(fractions) or len(row) > 2)) or (is_rising and all(fractions)):
        raise CommandError(path, f"this could be a header or data; {_ASK}", f"row {n + 1}")
    return n, None


def _header_of_text(rows: Rows, wide: list[int]) -> Header:
    """With no values to go by: a header is the first wide row, unless it recurs as data."""
    is_title = len(wide) > 1 and not any(rows[wide[0] + 1]) and " " in rows[wide[0]][0]
    first, *rest = wide[is_title:]
    row = rows[first]
    last = max(c for c, cell in enumerate(row) if cell)
    others = [rows[n] for n in rest if rows[n] != row or last == 0]
    if any(other[last : last + 1] == [row[last]] for other in others):
        return first, None
    say(f"row {first + 1} is taken as the header; if it is data, pass --header 0")
    return first + 1, row
