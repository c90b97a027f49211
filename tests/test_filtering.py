"""The estimators' filter, stream, forecast and paths."""

import copy
import pickle

import numpy as np
import pytest
from models import (
    KINDS,
    LENGTHS,
    VARIATIONAL_KINDS,
    allow_early_stop,
    by_hand,
    data,
    log_densities,
    ready,
)
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import hmmfast
from hmmfast import base, hmm

pytestmark = allow_early_stop
every_kind = pytest.mark.parametrize("kind", KINDS + VARIATIONAL_KINDS)


@every_kind
def test_the_filter_is_the_last_posterior_of_each_prefix(kind):
    model, X = ready(kind), data(kind)
    probs = model.filter_proba(X, LENGTHS)
    for first, last in (0, 0), (0, 50), (90, 90), (131, 299):
        assert_allclose(probs[last], model.predict_proba(X[first : last + 1])[-1], atol=1e-12)
    assert_allclose(model.filter_proba([X[:90], X[90:]])[0], probs[:90], atol=1e-12)


@every_kind
def test_a_stream_is_the_filter_however_it_is_fed(kind):
    model, X = ready(kind, missing="marginalize"), data(kind).astype(float)
    X[::7, 0] = np.nan
    stream, parts = model.stream(), []
    for part in np.split(X, [0, 1, 2, 2, 50, 51, 299]):
        parts.append(stream.update(part))
        stream = pickle.loads(pickle.dumps(stream))
    assert_allclose(np.concatenate(parts), model.filter_proba(X), atol=1e-11)
    assert (stream.log_prob, stream.n_steps) == (pytest.approx(model.score(X), rel=1e-12), 300)


def one_way(as_sparse=False):
    model, trans = hmm.CategoricalHMM(2), np.array([[0.9, 0.1], [0, 1]])
    model.startprob_, model.transmat_ = [1, 0], sparse.csr_array(trans) if as_sparse else trans
    model.emissionprob_ = [[0.9, 0.1, 0], [0.1, 0.9, 0]]
    return model


@pytest.mark.parametrize("as_sparse", [False, True])
@pytest.mark.parametrize("size", [1, 100])
def test_a_state_that_has_sunk_comes_back(isa, size, as_sparse):
    stream, X = one_way(as_sparse).stream(), np.repeat([0, 1, 0], [1, 400, 1000])[:, None]
    for first in range(0, len(X), size):
        probs = stream.update(X[first : first + size])
    assert stream.log_prob == pytest.approx(-1173.99064905007, rel=1e-12)
    assert_allclose(probs[-1], one_way().filter_proba(X)[-1], atol=1e-10)


@pytest.mark.parametrize("switch", [0, 1e-95, 1e-250, 0.1])
@pytest.mark.parametrize("unit", [1, 1e-90, 1e-190])
def test_single_steps_pass_in_and_out_of_logarithms(isa, switch, unit):
    model, X = hmm.CategoricalHMM(2), np.repeat([0, 1, 0, 1], [1, 3, 12, 16])[:, None]
    model.startprob_, model.transmat_ = [0.5, 0.5], [[1 - switch, switch], [switch, 1 - switch]]
    table = unit * np.array([[0.5, 1e-40], [1e-40, 0.5]])
    model.emissionprob_ = np.column_stack([table, 1 - table.sum(axis=1)])
    stream = model.stream()
    probs = np.concatenate([stream.update([row]) for row in X])
    assert_allclose(probs, model.filter_proba(X), atol=1e-10)
    assert stream.log_prob == pytest.approx(model.score(X), rel=1e-12)


def test_a_forecast_follows_n_trials():
    model, X = by_hand("Multinomial"), data("Multinomial")
    for model.n_trials in 7, 100:
        assert model.forecast(X).mean.sum() == pytest.approx(model.n_trials)


def test_a_stream_keeps_its_size_and_its_parameters():
    model, X = by_hand("Gaussian full"), data("Gaussian full", 70_000)
    stream, expected = model.stream(), model.filter_proba(X)
    stream.update(X[:10])
    size = len(pickle.dumps(stream))
    model.means_ += 1
    model.transmat_[:] = np.eye(3)
    copy.copy(stream).update(X[:5])
    assert_allclose(stream.update(X[10:-1]), expected[10:-1], atol=1e-10)
    assert_allclose(stream.update(X[-1:]), expected[-1:], atol=1e-10)
    assert len(pickle.dumps(stream)) < size + 10


