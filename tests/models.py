"""One model of every kind, built by hand, and densities for them that owe nothing to hmmfast."""

import numpy as np
import pytest
from scipy import special, stats

from hmmfast import hmm, vhmm

COVARIANCE_TYPES = ["spherical", "diag", "full", "tied"]
KINDS = [
    "Categorical",
    "Poisson",
    "Multinomial",
    *(f"{family} {kind}" for family in ("Gaussian", "GMM") for kind in COVARIANCE_TYPES),
]
VARIATIONAL_KINDS = [
    "VariationalCategorical",
    *(f"VariationalGaussian {kind}" for kind in COVARIANCE_TYPES),
]
LENGTHS = [90, 1, 40, 169]
N_STATES, N_MIX, N_FEATURES = 3, 2, 4

allow_early_stop = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def class_of(kind, modules=(hmm, vhmm)):
    return getattr(modules[kind.startswith("Variational")], kind.split()[0] + "HMM")


def blank(kind, cls=None, **settings):
    """A model of this kind without parameters."""
    family, _, covariance_type = kind.partition(" ")
    own = {"GMM": {"n_mix": N_MIX}, "Multinomial": {"n_trials": 7}}.get(family, {})
    if covariance_type:
        own["covariance_type"] = covariance_type
    return (cls or class_of(kind))(**{"n_components": N_STATES, **own, **settings})


def by_hand(kind, cls=None, seed=0, **settings):
    """A model of this kind with random parameters, which `fit` starts from."""
    model, rng = blank(kind, cls, init_params="", **settings), np.random.default_rng(seed)
    family, _, covariance_type = kind.partition(" ")
    model.startprob_ = rng.dirichlet(np.ones(N_STATES))
    model.transmat_ = (rng.dirichlet(np.ones(N_STATES), N_STATES) + np.eye(N_STATES)) / 2
    if family in ("Categorical", "Multinomial"):
        model.emissionprob_ = rng.dirichlet(np.ones(N_FEATURES), N_STATES)
    elif family == "Poisson":
        model.lambdas_ = rng.uniform(0.5, 15, (N_STATES, N_FEATURES))
    else:
        shape = (N_STATES, N_MIX) if family == "GMM" else (N_STATES,)
        model.means_ = 2 * rng.normal(size=(*shape, N_FEATURES))
        model.covars_ = _covariances(covariance_type, shape, rng)
        if family == "GMM":
            model.weights_ = rng.dirichlet(np.full(N_MIX, 9), N_STATES)
    return model


def _covariances(covariance_type, shape, rng):
    if covariance_type in ("spherical", "diag"):
        return rng.uniform(1, 2, shape if covariance_type == "spherical" else (*shape, N_FEATURES))
    shape = shape[:-1] if covariance_type == "tied" else shape
    roots = rng.normal(size=(*shape, N_FEATURES, N_FEATURES)) / 2
    return roots @ roots.swapaxes(-1, -2) + np.eye(N_FEATURES)


def data(kind, n_rows=None):
    """Rows that `by_hand` of this kind emits."""
    source = by_hand(kind.removeprefix("Variational"))
    return source.sample(n_rows or sum(LENGTHS), random_state=1)[0]


def ready(kind, cls=None, **settings):
    """A model of any kind that can score."""
    if kind in KINDS:
        return by_hand(kind, cls, **settings)
    return blank(kind, cls, random_state=0, n_iter=3, **settings).fit(data(kind), LENGTHS)


def parameters(model):
    """Copies of the model's fitted arrays, by name."""
    fitted = (name for name in vars(model) if name.endswith("_"))
    return {n: np.array(getattr(model, n)) for n in fitted if n not in ("monitor_", "converged_")}


def assert_same_parameters(model, other, rtol=1e-7):
    ours, theirs = parameters(model), parameters(other)
    assert ours.keys() == theirs.keys()
    for name, values in ours.items():
        np.testing.assert_allclose(values, theirs[name], rtol, rtol / 100, err_msg=name)


def log_densities(model, X):
    """The (T, K) log P(X[t] given state k), by SciPy."""
    return np.transpose([_log_density(model, k, X) for k in range(model.n_components)])


def _log_density(model, k, X):
    if isinstance(model, hmm.PoissonHMM):
        return stats.poisson.logpmf(X, model.lambdas_[k]).sum(axis=1)
    if isinstance(model, hmm.MultinomialHMM):
        return stats.multinomial.logpmf(X, X.sum(axis=1), model.emissionprob_[k])
    if hasattr(model, "emissionprob_"):
        return np.log(model.emissionprob_[k, X[:, 0]])
    if not isinstance(model, hmm.GMMHMM):
        return stats.multivariate_normal.logpdf(X, model.means_[k], model.covars_[k])
    covars = [model.covars_[k]] * N_MIX if model.covariance_type == "tied" else model.covars_[k]
    terms = [*map(stats.multivariate_normal.logpdf, [X] * N_MIX, model.means_[k], covars)]
    return special.logsumexp(terms, axis=0, b=model.weights_[k][:, None])
