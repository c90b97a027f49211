"""The same answers as hmmlearn 0.3.3, where it is installed, and standing in for it."""

import importlib
import pickle

import numpy as np
import pytest
import textbooks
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
    ready,
)
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from hmmfast import hmm, load
from hmmfast._hmmlearn import _hmmc

pytestmark = allow_early_stop
every_kind = pytest.mark.parametrize("kind", KINDS + VARIATIONAL_KINDS)


def hmmlearn_module(name):
    pytest.importorskip("hmmlearn", minversion="0.3.3")
    return importlib.import_module(f"hmmlearn.{name}")


def their_class(kind):
    return class_of(kind, [hmmlearn_module("hmm"), hmmlearn_module("vhmm")])


@every_kind
def test_same_constructor(kind):
    ours, theirs = class_of(kind)().get_params(), their_class(kind)().get_params()
    own = {"n_threads": None, "n_init": "auto", "missing": "raise", "like_hmmlearn": False}
    assert ours.keys() == theirs.keys() | own.keys()
    for name in ours.keys() - {"n_iter", "tol"}:
        assert ours[name] == (theirs | own)[name], name
    assert isinstance(ours["n_iter"], int)
    positional = [
        cls.__init__.__code__.co_varnames[: cls.__init__.__code__.co_argcount]
        for cls in (class_of(kind), their_class(kind))
    ]
    assert positional[0] == positional[1]


