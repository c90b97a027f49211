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


def by_hand(kind, cls=None, seed=0, shape=(N_STATES, N_FEATURES), **settings):
    """A model of this kind with random parameters, which `fit` starts from."""
    (n_states, n_features), rng = shape, np.random.default_rng(seed)
    model = blank(kind, cls, **{"n_components": n_states, "init_params": "", **settings})
    family, _, covariance_type = kind.partition(" ")
    model.startprob_ = rng.dirichlet(np.ones(n_states))
    model.transmat_ = (rng.dirichlet(np.ones(n_states), n_states) + np.eye(n_states)) / 2
    if family in ("Categorical", "Multinomial"):
        model.emissionprob_ = rng.dirichlet(np.ones(n_features), n_states)
    elif family == "Poisson":
        model.lambdas_ = rng.uniform(0.5, 15, shape)
    else:
        axes = (n_states, model.n_mix) if family == "GMM" else (n_states,)
        model.means_ = 2 * rng.normal(size=(*axes, n_features))
        model.covars_ = _covariances(covariance_type, axes, n_features, rng)
        if family == "GMM":
            model.weights_ = rng.dirichlet(np.full(model.n_mix, 9), n_states)
    return model


def _covariances(covariance_type, axes, n_features, rng):
    if covariance_type in ("spherical", "diag"):
        return rng.uniform(1, 2, axes if covariance_type == "spherical" else (*axes, n_features))
    axes = axes[:-1] if covariance_type == "tied" else axes
    roots = rng.normal(size=(*axes, n_features, n_features)) / 2
    return roots @ roots.swapaxes(-1, -2) + np.eye(n_features)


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
    terms = component_log_densities(model, k, X)
    return special.logsumexp(terms, axis=0, b=model.weights_[k][:, None])


def component_log_densities(model, k, X):
    """The (C, T) log P(X[t] given state k and component c) of a mixture, by SciPy."""
    tied = model.covariance_type == "tied"
    covars = [model.covars_[k]] * model.n_mix if tied else model.covars_[k]
    pairs = zip(model.means_[k], covars, strict=True)
    return np.array([stats.multivariate_normal.logpdf(X, *pair) for pair in pairs])


def learned(model):
    """What an estimator has learned, by public name."""
    names = "startprob_", "transmat_", "emissionprob_", "lambdas_", "weights_", "means_", "covars_"
    return {name: np.array(getattr(model, name)) for name in names if hasattr(model, name)}


def assert_learned_alike(model, other, tolerance=0):
    for name, values in learned(other).items():
        np.testing.assert_allclose(getattr(model, name), values, tolerance, tolerance, err_msg=name)


def n_parameters(model, X, lengths=None):
    """The number of free parameters that the criteria charge for."""
    return round(model.aic(X, lengths) / 2 + model.score(X, lengths), 6)


def levels(means, stay=50, n_rows=600, seed=0):
    """Standard normal noise about each of the means in turn, and the states."""
    states = np.arange(n_rows) // stay % len(means)
    rows = np.reshape(means, (len(means), -1))[states]
    return np.random.default_rng(seed).normal(rows), states
