"""A batch of sequences in any of the accepted forms, described so that it is read in place."""

from collections.abc import Callable, Iterator
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hmmfast._kernels import batches

Array = NDArray[Any]
Form = Literal["single", "packed", "padded", "list"]

_READABLE = frozenset(np.dtype(code) for code in "?bBhHiIlLqQfd")
_SCAN_ITEMS = 1 << 20


def real_array(values: Any, name: str) -> Array:
    """The values as an array that the kernels can read; a copy only if they can't as it is."""
    if type(values) is not np.ndarray:
        if hasattr(values, "mask") and np.ma.is_masked(values):
            raise ValueError(f"{name} has masked entries; fill them in first")
        try:
            given, values = values, np.asarray(values)
        except ValueError as error:
            raise ValueError(f"{name} is not a rectangular array: {error}") from None
        if values.dtype.kind == "O" and hasattr(given, "isna"):  # pandas's NA is no float
            values = np.where(given.isna(), np.nan, values)
    array: Array = values
    if array.dtype in _READABLE and array.flags.aligned:
        return array
    if array.dtype.kind in "fiu":
        return array.astype(np.float64 if array.dtype.kind == "f" else array.dtype.type)
    if array.dtype.kind == "O":
        try:
            return array.astype(np.float64)
        except (TypeError, ValueError, OverflowError) as error:
            raise ValueError(f"{name} must hold real numbers: {error}") from None
    raise ValueError(f"{name} must hold real numbers, not {array.dtype}")


def is_list_of(values: Any, ndim: int) -> bool:
    """Whether the values are a list of arrays with `ndim` axes, rather than one nested array."""
    if not isinstance(values, list | tuple):
        return False
    for item in values:
        depth = 0
        while isinstance(item, list | tuple) and item:
            item, depth = item[0], depth + 1
        if not isinstance(item, list | tuple):
            return depth + np.ndim(item) >= ndim
    return not values


def with_one_layout(arrays: list[Array]) -> list[Array]:
    """The kernels read a list with one dtype and one pair of strides; copy what differs."""
    if len({(array.dtype, array.strides) for array in arrays}) <= 1:
        return arrays
    dtype = np.result_type(*{array.dtype for array in arrays if array.size} or {np.dtype(float)})
    arrays = [np.ascontiguousarray(array, dtype) for array in arrays]
    # The kernels take the first array's strides, which are arbitrary if it has under two rows.
    arrays[0] = np.lib.stride_tricks.as_strided(
        arrays[0], strides=(arrays[0].shape[1] * dtype.itemsize, dtype.itemsize)
    )
    return arrays


def _checked_lengths(lengths: ArrayLike, most: int, name: str) -> tuple[Array, int, int]:
    """The lengths as int64, their sum, and the longest."""
    if plain := batches.plain_lengths(lengths, most):
        return plain
    given = real_array(lengths, "lengths")
    if given.ndim != 1:
        raise ValueError(f"lengths must have one entry per sequence, but has shape {given.shape}")
    if given.size and not (given.dtype.kind in "iu" and given.min() >= 0 and given.max() <= most):
        for wrong, reason in (
            ((given != np.floor(given)) | (given.dtype.kind == "b"), "is not a whole number"),
            (given < 0, "is negative"),
            (given > np.float64(most), f"is more than the {most} steps of {name}"),
        ):
            if wrong.any():
                where = wrong.argmax()
                raise ValueError(f"lengths[{where}] = {given[where]} {reason}")
    if plain := batches.plain_lengths(given.astype(np.int64), most):
        return plain
    raise ValueError(f"lengths are too large to add up, and {name} has {most} rows")


