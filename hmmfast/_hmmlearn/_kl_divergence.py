"""KL(q ‖ p) for the conjugate distributions of variational training.

Leading axes broadcast, so that one call covers every state.
"""

from typing import Any

import numpy as np

from hmmfast._parts.lazy import scipy


def logdet(matrices: Any) -> Any:
    """The log-determinants of positive-definite (..., D, D) matrices."""
    return np.linalg.slogdet(matrices)[1]


def expected_log(concentrations: Any) -> Any:
    """E[log p] under Dirichlet distributions along the last axis."""
    digamma = scipy("special").digamma
    return digamma(concentrations) - digamma(np.sum(concentrations, axis=-1, keepdims=True))


def wishart_halves(dof: Any, n_features: int) -> Any:
    """(dof − d) / 2 along a new last axis: the arguments of the multivariate gamma function."""
    return (np.asarray(dof)[..., None] - np.arange(n_features)) / 2


def kl_dirichlet(q: Any, p: Any) -> Any:
    """Between Dirichlet distributions, whose concentrations lie along the last axis."""
    q, p, gammaln = np.asarray(q), np.asarray(p), scipy("special").gammaln
    terms = gammaln(p) - gammaln(q) + (q - p) * expected_log(q)
    return gammaln(q.sum(axis=-1)) - gammaln(p.sum(axis=-1)) + terms.sum(axis=-1)


def kl_normal_distribution(mean_q: Any, variance_q: Any, mean_p: Any, variance_p: Any) -> Any:
    """Between normal distributions on the line."""
    ratio = variance_q / variance_p
    return (ratio - 1 - np.log(ratio) + (mean_q - mean_p) ** 2 / variance_p) / 2


def kl_multivariate_normal_distribution(
    mean_q: Any, covar_q: Any, mean_p: Any, covar_p: Any
) -> Any:
    """Between normal distributions with (..., D) means and (..., D, D) covariances."""
    shift = np.subtract(mean_q, mean_p)
    excess = np.subtract(covar_q, covar_p) + shift[..., :, None] * shift[..., None, :]
    return (logdet(covar_p) - logdet(covar_q) + _trace_of_quotient(excess, covar_p)) / 2


def kl_gamma_distribution(b_q: Any, c_q: Any, b_p: Any, c_p: Any) -> Any:
    """Between gamma distributions with shapes b and rates c: Wisharts in one dimension."""
    inverse_q, inverse_p = (2 * np.asarray(rate)[..., None, None] for rate in (c_q, c_p))
    return kl_wishart_distribution(2 * b_q, inverse_q, 2 * b_p, inverse_p)


def kl_wishart_dof(dof_q: Any, dof_p: Any, n_features: int) -> Any:
    """Between Wishart distributions that differ only in their degrees of freedom."""
    special = scipy("special")
    q, p = wishart_halves(dof_q, n_features), wishart_halves(dof_p, n_features)
    return (special.gammaln(p) - special.gammaln(q) + (q - p) * special.digamma(q)).sum(axis=-1)


def kl_wishart_distribution(dof_q: Any, scale_q: Any, dof_p: Any, scale_p: Any) -> Any:
    """Between Wishart distributions, given the inverses of their (..., D, D) scale matrices."""
    of_dof = kl_wishart_dof(dof_q, dof_p, np.shape(scale_q)[-1])
    of_volume = dof_p * (logdet(scale_q) - logdet(scale_p))
    of_shape = dof_q * _trace_of_quotient(np.subtract(scale_p, scale_q), scale_q)
    return of_dof + (of_volume + of_shape) / 2


def _trace_of_quotient(numerator: Any, denominator: Any) -> Any:
    return np.einsum("...ii", np.linalg.solve(denominator, numerator))
