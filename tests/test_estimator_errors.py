"""Bad observations, parameters and settings each get an error that names the cause."""

import numpy as np
import pytest
from models import LENGTHS, blank, by_hand, data
from numpy.testing import assert_array_equal
from sklearn.exceptions import NotFittedError

from hmmfast import hmm

METHODS = ["score", "predict", "predict_proba", "fit"]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("kind", "value", "message"),
    [
        ("Categorical", 4, "has 4 symbols.* has 4"),
        ("Categorical", -1, "has 4 symbols.* has -1"),
        ("Categorical", 1.5, "has 4 symbols.* has 1.5"),
        ("Gaussian diag", np.nan, "finite.* has NaN"),
        ("GMM full", -np.inf, "finite.* has -inf"),
        ("Poisson", -2, "nonnegative integers.* has -2"),
        ("Multinomial", 0.5, "nonnegative integers.* has 0.5"),
    ],
)
def test_a_bad_observation_is_found(method, kind, value, message):
    X = data(kind).astype(type(value))
    X[95, 0] = value
    with pytest.raises(ValueError, match=message + r" at row 95.*sequence 2, step 4"):
        getattr(by_hand(kind), method)(X, LENGTHS)


@pytest.mark.parametrize(
    "kind", ["Categorical", "Poisson", "Gaussian full", "GMM diag", "VariationalGaussian tied"]
)
def test_initialisation_finds_it_too(kind):
    X = data(kind).astype(float)
    X[95, 0] = np.nan
    with pytest.raises(ValueError, match="NaN at row 95"):
        blank(kind).fit(X)


def test_a_huge_alphabet_is_refused():
    with pytest.raises(ValueError, match=r"largest possible alphabet.* has 1000000000000 at row 1"):
        hmm.CategoricalHMM(2).fit([[0], [10**12]])
    with pytest.raises(ValueError, match="n_features must be an integer from 1 to"):
        hmm.CategoricalHMM(2, n_features=10**12).fit([[0], [1]])


@pytest.mark.parametrize(
    ("kind", "X", "message"),
    [
        ("Poisson", np.ones((2, 2, 2, 4)), "must be a 2-D array"),
        ("Categorical", np.ones((5, 2)), "one column of symbols"),
        ("Multinomial", [[0], [1], [2]], "use CategoricalHMM"),
        ("Gaussian diag", np.ones((5, 3)), "X has 3 features, but the model has 4"),
        ("Gaussian diag", np.ma.masked_equal(np.eye(4), 0), "masked"),
        ("Gaussian diag", [[1, 2, {}, 4]], "must hold real numbers"),
    ],
)
@pytest.mark.parametrize("method", METHODS)
def test_observations_of_the_wrong_form(method, kind, X, message):
    with pytest.raises(ValueError, match=message):
        getattr(by_hand(kind), method)(X)


@pytest.mark.parametrize(
    ("kind", "name", "value", "message"),
    [
        ("Categorical", "startprob_", [0.5, 0.5], r"startprob_ must have shape \(3,\)"),
        ("Categorical", "transmat_", np.ones((3, 3)), "transmat_"),
        ("Categorical", "emissionprob_", np.ones((3, 4)), "row 0 sums to 4"),
        ("Categorical", "emissionprob_", np.log(np.full((3, 4), 0.25)), "logarithms"),
        ("Poisson", "lambdas_", -np.ones((3, 4)), "nonnegative"),
        ("Gaussian diag", "means_", np.ones((3, 1)), "don't fit means_ of 3 states and 1 features"),
        ("Gaussian diag", "means_", np.full((3, 4), np.nan), r"means_\[0, 0\] is nan"),
        ("Gaussian diag", "covars_", np.zeros((3, 4)), "positive"),
        ("Gaussian diag", "covars_", np.ones((3, 4, 4)), "diagonal"),
        ("Gaussian full", "covars_", np.ones((3, 4, 4)), r"covars_\[0\] must be .*definite"),
        ("Gaussian tied", "covars_", np.tri(4), "symmetric"),
        ("GMM diag", "weights_", np.ones((3, 2)), "weights_ rows must sum to 1"),
        ("GMM tied", "covars_", np.eye(4), r"\(n_components=3, n_features=4, n_features=4\)"),
        ("GMM diag", "covariance_type", "round", "covariance_type must be one of"),
    ],
)
def test_bad_parameters(kind, name, value, message):
    model, X = by_hand(kind), data(kind)

    def score_after_the_change():
        model.score(X)
        setattr(model, name, value)
        model.score(X)

    with pytest.raises(ValueError, match=message):
        score_after_the_change()


@pytest.mark.parametrize(
    "setting",
    [
        {"n_components": 0},
        {"n_components": 10**12},
        {"n_iter": -1},
        {"n_mix": 1.5},
        {"implementation": "fast"},
        {"transmat_prior": [1, 2]},
        {"means_prior": np.nan},
    ],
    ids=str,
)
def test_bad_settings(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        blank("GMM diag", **setting).fit(data("GMM diag"))


def test_too_few_rows():
    with pytest.raises(ValueError, match="no rows"):
        hmm.GaussianHMM(3).fit(np.empty((0, 1)))
    with pytest.raises(ValueError, match="2 rows, too few"):
        hmm.GaussianHMM(3).fit([[0], [1]])


def test_a_model_without_parameters():
    with pytest.raises(NotFittedError, match="no startprob_"):
        hmm.GaussianHMM().score([[0]])


@pytest.mark.parametrize("method", [*METHODS[1:], "score_samples"])
def test_an_impossible_sequence(method):
    model = by_hand("Categorical")
    model.emissionprob_ = np.eye(3, 4)
    X, lengths = [[0], [1], [2], [0], [3]], [2, 3]
    assert_array_equal(np.isneginf(model.score_sequences(X, lengths)), [False, True])
    assert model.score(X, lengths) == -np.inf
    with pytest.raises(ValueError, match=r"Sequence 1 is impossible.* step 2"):
        getattr(model, method)(X, lengths)


def test_a_size_that_is_no_number():
    model = by_hand("GMM full")
    model.n_mix = np.array([])
    with pytest.raises(ValueError, match="n_mix must be an integer"):
        model.score(data("GMM full"))
