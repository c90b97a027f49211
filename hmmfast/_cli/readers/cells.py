"""A table's cells, and their meaning as numbers or as symbols."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, SupportsInt

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hmmfast._cli.symbols import refusal
from hmmfast._inference.batch import Array
from hmmfast._model.alphabet import MISSING, NO_VALUE, UNKNOWN, Alphabet

#: An Arrow array.
Column = Any

#: The decimal marks, by their names in --decimal.
MARKS = {"point": ".", "comma": ","}
#: Among numbers, FRED, SAS and Stata write a point for a value that is missing.
NO_NUMBER = (*NO_VALUE, ".")
_UNITS = "$€£¥%"
_OTHER_MARK = {".": ",", ",": "."}
_SPACES = " \u00a0\u202f'’"  # noqa: RUF001


def _number_pattern(mark: str) -> str:
    grouped = rf"[1-9][0-9]{{0,2}}([{_OTHER_MARK[mark]}{_SPACES}][0-9]{{3}})+"
    digits = rf"(([0-9]+|{grouped})([{mark}][0-9]*)?|[{mark}][0-9]+)([eE][-+]?[0-9]+)?"
    unit = f"[{_SPACES}]?[{_UNITS}][{_SPACES}]?"
    return f"^([-+−]?{digits}({unit})?|([-+−]{unit}|{unit}[-+−]?){digits})$"


_NUMBER = {mark: _number_pattern(mark) for mark in ".,"}


class Block(NamedTuple):
    """Some rows of some columns."""

    columns: list[Column]
    #: The number by which the file's owner knows each row.
    row_numbers: Array | range


class TableFile(ABC):
    """A format of tables."""

    path: Path
    names: list[str]
    #: Whether `names` come from the file, rather than from counting its columns.
    has_names = True
    #: The marks that may stand before the decimals in a text cell.
    decimal_marks = "."
    #: A column that the format itself provides, to name each row's sequence.
    sequence_column: int | None = None
    #: The number of the first row below the header.
    first_row = 1

    @abstractmethod
    def blocks(self, columns: list[int], work: str | None) -> Iterator[Block]:
        """Read those columns, with a progress bar if the work has a name."""

    def row_of_empty_cells(self) -> int | None:
        """The first row that `blocks` skips as blank, though it has every cell and data follow."""
        return None


class CellError(Exception):
    """A cell that can't be used."""

    def __init__(self, index: SupportsInt, cause: str) -> None:
        self.index, self.cause = int(index), cause


def is_number(text: str) -> bool:
    """Whether the text is a number with either decimal mark."""
    return any(re.match(pattern, text) for pattern in _NUMBER.values())


def marks_in_use(texts: Iterable[str]) -> str:
    """The decimal marks that these cells prove: 1,5 proves the comma, but 1,500 nothing."""
    fits = {tuple(m for m in ".," if re.match(_NUMBER[m], text)) for text in texts}
    return "".join(mark for mark in ".," if (mark,) in fits)


def is_numeric(column: Column) -> bool:
    """Whether the file itself declares the column to be of numbers."""
    kinds = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean
    return any(is_kind(column.type) for is_kind in kinds)


def as_text(column: Column) -> Column:
    """The cells without the spaces around them, and with "" for none."""
    return pc.utf8_trim_whitespace(column.cast(pa.string())).fill_null("")


def as_numbers(column: Column, marks: str) -> Array:
    """The cells as doubles, with NaN for those that have no value."""
    if is_numeric(column):
        values = column.cast(pa.float64(), safe=False)
    elif pa.types.is_duration(column.type):  # whose text is a count of ticks, of any size
        raise CellError(0, f"this is a {column.type}; store it as a number, in the model's unit")
    else:
        try:
            values = _cast(column.cast(pa.string()), marks)
        except pa.ArrowInvalid:
            values = _parse(as_text(column), marks)
    numbers: Array = values.to_numpy(zero_copy_only=False)
    if (infinite := np.isinf(numbers)).any():
        raise CellError(infinite.argmax(), f"{column[infinite.argmax()]} is not a finite number")
    return numbers


def _cast(text: Column, marks: str) -> Column:
    """The quick way, for plain numbers."""
    if marks != ".":
        if pc.any(pc.match_substring(text, ".")).as_py():
            raise pa.ArrowInvalid
        if marks == ",":
            text = pc.replace_substring(text, ",", ".")
    return text.cast(pa.float64())


def _parse(text: Column, marks: str) -> Column:
    """Read each cell with every mark that is possible, and require one answer."""
    has_value = pc.invert(pc.is_in(text, pa.array(NO_NUMBER)))
    readings = []
    for mark in marks:
        plain = pc.if_else(pc.match_substring_regex(text, _NUMBER[mark]), text, None)
        plain = pc.replace_substring_regex(plain, f"[{_OTHER_MARK[mark]}{_SPACES}{_UNITS}]", "")
        plain = pc.replace_substring(pc.replace_substring(plain, mark, "."), "−", "-")
        readings.append(plain.cast(pa.float64()))
    values = pc.coalesce(*readings)
    unread = pc.and_(has_value, values.is_null())
    in_doubt = pc.not_equal(readings[0], readings[-1]).fill_null(False)
    if (index := pc.index(pc.or_(unread, in_doubt), True).as_py()) < 0:
        _check_units(text, values)
        return values
    cell = text[index].as_py()
    if not is_number(cell):
        raise CellError(index, f"{cell!r} is not a number")
    cause = "could have decimals or thousands" if len(marks) > 1 else "has another decimal mark"
    advice = "pass --decimal point or comma" if len(marks) > 1 else f"expected {marks!r}"
    raise CellError(index, f"{cell!r} {cause}; {advice}")


def _check_units(text: Column, values: Column) -> None:
    """Signs are dropped, so they must agree. Beside 1.5%, a bare 0.02 has another scale."""
    if pc.any(pc.match_substring_regex(text, f"[{_UNITS}]")).as_py():
        units = pc.replace_substring_regex(text, f"[^{_UNITS}]+", "")
        units = pc.if_else(pc.not_equal(values, 0), units, None)
        found = pc.unique(units).drop_null().to_pylist()
        if len(found := [unit for unit in found if unit or "%" in found]) > 1:
            first, index = (pc.index(units, unit).as_py() for unit in found[:2])
            raise CellError(index, f"'{text[index]}' has another unit than '{text[first]}'")


def as_symbols(column: Column, alphabet: Alphabet) -> Array:
    """The cells as the alphabet's numbers, with −1 for those that have no value."""
    encoded = pc.dictionary_encode(column)
    texts = as_text(encoded.dictionary).to_pylist()
    codes = np.array([*map(alphabet.code, texts), MISSING], alphabet.dtype)
    indices = encoded.indices.fill_null(len(texts)).to_numpy()
    symbols: Array = codes.take(indices)
    if codes.min() == UNKNOWN:
        index = symbols.argmin()
        raise CellError(index, refusal(alphabet, texts[indices[index]]))
    return symbols
