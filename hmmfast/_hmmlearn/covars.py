"""The shapes in which hmmlearn stores the four types of covariance."""

import numpy as np
from numpy.typing import ArrayLike

from hmmfast._parts.arrays import Floats, as_floats, require
from hmmfast.emissions._covariance import (
    COVARIANCES,
    correlations,
    diagonal,
    diagonal_matrices,
    has_matrices,
)

#: What hmmlearn adds to a singular covariance matrix in order to score with it.
_JITTER = 1e-7


def stored_axes(covariance_type: str, n_features: int) -> dict[str, int]:
    """The axes of one covariance of this type."""
    if has_matrices(covariance_type):
        return {"n_features": n_features, "n_features_": n_features}
    return {"n_features": n_features} if covariance_type == "diag" else {}


def count_scalars(covariance_type: str, n_features: int) -> int:
    """The free values in one covariance of this type."""
    if has_matrices(covariance_type):
        return n_features * (n_features + 1) // 2
    return n_features if covariance_type == "diag" else 1


def to_stored(covars: ArrayLike, covariance_type: str, n_states: int) -> Floats:
    """Check a covariance per state, given as its type stores it or as (K, D, D) matrices."""
    array = as_floats("covars_", covars)
    is_matrices = array.ndim == 3 and array.shape[1] == array.shape[2]
    if not has_matrices(covariance_type):
        if is_matrices:
            require("covars_", array, array == diagonal_matrices(diagonal(array)), "diagonal")
            array = diagonal(array).copy()
        require("covars_", array, array > 0, "positive")
    elif covariance_type == "tied" and is_matrices and len(array):
        require("covars_", array, array == array[0], "the same in every state when 'tied'")
        array = array[0]
    fits, shape = {
        "spherical": (array.shape[:1] == (n_states,), "n_components,"),
        "diag": (array.ndim == 2, "n_components, n_features"),
        "tied": (array.ndim == 2 and len(set(array.shape)) == 1, "n_features, n_features"),
        "full": (is_matrices, "n_components, n_features, n_features"),
    }[covariance_type]
    if not fits:
        raise ValueError(
            f"{covariance_type!r} covars_ must have shape ({shape}), not {array.shape}"
        )
    if has_matrices(covariance_type):
        COVARIANCES.check("covars_", array)
    return array


def per_state(stored: ArrayLike, covariance_type: str, n_states: int, n_features: int) -> Floats:
    """Stored covariances as (K, D) variances or (K, D, D) matrices."""
    given = array = np.asarray(stored)
    shape: tuple[int, ...] = (n_states, n_features)
    if has_matrices(covariance_type):
        shape += (n_features,)
    if covariance_type == "tied":
        array = np.repeat(array[None], n_states, axis=0)
    elif covariance_type == "spherical" and array.size == n_states:
        array = np.repeat(array.reshape(n_states, 1), n_features, axis=1)
    if array.shape != shape:
        raise ValueError(
            f"{covariance_type!r} covars_ of shape {given.shape} don't fit means_ of "
            f"{n_states} states and {n_features} features"
        )
    return array


def from_template(template: Floats, covariance_type: str, n_states: int) -> Floats:
    """Stored covariances that give every state one (D, D) matrix, or its (D,) diagonal."""
    if covariance_type == "tied":
        return template.copy()
    if covariance_type == "spherical":
        return np.full((n_states, len(template)), template.mean())
    if covariance_type == "diag" and template.ndim == 2:
        template = diagonal(template)
    return np.repeat(template[None], n_states, axis=0)


def regular(covars: Floats, *, matrices: bool) -> Floats:
    """Checked covariances, of which any that are singular are made regular as hmmlearn does."""
    if not matrices:
        require("covars_", covars, covars >= 0, "nonnegative")
        return np.maximum(covars, np.finfo(float).tiny)
    try:
        COVARIANCES.check("covars_", covars)
    except ValueError:
        lowest = np.linalg.eigvalsh(correlations(covars)[1])[..., :1]
        is_singular = (lowest > -1e-10) & (lowest < 1e-14)
        covars = covars + diagonal_matrices(is_singular * (_JITTER + 1e-12 * diagonal(covars)))
        COVARIANCES.check("covars_", covars)
    return covars
