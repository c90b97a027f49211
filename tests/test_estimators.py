"""The battery that every estimator passes."""

import copy
import pickle
import tracemalloc

import numpy as np
import pytest
from models import (
    KINDS,
    LENGTHS,
    VARIATIONAL_KINDS,
    allow_early_stop,
    assert_same_parameters,
    blank,
    by_hand,
    data,
    learned,
    log_densities,
    parameters,
    ready,
)
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

import hmmfast
from hmmfast import hmm

pytestmark = allow_early_stop
every_kind = pytest.mark.parametrize("kind", KINDS + VARIATIONAL_KINDS)
every_point_kind = pytest.mark.parametrize("kind", KINDS)


def as_list(X):
    return np.split(X, np.cumsum(LENGTHS)[:-1])


@every_kind
def test_inference_is_that_of_the_functions_on_scipy_densities(kind, isa):
    model, X = ready(kind), data(kind)
    problem = model.startprob_, model.transmat_, log_densities(model, X), LENGTHS
    log_probs, posteriors = hmmfast.posteriors(*problem)
    best, path = hmmfast.viterbi(*problem)
    assert_allclose(model.score_sequences(X, LENGTHS), log_probs, rtol=1e-11)
    assert_allclose(model.score(X, LENGTHS), log_probs.sum(), rtol=1e-11)
    assert_allclose(model.predict_proba(X, LENGTHS), posteriors, atol=1e-10)
    assert_allclose(model.decode(X, LENGTHS)[0], best.sum(), rtol=1e-11)
    assert_array_equal(model.predict(X, LENGTHS), path)


@every_point_kind
def test_map_decoding_gives_the_joint_probability_of_its_path(kind):
    model, X = by_hand(kind), data(kind)
    log_prob, paths = model.decode(as_list(X), algorithm="map")
    states = np.concatenate(paths)
    assert_array_equal(states, model.predict_proba(X, LENGTHS).argmax(axis=1))
    expected = log_densities(model, X)[np.arange(len(X)), states].sum()
    for path in paths:
        expected += np.log([model.startprob_[path[0]], *model.transmat_[path[:-1], path[1:]]]).sum()
    assert_allclose(log_prob, expected, rtol=1e-11)


@every_kind
def test_a_list_is_a_batch(kind):
    X = data(kind)
    joined = blank(kind, random_state=0, n_iter=3).fit(X, LENGTHS)
    listed = blank(kind, random_state=0, n_iter=3).fit([*as_list(X)])
    assert_same_parameters(listed, joined)
    assert [len(path) for path in listed.predict(as_list(X))] == LENGTHS
    assert [len(probs) for probs in listed.predict_proba(as_list(X))] == LENGTHS


@every_kind
def test_em_never_loses_likelihood(kind):
    model = blank(kind, random_state=0, n_iter=0).fit(data(kind)[:40])
    model.set_params(init_params="", n_iter=12, tol=-np.inf)  # with no pseudo-counts
    gains = np.diff(model.fit(data(kind), LENGTHS).monitor_.history)
    assert len(gains) == 11
    assert gains[0] > 0
    assert gains.min() > -1e-8


@every_point_kind
def test_em_recovers_the_parameters_from_wrong_ones(kind):
    source = by_hand(kind)
    if kind == "Categorical":  # random tables say too little about the state
        source.emissionprob_ = 0.1 + 0.6 * np.eye(3, 4)
        source.transmat_ = 0.1 + 0.7 * np.eye(3)
    X, truth = source.sample(30_000, random_state=1)[0], learned(source)
    del truth["startprob_"]
    model = source.set_params(n_iter=150, tol=1e-3)
    for name, values in truth.items():
        if name == "means_":
            model.means_ = values + 0.5
        elif name in ("covars_", "lambdas_"):
            setattr(model, name, 1.5 * values)
        else:
            setattr(
                model, name, 0.7 * values + 0.3 * np.eye(values.shape[1])[values.argmax(axis=1)]
            )
    wrong = learned(model)
    model.fit(X)
    for name, values in truth.items():
        before, after = (np.abs(found[name] - values).max() for found in (wrong, learned(model)))
        assert after < before / 3, name


@every_point_kind
def test_only_the_named_parameters_are_trained(kind):
    before, after = parameters(by_hand(kind)), parameters(by_hand(kind, params="t").fit(data(kind)))
    assert [n for n in before if not np.array_equal(before[n], after[n])] == ["transmat_"]


@pytest.mark.parametrize("kind", ["Categorical", "Gaussian full", "GMM diag", "Poisson"])
def test_threads_change_no_bit(kind):
    X, lengths = data(kind, 30_000), [100] * 300
    one, two = (blank(kind, random_state=0, n_iter=2, n_threads=n).fit(X, lengths) for n in (1, 2))
    assert_same_parameters(one, two, rtol=0)


