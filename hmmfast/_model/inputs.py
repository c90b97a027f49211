"""What callers hand to a model: arrays, lists of sequences, and tables with named columns."""

import datetime
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hmmfast._inference import rows as _rows
from hmmfast._inference.batch import Array, Batch, real_array
from hmmfast._inference.chain import is_sparse
from hmmfast._inference.errors import bad_value

#: (T, D) rows, a list of such arrays, a table, or a batch that has been laid out already.
Observations = Any


def as_batch(X: Observations, lengths: ArrayLike | None = None) -> Batch:
    """Lay out `X`, in place. A 1-D array is one feature, and a 3-D array a list of sequences."""
    if type(X) is not np.ndarray:
        if isinstance(X, Batch):
            return X
        if is_sparse(X):
            raise TypeError("X must be dense; convert it with X.toarray()")
        if not isinstance(X, list | tuple):
            X = real_array(X, "X")
        elif is_flat_list(X) and len(set(map(len, X))) > 1:  # so they can't be rows
            X = [np.reshape(sequence, (-1, 1)) for sequence in X]
        elif X and not hasattr(X[0], "__len__"):
            X = real_array(X, "X")
    if type(X) is np.ndarray and X.ndim == 1:
        X = X[:, None]
    if lengths is not None and not isinstance(lengths, list):
        lengths = np.ravel(lengths)  # hmmlearn takes one number, and a column
    batch = Batch(X, lengths)
    return Batch(list(_rows.sequences(batch))) if batch.form == "padded" else batch


def is_flat_list(X: Observations) -> bool:
    """Whether `X` is a list of 1-D arrays or lists."""
    if not isinstance(X, list | tuple) or not X or isinstance(X[0], str):
        return False
    filled = next((item for item in X if not hasattr(item, "__len__") or len(item)), ())
    return np.ndim(filled) == 1 and all(hasattr(item, "__len__") for item in X)


def symbol_sequences(X: Observations) -> Observations:
    """Rows of several symbols can only be sequences. One alone is read as a column."""
    if is_flat_list(X) and set(map(len, X)) != {1}:
        columns = [np.reshape(as_values(sequence), (-1, 1)) for sequence in X]
        return columns if len(columns) > 1 else columns[0]
    return X.T if type(X) is np.ndarray and X.ndim == 2 and len(X) == 1 else X


# Tables


def column_names(X: Observations) -> list[Any] | None:
    """The names of a table's columns; None for anything else."""
    if type(X) is np.ndarray:
        return None if X.dtype.names is None else list(X.dtype.names)
    if isinstance(X, Mapping):
        return list(X)
    names = getattr(X, "column_names", None) if not hasattr(X, "iloc") else None
    names = getattr(X, "columns", None) if names is None else names
    return None if names is None else list(names)


def read_columns(X: Observations, wanted: Iterable[Any], called: str = "X") -> list[Array]:
    """Columns of a table: numbers with NaN for nulls, or else objects with None."""
    names, wanted = column_names(X), list(wanted)
    if names is None:
        raise ValueError(
            f"{called} must be a table with the columns {wanted}, such as a DataFrame or a dict of "
            f"arrays, not a {type(X).__name__}"
        )
    for name in wanted:
        if (count := names.count(name)) != 1:
            problem = f"has {count} columns called" if count else "has no column"
            raise ValueError(f"{called} {problem} {name!r}; its columns are {names!r:.200}")
    columns = [as_values(X[name]) for name in wanted]
    for name, column in zip(wanted, columns, strict=True):
        if column.shape != (len(columns[0]),):
            raise ValueError(
                f"Column {name!r} of {called} has shape {column.shape}, but {wanted[0]!r} has "
                f"{len(columns[0])} rows"
            )
    return columns


def as_values(values: Any) -> Array:
    """An array or a table's column, as `read_columns` gives it."""
    if hasattr(values, "to_numpy") and column_names(values) is None:
        import narwhals

        series = narwhals.from_native(values, series_only=True, pass_through=True)
        if isinstance(series, narwhals.Series):
            is_number = series.dtype.is_numeric() or series.dtype == narwhals.Boolean
            if not series.null_count():
                return np.asarray(series.to_numpy())
            if is_number:
                return np.asarray(series.cast(narwhals.Float64).to_numpy(), np.float64)
            labels = np.array(series.to_list(), object)
            labels[series.is_null().to_numpy()] = None
            return labels
    array = values if np.ma.isMaskedArray(values) else np.asarray(values)
    if array.dtype.kind == "U" and not isinstance(values, np.ndarray):  # or NaN would become text
        return np.array(values, object)
    return array


def _is_absent(value: Any) -> bool:
    return value is None or (value == value) is False or type(value).__name__ == "NAType"