@every_kind
@pytest.mark.parametrize("settings", [{}, {"n_iter": 5}], ids=str)
def test_same_seed_same_fit_and_samples(kind, settings):
    theirs = blank(kind, their_class(kind), random_state=3, **settings).fit(data(kind), LENGTHS)
    ours = blank(kind, like_hmmlearn=True, random_state=3, **settings).fit(data(kind), LENGTHS)
    assert_same_parameters(ours, theirs)
    assert_allclose(ours.monitor_.history, theirs.monitor_.history, rtol=1e-9)
    if not kind.startswith("GMM"):  # where hmmlearn counts the weights of one state only
        assert ours._get_n_fit_scalars_per_param() == theirs._get_n_fit_scalars_per_param()
    if not kind.endswith("spherical"):  # whose covars_ hmmlearn garbles in a fit
        assert_allclose(ours.sample(50)[0], theirs.sample(50)[0], atol=1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_same_samples(kind):
    ours, theirs = by_hand(kind), by_hand(kind, their_class(kind))
    our_rng, their_rng = np.random.RandomState(5), np.random.RandomState(5)
    for n_samples, first in (200, None), (1, None), (7, 2):
        X, states = ours.sample(n_samples, our_rng, first)
        their_X, their_states = theirs.sample(n_samples, their_rng, first)
        assert_array_equal(states, their_states, strict=True)
        assert_allclose(X, their_X, atol=1e-12)
        assert X.dtype == their_X.dtype


PRIORS = {
    "Categorical": {"emissionprob_prior": 1.5},
    "Poisson": {"lambdas_prior": 2.0, "lambdas_weight": 3.0},
    "Multinomial": {},
    "Gaussian": {
        "means_prior": 1.0,
        "means_weight": 2.0,
        "covars_prior": 0.3,
        "covars_weight": 6.0,
    },
}
PRIORS["GMM"] = {**PRIORS["Gaussian"], "weights_prior": 3.0}


@pytest.mark.parametrize("kind", KINDS)
def test_same_iterates_under_priors(kind):
    settings = {"startprob_prior": 2, "transmat_prior": 3, "n_iter": 2, **PRIORS[kind.split()[0]]}
    theirs = by_hand(kind, their_class(kind), **settings)
    # hmmlearn weighs a Poisson prior against the rows of all the states.
    ours = by_hand(kind, like_hmmlearn=kind == "Poisson", **settings)
    assert_same_parameters(ours.fit(data(kind), LENGTHS), theirs.fit(data(kind), LENGTHS), 1e-9)


@pytest.mark.parametrize("implementation", ["log", "scaling"])
def test_same_results_from_a_subclass_with_its_own_posteriors(implementation):
    hook, X = f"_compute_posteriors_{implementation}", data("Poisson")

    def fitted(cls):
        blurred = {hook: lambda self, *lattices: 0.1 + 0.7 * getattr(cls, hook)(self, *lattices)}
        subclass = type("Blurred", (cls,), blurred)
        return by_hand("Poisson", subclass, n_iter=2, implementation=implementation).fit(X, LENGTHS)

    ours, theirs = fitted(class_of("Poisson")), fitted(their_class("Poisson"))
    assert_same_parameters(ours, theirs)
    results = (model._score(X, LENGTHS, compute_posteriors=True) for model in (ours, theirs))
    for our_result, their_result in zip(*results, strict=True):
        assert_allclose(our_result, their_result, rtol=1e-9)


@pytest.mark.parametrize("n_steps", [1, 40])
def test_same_lattices(n_steps):
    rng = np.random.default_rng(0)
    start, trans, emit = rng.random(3), np.triu(rng.random((3, 3))), rng.random((n_steps, 3))

    def results(module):
        log_prob, alpha = module.forward_log(start, trans, np.log(emit))
        beta = module.backward_log(start, trans, np.log(emit))
        scaled_log_prob, forward, scaling = module.forward_scaling(start, trans, emit)
        backward = module.backward_scaling(start, trans, emit, scaling)
        return [
            *(log_prob, alpha, beta, scaled_log_prob, forward, scaling, backward),
            *module.viterbi(start, trans, np.log(emit)),
            module.compute_log_xi_sum(alpha, trans, beta, np.log(emit)),
            module.compute_scaling_xi_sum(forward, trans, backward, emit),
        ]

    for ours, theirs in zip(results(_hmmc), results(hmmlearn_module("_hmmc")), strict=True):
        assert_allclose(ours, theirs, rtol=1e-10)


def test_their_pickles_load_and_score_the_same(python, tmp_path):
    cases = []
    for kind in KINDS + VARIATIONAL_KINDS:
        model, X = ready(kind, their_class(kind)).set_params(n_iter=1), data(kind)
        cases.append((model.fit(X), X, model.score(X)))
    (tmp_path / "models").write_bytes(pickle.dumps(cases))
    code = """
        import math, pathlib, pickle, sys, hmmfast
        hmmfast.install_as_hmmlearn()
        for model, X, score in pickle.loads(pathlib.Path(sys.argv[1]).read_bytes()):
            assert type(model).__module__.startswith("hmmfast.")
            assert math.isclose(model.score(X), score, rel_tol=1e-10), model
            print(type(model.fit(X)).__name__)
    """
    assert len(python(tmp_path / "models", code=code).split()) == len(cases)


def test_the_alias(python):
    code = """
        import importlib.util, sys, hmmfast
        assert "sklearn" not in sys.modules
        hmmfast.install_as_hmmlearn()
        import hmmlearn.vhmm
        from hmmlearn import _hmmc, hmm
        from hmmlearn.base import _BaseHMM
        assert importlib.util.find_spec("hmmlearn")
        assert issubclass(hmm.GaussianHMM, _BaseHMM)
        print(hmmlearn.__version__, hmm.__name__, hmmlearn.vhmm.__name__, _hmmc.__name__)
    """
    assert python(code=code).split() == [
        "0.3.3",
        "hmmfast.hmm",
        "hmmfast.vhmm",
        "hmmfast._hmmlearn._hmmc",
    ]


# What hmmlearn 0.3.3's PoissonHMM(3, random_state=0) makes of the earthquakes, in ten iterations.
THEIR_RATES = [26.240953233803886, 14.98471633360352, 15.991839051275345]


def test_their_fit_on_request_survives_cloning_and_saving(tmp_path):
    model = clone(hmm.PoissonHMM(3, random_state=0, like_hmmlearn=True)).fit(textbooks.EARTHQUAKES)
    assert model.monitor_.iter == 10
    assert_allclose(model.lambdas_[:, 0], THEIR_RATES, rtol=1e-9)
    model.save(tmp_path / "m.json")
    again = clone(load(tmp_path / "m.json")).set_params(random_state=0).fit(textbooks.EARTHQUAKES)
    assert_allclose(again.lambdas_[:, 0], THEIR_RATES, rtol=1e-9)


@pytest.mark.parametrize("like_hmmlearn", [False, True])
def test_the_alias_can_make_their_fit_the_default(python, like_hmmlearn):
    code = f"""
        import sys, hmmfast
        hmmfast.install_as_hmmlearn({"like_hmmlearn=True" if like_hmmlearn else ""})
        from hmmlearn import hmm
        X = [[int(count)] for count in sys.argv[1:]]
        print(*hmm.PoissonHMM(3, random_state=0).fit(X).lambdas_[:, 0])
    """
    rates = np.array(python(*textbooks.EARTHQUAKES[:, 0], code=code).split(), float)
    if like_hmmlearn:
        assert_allclose(rates, THEIR_RATES, rtol=1e-9)
    else:
        assert_allclose(rates, textbooks.EARTHQUAKE_TABLES[3][200][1], atol=0.1)