@pytest.mark.parametrize(
    ("X", "message"),
    [
        ([[2]], "impossible.*step 2"),
        (np.append(np.zeros(70_000), 2)[:, None], "impossible.*step 70002"),
        ([[0], [7]], "has 7 at row 1"),
        ([[np.nan]], "marginalize"),
        (np.zeros((1, 1, 1, 1)), "2-D"),
        ([[[0]], [[1]]], "one sequence"),
    ],
)
def test_a_refused_update_changes_nothing(X, message):
    stream = one_way().stream()
    stream.update([[0], [1]])
    before = pickle.dumps(stream)
    with pytest.raises(ValueError, match=message):
        stream.update(X)
    assert pickle.dumps(stream) == before


@every_kind
def test_a_forecast_is_the_filter_of_steps_not_yet_seen(kind):
    model, X = ready(kind, missing="marginalize"), data(kind)
    probs, mean = model.forecast(X, 5)
    unseen = np.full((5, X.shape[1]), np.nan)
    assert_allclose(probs, model.filter_proba(np.vstack([X, unseen]))[-5:], atol=1e-11)
    model.startprob_ = probs[0]
    model.transmat_ = np.tile(probs[0], (3, 1))
    draws = model.sample(8000, random_state=0)[0]
    draws = np.eye(4)[draws[:, 0]] if "Categorical" in kind else draws
    assert (np.abs(mean[0] - draws.mean(axis=0)) < 4 * draws.std(axis=0) / 8000**0.5).all()


def test_forecasts_of_a_batch():
    model, X = by_hand("Poisson"), data("Poisson")
    probs, means = model.forecast(X, 2, lengths=[100, 0, 200])
    assert_allclose(probs[1], [model.startprob_, model.startprob_ @ model.transmat_])
    assert_allclose(means[2], model.forecast(X[100:], 2).mean)
    with pytest.raises(ValueError, match="n_steps must be an integer"):
        model.forecast(X, -1)
    X[150, 0] = -1
    with pytest.raises(ValueError, match="row 150"):
        model.forecast(X, lengths=[100, 200])


class Exponential(base.BaseHMM):
    startprob_, transmat_ = np.array([0.5, 0.5]), np.array([[0.9, 0.1], [0.2, 0.8]])

    def _compute_log_likelihood(self, X):
        return np.log([1, 5]) - X * [1, 5]


def test_emissions_from_a_hook():
    model, X = Exponential(2), np.array([[0.1], [2], [0.3]])
    stream = model.stream()
    assert_allclose(np.vstack([stream.update(X[:1]), stream.update(X[1:])]), model.filter_proba(X))
    assert_allclose(stream.forecast(3).probs, model.forecast(X, 3).probs)
    assert model.forecast(X).mean is None


@every_kind
def test_paths_are_those_of_the_functions(kind):
    model, X = ready(kind), data(kind)
    problem = model.startprob_, model.transmat_, log_densities(model, X)
    assert_allclose(model.best_paths(X, n=4).log_probs, hmmfast.best_paths(*problem, n=4).log_probs)
    log_probs, paths = model.best_paths(X, LENGTHS, n=4)
    assert [p.shape for p in paths] == [(4, 90), (3, 1), (4, 40), (4, 169)]
    assert sum(scores[0] for scores in log_probs) == pytest.approx(model.decode(X, LENGTHS)[0])
    drawn = model.sample_paths(X, n=3, random_state=5)
    assert_array_equal(drawn, hmmfast.sample_paths(*problem, n=3, rng=5))
    seeded = (model.sample_paths(X, LENGTHS, random_state=np.random.RandomState(1)) for _ in "ab")
    np.testing.assert_equal(*seeded)


@pytest.mark.parametrize("method", ["filter_proba", "forecast", "best_paths", "sample_paths"])
def test_an_impossible_sequence_is_named(method):
    with pytest.raises(ValueError, match=r"Sequence 1 is impossible.*step 2"):
        getattr(one_way(), method)([[[0]], [[0], [1], [2]]])
