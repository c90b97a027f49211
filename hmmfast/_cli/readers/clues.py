"""What a column's name and cells suggest that it is for."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hmmfast._cli.readers.cells import (
    NO_NUMBER,
    CellError,
    Column,
    as_numbers,
    as_text,
    is_number,
    is_numeric,
)
from hmmfast._inference.batch import Array

CHROMOSOME_NAME = re.compile(r"#?(chr|chrom|chromosome|contig|seqnames)")
SEQUENCE_NAME = re.compile(
    rf"(seq|sequence)([ _.-]?(id|name))?|id|individual.local.identifier|{CHROMOSOME_NAME.pattern}"
)
START_NAME, END_NAME = (re.compile(rf"(chrom|loc)?[ _.]?({n})") for n in ("start", "end|stop"))
POSITION_NAME = re.compile(r"pos|position")
#: Names that say beyond doubt that a column is the time of its row.
CLOCK_NAME = re.compile(
    r"(t|(observation.)?date|date.?time|time|timestamp|year|quarter|month|week|day|step|frame"
    r"|pos|position)([ _.](s|ms|sec|utc)| ?[(\[].*)?"
)
_INDEX_NAME = re.compile(
    r"|unnamed: \d+|__index_level_\d+__|index|rownames|(.*[ _.-])?(id|identifier)"
)
_OWNER_NAME = re.compile(r"series|subject|participant|patient|individual|animal|track")
_LABEL_NAME = re.compile(r"((true|hidden)[ _.]?)?(state|label|class|regime)")
_TIME_NAME = re.compile(
    r"t|(.*[ _.])?(date|datetime|time|timestamp|year|month|week|day|step|frame|pos|position)"
    r"([ _.(].*)?"
)
_DATE = re.compile(r"\d{1,4}([-/.: ])(\d{1,2}|[A-Za-z]{3,9})\1\d{1,4}.*|\d{4}[- ]?[Qq][1-4]")
_SAMPLE = 200
#: Data don't keep rising for so many steps by chance.
_LONG_RISE = 12


def kind(column: Column) -> str:
    """What most of the cells are: "numbers", "dates", "text" or "empty"; or else "nested"."""
    if pa.types.is_nested(column.type):
        return "nested"
    if is_numeric(column):
        is_empty = pc.all(pc.is_null(column, nan_is_null=True)).as_py()
        return "empty" if is_empty else "numbers"
    text = as_text(column)
    text = text.filter(pc.invert(pc.is_in(text, pa.array(NO_NUMBER))))
    cells = text[:: max(1, len(text) // _SAMPLE)].to_pylist()
    if not cells:
        return "empty"
    if pa.types.is_temporal(column.type) or all(map(_DATE.fullmatch, cells)):
        return "dates"
    # A few bad cells are errors to report, not a reason to drop it.
    has_number = (is_number(cell) for cell in cells)
    return "numbers" if 2 * sum(has_number) >= len(cells) else "text"


def marks_steps(name: str, column: Column) -> bool:
    """Whether the column would be filled in even at a step with no observation."""
    is_named = any(pattern.fullmatch(name) for pattern in (_INDEX_NAME, _LABEL_NAME, _TIME_NAME))
    return (found := kind(column)) != "empty" and (is_named or found != "numbers")


def objection(name: str, column: Column, marks: str, order: Array, is_next: Array) -> str | None:
    """Why a column of numbers is no observation, if it isn't.

    `order` sorts the rows by sequence; `is_next` is then true between two rows of one sequence.
    """
    if _INDEX_NAME.fullmatch(name):
        return "an index"
    if _OWNER_NAME.fullmatch(name):
        return "perhaps for --sequence-column"
    if _LABEL_NAME.fullmatch(name) or CHROMOSOME_NAME.fullmatch(name):
        return "a label"
    try:
        values = as_numbers(column, marks)[order]
    except CellError:
        return "a time" if _TIME_NAME.fullmatch(name) else None
    steps = np.diff(values)[is_next]
    steps = steps[~np.isnan(steps)]
    if not len(steps):
        return None
    if not steps.any():
        return "constant" if is_next.all() else "constant in each sequence"
    is_sorted = (steps >= 0).all() or (steps <= 0).all()
    if _TIME_NAME.fullmatch(name) and max((steps >= 0).mean(), (steps <= 0).mean()) > 0.8:
        return "a time"
    if is_sorted and len(steps) > 2 and np.allclose(steps, steps[0], rtol=1e-3, atol=0):
        return "an index"
    if (steps == np.round(steps)).all():
        if is_sorted and np.count_nonzero(steps) >= _LONG_RISE:
            return "an index"
        if len(steps) >= _LONG_RISE and (steps == 1).mean() > 0.75:
            return "a counter"
    return None


def varies(column: Column, owners: Array) -> bool:
    """Whether text behaves like symbols: it recurs, and changes within sequences."""
    codes = pc.dictionary_encode(as_text(column)).indices.to_numpy()
    n_pairs = len(np.unique(owners.astype(np.int64) * len(codes) + codes))
    return bool(codes.max() + 1 < len(codes) and n_pairs > owners.max() + 1)
