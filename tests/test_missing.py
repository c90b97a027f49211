"""missing="marginalize": the densities of what was observed, and EM on them."""

import numpy as np
import pytest
from models import (
    KINDS,
    LENGTHS,
    N_MIX,
    VARIATIONAL_KINDS,
    allow_early_stop,
    assert_same_parameters,
    blank,
    by_hand,
    data,
)
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special, stats

import hmmfast
from hmmfast import hmm

pytestmark = allow_early_stop
SKIP = {"missing": "marginalize"}


def with_gaps(X, steps=0.15, features=0.25):
    rng, X = np.random.default_rng(2), X.astype(float)
    X[rng.random(X.shape) < features] = X[rng.random(len(X)) < steps] = np.nan
    return X


def marginal(model, k, x):
    """log P(the observed part of x, given state k), by SciPy."""
    seen = ~np.isnan(x)
    if not seen.any():
        return 0
    if isinstance(model, hmm.CategoricalHMM):
        return np.log(model.emissionprob_[k, int(x[0])])
    if isinstance(model, hmm.PoissonHMM):
        return stats.poisson.logpmf(x[seen], model.lambdas_[k, seen]).sum()
    if isinstance(model, hmm.MultinomialHMM):
        p, counts, n = model.emissionprob_[k, seen], x[seen], model.n_trials
        if n is None or seen.all():
            return (
                stats.multinomial.logpmf(counts, counts.sum(), p / p.sum()) if counts.any() else 0
            )
        return stats.multinomial.logpmf([*counts, n - counts.sum()], n, [*p, 1 - p.sum()])

    def normal(mean, covar):
        covar = covar if np.ndim(covar) == 2 else np.eye(len(x)) * covar
        return stats.multivariate_normal.logpdf(x[seen], mean[seen], covar[np.ix_(seen, seen)])

    if isinstance(model, hmm.GaussianHMM):
        return normal(model.means_[k], model.covars_[k])
    covars = [model.covars_[k]] * N_MIX if model.covariance_type == "tied" else model.covars_[k]
    return special.logsumexp([*map(normal, model.means_[k], covars)], b=model.weights_[k])


@pytest.mark.parametrize("features", [0, 0.25])
@pytest.mark.parametrize("kind", [*KINDS, "Multinomial of any total"])
def test_inference_uses_the_marginal_densities(isa, kind, features):
    any_total, kind = "any total" in kind, kind.removesuffix(" of any total")
    model, X = by_hand(kind, **SKIP), with_gaps(data(kind, 70), features=features)
    if any_total:
        model.n_trials = None
    logs = np.array([[marginal(model, k, x) for k in range(3)] for x in X])
    for lengths in [70], [7] * 10:
        chain = model.startprob_, model.transmat_
        log_prob, probs = hmmfast.posteriors(*chain, logs, lengths)
        assert_allclose(model.score_sequences(X, lengths), log_prob, 1e-11)
        assert_allclose(model.predict_proba(X, lengths), probs, atol=1e-10)
        assert_array_equal(model.predict(X, lengths), hmmfast.viterbi(*chain, logs, lengths).path)


@pytest.mark.parametrize("kind", KINDS + VARIATIONAL_KINDS)
def test_complete_data_give_the_same_fit(kind):
    fits = [blank(kind, random_state=0, n_iter=4, **m).fit(data(kind), LENGTHS) for m in ({}, SKIP)]
    assert_same_parameters(*fits)


@pytest.mark.parametrize("kind", KINDS + VARIATIONAL_KINDS)
def test_the_likelihood_never_falls(isa, kind):
    model = blank(kind, random_state=0, n_iter=0, **SKIP).fit(with_gaps(data(kind))[:40])
    model.set_params(init_params="", n_iter=25, tol=-np.inf)  # with no pseudo-counts
    history = np.array(model.fit(with_gaps(data(kind)), LENGTHS).monitor_.history)
    assert np.diff(history).min() > -1e-8
    assert history[-1] > history[0] + 1


@pytest.mark.parametrize("kind", KINDS)
def test_em_ends_where_the_gradient_is_zero(kind):
    X = with_gaps(data(kind, 600))
    model = by_hand(kind, n_iter=3000, tol=1e-10, params="emcl", **SKIP)
    if "Gaussian" in kind or kind == "GMM spherical":
        model.covars_prior = 0 if "Gaussian" in kind else -3
    for n_trials in [7, None] if kind == "Multinomial" else [None]:
        if kind == "Multinomial":
            model.n_trials, X[:9] = n_trials, X[:9] * (1 if n_trials else 2)
        model.fit(X)
        for name in {"emissionprob_", "lambdas_", "means_", "covars_"} & set(dir(model)):
            assert abs(slope(model, name, X)) < 5e-3, name


