"""fit with known states, with weights, and from several starts."""

import gzip
import itertools
import warnings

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
    class_of,
    data,
    log_densities,
    parameters,
    ready,
)
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import hmmfast
from hmmfast import hmm

pytestmark = allow_early_stop
ALL_KINDS = KINDS + VARIATIONAL_KINDS


def hooked(kind, hook):
    """A subclass that overrides a hook with itself, and so takes that hook's route."""
    if hook is None:
        return None
    cls = class_of(kind)
    if kind.startswith("Variational"):
        hook = hook.replace("_compute_log", "_compute_subnorm_log")
    return type("Hooked", (cls,), {hook: lambda self, *args: getattr(cls, hook)(self, *args)})


HOOKS = [None, "_compute_log_likelihood", "_accumulate_sufficient_statistics", "_do_estep"]


def some_of(states, share, seed=0):
    return np.where(np.random.default_rng(seed).random(len(states)) < share, states, -1)


def test_with_all_states_known_fit_counts():
    X, states = by_hand("Categorical").sample(300, random_state=0)
    priors = {"startprob_prior": 2, "transmat_prior": 3, "emissionprob_prior": 1.5}
    model = blank("Categorical", **priors).fit(X, [100] * 3, states=states)
    start, trans, emissions = np.full(3, 1.0), np.full((3, 3), 2.0), np.full((3, 4), 0.5)
    paths = states.reshape(3, 100)
    np.add.at(start, paths[:, 0], 1)
    np.add.at(trans, (paths[:, :-1], paths[:, 1:]), 1)
    np.add.at(emissions, (states, X[:, 0]), 1)
    for name, counts in ("startprob_", start), ("transmat_", trans), ("emissionprob_", emissions):
        assert_allclose(getattr(model, name), counts / counts.sum(axis=-1, keepdims=True))
    assert model.converged_


def test_no_move_is_counted_from_one_sequence_to_the_next():
    X = np.arange(100)[:, None] % 2
    model = hmm.CategoricalHMM(2).fit(X, [1] * 100, states=X)
    assert_allclose(model.transmat_, 0.5)


@pytest.mark.parametrize("lengths", [None, [100, 3, 0]])
def test_states_may_be_padded_like_the_data(lengths):
    X, states = by_hand("Poisson").sample(300, random_state=0)
    X, states = X.reshape(3, 100, -1), states.reshape(3, 100)
    padded = blank("Poisson", random_state=0).fit(X, lengths, states=states)
    X, states = (
        [part[:n] for part, n in zip(rows, lengths or [100] * 3, strict=True)]
        for rows in (X, states)
    )
    assert_same_parameters(padded, blank("Poisson", random_state=0).fit(X, states=states))


@pytest.mark.parametrize("lengths", [LENGTHS, [10] * 30, [40_000]], ids=["few", "many", "long"])
@pytest.mark.parametrize("kind", ["Categorical", "Poisson", "Gaussian full"])
def test_an_iteration_is_em_under_the_constraint(isa, kind, lengths):
    model = by_hand(kind, n_iter=1)
    X, states = model.sample(sum(lengths), random_state=0)
    known = some_of(states, 0.2)
    allowed = (known[:, None] < 0) | (known[:, None] == np.arange(3))
    logs = np.where(allowed, log_densities(model, X), -np.inf)
    expected = hmmfast.expected_counts(model.startprob_, model.transmat_, logs, lengths)
    model.fit(X, lengths, states=known)
    assert model.monitor_.history[0] == pytest.approx(expected.log_prob.sum(), rel=1e-11)
    assert_allclose(model.transmat_, expected.trans / expected.trans.sum(axis=1, keepdims=True))
    assert_allclose(model.startprob_, expected.start / len(lengths), atol=1e-12)


@pytest.mark.parametrize("kind", ALL_KINDS)
def test_a_few_labels_name_the_states(kind):
    source = by_hand(kind.removeprefix("Variational"))
    source.transmat_ = 0.94 * np.eye(3) + 0.02
    X, states = source.sample(3000, random_state=0)
    attainable = (source.predict(X) == states).mean()
    for seed in range(3):
        model = blank(kind, random_state=seed, n_iter=30)
        model.fit(X, states=some_of(states, 0.03, seed))
        assert (model.predict(X) == states).mean() > attainable - 0.06


