"""A time column's cells as numbers or dates."""

import itertools
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hmmfast._cli.messages import CommandError
from hmmfast._cli.readers.cells import NO_NUMBER, CellError, Column, as_numbers, as_text, is_numeric
from hmmfast._inference.batch import Array

_NUMBERS, _ISO, _ISO_WITH_ZONE, _TYPED = "numbers", "ISO", "ISO with a zone", "typed"
_QUARTERS = "quarters"
_DAYS = [
    *(
        mark.join(order)
        for year in ("%y", "%Y")  # %Y would take 20 for the year 20
        for mark in "/.-"
        for order in (("%d", "%m", year), ("%m", "%d", year))
    ),
    *("%Y/%m/%d", "%Y.%m.%d", "%Y-%m-%d", "%d-%b-%y", "%d-%b-%Y", "%d %b %Y", "%b %d, %Y"),
]
_HOURS = "%H:%M", "%H:%M:%S", "%I:%M %p", "%I:%M:%S %p"
#: How a cell may be written: one of the names above, or a format of strptime.
_FORMS = [
    *(_NUMBERS, _ISO, _ISO_WITH_ZONE, _QUARTERS, *_DAYS, "%Y-%m", "%m/%Y", "%b %Y", *_HOURS),
    *map(" ".join, itertools.product(_DAYS, _HOURS)),
]


def _parsed(text: Column, form: str, marks: str) -> Array:
    """With NaN or NaT for what has no value. Any other cell that is not in the form raises."""
    if form == _NUMBERS:
        return as_numbers(text, marks)
    text = pc.if_else(pc.is_in(text, pa.array(NO_NUMBER)), None, text)
    if form in (_ISO, _ISO_WITH_ZONE):
        stamps = text.cast(pa.timestamp("ns", "UTC" if form == _ISO_WITH_ZONE else None))
    elif form == _QUARTERS:
        for quarter, month in enumerate(("Jan", "Apr", "Jul", "Oct"), 1):
            text = pc.replace_substring_regex(text, f"[- ]?[Qq]{quarter}$", f"Q{month}")
        stamps = pc.strptime(text, "%YQ%b", "s")
    else:
        stamps = pc.strptime(text, form, "s")
    times: Array = stamps.to_numpy(zero_copy_only=False)
    return times - np.datetime64("1900-01-01") if form in _HOURS else times


class Clock:
    """How the cells of one column are read.

    `blocks` are taken only until they leave one form, such as day or month first.
    """

    def __init__(self, blocks: Iterable[Column], marks: str) -> None:
        self._marks = marks
        #: Those that fit, the likeliest first. Only the day and the month can leave two.
        self.forms = _FORMS
        for cells in blocks:
            if is_numeric(cells) or pa.types.is_temporal(cells.type):
                self.forms = [_TYPED]
                return
            text = as_text(cells)
            first = text.filter(pc.invert(pc.is_in(text, pa.array(NO_NUMBER))))[:1]
            self.forms = [form for form in self.forms if self._fits(first, form)] or [_ISO]
            self.forms = [form for form in self.forms if self._fits(text, form)] or self.forms
            short = [form for form in self.forms if "%y" in form]
            self.forms = self.forms[:1] if "%" not in self.forms[0] else short or self.forms
            if len(self.forms) == 1:
                return

    def _fits(self, text: Column, form: str) -> bool:
        try:
            _parsed(text, form, self._marks)
        except (CellError, pa.ArrowInvalid):
            return False
        return True

    def read(self, cells: Column, form: str | None = None) -> Array:
        """Numbers, datetime64 or timedelta64. Every cell must have a time."""
        form = form or self.forms[0]
        if form == _TYPED:
            if pa.types.is_time(cells.type):
                cells = cells.cast(pa.time64("ns")).cast(pa.int64()).cast(pa.duration("ns"))
            is_plain = pa.types.is_integer(cells.type) or pa.types.is_temporal(cells.type)
            times = cells.to_numpy(zero_copy_only=False) if is_plain else as_numbers(cells, ".")
        else:
            times = self._from_text(as_text(cells), form)
        if (is_absent := times != times).any():
            raise CellError(is_absent.argmax(), "this row has no time")
        return np.asarray(times)

    def _from_text(self, text: Column, form: str) -> Array:
        with suppress(pa.ArrowInvalid):
            return _parsed(text, form, self._marks)
        start, stop = 0, len(text)
        while stop - start > 1:  # Arrow doesn't say which cell it was
            middle = (start + stop) // 2
            start, stop = (
                (middle, stop) if self._fits(text[start:middle], form) else (start, middle)
            )
        cause = "is no number, or no date in the form of the others, such as 2024-03-31"
        raise CellError(start, f"{text[start].as_py()!r} {cause}")


@dataclass
class Times:
    """A table's time column, or the two for the starts and the ends of intervals."""

    path: Path
    places: list[int]
    names: list[str]
    #: Arrow's types for their cells, which are written out as they came.
    types: list[Any]
    clock: Clock
    #: Whether it was neither asked for nor needed to put the rows in order.
    is_incidental: bool
    are_positions: bool

    def coordinates(self, cells: Column) -> Array:
        """Cells as whole numbers from 0 up."""
        with suppress(CellError):
            values = self.clock.read(cells)
            if values.dtype.kind in "iuf" and ((values >= 0) & (values % 1 == 0)).all():
                return values.astype(np.int64)
        raise CommandError(self.path, f"BED needs whole numbers in {' and '.join(self.names)}")
