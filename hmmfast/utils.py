"""The array helpers of ``hmmlearn.utils``."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hmmfast._hmmlearn.covars import per_state
from hmmfast._parts.lazy import scipy
from hmmfast.emissions._covariance import diagonal_matrices, has_matrices

__all__ = ["fill_covars", "log_normalize", "normalize"]


def normalize(a: NDArray[Any], axis: int | None = None) -> None:
    """Scale `a` in place so that it sums to one along `axis`. Slices of zeros stay zero."""
    total = a.sum(axis, keepdims=True)
    a /= np.where(total == 0, 1, total)


def log_normalize(a: NDArray[Any], axis: int | None = None) -> None:
    """Shift `a` in place so that ``exp(a)`` sums to one along `axis`."""
    if axis is not None and a.shape[axis] == 1:
        a[...] = 0  # a lone outcome is certain, even at -inf
        return
    with np.errstate(under="ignore"):
        a -= scipy("special").logsumexp(a, axis, keepdims=True)


def fill_covars(
    covars: ArrayLike, covariance_type: str = "full", n_components: int = 1, n_features: int = 1
) -> NDArray[Any]:
    """Expand stored covariances into one matrix per state.

    Parameters
    ----------
    covars : array_like
        (K,) for "spherical", (K, D) for "diag", (K, D, D) for "full", or (D, D) for "tied".
    covariance_type : {"spherical", "diag", "full", "tied"}
    n_components : int
        K, which only "tied" needs.
    n_features : int
        D, which only "spherical" needs.

    Returns
    -------
    ndarray of shape (K, D, D)
    """
    array = np.asarray(covars)
    if covariance_type == "tied":
        array = per_state(array, "tied", n_components, len(array))
    elif covariance_type == "spherical":
        array = per_state(array, "spherical", len(array), n_features)
    return array if has_matrices(covariance_type) else diagonal_matrices(array)