@every_kind
def test_pickle_copy_and_clone(kind):
    model, X = ready(kind, n_threads=1), data(kind)
    for twin in pickle.loads(pickle.dumps(model)), copy.deepcopy(model):
        assert twin.score(X) == model.score(X)
    fresh = clone(model)
    assert fresh.get_params() == model.get_params()
    assert not parameters(fresh)


@every_point_kind
def test_edits_in_place_are_seen(kind):
    model, X = by_hand(kind), data(kind)
    for name in parameters(model):
        before = model.score(X)
        values = getattr(model, name)
        values[...] = 2 * values if "covars" in name else values[..., ::-1].copy()
        assert model.score(X) == copy.deepcopy(model).score(X) != before


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.uint64, np.float32, object])
@pytest.mark.parametrize("kind", ["Categorical", "Poisson", "Multinomial"])
def test_any_real_dtype(kind, dtype):
    X = data(kind)
    converted, plain = (blank(kind, random_state=0).fit(rows) for rows in (X.astype(dtype), X))
    assert_same_parameters(converted, plain)


@pytest.mark.footprint
@pytest.mark.parametrize("kind", ["Categorical", "Gaussian diag", "Poisson"])
def test_fit_copies_no_data(kind):
    X = np.tile(data(kind), (24_000 // data(kind).shape[1], 1))
    model = blank(kind, random_state=0, n_iter=1)
    tracemalloc.start()
    model.fit(X, [300] * (len(X) // 300))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 3


def test_sparse_transitions_are_the_dense_ones():
    X = data("Gaussian diag")
    dense, thin = (by_hand("Gaussian diag", transmat_prior=2.0, n_iter=3) for _ in range(2))
    dense.transmat_ = np.array([[0.5, 0.5, 0], [0, 0.5, 0.5], [0.5, 0, 0.5]])
    thin.transmat_ = sparse.csr_matrix(dense.transmat_)
    assert_allclose(thin.decode(X, algorithm="map")[0], dense.decode(X, algorithm="map")[0])
    assert_array_equal(thin.sample(50, 0)[1], dense.sample(50, 0)[1])
    assert_allclose(thin.fit(X).transmat_.toarray(), dense.fit(X).transmat_, rtol=1e-9)
    assert thin.transmat_.nnz == np.count_nonzero(dense.transmat_) == 6


def test_criteria():
    model, X = by_hand("Gaussian full"), data("Gaussian full")
    n_free = 2 + 3 * 2 + 3 * 4 + 3 * 10
    assert_allclose(model.aic(X), 2 * n_free - 2 * model.score(X))
    assert_allclose(model.bic(as_list(X)), np.log(300) * n_free - 2 * model.score(X, LENGTHS))


@pytest.mark.parametrize(
    ("transmat", "expected"),
    [
        ([[0.9, 0.1], [0.3, 0.7]], [0.75, 0.25]),
        ([[0, 1], [1, 0]], [0.5, 0.5]),
        ([[1, 1e-20], [3e-20, 1]], [0.75, 0.25]),
        ([[1, 1e-20], [0.5, 0.5]], [1, 2e-20]),
        ([[0.5, 0.5], [0, 1]], [0, 1]),
        ([[1, 0, 0], [0.3, 0.4, 0.3], [0, 0, 1]], [0.5, 0, 0.5]),
    ],
)
def test_stationary_distribution(transmat, expected):
    model = hmm.CategoricalHMM(len(transmat))
    model.transmat_ = transmat
    assert_allclose(model.get_stationary_distribution(), expected, rtol=1e-12)


def test_sampling_never_draws_the_impossible():
    class Highest(np.random.RandomState):
        def random_sample(self, size=None):
            return np.full(size or (), 1 - 1e-12)[()]

    model = hmm.CategoricalHMM(3)
    model.startprob_ = row = [0, 0.999999, 0]
    model.transmat_ = model.emissionprob_ = [row] * 3
    X, states = model.sample(5, Highest())
    assert X.ravel().tolist() == states.tolist() == [1] * 5


@pytest.mark.parametrize("lengths", [300, np.array(LENGTHS)[:, None]])
def test_lengths_as_one_number_or_a_column(lengths):
    model, X = by_hand("Poisson"), data("Poisson")
    assert model.score(X, lengths) == model.score(X, np.ravel(lengths).tolist())


def test_a_few_steps_from_a_large_alphabet():
    rng = np.random.default_rng(0)
    model = hmm.CategoricalHMM(3, n_features=5000)
    model.startprob_, model.transmat_ = np.full(3, 1 / 3), rng.dirichlet(np.ones(3), 3)
    model.emissionprob_ = rng.dirichlet(np.ones(5000), 3)
    X, lengths = rng.integers(5000, size=(30, 1)), [10, 0, 20]
    given = model.startprob_, model.transmat_, np.log(model.emissionprob_.T[X[:, 0]]), lengths
    assert_allclose(model.score_sequences(X, lengths), hmmfast.score(*given), rtol=1e-12)
    assert_allclose(model.predict_proba(X, lengths), hmmfast.posteriors(*given).probs, atol=1e-12)
    with pytest.raises(ValueError, match="5000"):
        model.score(X + 5000)
