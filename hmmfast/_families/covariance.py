"""The four covariance types: how each is stored, checked and factorised."""

import numpy as np
from numpy.typing import ArrayLike

from hmmfast._parameters import Floats, as_floats, require

COVARIANCE_TYPES = frozenset(("spherical", "diag", "full", "tied"))

#: What hmmlearn adds to a singular covariance matrix in order to score with it.
_JITTER = 1e-7


def has_matrices(covariance_type: str) -> bool:
    """Whether the type stores whole matrices, as against variances."""
    if covariance_type not in COVARIANCE_TYPES:
        raise ValueError(
            f"covariance_type must be one of {sorted(COVARIANCE_TYPES)}, not {covariance_type!r}"
        )
    return covariance_type in ("full", "tied")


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


def diagonal(matrices: Floats) -> Floats:
    """A view of the (..., D) diagonals of (..., D, D) matrices."""
    view: Floats = np.einsum("...ii->...i", matrices)
    return view


def diagonal_matrices(variances: Floats) -> Floats:
    """(..., D, D) matrices with the (..., D) diagonals."""
    return variances[..., None] * np.eye(variances.shape[-1])


def outer(vectors: Floats) -> Floats:
    """v·vᵀ for each of the (..., D) vectors."""
    return vectors[..., :, None] * vectors[..., None, :]


def to_stored(covars: ArrayLike, covariance_type: str, n_states: int) -> Floats:
    """Check a covariance a state, given as its type stores it or as (K, D, D) matrices."""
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
        _cholesky(array, jitter=0)
    return array


def per_state(stored: ArrayLike, covariance_type: str, n_states: int, n_features: int) -> Floats:
    """Stored covariances as (K, D) variances or (K, D, D) matrices."""
    given = array = np.asarray(stored)
    shape = (n_states, n_features) + (n_features,) * has_matrices(covariance_type)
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


def whiten(covars: Floats, *, matrices: bool) -> tuple[Floats, Floats]:
    """W with WᵀW = Σ⁻¹, and log det W, for (..., D, D) matrices or (..., D) variances."""
    if matrices:
        deviations, factor = _cholesky(covars, _JITTER)
        scales = np.tril(np.linalg.inv(factor)) / deviations[..., None, :]
        return scales, np.log(diagonal(scales)).sum(axis=-1)
    require("covars_", covars, covars >= 0, "nonnegative")
    scales = 1 / np.sqrt(np.maximum(covars, np.finfo(float).tiny))
    return scales, np.log(scales).sum(axis=-1)


def from_whitening(scales: Floats) -> Floats:
    """The (..., D, D) matrices Σ for which `whiten` gives these W."""
    units = diagonal(scales)
    factor = np.linalg.inv(scales / units[..., None, :])
    covars: Floats = factor @ factor.swapaxes(-1, -2) / outer(units)
    return covars


def _cholesky(covars: Floats, jitter: float) -> tuple[Floats, Floats]:
    """Standard deviations and the correlations' lower factor, which is free of the units."""
    variances = diagonal(covars)
    deviations = np.sqrt(np.where(variances == 0, 1, np.abs(variances)))
    correlations = covars / outer(deviations)
    symmetric = np.abs(correlations - correlations.swapaxes(-1, -2)) <= 1e-5
    require("covars_", covars, symmetric, "symmetric, positive-definite")
    try:
        return deviations, np.asarray(np.linalg.cholesky(correlations), dtype=np.float64)
    except np.linalg.LinAlgError:
        lowest = np.linalg.eigvalsh(correlations)[..., 0]
    if jitter and lowest.min() > -1e-10:
        singular = np.asarray(lowest < 1e-14)[..., None]
        return _cholesky(covars + diagonal_matrices(singular * (jitter + 1e-12 * variances)), 0)
    worst = [int(i) for i in np.unravel_index(lowest.argmin(), lowest.shape)]
    raise ValueError(f"covars_{worst or ''} must be symmetric, positive-definite")
