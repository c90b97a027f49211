"""Covariance matrices: checking, factorising and keeping them regular, in any units."""

from typing import Any

import numpy as np

from hmmfast._parts.arrays import Floats, require
from hmmfast._parts.domains import Domain, Mask, unit_changes

COVARIANCE_TYPES = frozenset(("spherical", "diag", "full", "tied"))
#: Training keeps the eigenvalues of a correlation matrix above this.
LEAST_EIGENVALUE = 1e-9


def has_matrices(covariance_type: str, name: str = "covariance_type") -> bool:
    """Whether the type has whole matrices, as against variances."""
    if covariance_type not in COVARIANCE_TYPES:
        raise ValueError(
            f"{name} must be one of {sorted(COVARIANCE_TYPES)}, not {covariance_type!r}"
        )
    return covariance_type in ("full", "tied")


def diagonal(matrices: Floats) -> Floats:
    """The (..., D) diagonals of (..., D, D) matrices, not to be written to."""
    return matrices.diagonal(0, -2, -1)


def diagonal_matrices(variances: Floats) -> Floats:
    """(..., D, D) matrices with the (..., D) diagonals."""
    return variances[..., None] * np.eye(variances.shape[-1])


def outer(vectors: Floats) -> Floats:
    """v·vᵀ for each of the (..., D) vectors."""
    return vectors[..., :, None] * vectors[..., None, :]


def correlations(covars: Floats) -> tuple[Floats, Floats]:
    """The standard deviations, and the correlations, which are free of the units."""
    variances = np.abs(diagonal(covars))
    deviations = np.sqrt(np.where(variances > 0, variances, 1))
    return deviations, covars / outer(deviations)


def whiten(covars: Floats) -> Floats:
    """The lower triangular W with WᵀW = Σ⁻¹."""
    deviations, unit_free = correlations(covars)
    scales: Floats = np.linalg.inv(np.linalg.cholesky(unit_free)) / deviations[..., None, :]
    return scales


def floored(covars: Floats, floor: Floats) -> Floats:
    """Symmetric matrices with variances of at least `floor`, and safely positive-definite."""
    covars = (covars + covars.swapaxes(-1, -2)) / 2
    if not (diagonal(covars) >= floor).all() or not np.isfinite(covars.sum()):
        covars[~np.isfinite(covars)] = 0
        covars += diagonal_matrices(np.maximum(floor - diagonal(covars), 0))
    deviations, unit_free = correlations(covars)
    try:
        np.linalg.cholesky(unit_free - LEAST_EIGENVALUE * np.eye(covars.shape[-1]))
    except np.linalg.LinAlgError:
        values, vectors = np.linalg.eigh(unit_free)
        lift = (vectors * np.maximum(LEAST_EIGENVALUE - values, 0)[..., None, :]) @ (
            vectors.swapaxes(-1, -2)
        )
        covars += (lift + lift.swapaxes(-1, -2)) / 2 * outer(deviations)
    return covars


def is_singular(covars: Floats) -> Mask:
    """Which matrices `floored` has had to make regular."""
    lowest: Floats = np.linalg.eigvalsh(correlations(covars)[1])[..., 0].astype(float)
    return lowest < 2 * LEAST_EIGENVALUE


def correlated(covars: Floats) -> Floats:
    """Matrices that turn changes of single means, in conditional deviations, into whitened ones.

    With strongly correlated features, no change of a single mean follows the long axis.
    """
    precisions = diagonal(np.asarray(np.linalg.inv(covars), np.float64))
    return np.asarray(np.linalg.cholesky(covars) * np.sqrt(precisions)[..., None, :])


class Covariances(Domain):
    """Symmetric positive-definite matrices, whose coordinates are their Cholesky factors."""

    def check(self, name: str, values: Floats) -> None:
        super().check(name, values)
        is_open = np.isnan(values)
        is_absent = is_open.all(axis=(-2, -1), keepdims=True)
        require(name, values, ~is_open | is_absent, "whole matrices, or wholly NaN")
        unit_free = correlations(np.where(is_absent, np.eye(values.shape[-1]), values))[1]
        is_symmetric = np.abs(unit_free - unit_free.swapaxes(-1, -2)) <= 1e-5
        require(name, values, is_symmetric, "symmetric, positive-definite")
        try:
            np.linalg.cholesky(unit_free)
        except np.linalg.LinAlgError:
            lowest = np.linalg.eigvalsh(unit_free)[..., 0]
            worst = [int(i) for i in np.unravel_index(lowest.argmin(), lowest.shape)]
            raise ValueError(f"{name}{worst or ''} must be symmetric, positive-definite") from None

    def to_free(self, values: Floats) -> Floats:
        return np.asarray(np.linalg.cholesky(values), np.float64)

    def from_free(self, free: Floats) -> Floats:
        return free @ free.swapaxes(-1, -2)

    def count(self, values: Floats, is_free: Mask) -> int:
        return int(np.count_nonzero(np.tril(is_free)))

    def directions(self, values: Floats, is_free: Mask, trials: Any, unit: Any) -> Floats:
        """Changes of the identity, in the coordinates that make each matrix that."""
        is_free = np.tril(is_free) & ~is_singular(values)[..., None, None]
        factors, changes = np.linalg.cholesky(values), unit_changes(is_free, 1.0)
        return np.asarray(factors @ (changes + changes.swapaxes(-1, -2)) @ factors.swapaxes(-1, -2))


COVARIANCES = Covariances()
