"""The EM loop: published results, stopping, and what a failed fit leaves behind."""

import warnings

import numpy as np
import pytest
import textbooks
from models import allow_early_stop, assert_same_parameters, blank, by_hand, data, parameters
from numpy.testing import assert_allclose
from sklearn.exceptions import ConvergenceWarning

from hmmfast import hmm, vhmm
from hmmfast.base import ConvergenceMonitor

pytestmark = allow_early_stop


@pytest.mark.parametrize("n_states", [2, 3])
def test_earthquakes(n_states):
    """Zucchini and MacDonald, Hidden Markov Models for Time Series, tables 4.1 and 4.2."""
    X, table = textbooks.EARTHQUAKES, textbooks.EARTHQUAKE_TABLES[n_states]
    for n_iter, (minus_log_prob, rates, start, leaving) in table.items():
        model = hmm.PoissonHMM(n_states, init_params="", n_iter=n_iter, tol=-np.inf)
        model.startprob_ = np.full(n_states, 1 / n_states)
        model.transmat_ = 0.1 + (1 - 0.1 * n_states) * np.eye(n_states)
        model.lambdas_ = np.linspace(10, 30, n_states)[:, None]
        model.fit(X)
        assert_allclose(-model.score(X), minus_log_prob, atol=1e-5, rtol=0)
        assert_allclose(model.lambdas_[:, 0], rates, atol=1e-3)
        assert_allclose(model.startprob_[:-1], start, atol=1e-5)
        if leaving:
            assert_allclose(1 - model.transmat_.diagonal(), leaving, atol=1e-5)


@pytest.mark.parametrize("n_iter", [1, 10])
def test_ice_cream(n_iter):
    """Eisner's spreadsheet, with its stop probability as a third state and a fourth symbol."""
    X, sheet = textbooks.ICE_CREAMS[:, None], textbooks.ICE_CREAM_SHEETS[n_iter]
    model = hmm.CategoricalHMM(3, init_params="", n_iter=n_iter, tol=-np.inf)
    model.startprob_, model.transmat_, model.emissionprob_ = textbooks.ICE_CREAM_START
    model.fit(X)
    assert_allclose(np.exp(model.score(X)), sheet["likelihood"], rtol=1e-9)
    assert_allclose(model.transmat_[:2, :2], sheet["trans"], rtol=1e-9)
    assert_allclose(model.emissionprob_[:2, :3], sheet["emit"], rtol=1e-9)


def test_japanese_vowels(shared_data):
    def utterances(part):
        path = shared_data / f"japanese_vowels_{part}.csv.gz"
        rows = np.loadtxt(path, delimiter=",", skiprows=1)
        groups = np.split(rows, np.flatnonzero(np.diff(rows[:, 0])) + 1)
        return np.array([group[0, 1] for group in groups]), [group[:, -12:] for group in groups]

    (speakers, train), (truth, test) = utterances("train"), utterances("test")
    scores = [
        hmm.GaussianHMM(3, "full", n_iter=20, random_state=0, like_hmmlearn=True)
        .fit([train[n] for n in np.flatnonzero(speakers == speaker)])
        .score_sequences(test)
        for speaker in np.unique(speakers)
    ]
    assert (np.unique(speakers)[np.argmax(scores, axis=0)] == truth).sum() >= 364


def test_stopping_at_n_iter_is_not_convergence():
    with pytest.warns(ConvergenceWarning, match="n_iter=2"):
        model = blank("Poisson", n_iter=2, random_state=0).fit(data("Poisson"))
    assert model.monitor_.converged
    assert not model.converged_


def test_meeting_tol_is_convergence():
    with warnings.catch_warnings(action="error"):
        model = by_hand("Poisson", n_iter=100).fit(data("Poisson"))
    assert model.converged_
    assert model.monitor_.iter < 100


def test_set_params_reaches_the_monitor(capsys):
    model = blank("Categorical", random_state=0).set_params(n_iter=30, tol=-np.inf, verbose=True)
    assert model.fit(data("Categorical")).monitor_.iter == 30
    assert len(capsys.readouterr().err.splitlines()) == 30


class Raising(ConvergenceMonitor):
    """Raises `error` in the third iteration, after its M-step."""

    def report(self, log_prob):
        super().report(log_prob)
        if self.iter == 3:
            raise self.error


def fit_until(error, model, X):
    model.monitor_ = Raising(-np.inf, 10, False)
    model.monitor_.error = error
    with pytest.raises(error):
        model.fit(X)
    return model


@pytest.mark.parametrize("kind", ["Categorical", "Gaussian full", "VariationalGaussian diag"])
def test_an_error_leaves_the_model_as_it_was(kind):
    model = fit_until(MemoryError, blank(kind, random_state=0), data(kind))
    assert vars(model).keys() == vars(blank(kind)).keys()
    assert model.get_params() == blank(kind, random_state=0).get_params()
    assert not model.monitor_.history


def test_bad_data_leave_a_fitted_model_as_it_was():
    X = data("Gaussian diag")
    model = blank("Gaussian diag", random_state=0).fit(X)
    before, history = parameters(model), list(model.monitor_.history)
    X[-1, 0] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        model.fit(X)
    np.testing.assert_equal(parameters(model), before)
    assert list(model.monitor_.history) == history


def test_an_interrupt_keeps_the_last_completed_iteration():
    X = data("GMM diag")
    model = fit_until(KeyboardInterrupt, by_hand("GMM diag"), X)
    assert_same_parameters(model, by_hand("GMM diag", n_iter=2).fit(X), rtol=1e-13)
    assert model.monitor_.iter == 2


def test_many_rows_are_clustered_from_a_seeded_sample():
    X = np.repeat([0.0, 10.0, 20.0], 10_000)[:, None] + np.random.default_rng(0).normal(
        size=(30_000, 1)
    )
    first, second = (hmm.GaussianHMM(3, n_iter=0, random_state=4).fit(X) for _ in range(2))
    assert_same_parameters(first, second, rtol=0)
    assert_allclose(np.sort(first.means_[:, 0]), [0, 10, 20], atol=0.2)


def test_variational_weights_below_the_smallest_double():
    """With 2,000 symbols the weights start, and for rare pairs stay, below exp(-745)."""
    X = np.random.default_rng(0).integers(2000, size=(3000, 1))
    model = vhmm.VariationalCategoricalHMM(4, random_state=0, n_iter=6, tol=-np.inf).fit(X)
    assert np.isfinite(model.monitor_.history).all()
    assert np.diff(model.monitor_.history).min() > -1e-6
    assert_allclose((model.emissionprob_posterior_ - model.emissionprob_prior_).sum(), len(X))


@pytest.mark.parametrize("n_states", [3, 16])
def test_variational_counts_add_up_under_huge_log_weights(n_states):
    """A random start gives log-weights such as -1e40, beside which the others would be lost."""
    X = np.random.default_rng(0).integers(28, size=(400, 1))
    for seed in range(5):
        model = vhmm.VariationalCategoricalHMM(n_states, n_iter=1, random_state=seed).fit(X)
        assert_allclose((model.transmat_posterior_ - model.transmat_prior_).sum(), 399)
        assert_allclose((model.emissionprob_posterior_ - model.emissionprob_prior_).sum(), 400)