def slope(model, name, X):
    """The derivative of the score in a random direction that keeps the parameter valid."""
    fitted, rng = getattr(model, name), np.random.default_rng(0)
    direction = rng.normal(size=fitted.shape)
    if name == "covars_":
        direction = np.array(1.0)
        if model.covariance_type != "spherical":
            direction = rng.normal(size=fitted.shape[-1])
            direction = direction + direction[:, None] if fitted.ndim > 2 else direction
        if isinstance(model, hmm.GMMHMM) and model.covariance_type == "diag":
            direction = direction[0]

    def score(step):
        moved = fitted * np.exp(step[0] * direction)
        setattr(model, name, moved / moved.sum(1)[:, None] if name == "emissionprob_" else moved)
        return model.score(X)

    rise = optimize.approx_fprime([-1e-6], score, 2e-6)[0]
    score([0])
    return rise


def test_a_rarely_observed_feature_is_fitted_at_once():
    rng = np.random.default_rng(0)
    X = rng.poisson([3, 50], (50_000, 2)).astype(float)
    X[np.arange(len(X)) % 500 != 7, 1] = np.nan
    normal = hmm.GaussianHMM(1, n_iter=2, covars_prior=0, **SKIP).fit(X)
    assert_allclose(normal.means_[0], np.nanmean(X, axis=0))
    assert_allclose(np.diag(normal.covars_[0]), np.nanvar(X, axis=0))
    assert_allclose(hmm.PoissonHMM(1, n_iter=1, **SKIP).fit(X).lambdas_[0], np.nanmean(X, axis=0))


@pytest.mark.parametrize("kind", ["Gaussian diag", "Gaussian full", "VariationalGaussian full"])
def test_initialisation_finds_clusters_through_gaps(kind):
    rng = np.random.default_rng(0)
    centres = 1e6 + 8 * np.array([[0, 0, 0], [1, 1, 1], [2, 2, -1]])
    X = with_gaps(centres[rng.integers(3, size=15_000)] + rng.normal(size=(15_000, 3)), 0.9, 0.4)
    means = blank(kind, random_state=0, **SKIP).fit(X).means_
    assert_allclose(means[means[:, 0].argsort()], centres, rtol=0, atol=0.5)


@pytest.mark.parametrize("kind", ["Categorical", "VariationalCategorical"])
def test_minus_one_is_a_missing_symbol(kind):
    X = with_gaps(data(kind))
    symbols = np.nan_to_num(X, nan=-1).astype(np.int8)
    assert_same_parameters(*(blank(kind, random_state=0, **SKIP).fit(x) for x in (X, symbols)))


def test_a_hook_need_not_know_about_missing_steps():
    class Laplace(hmm.GaussianHMM):
        def _compute_log_likelihood(self, X):
            return -np.abs(X[:, None] - self.means_).sum(axis=2)

    model, X = by_hand("Gaussian diag", Laplace, **SKIP), data("Gaussian diag")
    assert model.score(np.vstack([X, np.full((3, 4), np.nan)])) == pytest.approx(model.score(X))


@pytest.mark.parametrize("kind", ["Categorical", "Poisson", "Multinomial", "GMM full"])
def test_errors(kind):
    X = with_gaps(data(kind))
    for refused in by_hand(kind).score, blank(kind).fit:
        with pytest.raises(ValueError, match=r'NaN at row.*missing="marginalize"'):
            refused(X)
    with pytest.raises(ValueError, match="missing must be 'raise' or 'marginalize', not 'skip'"):
        by_hand(kind, missing="skip").score(X)
    X[200, 0] = np.inf
    for refused in by_hand(kind, **SKIP).score, blank(kind, **SKIP).fit:
        with pytest.raises(ValueError, match="sequence 0, step 200"):
            refused(X)
    X[:, 0] = np.nan
    with pytest.raises(ValueError, match="Feature 0 of X is never observed"):
        blank(kind, **SKIP).fit(X)


def test_observed_counts_may_not_exceed_the_trials():
    with pytest.raises(ValueError, match=r"more than 7 trials.*step 1"):
        by_hand("Multinomial", **SKIP).score([[7, 0, 0, 0], [5, np.nan, 3, 0]])


def test_na_of_pandas_is_missing():
    pd = pytest.importorskip("pandas")
    model, X = by_hand("Poisson", missing="marginalize"), data("Poisson").astype(float)
    X[::3, 1] = np.nan
    table = pd.DataFrame(X).convert_dtypes()
    assert table.iloc[0, 1] is pd.NA
    assert model.score(table) == model.score([table]) == model.score(X)
