"""Densities and one iteration of EM against SciPy and NumPy, at sizes around the SIMD widths."""

from functools import cache

import numpy as np
import pytest
from models import (
    KINDS,
    VARIATIONAL_KINDS,
    allow_early_stop,
    blank,
    by_hand,
    component_log_densities,
    log_densities,
)
from numpy.testing import assert_allclose
from problems import stochastic
from scipy import special

import hmmfast

SHAPES = [(1, 1), (2, 3), (3, 17), (5, 9), (8, 8), (9, 2), (17, 5), (33, 1)]
# Enough sequences to fill the lanes, and one that is left on its own.
LENGTHS = [1, 2, *range(20, 40), 907]
pytestmark = [allow_early_stop, pytest.mark.parametrize("shape", SHAPES, ids=str)]


def given(kind, shape):
    """With flat priors, so that an iteration is that of maximum likelihood."""
    if kind in ("Categorical", "Multinomial"):
        shape = shape[0], shape[1] + 1
    flat = {"covars_prior": 0} if kind.startswith("Gaussian") else {}
    return by_hand(kind, shape=shape, n_iter=1, **flat)


def expectations(start, trans, log_emit):
    """The functions, which have their own oracles, stand in for the recursions."""
    return hmmfast.expected_counts(start, trans, log_emit, LENGTHS)


@cache
def problem(kind, shape):
    model = given(kind, shape)
    X = model.sample(sum(LENGTHS), random_state=1)[0]
    return X, expectations(model.startprob_, model.transmat_, log_densities(model, X))


def scatter(X, weights, centres):
    """Weighted sums of outer products. The last axis of `weights` is time."""
    deviations = X - centres[..., None, :]
    return (weights[..., None] * deviations).swapaxes(-1, -2) @ deviations


def covariances(covariance_type, sums, counts):
    """Matrices for each state or component, or one for all along the last axis of `counts`."""
    if covariance_type == "tied":
        return sums.sum(axis=-3) / counts.sum(axis=-1)[..., None, None]
    full = sums / counts[..., None, None]
    diagonals = full.diagonal(axis1=-2, axis2=-1)
    return {"full": full, "diag": diagonals, "spherical": diagonals.mean(axis=-1)}[covariance_type]


def maximised(kind, model, X, probs):
    """The emission parameters after an M-step."""
    family, _, covariance_type = kind.partition(" ")
    weights = probs.T
    if family in ("Categorical", "Multinomial"):
        counts = np.eye(model.emissionprob_.shape[1])[X[:, 0]] if family == "Categorical" else X
        return {"emissionprob_": stochastic(weights @ counts)}
    if family == "GMM":
        logs = [component_log_densities(model, k, X) for k in range(len(weights))]
        weights = weights[:, None] * special.softmax(logs + np.log(model.weights_)[..., None], 1)
    counts = weights.sum(axis=-1)
    means = weights @ X / counts[..., None]
    if family == "Poisson":
        return {"lambdas_": means}
    if family == "GMM":  # which takes covariances about the previous means, as hmmlearn does
        covars = covariances(covariance_type, scatter(X, weights, model.means_), counts)
        return {"weights_": stochastic(counts), "means_": means, "covars_": covars}
    covars = covariances(covariance_type, scatter(X, weights, means), counts)
    if covariance_type in ("diag", "spherical"):
        covars = covars.reshape(len(means), -1, 1) * np.eye(X.shape[1])
    return {"means_": means, "covars_": np.broadcast_to(covars, model.covars_.shape)}


@pytest.mark.parametrize("kind", KINDS)
def test_densities(kind, shape, isa):
    model, (X, expected) = given(kind, shape), problem(kind, shape)
    assert_allclose(model.score_sequences(X, LENGTHS), expected.log_prob, rtol=1e-11)
    assert_allclose(model.predict_proba(X, LENGTHS), expected.probs, atol=1e-10)


@pytest.mark.parametrize("kind", KINDS)
def test_one_iteration(kind, shape, isa):
    model, (X, counts) = given(kind, shape), problem(kind, shape)
    expected = maximised(kind, model, X, counts.probs)
    expected |= {"startprob_": counts.start / len(LENGTHS), "transmat_": stochastic(counts.trans)}
    model.fit(X, LENGTHS)
    assert_allclose(model.monitor_.history[0], counts.log_prob.sum(), rtol=1e-11)
    for name, values in expected.items():
        assert_allclose(getattr(model, name), values, rtol=1e-8, atol=1e-10, err_msg=name)


def expected_logs(dirichlet):
    return special.digamma(dirichlet) - special.digamma(dirichlet.sum(axis=-1, keepdims=True))


def expected_log_normals(model, X):
    """E[log N(x)] under the normal-Wishart posterior: Bishop's equations 10.64 and 10.65."""
    n_features, precisions = X.shape[1], np.linalg.inv(model.covars_)
    dof = np.broadcast_to(model.dof_posterior_, model.n_components)
    log_det = special.digamma((dof[:, None] - np.arange(n_features)) / 2).sum(axis=1)
    log_det += n_features * np.log(2 / dof) + np.linalg.slogdet(precisions)[1]
    deviations = X - model.means_posterior_[:, None]
    distances = (deviations @ precisions * deviations).sum(axis=2).T
    return (log_det - n_features * (np.log(2 * np.pi) + 1 / model.beta_posterior_) - distances) / 2


@pytest.mark.parametrize("kind", VARIATIONAL_KINDS)
def test_variational_densities_and_iteration(kind, shape, isa):
    X, _ = problem(kind.removeprefix("Variational"), shape)
    model = blank(kind, n_components=shape[0], n_init=1, n_iter=2, random_state=0).fit(X, LENGTHS)
    point = expectations(model.startprob_, model.transmat_, log_densities(model, X))
    assert_allclose(model.score_sequences(X, LENGTHS), point.log_prob, rtol=1e-10)

    if symbols := kind == "VariationalCategorical":
        log_emit = expected_logs(model.emissionprob_posterior_).T[X[:, 0]]
    else:
        log_emit = expected_log_normals(model, X)
    chain = map(expected_logs, (model.startprob_posterior_, model.transmat_posterior_))
    counts = hmmfast.expected_counts(*chain, log_emit, LENGTHS, log=True)
    model.set_params(init_params="", n_iter=1).fit(X, LENGTHS)

    def gain(name):
        return getattr(model, f"{name}_posterior_") - getattr(model, f"{name}_prior_")

    assert_allclose(gain("startprob"), counts.start, atol=1e-7)
    assert_allclose(gain("transmat"), counts.trans, atol=1e-7)
    if symbols:
        assert_allclose(
            gain("emissionprob"), counts.probs.T @ np.eye(X.max() + 1)[X[:, 0]], atol=1e-7
        )
        return
    assert_allclose(gain("beta"), counts.probs.sum(axis=0), atol=1e-7)
    shift = counts.probs.T @ X - counts.probs.sum(axis=0)[:, None] * model.means_prior_
    assert_allclose(gain("means"), shift / model.beta_posterior_[:, None], atol=1e-8)
    if model.covariance_type == "full":
        sums = scatter(X, counts.probs.T, model.means_posterior_)
        sums += np.einsum("k,ki,kj->kij", model.beta_prior_, gain("means"), gain("means"))
        assert_allclose(gain("scale"), sums, rtol=1e-8, atol=1e-7)
