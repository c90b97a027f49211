"""Subclasses written for hmmlearn's hooks."""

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
)
from numpy.testing import assert_allclose

import hmmfast
from hmmfast import base, hmm
from hmmfast._hmmlearn import _hmmc

pytestmark = allow_early_stop
HOOKS = [
    "_init",
    "_check",
    "_compute_log_likelihood",
    "_compute_likelihood",
    "_compute_posteriors_log",
    "_initialize_sufficient_statistics",
    "_accumulate_sufficient_statistics",
    "_do_estep",
    "_do_mstep",
    "_decode_viterbi",
    "_score",
    "_generate_sample_from_state",
]
VARIATIONAL_HOOKS = [
    "_compute_subnorm_log_likelihood",
    "_compute_subnorm_likelihood",
    "_estep_begin",
]


def passing_on(cls, hook, calls):
    """A subclass whose `hook` records its arguments and calls the inherited one."""

    def method(self, *arguments, **keywords):
        calls.append(arguments)
        return getattr(cls, hook)(self, *arguments, **keywords)

    return type("Subclass", (cls,), {hook: method})


@pytest.mark.parametrize(
    ("kind", "hook"),
    [(kind, hook) for kind in ("Categorical", "Gaussian full") for hook in HOOKS]
    + [(kind, "_accumulate_sufficient_statistics") for kind in KINDS + VARIATIONAL_KINDS]
    + [(kind, hook) for kind in VARIATIONAL_KINDS[1:3] for hook in VARIATIONAL_HOOKS]
    + [(kind, "_compute_log_weighted_gaussian_densities") for kind in KINDS if "GMM" in kind]
    + [("VariationalCategorical", "_compute_subnorm_log_likelihood")],
)
def test_a_hook_that_passes_on_changes_nothing(kind, hook):
    calls, X = [], data(kind)
    classes = passing_on(class_of(kind), hook, calls), None
    settings = {"n_iter": 3, "random_state": 0, "like_hmmlearn": True}  # so both have one start
    hooked, fused = (blank(kind, cls, **settings).fit(X, LENGTHS) for cls in classes)
    assert_same_parameters(hooked, fused)
    assert_allclose(hooked.monitor_.history, fused.monitor_.history, rtol=1e-10)
    assert_allclose(hooked.predict_proba(X, LENGTHS), fused.predict_proba(X, LENGTHS), atol=1e-8)
    assert_allclose(hooked.decode(X, LENGTHS)[0], fused.decode(X, LENGTHS)[0], rtol=1e-10)
    assert_allclose(hooked.sample(9, 0)[0], fused.sample(9, 0)[0], atol=1e-6)
    assert calls
    if hook in ("_init", "_do_estep"):
        assert calls[0][0] is X


@pytest.mark.parametrize("hook", ["_init", "_accumulate_sufficient_statistics", "_do_mstep"])
@pytest.mark.parametrize(
    "kind", ["Poisson", "Gaussian full", "GMM diag", "VariationalGaussian diag"]
)
def test_the_one_start_of_a_subclass_converges_to_the_fit_of_its_parent(kind, hook):
    X, classes = data(kind), (passing_on(class_of(kind), hook, []), None)
    hooked, fused = (blank(kind, cls, n_init=1, random_state=0).fit(X, LENGTHS) for cls in classes)
    assert hooked.converged_
    assert_allclose(hooked.score(X, LENGTHS), fused.score(X, LENGTHS), atol=0.05, rtol=0)


@pytest.mark.parametrize("implementation", ["log", "scaling"])
def test_a_hook_is_shown_real_lattices(implementation):
    calls, X = [], data("Poisson", 20)
    cls = passing_on(hmm.PoissonHMM, "_accumulate_sufficient_statistics", calls)
    model = by_hand("Poisson", cls, n_iter=1, implementation=implementation)
    start, trans, log_emit = model.startprob_, model.transmat_, log_densities(model, X)
    model.fit(X)
    if implementation == "log":
        emit, forward = log_emit, hmmfast.forward(start, trans, log_emit).log_alpha
        backward = hmmfast.backward(start, trans, log_emit).log_beta
    else:
        emit = np.exp(log_emit)
        _, forward, scaling = _hmmc.forward_scaling(start, trans, emit)
        backward = _hmmc.backward_scaling(start, trans, emit, scaling)
    expected = X, emit, hmmfast.posteriors(start, trans, log_emit).probs, forward, backward
    for shown, right in zip(calls[0][1:], expected, strict=True):
        assert_allclose(shown, right, rtol=1e-9)


