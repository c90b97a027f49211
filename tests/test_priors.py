"""Default priors have no unit, and a user's priors are applied to the state that they are for."""

import numpy as np
import pytest
from models import (
    COVARIANCE_TYPES,
    allow_early_stop,
    assert_learned_alike,
    blank,
    by_hand,
    data,
    learned,
    levels,
)
from numpy.testing import assert_allclose
from scipy import stats

import hmmfast
from hmmfast import hmm, vhmm

pytestmark = allow_early_stop
every_type = pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)


@every_type
@pytest.mark.parametrize("cls", [hmm.GaussianHMM, hmm.GMMHMM, vhmm.VariationalGaussianHMM])
@pytest.mark.parametrize("n_rows", [24, 600])
def test_a_default_fit_ignores_unit_sign_and_offset(cls, covariance_type, n_rows):
    X, _ = levels([[0, 0, 0], [5, 6, -4]], stay=12, n_rows=n_rows)
    units = np.array([1e-3, -1e-3, 1e-3] if covariance_type == "spherical" else [1e-6, -1, 1e5])
    Y = (X + np.array([1e4, -7, 0])) * units
    plain, moved = (cls(2, covariance_type=covariance_type, random_state=0).fit(x) for x in (X, Y))
    assert_allclose(moved.score(Y) + n_rows * np.log(abs(units)).sum(), plain.score(X), atol=0.02)
    assert_allclose(moved.predict_proba(Y), plain.predict_proba(X), atol=1e-3)


@pytest.mark.parametrize("covariance_type", ["full", "tied"])
@pytest.mark.parametrize("unit", [1, -1, 1e-4, -1e4])
def test_a_narrow_direction_keeps_its_variance(covariance_type, unit):
    x, _ = levels([0, 6], n_rows=2000)
    X = np.hstack([x, unit * (1e-3 * np.random.default_rng(1).normal(size=x.shape) - x)])
    model, narrow = hmm.GaussianHMM(2, covariance_type, random_state=0), np.array([1, 1 / unit])
    assert_allclose(model.fit(X).covars_ @ narrow @ narrow, 1e-6, rtol=0.15)


@pytest.mark.parametrize("unit", [1e-3, 1, 1e3])
def test_enough_rows_give_maximum_likelihood(unit):
    X, states = levels([[0, 0], [20, 20]], n_rows=2000)
    expected = [np.cov(unit * X[states == k].T, bias=True) for k in range(2)]
    assert_allclose(hmm.GaussianHMM(2, "full", random_state=0).fit(unit * X).covars_, expected)


@pytest.fixture(scope="module")
def speakers(shared_data):
    """For training and for testing: who speaks each utterance, and the utterances."""

    def read(part):
        rows = np.loadtxt(shared_data / f"japanese_vowels_{part}.csv.gz", delimiter=",", skiprows=1)
        firsts = np.unique(rows[:, 0], return_index=True)[1]
        return rows[firsts, 1], np.split(rows[:, 3:], firsts[1:])

    return read("train"), read("test")


@pytest.mark.parametrize("unit", [1, 1e3])
@pytest.mark.parametrize(
    ("covariance_type", "n_states", "n_utterances", "accuracy"),
    [("full", 3, 5, 0.85), ("diag", 5, 2, 0.7)],
)
def test_few_rows_give_models_that_generalise(
    speakers, covariance_type, n_states, n_utterances, accuracy, unit
):
    (who, train), (truth, test) = speakers
    models = [
        hmm.GaussianHMM(n_states, covariance_type, random_state=0).fit(
            [unit * train[n] for n in np.flatnonzero(who == speaker)[:n_utterances]]
        )
        for speaker in np.unique(who)
    ]
    guesses = hmmfast.score_models(models, [unit * X for X in test]).argmax(axis=1)
    assert np.mean(np.unique(who)[guesses] == truth) >= accuracy


@every_type
@pytest.mark.parametrize("distance", [10, 1e3, 1e6])
def test_variational_variances_ignore_the_distance_between_states(covariance_type, distance):
    X, _ = levels([0, distance], stay=500, n_rows=1000)
    model = vhmm.VariationalGaussianHMM(2, covariance_type, random_state=0).fit(X)
    assert_allclose(model.covars_, 1, rtol=0.15)
    assert model.score(X) - 100 < model.monitor_.history[-1] < model.score(X)


