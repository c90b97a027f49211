"""What callers hand to an estimator: observations and settings."""

from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from hmmfast._inference import rows as _rows
from hmmfast._inference.batch import Batch

#: (T, D) rows, a list of such arrays, or a batch that has been laid out already.
Observations = ArrayLike | list[NDArray[Any]] | Batch


def as_batch(X: Observations, lengths: ArrayLike | None = None) -> Batch:
    """Lay out `X`, in place. A 3-D array counts as a list of its sequences."""
    if type(X) is not np.ndarray:
        if isinstance(X, Batch):
            return X
        if sparse.issparse(X):
            raise TypeError("X must be dense; convert it with X.toarray()")
    if lengths is not None and not isinstance(lengths, list):
        lengths = np.ravel(lengths)  # hmmlearn takes one number, and a column
    batch = Batch(X, lengths)
    return Batch(list(_rows.sequences(batch))) if batch.form == "padded" else batch


def check_integer(name: str, value: object, lowest: int, highest: float = np.inf) -> None:
    """Require a whole number within the bounds."""
    if not isinstance(value, Integral) or not lowest <= int(value) <= highest:
        bounds = f"of at least {lowest}" if highest == np.inf else f"from {lowest} to {highest}"
        raise ValueError(f"{name} must be an integer {bounds}, not {value!r}")