def test_scaled_lattices_that_underflow_change_no_result():
    X = data("Gaussian diag")
    X[7] = 1000
    cls = passing_on(hmm.GaussianHMM, "_accumulate_sufficient_statistics", [])
    hooked = by_hand("Gaussian diag", cls, n_iter=1, implementation="scaling").fit(X)
    assert_same_parameters(hooked, by_hand("Gaussian diag", n_iter=1).fit(X))


class ExponentialHMM(base.BaseHMM):
    def _init(self, X, lengths=None):
        super()._init(X, lengths)
        self.scales_ = np.quantile(X, [0.2, 0.8])

    def _compute_log_likelihood(self, X):
        return -X / self.scales_ - np.log(self.scales_)

    def _initialize_sufficient_statistics(self):
        return super()._initialize_sufficient_statistics() | {"post": 0, "obs": 0}

    def _accumulate_sufficient_statistics(self, stats, X, lattice, posteriors, *lattices):
        super()._accumulate_sufficient_statistics(stats, X, lattice, posteriors, *lattices)
        stats["post"] += posteriors.sum(axis=0)
        stats["obs"] += X[:, 0] @ posteriors

    def _do_mstep(self, stats):
        super()._do_mstep(stats)
        self.scales_ = stats["obs"] / stats["post"]


def test_a_family_made_of_hooks():
    X = np.random.default_rng(0).exponential(np.repeat([1, 50, 1, 50], 500))[:, None]
    model = ExponentialHMM(2, n_iter=50, random_state=0).fit(X, [1000, 0, 1000])
    assert_allclose(model.scales_, [1, 50], rtol=0.1)
    assert model.transmat_.diagonal().min() > 0.99


def test_statistics_edited_by_a_subclass_count():
    class SharedGaussian(hmm.GaussianHMM):
        def _do_mstep(self, stats):
            for name in "post", "obs", "obs**2":
                stats[name][:] = stats[name].sum(axis=0)
            super()._do_mstep(stats)

    X = data("Gaussian diag")
    model = by_hand("Gaussian diag", SharedGaussian, n_iter=1).fit(X)
    assert_allclose(model.means_, [X.mean(axis=0)] * 3)
    assert_allclose(model.covars_, [np.diag(X.var(axis=0))] * 3)


def test_parameters_as_properties():
    class Sticky(hmm.PoissonHMM):
        @property
        def transmat_(self):
            return self.stay * np.eye(3) + (1 - self.stay) / 3

    model, plain, X = blank("Poisson", Sticky), by_hand("Poisson"), data("Poisson")
    model.startprob_, model.lambdas_ = plain.startprob_, plain.lambdas_
    for model.stay in 0.2, 0.9:
        plain.transmat_ = model.transmat_
        assert model.score(X) == plain.score(X)


def test_a_patch_on_the_instance_counts():
    model, X = by_hand("Categorical"), data("Categorical")
    assert model.score(X) < -100
    model._compute_log_likelihood = lambda X: np.zeros((len(X), 3))
    assert_allclose(model.score(X), 0, atol=1e-10)


def test_a_subclass_may_use_everyday_names_for_its_own_ends():
    names = (
        "_train",
        "_initialize",
        "_prepare",
        "_decode",
        "_posteriors",
        "_prior",
        "_chain",
        "_settings",
        "_store",
        "_draw",
        "_statistics",
        "_expectation",
    )
    X, cls = data("Poisson"), type("Own", (hmm.PoissonHMM,), dict.fromkeys(names))
    own, plain = (blank("Poisson", c, random_state=0, algorithm="map").fit(X) for c in (cls, None))
    assert own.decode(X)[0] == plain.decode(X)[0]


def test_a_subclass_may_waive_the_checks():
    class Unchecked(hmm.CategoricalHMM):
        def _check(self):
            pass

    model, X = by_hand("Categorical", Unchecked), data("Categorical")
    before = model.score(X)
    model.transmat_ /= 2
    assert_allclose(model.score(X), before - (len(X) - 1) * np.log(2))


def test_transition_counts_far_below_the_smallest_double():
    start, trans, log_emit = [0.5, 0.5], np.full((2, 2), 0.5), np.array([[0, -2000], [-900, 0]])
    _, forward = _hmmc.forward_log(start, trans, log_emit)
    backward = _hmmc.backward_log(start, trans, log_emit)
    log_counts = _hmmc.compute_log_xi_sum(forward, trans, backward, log_emit)
    assert_allclose(log_counts, [[-900, 0], [-2900, -2000]], atol=1e-10)
