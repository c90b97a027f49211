"""AIC and BIC charge for the parameters that are free, and for the rows that were observed."""

import pickle

import numpy as np
import pytest
from models import allow_early_stop, by_hand, data, levels, n_parameters
from numpy.testing import assert_allclose
from scipy import sparse, stats
from subclasses import ExponentialHMM

import hmmfast
from hmmfast import hmm

pytestmark = allow_early_stop


def left_to_right(n_states, form=np.array):
    model = hmm.GaussianHMM(n_states, params="tmc", init_params="mc", random_state=0)
    trans = np.eye(n_states, k=1) / 10
    model.startprob_ = np.eye(n_states)[0]
    model.transmat_ = form(trans + np.diag(1 - trans.sum(axis=1)))
    return model


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_structural_zeros_are_not_parameters(form):
    X, _ = levels(4 * np.arange(5), n_rows=250)
    assert n_parameters(left_to_right(5, form).fit(X), X) == 4 + 5 + 5


def test_zeros_count_as_structural_in_a_model_that_was_never_fitted():
    model = hmm.CategoricalHMM(2)
    model.startprob_, model.transmat_ = [1, 0], [[0.9, 0.1], [0, 1]]
    model.emissionprob_ = [[0.5, 0.5, 0], [0.2, 0.3, 0.5]]
    assert n_parameters(model, [[0], [1], [2]]) == 0 + 1 + 3


@pytest.mark.parametrize(("params", "count"), [("", 0), ("s", 2), ("t", 6), ("m", 12), ("tc", 36)])
def test_only_trained_letters_count(params, count):
    model, X = by_hand("Gaussian full", params=params, n_iter=1), data("Gaussian full")
    assert n_parameters(model, X) == count
    assert n_parameters(model.fit(X), X) == count


@pytest.mark.parametrize(
    ("covariance_type", "n_features", "count"),
    [("diag", 1, 47), ("diag", 2, 71), ("spherical", 2, 59), ("full", 2, 83), ("tied", 2, 59)],
)
def test_every_state_has_its_own_mixture_weights(covariance_type, n_features, count):
    model = by_hand(f"GMM {covariance_type}", shape=(4, n_features), n_mix=3)
    assert n_parameters(model, model.sample(20, random_state=0)[0]) == count


@pytest.mark.parametrize("kind", ["Gaussian diag", "Poisson", "Categorical"])
def test_wholly_missing_rows_are_not_observations(kind):
    model, X = by_hand(kind, missing="marginalize"), data(kind)
    gap = np.full((1000, X.shape[1]), -1 if kind == "Categorical" else np.nan)
    assert_allclose(model.bic(np.vstack([X, gap])), model.bic(X), rtol=1e-12)


def test_an_estimate_that_underflows_is_still_a_parameter(tmp_path):
    X, _ = levels([0, 100], n_rows=100)
    model = hmm.GaussianHMM(2, init_params="")
    model.startprob_, model.transmat_ = [0.5, 0.5], np.full((2, 2), 0.5)
    model.means_, model.covars_ = [[0], [100]], [[1], [1]]
    model.fit(X).save(tmp_path / "m.json")
    assert model.startprob_[1] == model.transmat_[1, 0] == 0
    for twin in model, hmmfast.load(tmp_path / "m.json"), pickle.loads(pickle.dumps(model)):
        assert n_parameters(twin, X) == 1 + 2 + 2 + 2


@pytest.mark.parametrize("seed", range(2))
def test_bic_finds_the_number_of_levels(seed):
    X, _ = levels([0, 8, 4, 12], n_rows=1500)
    bic = {n: hmm.GaussianHMM(n, random_state=seed).fit(X).bic(X) for n in range(2, 8)}
    assert min(bic, key=bic.get) == 4


def test_bic_finds_the_number_of_stages():
    X = [levels(4 * np.arange(10), stay=15, n_rows=150, seed=seed)[0] for seed in range(4)]
    bic = {n: left_to_right(n).fit(X).bic(X) for n in (5, 10, 15)}
    assert min(bic, key=bic.get) == 10


def waiting_times():
    return np.random.default_rng(0).exponential(np.tile([1, 10], 5).repeat(100))[:, None]


def test_the_manuals_subclass_has_criteria():
    X = waiting_times()
    model = ExponentialHMM(2, n_iter=100, random_state=0).fit(X)
    assert n_parameters(model, X) == 1 + 2 + 2
    assert_allclose(model.bic(X), 5 * np.log(1000) - 2 * model.score(X))


def test_the_manuals_subclass_takes_missing_values():
    X = waiting_times()
    X[100] = np.nan
    model = ExponentialHMM(2, n_iter=100, random_state=0, missing="marginalize").fit(X)
    assert_allclose(np.sort(model.scales_), [1, 10], rtol=0.15)
    log_emit = np.nan_to_num(stats.expon.logpdf(X, scale=model.scales_))
    assert_allclose(model.score(X), hmmfast.score(model.startprob_, model.transmat_, log_emit))
    with pytest.raises(ValueError, match=r"(step|row) 100\b"):
        model.set_params(missing="raise").score(X)