def holds_text(values: Array) -> bool:
    """Whether any of the values is a string."""
    return values.dtype.kind in "UT" or (
        values.dtype.kind == "O" and any(isinstance(value, str) for value in values.flat)
    )


def sorted_symbols(columns: Iterable[Array]) -> list[Any]:
    """The distinct values that are not missing."""
    found = {value for column in columns for value in column.ravel().tolist()}
    symbols = [value for value in found if not _is_absent(value)]
    if not all(isinstance(symbol, str) for symbol in symbols):
        raise ValueError(f"X mixes text with other symbols: {sorted(symbols, key=repr)!r:.100}")
    return sorted(symbols)


#: What `encode` gives for a value that is no symbol.
UNKNOWN = -2.0


def encode(values: Array, symbols: Sequence[Any]) -> Array:
    """Each value's place among the symbols; NaN if it is missing, and otherwise `UNKNOWN`."""
    cells = values.ravel().tolist()
    codes: dict[Any, float] = {symbol: n for n, symbol in enumerate(symbols)}
    codes |= {cell: np.nan if _is_absent(cell) else UNKNOWN for cell in set(cells) - codes.keys()}
    return np.fromiter(map(codes.__getitem__, cells), np.float64, len(cells)).reshape(values.shape)


def refuse_unknown(batch: Batch, columns: slice, values: Array, symbols: Sequence[Any]) -> None:
    """Raise for the first unknown symbol in the batch's columns, whose (T, D) values these were."""
    if found := batch.locate(lambda block: block[:, columns] == UNKNOWN):
        sequence, step, column, _ = found
        value = values[batch.row_number(sequence, step)].tolist()[column]
        rule = f"Symbols must be among {list(symbols)!r:.200}"
        raise bad_value(batch, sequence, step, column + (columns.start or 0), value, rule)


def in_days(times: Array) -> Array:
    """Dates and durations as days; numbers as they are."""
    for kind, dtype in (datetime.date, "M8[us]"), (datetime.timedelta, "m8[us]"):
        if times.dtype.kind == "O" and any(isinstance(time, kind) for time in times):
            times = times.astype(dtype)
    if times.dtype.kind == "M":
        times = (
            times - np.datetime64(0, "D")
            if np.datetime_data(times.dtype)[0] not in "YM"
            else times.astype("M8[D]") - np.datetime64(0, "D")
        )
    return times / np.timedelta64(1, "D") if times.dtype.kind == "m" else times


def as_numbers(values: Array, name: Any) -> Array:
    """A column that has to hold numbers."""
    if holds_text(values):
        row = next(n for n, value in enumerate(values.tolist()) if isinstance(value, str))
        raise ValueError(
            f"Column {name!r} must hold numbers, but has {str(values[row])!r} at row {row}; "
            "only Categorical takes text"
        )
    return real_array(values, f"Column {name!r}")


class Table(Batch):
    """The columns of a table that a model reads, with each sequence's rows brought together."""

    def __init__(
        self,
        columns: list[Array],
        names: list[Any],
        lengths: ArrayLike | None,
        owners: Array | None,
    ) -> None:
        rows = columns[0][:, None] if len(columns) == 1 else np.array(columns, np.float64).T
        self.names, self._order = names, None
        if owners is not None:
            if lengths is not None:
                raise ValueError("Give lengths or sequence_column, not both")
            lengths, self._order = _sequences_of(owners)
        if self._order is not None:
            rows = rows[self._order]
        super().__init__(rows, None if lengths is None else np.ravel(lengths))

    def arranged(self, values: Array) -> Array:
        return values if self._order is None else values[self._order]

    def split(self, output: Array) -> Array:
        if self._order is None:
            return output
        restored = np.empty_like(output)
        restored[self._order] = output
        return restored

    def row_number(self, sequence: int, step: int) -> int:
        row = super().row_number(sequence, step)
        return row if self._order is None else int(self._order[row])

    def column_name(self, column: int) -> object:
        return self.names[column]


def _sequences_of(owners: Array) -> tuple[Array, Array | None]:
    """The lengths in order of first appearance, and the rows in that order unless they are so."""
    if not len(owners):
        return np.zeros(0, np.int64), None
    firsts = np.flatnonzero(np.append(True, owners[1:] != owners[:-1]))
    names, sizes = owners[firsts].tolist(), np.diff(firsts, append=len(owners))
    numbers = {name: n for n, name in enumerate(dict.fromkeys(names))}
    if any(map(_is_absent, numbers)):
        row = next(row for row, name in zip(firsts, names, strict=True) if _is_absent(name))
        raise ValueError(f"The sequence column is empty at row {row}; name its sequence")
    if len(numbers) == len(names):
        return sizes, None
    sequences = np.fromiter(map(numbers.__getitem__, names), np.intp, len(names)).repeat(sizes)
    return np.bincount(sequences), sequences.argsort(kind="stable")