@pytest.mark.parametrize("n_features", [1, 3])
def test_the_bound_of_one_state_is_the_marginal_likelihood(n_features):
    """Which is the product of the normal-Wishart's predictive t densities."""
    X, _ = levels(np.ones((1, n_features)), n_rows=30)
    mean, beta, dof, scale = np.zeros(n_features), 2.0, 5.0, 3 * np.eye(n_features)
    priors = {"means": [mean], "beta": [beta], "dof": [dof], "scale": [scale]}
    settings = {f"{name}_prior": np.array(value) for name, value in priors.items()}
    model, expected = vhmm.VariationalGaussianHMM(1, "full", **settings).fit(X), 0
    for x in X:
        df = dof - n_features + 1
        expected += stats.multivariate_t.logpdf(x, mean, scale * (beta + 1) / (beta * df), df)
        scale = scale + beta / (beta + 1) * np.outer(x - mean, x - mean)
        mean, beta, dof = (beta * mean + x) / (beta + 1), beta + 1, dof + 1
    assert_allclose(model.monitor_.history[-1], expected, rtol=1e-9)


def test_spherical_mixtures_in_one_feature_are_diagonal_ones():
    settings = {"shape": (1, 1), "n_mix": 5, "n_iter": 5, "tol": -np.inf}
    spherical, diag = by_hand("GMM spherical", **settings), by_hand("GMM diag", **settings)
    X = diag.sample(500, random_state=0)[0]
    assert_allclose(spherical.fit(X).covars_, diag.fit(X).covars_[..., 0], rtol=1e-9)


@pytest.mark.parametrize(("n_mix", "n_features"), [(5, 1), (1, 6), (2, 5), (6, 2)])
def test_spherical_mixtures_never_lose_likelihood(n_mix, n_features):
    model = by_hand("GMM spherical", shape=(2, n_features), n_mix=n_mix, n_iter=40, tol=-np.inf)
    model.fit(model.sample(500, random_state=0)[0])
    assert np.diff(model.monitor_.history).min() > -1e-8


def labelled(n_features):
    """Counts from two states with 20 and 80 rows, the states, and each one's sums."""
    states = np.repeat([0, 1], [20, 80])
    X = np.random.default_rng(0).poisson(5 + 20 * states[:, None], (100, n_features))
    return X, states, np.eye(2)[states].T @ X


@pytest.mark.parametrize("n_features", [1, 2, 3])
def test_means_have_a_weight_per_state_and_a_prior_per_feature(n_features):
    (X, states, sums), prior = labelled(n_features), 10.0 * np.arange(1, n_features + 1)
    model = hmm.GaussianHMM(2, means_prior=prior, means_weight=[20, 0]).fit(X, states=states)
    assert_allclose(model.means_, [(sums[0] + 20 * prior) / 40, sums[1] / 80])


@pytest.mark.parametrize("n_features", [1, 2, 3])
def test_variances_have_a_prior_per_state(n_features):
    X, states, _ = labelled(n_features)
    model = hmm.GaussianHMM(2, covars_prior=[40, 8]).fit(X, states=states)
    expected = [X[:20].var(axis=0) + 40 / 20, X[20:].var(axis=0) + 8 / 80]
    assert_allclose(model.covars_.diagonal(axis1=1, axis2=2), expected)


@pytest.mark.parametrize("n_features", [1, 2, 3])
@pytest.mark.parametrize(("prior", "weight"), [(200, 20), ([200, 80], [20, 2])])
def test_a_poisson_prior_is_weighed_against_the_states_own_rows(n_features, prior, weight):
    X, states, sums = labelled(n_features)
    model = hmm.PoissonHMM(2, lambdas_prior=prior, lambdas_weight=weight).fit(X, states=states)
    assert_allclose(model.lambdas_.T, (sums.T + prior) / np.add([20, 80], weight))


@pytest.mark.parametrize(
    ("kind", "prior"),
    [
        ("Gaussian diag", {"transmat_prior": 0.01 + 0.97 * np.eye(3)}),
        ("Poisson", {"startprob_prior": [0.2, 0.3, 0.5]}),
        ("Categorical", {"emissionprob_prior": 0.1}),
        ("GMM diag", {"weights_prior": 0.1}),
    ],
)
def test_a_dirichlet_prior_below_one_leaves_a_valid_model(kind, prior):
    X = data(kind, 40)
    with pytest.warns(Warning, match="removes counts"):
        model = blank(kind, random_state=0, **prior).fit(X)
    for name, values in learned(model).items():
        if name in ("startprob_", "transmat_", "emissionprob_", "weights_"):
            assert values.min() > 0, name
            assert_allclose(values.sum(axis=-1), 1)
    assert np.isfinite(model.score(X[::-1]))


def test_hmmlearns_default_values_count_as_unset():
    X = 1e-4 * levels([0, 5])[0]
    passed_on = {"min_covar": 1e-3, "covars_prior": 1e-2, "covars_weight": 1, "transmat_prior": 1.0}
    model = hmm.GaussianHMM(2, random_state=0, **passed_on).fit(X)
    assert_learned_alike(model, hmm.GaussianHMM(2, random_state=0).fit(X))
    assert_allclose(model.covars_, 1e-8, rtol=0.2)
