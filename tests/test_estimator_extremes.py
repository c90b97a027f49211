"""Estimators keep their precision, and their size, on extreme observations and models."""

import tracemalloc

import numpy as np
import pytest
from models import allow_early_stop, log_densities
from numpy.testing import assert_allclose, assert_array_equal
from oracles import by_recursion
from scipy import sparse

from hmmfast import hmm


def model_of(cls, start, trans, settings=(), **emissions):
    model = cls(len(start), init_params="", **dict(settings))
    model.startprob_, model.transmat_ = start, trans
    for name, values in emissions.items():
        setattr(model, name, values)
    return model


def peak_bytes(function, *arguments):
    tracemalloc.start()
    try:
        function(*arguments)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.fixture(params=[1e6, 999999999, -1e12])
def outlier(request):
    """A model, data with one wild row, and the truth. A row's offset changes no posterior."""
    trans = np.array([[0.95, 0.05], [0.05, 0.95]])
    emissions = {"means_": np.array([[0.0], [3]]), "covars_": [[1], [2.25]]}
    model = model_of(hmm.GaussianHMM, [0.5, 0.5], trans, **emissions)
    X = model.sample(300, random_state=0)[0]
    X[100] = request.param
    log_emit = log_densities(model, X)
    log_emit -= log_emit.max(axis=1, keepdims=True)
    return model, X, by_recursion(np.log([0.5, 0.5]), np.log(trans), log_emit)


def test_an_outlier_blurs_no_later_probability(outlier):
    model, X, truth = outlier
    assert_allclose(model.filter_proba(X), truth.filtered, atol=1e-10)
    assert_allclose(model.predict_proba(X), truth.posteriors, atol=1e-10)
    assert_allclose(model.forecast(X).probs[0], truth.filtered[-1] @ model.transmat_, atol=1e-10)


@pytest.mark.parametrize("n_rows", [1, 50, 101, 300])
def test_an_outlier_blurs_no_stream(outlier, n_rows):
    model, X, truth = outlier
    stream = model.stream()
    parts = [stream.update(X[first : first + n_rows]) for first in range(0, len(X), n_rows)]
    assert_allclose(np.vstack(parts), truth.filtered, atol=1e-10)
    assert_allclose(stream.forecast().probs[0], truth.filtered[-1] @ model.transmat_, atol=1e-10)


def test_an_outlier_blurs_no_path(outlier):
    model, X, truth = outlier
    assert_array_equal(model.predict(X), truth.best_path)
    assert_array_equal(model.best_paths(X, n=3).paths[0], truth.best_path)
    drawn = model.sample_paths(X, n=2000, random_state=0)
    assert_allclose(drawn.mean(axis=0), truth.posteriors[:, 1], atol=0.05)


def test_a_huge_poisson_count(isa):
    model = model_of(hmm.PoissonHMM, [1], [[1]], lambdas_=[[1e9]])
    assert_allclose(model.score([[1_000_031_622]]), -11.780557434520075, rtol=1e-11)


def test_huge_multinomial_counts(isa):
    model = model_of(hmm.MultinomialHMM, [1], [[1]], emissionprob_=[[0.25, 0.75]])
    expected = -11.803370194173602  # from 40-digit arithmetic
    assert_allclose(model.score([[1_000_031_622, 2_999_968_378]]), expected, rtol=1e-10)


def stationary(trans):
    model = hmm.CategoricalHMM(trans.shape[0])
    model.transmat_ = trans
    return model.get_stationary_distribution()


def in_a_row(up, down):
    """A chain that moves only to its neighbours, and its shares by detailed balance."""
    stay = 1 - np.append(up, 0) - np.append(0, down)
    shares = np.cumprod([1, *(up / down)])
    return sparse.diags([down, stay, up], [-1, 0, 1], format="csr"), shares / shares.sum()


@pytest.mark.parametrize("dense", [True, False])
def test_the_stationary_distribution_of_two_deep_wells(dense):
    trans, shares = in_a_row(np.repeat([0.2, 0.6], [29, 30]), np.repeat([0.6, 0.2], [28, 31]))
    found = stationary(trans.toarray() if dense else trans)
    assert_allclose(found[:29].sum(), 0.1)
    assert_allclose(found, shares, rtol=1e-9)


@pytest.mark.footprint
def test_the_stationary_distribution_keeps_a_sparse_matrix_sparse():
    trans, shares = in_a_row(np.full(1999, 0.3), np.full(1999, 0.301))
    assert_allclose(stationary(trans), shares, rtol=1e-8)
    assert peak_bytes(stationary, trans) < 8 * 2000**2 / 4


@pytest.mark.footprint
@pytest.mark.parametrize("covariance_type", ["diag", "spherical"])
@pytest.mark.parametrize("cls", [hmm.GaussianHMM, hmm.GMMHMM])
def test_independent_features_are_sampled_without_a_matrix(cls, covariance_type):
    axes = (1, 1) if cls is hmm.GMMHMM else (1,)
    model = model_of(cls, [1], [[1]], {"covariance_type": covariance_type}, weights_=[[1]])
    model.means_ = np.full((*axes, 1000), 3.0)
    model.covars_ = np.full((*axes, 1000) if covariance_type == "diag" else axes, 4.0)
    X = model.sample(10, random_state=0)[0]
    assert_allclose([X.mean(), X.var()], [3, 4], rtol=0.05)
    assert peak_bytes(model.sample, 10) < 8 * 1000**2 / 4


@allow_early_stop
@pytest.mark.footprint
@pytest.mark.parametrize("implementation", ["scaling", "log"])
def test_a_subclass_with_its_own_statistics_is_no_larger_than_in_hmmlearn(implementation):
    rng, fits = np.random.default_rng(0), []
    X, trans = rng.normal(size=(20_000, 1)), rng.dirichlet(np.ones(15), 15)
    for module in hmm, pytest.importorskip("hmmlearn.hmm"):

        class Counting(module.GaussianHMM):
            def _accumulate_sufficient_statistics(self, stats, X, lattice, posteriors, *lattices):
                super()._accumulate_sufficient_statistics(stats, X, lattice, posteriors, *lattices)
                self.visits = posteriors.sum(axis=0)

        emissions = {"means_": np.linspace(-2, 2, 15)[:, None], "covars_": np.ones((15, 1))}
        settings = {"implementation": implementation, "n_iter": 1}
        model = model_of(Counting, trans[0], trans, settings, **emissions)
        fits.append((peak_bytes(model.fit, X), model.visits))
    (our_peak, our_visits), (their_peak, their_visits) = fits
    assert_allclose(our_visits, their_visits, rtol=1e-8)
    assert our_peak < 1.05 * their_peak