@pytest.mark.parametrize("kind", ["Gaussian diag", "GMM diag", "VariationalGaussian full"])
def test_a_state_without_labels_takes_what_is_left(kind):
    states = np.repeat([0, 1, 2, 1, 0, 2], 100)
    X = 10 * states[:, None] + np.random.default_rng(0).normal(size=(600, 1))
    for seed in range(4):
        known = np.where(states == 1, -1, some_of(states, 0.03, seed))
        assert_array_equal(blank(kind, random_state=seed).fit(X, states=known).predict(X), states)


def from_given(kind, cls=None, **settings):
    """A model of any kind that is trained from the parameters that it has."""
    model = blank(kind, cls, **settings)
    vars(model).update(vars(ready(kind)), monitor_=model.monitor_)
    return model.set_params(init_params="", **settings)


@pytest.mark.parametrize("hook", HOOKS[1:])
@pytest.mark.parametrize("kind", ["Poisson", "GMM tied", "VariationalCategorical"])
def test_hooks_honour_states_and_weights(kind, hook):
    X, states = by_hand(kind.removeprefix("Variational")).sample(300, random_state=0)
    known = {"states": some_of(states, 0.2), "sample_weight": [0.5, 2, 0, 1]}
    plain, through_hook = (
        from_given(kind, cls, n_iter=3).fit(X, LENGTHS, **known)
        for cls in (None, hooked(kind, hook))
    )
    for model in plain, through_hook:
        model._estep_begin()  # which leaves a variational model's weights among its attributes
    assert_same_parameters(plain, through_hook)


@pytest.mark.parametrize("labelled", [False, True])
@pytest.mark.parametrize("kind", ALL_KINDS)
def test_a_weight_is_a_number_of_copies(kind, labelled):
    X, states = by_hand(kind.removeprefix("Variational")).sample(300, random_state=0)
    parts, known = (
        np.split(a, np.cumsum(LENGTHS)[:-1]) for a in (X, some_of(states, labelled / 9))
    )
    weighted, copied = (from_given(kind, n_iter=4) for _ in range(2))
    weighted.fit(parts, states=known, sample_weight=[2, 1, 0, 3])
    order = [0, 0, 1, 3, 3, 3]
    copied.fit([parts[n] for n in order], states=[known[n] for n in order])
    assert_same_parameters(weighted, copied, 1e-6)
    assert_allclose(weighted.monitor_.history, copied.monitor_.history)


@pytest.mark.parametrize("as_sparse", [False, True])
def test_weights_on_long_sequences_that_need_wide_arithmetic(isa, as_sparse):
    def fitted(*arguments, **options):
        model = hmm.GaussianHMM(2, init_params="", n_iter=1, covars_prior=0)
        trans = np.array([[0.99, 0.01], [0, 1]])
        model.startprob_, model.transmat_ = [1, 0], sparse.csr_array(trans) if as_sparse else trans
        model.means_, model.covars_ = [[0], [5]], [[1], [1]]
        model.fit(*arguments, **options).transmat_ = sparse.csr_array(model.transmat_).toarray()
        return model

    rng = np.random.default_rng(0)
    a, b = (
        np.repeat([0, 5, 0], n)[:, None] + rng.normal(size=(sum(n), 1))
        for n in ([9, 300, 9000], [500, 9000, 0])
    )
    assert_same_parameters(fitted([a, b], sample_weight=[1e-9, 2e-9]), fitted([a, b, b]))


def test_a_sequence_without_weight_may_be_impossible():
    model = by_hand("Categorical")
    model.emissionprob_ = np.tile([0.5, 0.25, 0.25, 0], (3, 1))
    model.fit([[0], [1], [2], [3]], [3, 1], sample_weight=[1, 0])
    assert np.isfinite(model.monitor_.history).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"states": [0, 3, 1]}, r"from 0 to 2, or -1 if unknown, but states\[1\] is 3"),
        ({"states": [0, -2, 1]}, r"states\[1\] is -2"),
        ({"states": [0, 0.5, np.nan]}, r"states\[1\] is 0.5"),
        ({"states": [0, 1]}, r"each of the 3 rows of X, but has shape \(2,\)"),
        ({"states": list("abc")}, "states must hold real numbers"),
        ({"sample_weight": [1, -1]}, r"nonnegative, but sample_weight\[1\] is -1"),
        ({"sample_weight": [1, np.nan]}, "sample_weight must be finite"),
        ({"sample_weight": [1, 1, 1]}, r"shape \(n_sequences=2\), not \(3,\)"),
        ({"sample_weight": [0, 0]}, "zero for every row"),
    ],
)
def test_bad_states_and_weights(options, message):
    with pytest.raises(ValueError, match=message):
        blank("Categorical").fit([[0], [1], [2]], [2, 1], **options)