class Batch:
    """Sequences of rows.

    Parameters
    ----------
    data
        One sequence (T, D); sequences end to end (sum of T, D), with `lengths`; padded sequences
        (N, T, D); or a list of (T, D) arrays.
    lengths
        The number of steps in each sequence.
    name
        What error messages call the data.
    """

    __slots__ = ("form", "lengths", "longest", "n_features", "n_rows", "name", "rows")
    rows: Array | list[Array]
    form: Form
    lengths: NDArray[np.int64]
    n_rows: int
    longest: int

    def __init__(self, data: Any, lengths: ArrayLike | None = None, name: str = "X") -> None:
        self.name = name
        if type(data) is not np.ndarray and is_list_of(data, 2):
            self._take_list(data, lengths)
            return
        self.rows = array = real_array(data, name)
        shape = array.shape
        if not 2 <= len(shape) <= 3:
            raise ValueError(
                f"{name} must be a 2-D array with a row per step, a 3-D array of padded sequences "
                f"or a list of 2-D arrays, but has shape {shape}"
            )
        self.n_features: int = shape[-1]
        if lengths is None and len(shape) == 2:
            self.form = "single"
            plain: Any = batches.plain_lengths([shape[0]], shape[0])
            self.lengths, self.n_rows, self.longest = plain
            return
        self.form = "padded" if len(shape) == 3 else "packed"
        if lengths is None:
            lengths = np.full(shape[0], shape[1])
        self.lengths, self.n_rows, self.longest = _checked_lengths(lengths, shape[-2], name)
        if self.form == "packed" and self.n_rows != shape[0]:
            raise ValueError(f"lengths add up to {self.n_rows}, but {name} has {shape[0]} rows")
        if self.form == "padded" and len(self.lengths) != shape[0]:
            raise ValueError(
                f"lengths has {len(self.lengths)} entries, but {name} has {shape[0]} sequences"
            )

    def _take_list(self, data: list[Any], lengths: ArrayLike | None) -> None:
        arrays = list(data)
        if not (arrays and batches.are_alike(arrays) and arrays[0].dtype in _READABLE):
            arrays = self._made_alike(arrays)
        self.form, self.rows = "list", arrays
        self.n_features = arrays[0].shape[1] if arrays else 0
        sizes = list(map(len, arrays))
        self.lengths, self.n_rows, self.longest = _checked_lengths(sizes, 2**63 - 1, self.name)
        if lengths is not None and not np.array_equal(lengths, self.lengths):
            raise ValueError(f"lengths differs from the lengths of the arrays in {self.name}")

    def _made_alike(self, data: list[Any]) -> list[Array]:
        arrays = [real_array(item, self.name) for item in data]
        n_features = next((a.shape[1] for a in arrays if a.ndim == 2), 0)
        for n, array in enumerate(arrays):
            if array.shape == (0,):
                arrays[n] = array.reshape(0, n_features)
            elif array.ndim != 2 or array.shape[1] != n_features:
                raise ValueError(
                    f"sequence {n} of {self.name} has shape {array.shape}, but each must be 2-D, "
                    f"with the same number of columns ({n_features})"
                )
        return with_one_layout(arrays)

    @property
    def arrays(self) -> list[Array]:
        """The arrays that hold the rows."""
        return self.rows if isinstance(self.rows, list) else [self.rows]

    def new_output(self, row_shape: tuple[int, ...], dtype: type, padding: float) -> Array:
        """An array with a row for each step: padded if the batch is, and otherwise end to end."""
        if self.form != "padded":
            return np.empty((self.n_rows, *row_shape), dtype)
        shape = self.arrays[0].shape[:2] + row_shape
        if self.n_rows == shape[0] * shape[1]:
            return np.empty(shape, dtype)
        return np.full(shape, padding, dtype)

    def views(self, rows: Array | list[Array], sequences: Any) -> Iterator[Array]:
        """The given sequences' parts of the data, or of an array laid out like an output."""
        stops = self.lengths.cumsum()
        for n in sequences:
            if isinstance(rows, list) or self.form == "padded":
                yield rows[n][: self.lengths[n]]
            else:
                yield rows[stops[n] - self.lengths[n] : stops[n]]

    def sequence(self, n: int) -> Array:
        """The rows of one sequence."""
        return next(self.views(self.rows, [n]))

    def split(self, output: Array) -> Array | list[Array]:
        """An output in the form of the input."""
        return batches.cut(output, self.lengths, 0) if self.form == "list" else output

    def arranged(self, values: Array) -> Array:
        """A value per row of the caller's data, in the order of the batch's rows."""
        return values

    def row_number(self, sequence: int, step: int) -> int:
        """The row of the caller's data that holds a step."""
        return int(self.lengths[:sequence].sum()) + step

    def column_name(self, column: int) -> object:
        """What the caller calls a column; None if it is the only one, and has no name."""
        return column if self.n_features > 1 else None

    def locate(self, is_bad: Callable[[Array], Array]) -> tuple[int, int, int, Any] | None:
        """The sequence, step, column and value of the first entry that `is_bad` picks out."""
        packed = self.form in ("single", "packed")
        parts = self.arrays if packed else self.views(self.rows, range(len(self.lengths)))
        n_steps = max(1, _SCAN_ITEMS // max(1, self.n_features))
        for n, part in enumerate(parts):
            for first in range(0, len(part), n_steps):
                block = part[first : first + n_steps]
                if (bad := is_bad(block)).any():
                    step, column = map(int, np.unravel_index(bad.argmax(), bad.shape))
                    value, step = block[step, column].item(), first + step
                    if not packed:
                        return n, step, column, value
                    sequence = int(np.searchsorted(self.lengths.cumsum(), step, side="right"))
                    return sequence, step - int(self.lengths[:sequence].sum()), column, value
        return None
