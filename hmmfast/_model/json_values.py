"""Arrays, sparse matrices and seeds as the values of a model file, and back."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hmmfast._inference.chain import is_sparse
from hmmfast._model.json_file import fields
from hmmfast._parts.arrays import as_floats, check_integer

_SPARSE = [f"{layout}_{kind}" for layout in ("csr", "csc", "coo") for kind in ("array", "matrix")]
_STREAM = ("mt19937", "position", "has_gauss", "gauss")
_STREAM_WORDS = 624


def to_json(name: str, value: Any) -> Any:
    """A value in the terms of JSON, apart from arrays, which are written row by row."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, np.random.RandomState) and isinstance(
        state := value.get_state(True), tuple
    ):
        return dict(zip(_STREAM, state[1:], strict=True))
    if isinstance(value, np.random.Generator):
        raise ValueError(
            f"A model file can't hold a Generator: set {name} to a seed, or use pickle"
        )
    if is_sparse(value):
        kind, entries = type(value).__name__, value.tocoo()
        return {
            "sparse": kind if kind in _SPARSE else _SPARSE[0],
            "rows": entries.row,
            "columns": entries.col,
            "values": entries.data.astype(np.float64),
        }
    if isinstance(value, float | np.floating) and not math.isfinite(value):
        return {"float": str(value)}
    array = numbers(name, value)
    return array if array.ndim else array.item()


def numbers(name: str, value: Any, whole: bool = False) -> NDArray[Any]:
    """A finite array, of float64 unless it holds whole numbers."""
    try:
        array = np.asarray(value)
    except ValueError:
        raise ValueError(f"{name} must be a rectangular array of numbers") from None
    if array.dtype.kind not in ("iu" if whole else "biuf"):
        kind = "whole numbers" if whole else "numbers"
        raise ValueError(f"{name} must hold {kind}, not {value!r:.60}")
    return as_floats(name, array) if array.dtype.kind == "f" else array


def with_nulls(values: Any) -> Any:
    """Nested lists with null for NaN, and the string "-inf" for −inf."""
    array = np.asarray(values, np.float64)
    entries = array.astype(object)
    entries[np.isnan(array)], entries[np.isneginf(array)] = None, "-inf"
    return entries.tolist()


def read_with_gaps(name: str, value: Any) -> NDArray[np.float64]:
    """The reverse of `with_nulls`."""
    entries = np.array(value, object)
    is_null, is_least = entries == np.array(None), entries == "-inf"
    array = numbers(name, np.where(is_null | is_least, 0, entries).tolist())
    return np.where(is_null, np.nan, np.where(is_least, -np.inf, array))


def read_parameter(key: str, value: Any) -> Any:
    """An array of floats or, for "transmat", perhaps a sparse matrix."""
    if key != "transmat" or not isinstance(value, dict):
        return numbers(key, value).astype(np.float64)[()]
    fields("a sparse transmat", value, ("rows", "columns", "values"), ["sparse"])
    if (kind := value.get("sparse", _SPARSE[0])) not in _SPARSE:
        raise ValueError(f'"sparse" must be one of {", ".join(_SPARSE)}, not {kind!r:.40}')
    rows, columns = (numbers(axis, value[axis], whole=True) for axis in ("rows", "columns"))
    # Each state has a row that sums to one, so the size is bounded by the file's.
    n_states = len(np.unique(rows))
    if max(rows.max(), columns.max()) >= n_states:
        raise ValueError("a sparse transmat must have an entry in every row")
    from scipy import sparse

    entries = read_parameter("values", value["values"]), (rows, columns)
    return getattr(sparse, kind)(entries, shape=(n_states, n_states))


def read_setting(name: str, value: Any, default: Any) -> Any:
    """An argument of a constructor, which has this default."""
    if name == "n_init" and value == "auto":
        return value
    if isinstance(default, str) and name != "n_init":
        if not isinstance(value, str):
            raise ValueError(f"{name} must be a string, not {value!r:.40}")
        return value
    if value is None or isinstance(value, int):
        return value
    if not isinstance(value, dict):
        array = numbers(name, value)
        return array if array.ndim else array.item()
    if name != "random_state":
        return float(fields(name, value, ["float"])["float"])
    words, position, has_gauss, gauss = map(fields(name, value, _STREAM).__getitem__, _STREAM)
    check_integer("position", position, 0, _STREAM_WORDS)  # NumPy would read wherever it points
    if (words := numbers("mt19937", words, whole=True)).shape != (_STREAM_WORDS,):
        raise ValueError(f"mt19937 must have {_STREAM_WORDS} entries")
    stream = np.random.RandomState()
    stream.set_state(("MT19937", words.astype(np.uint32), position, has_gauss, gauss))
    return stream