@pytest.mark.parametrize("hook", HOOKS)
def test_impossible_labels_leave_the_model_alone(hook):
    model = by_hand("Poisson", hooked("Poisson", hook))
    model.transmat_ = np.array([[0.5, 0.5, 0], [0, 0.5, 0.5], [0, 0, 1]])
    before, states = parameters(model), np.full(300, -1)
    states[[93, 97]] = 1, 0
    with pytest.raises(ValueError, match=r"Sequence 2 is impossible.*given states.*step 6"):
        model.fit(data("Poisson"), LENGTHS, states=states)
    np.testing.assert_equal(parameters(model), before)


@pytest.mark.parametrize("kind", ALL_KINDS)
def test_more_starts_are_repeatable_and_reach_as_good_an_optimum(kind):
    X = data(kind)
    one, many, again = (blank(kind, random_state=0, n_init=n).fit(X, LENGTHS) for n in (1, 6, 6))
    assert_same_parameters(many, again, 0)
    bounds = [m._compute_lower_bound(m._do_estep(X, LENGTHS)[1]) for m in (one, many)]
    assert bounds[1] >= bounds[0] - 2  # the race may drop a start that would creep this far ahead
    many.set_params(n_iter=5).fit(X, LENGTHS)
    assert len(many.monitor_.history) == many.monitor_.iter <= 5


def test_starts_keep_what_is_given():
    model = by_hand("Gaussian diag", n_init=5, params="c", random_state=3)
    model.init_params, before = "c", parameters(model)
    model.fit(data("Gaussian diag"))
    for name in "startprob_", "transmat_", "means_":
        assert_array_equal(getattr(model, name), before[name])
    assert model.random_state == 3
    with pytest.raises(ValueError, match="n_init must be an integer of at least 1"):
        model.set_params(n_init=0).fit(data("Gaussian diag"))


def test_starts_keep_the_zeros_of_a_subclass():
    class OneWay(hmm.PoissonHMM):
        def _init(self, X, lengths=None):
            super()._init(X, lengths)
            self.transmat_ = np.array([[0.5, 0.5], [0, 1]])

    assert OneWay(2, n_init=4, random_state=0).fit(data("Poisson")).transmat_[1, 0] == 0


@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError])
def test_a_later_start_that_fails(error):
    calls = itertools.count()

    class Failing(hmm.PoissonHMM):
        def _init(self, X, lengths=None):
            super()._init(X, lengths)
            if next(calls):
                raise error

    model, X = Failing(3, n_init=3, random_state=0), data("Poisson")
    with pytest.raises(error):
        model.fit(X)
    first, calls = Failing(3, random_state=0), itertools.count()
    assert_same_parameters(model, first.fit(X) if error is KeyboardInterrupt else first)


@pytest.mark.parametrize("seed", range(3))
def test_ten_starts_find_the_optimum_of_phage_lambda(shared_data, seed):
    with gzip.open(shared_data / "lambda_phage.fa.gz", "rb") as file:
        bases = np.frombuffer(b"".join(file.read().splitlines()[1:]), np.uint8)
    X = np.unique(bases, return_inverse=True)[1][:, None]
    with warnings.catch_warnings(action="error"):
        model = hmm.CategoricalHMM(2, n_init=10, n_iter=100, random_state=seed).fit(X)
    model.startprob_ = np.eye(2)[model.predict(X)[0]]  # as published, with no pseudo-observation
    assert model.score(X) == pytest.approx(-66678.07, abs=0.02)


@pytest.mark.filterwarnings("ignore:No observation was assigned", "ignore:Number of distinct")
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", ALL_KINDS)
def test_awkward_data_with_every_option_at_once(kind, seed):
    rng, X = np.random.default_rng(seed), data(kind, 60).astype(float)
    X[30:] = X[0]
    if "Gaussian" in kind or "GMM" in kind:
        X[:, 1], X[5] = X[:, 0], 1e5
        X = X * 10.0 ** rng.integers(-9, 9, 4) + 1e9 * (seed % 2)
    X[1:][rng.random(X[1:].shape) < 0.4] = np.nan
    model = blank(kind, random_state=seed, n_iter=6, n_init=3, missing="marginalize")
    states = some_of(rng.integers(2, size=60), 0.1 * (seed // 2))
    model.fit(X, [1, 0, 40, 19], states=states, sample_weight=[0.3, 1, 1e3, 2])
    assert np.isfinite([*model.monitor_.history, model.score(X)]).all()
