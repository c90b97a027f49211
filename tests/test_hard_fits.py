"""Small data sets on which other libraries' estimators go wrong under their default settings."""

import numpy as np
import pytest
from models import COVARIANCE_TYPES, KINDS, VARIATIONAL_KINDS, allow_early_stop, blank, parameters
from numpy.testing import assert_allclose, assert_array_equal

from hmmfast import hmm, vhmm

pytestmark = [allow_early_stop, pytest.mark.filterwarnings("ignore:No observation was assigned")]
every_type = pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)


def noise(n_rows=50, n_features=1, seed=0):
    return np.random.default_rng(seed).normal(size=(n_rows, n_features))


def assert_valid(model, X):
    assert all(np.isfinite(values).all() for values in parameters(model).values())
    assert np.isfinite(model.score(X))
    assert_allclose(model.predict_proba(X).sum(axis=1), 1)
    assert np.isfinite(model.sample(5, random_state=0)[0]).all()


def variances(model):
    """The states' variances in the first feature, in order of their means."""
    return model.covars_[np.argsort(model.means_[:, 0]), 0, 0]


@pytest.mark.parametrize("implementation", ["log", "scaling"])
@pytest.mark.parametrize(
    ("against", "in_favour", "expected"),
    [(400, 1000, -1173.99064905007), (15_000, 45_000, -45601.7219)],
)
def test_late_evidence(implementation, against, in_favour, expected):
    model = hmm.CategoricalHMM(2, implementation=implementation)
    model.startprob_, model.transmat_ = [1, 0], [[0.9, 0.1], [0, 1]]
    model.emissionprob_ = [[0.9, 0.1], [0.1, 0.9]]
    X = np.repeat([0, 1, 0], [1, against, in_favour])[:, None]
    assert_allclose(model.score(X), expected, rtol=2e-9)


def test_a_far_outlier_has_a_finite_score():
    model = hmm.GaussianHMM(2, implementation="scaling")
    model.startprob_, model.transmat_ = [0.5, 0.5], np.eye(2)
    model.means_, model.covars_ = [[0], [1]], [[1], [1]]
    expected = np.logaddexp(-(50**2) / 2, -(49**2) / 2) - np.log(2 * np.sqrt(2 * np.pi))
    assert_allclose(model.score([[50]]), expected, rtol=1e-13)


@every_type
def test_a_state_that_is_never_left_keeps_its_row(covariance_type):
    X = np.vstack([noise(), [[100]]])
    for seed in range(3):
        assert_valid(hmm.GaussianHMM(2, covariance_type, random_state=seed).fit(X), X)


@every_type
def test_an_unvisited_state_keeps_its_parameters(covariance_type):
    model = hmm.GaussianHMM(2, covariance_type, init_params="stc", random_state=0)
    model.means_ = [[0], [1000]]
    with pytest.warns(RuntimeWarning, match=r"states \[1\]"):
        model.fit(noise())
    assert_allclose(model.means_[:, 0], [noise().mean(), 1000])
    if covariance_type != "tied":
        assert_allclose(variances(model)[1], noise().var())
    assert_valid(model, noise())


@every_type
@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_a_component_that_collapses_stops_at_a_floor(covariance_type, unit):
    X = unit * np.vstack([noise(), np.full((30, 1), 5.0)])
    for seed in range(5):
        model = hmm.GMMHMM(2, n_mix=2, covariance_type=covariance_type, random_state=seed).fit(X)
        assert_valid(model, X)
        assert model.covars_.min() > 1e-12 * unit**2


def test_fewer_rows_than_a_full_covariance_needs():
    X = noise(30, 10)
    for seed in range(3):
        model = hmm.GMMHMM(2, n_mix=2, covariance_type="full", random_state=seed).fit(X)
        assert_valid(model, X)
        assert np.linalg.eigvalsh(model.covars_).min() > 0


@every_type
@pytest.mark.parametrize("cls", [hmm.GaussianHMM, vhmm.VariationalGaussianHMM])
@pytest.mark.parametrize("unit", [1e-30, 1e-3, 0.03, 0.09, 1e30])
def test_variance_in_any_unit(cls, covariance_type, unit):
    X = unit * noise(200)
    assert_allclose(variances(cls(1, covariance_type).fit(X)), X.var(), rtol=0.01)


