"""A chain from the values that a user has given."""

from typing import Any

import numpy as np

from hmmfast._inference.chain import Chain, is_sparse, without_negative_rounding
from hmmfast._parts.arrays import Floats
from hmmfast._parts.domains import SIMPLEX
from hmmfast.transitions._kind import Kind
from hmmfast.transitions._matrix import Matrix
from hmmfast.transitions._sparse import SparseMatrix


def make_chain(n_states: int, start: Any, trans: Any, names: tuple[str, str]) -> Matrix:
    """The checked chain, with NaN for None. Errors call the two by these names."""
    start = _probabilities(names[0], start, (n_states,))
    if isinstance(trans, Kind):
        return trans.placed(start)
    if is_sparse(trans):
        _require_shape(names[1], trans.shape, (n_states, n_states))
        return SparseMatrix(start, trans, names[1])
    return Matrix(start, _probabilities(names[1], trans, (n_states, n_states)))


def _require_shape(name: str, found: tuple[int, ...], shape: tuple[int, ...]) -> None:
    if found != shape:
        raise ValueError(f"{name} must have shape {shape} for {shape[0]} states, not {found}")


def _probabilities(name: str, values: Any, shape: tuple[int, ...]) -> Floats:
    if values is None:
        return np.full(shape, np.nan)
    try:
        array = np.asarray(values)
        array = np.array(
            without_negative_rounding(array) if array.dtype.kind == "f" else array, float
        )
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of real numbers: {error}") from None
    _require_shape(name, array.shape, shape)
    if array.ndim == 2 and not np.isnan(array).any():  # whose error notices a transposed matrix
        Chain(np.eye(1, len(array))[0], array, names=("the start", name))
    else:
        SIMPLEX.check(name, array)
    return array