@pytest.mark.parametrize("units", [[1e-3, 1e-3], [1e-5, 1e3]])
def test_no_correlation_is_made_up(units):
    X = noise(200, 2) * units
    covars = hmm.GaussianHMM(1, "full").fit(X).covars_[0]
    assert_allclose(covars.diagonal(), X.var(axis=0), rtol=0.01)
    correlation = covars[0, 1] / np.sqrt(covars.diagonal().prod())
    assert_allclose(correlation, np.corrcoef(X.T)[0, 1], atol=0.01)


@pytest.mark.parametrize("covariance_type", ["spherical", "diag", "full"])
@pytest.mark.parametrize("height", [1, 1e6])
def test_a_step_trace(covariance_type, height):
    X = np.repeat([0, height], 200)[:, None] + 1e-3 * noise(400)
    model = hmm.GaussianHMM(2, covariance_type, random_state=0).fit(X)
    assert_allclose(variances(model), [X[:200].var(), X[200:].var()], rtol=0.01)


def test_a_quiet_state_inside_a_loud_one():
    X = noise(400) * np.repeat([1e-3, 1], 200)[:, None]
    model = hmm.GaussianHMM(2, init_params="", n_iter=50)
    model.startprob_, model.transmat_ = [0.5, 0.5], [[0.99, 0.01], [0.01, 0.99]]
    model.means_, model.covars_ = [[0], [0]], [[0.1], [1]]
    assert_allclose(model.fit(X).covars_.ravel(), [X[:200].var(), X[200:].var()], rtol=0.01)


@pytest.mark.parametrize("unit", [1e-3, 0.11])
def test_a_users_prior_is_used_as_it_stands(unit):
    X = unit * noise(200)
    assert_allclose(variances(hmm.GaussianHMM(1, covars_prior=0.02).fit(X)), X.var() + 0.02 / 200)


@every_type
@pytest.mark.parametrize("cls", [hmm.GaussianHMM, hmm.GMMHMM, vhmm.VariationalGaussianHMM])
@pytest.mark.parametrize("X", [1e9 + noise(), (1e4 + noise()).astype(np.float32)])
def test_an_offset_changes_no_variance(cls, covariance_type, X):
    centred = X.astype(float) - X.astype(float).mean()
    shifted, plain = (cls(1, covariance_type=covariance_type).fit(rows) for rows in (X, centred))
    assert_allclose(shifted.covars_, plain.covars_, rtol=1e-6)


def test_variances_about_fixed_means():
    X = np.repeat([0, 10], 50)[:, None] + noise(100)
    model = hmm.GaussianHMM(2, params="tc", init_params="stc", random_state=0)
    model.means_ = [[0], [10]]
    assert_allclose(variances(model.fit(X)), (noise(100) ** 2).reshape(2, 50).mean(1))


@every_type
def test_covars_can_be_copied_between_models(covariance_type):
    X = noise(100, 3)
    fitted = hmm.GaussianHMM(2, covariance_type, random_state=0).fit(X)
    copy = hmm.GaussianHMM(2, covariance_type)
    for name in "covars_", "transmat_", "means_", "startprob_":
        setattr(copy, name, getattr(fitted, name))
    assert fitted.covars_.shape == (2, 3, 3)
    assert_array_equal(copy.covars_, fitted.covars_)
    assert copy.score(X) == fitted.score(X)


AWKWARD = {
    "constant": np.full((12, 3), 2),
    "zeros": np.zeros((12, 3), dtype=int),
    "as many rows as states": np.eye(3, dtype=int),
    "collinear": np.arange(20)[:, None] * [10**8, 10**8, 0],
    "an outlier": np.vstack([np.eye(3, dtype=int)] * 9 + [[[0, 0, 10**9]]]),
}


@pytest.mark.parametrize("name", AWKWARD)
@pytest.mark.parametrize("kind", KINDS + VARIATIONAL_KINDS)
def test_any_finite_data_give_a_valid_model(kind, name):
    X, model = AWKWARD[name], blank(kind, random_state=0, n_iter=5)
    if "Categorical" in kind:
        X = X[:, :1] % 7
    if kind == "Multinomial":
        model.set_params(n_trials=None).fit(X).set_params(n_trials=3)
    else:
        model.fit(X)
    assert_valid(model, X)
