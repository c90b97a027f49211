"""Every emission family, with parameters for any size of model and its distribution in SciPy.

A family joins the battery of test_families.py by a line in `CASES`.
"""

from functools import partial

import numpy as np
from problems import stochastic
from scipy import special, stats

from hmmfast import HMM
from hmmfast import emissions as e
from hmmfast.emissions import POSITIVE, Family, parameter


class Exponential(Family):
    """A user's own family."""

    rate = parameter(POSITIVE)
    support = POSITIVE

    def log_density(self, x):
        return np.log(self.rate) - self.rate * x


def log_of(law, x):
    return law.logpmf(x) if hasattr(law, "logpmf") else law.logpdf(x)


def chain(n_states):
    """A start, and transitions that are not symmetric."""
    weights = 1 + np.arange(n_states)
    return weights / weights.sum(), 0.85 * np.eye(n_states) + 0.15 * weights / weights.sum()


class Case:
    """`family(**values)` is hmmfast's. `outside` are observations that it can't emit."""

    widths = (1, 3, 17)  # the sizes to try; most tests take the first
    stateless = ()  # parameters that never have an axis of states
    can_sample = can_save = has_mean = lacks_single_values = True

    def __init__(self, family, outside=(), **traits):
        self.family, self.outside = family, [*outside, np.inf]
        vars(self).update(traits)

    def values(self, n_states, width=None, spread=1):
        """Parameters by name. A smaller `spread` brings the states closer together."""
        width = width or self.widths[0]
        places = 0.5 + spread * np.linspace(-0.5, 0.5, n_states)
        return self.values_at(0.9 * places[:, None] + 0.1 * np.arange(width) / width)

    def of_state(self, values, k, shared=()):
        same = (*self.stateless, *shared)
        return {name: v if name in same else v[k] for name, v in values.items()}

    def log_densities(self, values, X, n_states, shared=()):
        """(T, K), with 0 for a row that is missing."""
        seen, logs = ~np.isnan(X).all(axis=1), np.zeros((len(X), n_states))
        for k in range(n_states):
            logs[seen, k] = self.log_density(X[seen], **self.of_state(values, k, shared))
        return logs

    def simulate(self, values, n_states, n_rows, shared=()):
        """Observations as floats, and their states."""
        rng, (start, trans) = np.random.default_rng(0), chain(n_states)
        successors = [rng.choice(n_states, n_rows, p=row) for row in trans]
        states = [rng.choice(n_states, p=start)]
        for step in range(1, n_rows):
            states.append(successors[states[-1]][step])
        rows = [self.draw(rng, n_rows, **self.of_state(values, k, shared)) for k in range(n_states)]
        return np.array(rows, float)[states, np.arange(n_rows)], np.array(states)

    def model(self, n_states, values=None, shared=(), fixed=(), **settings):
        """With `values`, a model that has all its parameters."""
        family = self.family(**(values or {}), **({"shared": list(shared)} if shared else {}))
        if values:
            settings["start"], settings["transitions"] = chain(n_states)
        return HMM(n_states, self.emissions(family), fixed=[*map(self.key, fixed)], **settings)

    def learned(self, model):
        return {name: model.params_[self.key(name)] for name in self.values(2)}

    def n_free(self, name, values):
        return np.size(values)

    def comparable(self, values):
        return values

    # How the family meets the data, which is as a lone family unless a case says otherwise.

    def emissions(self, family):
        return family

    def key(self, name):
        return name

    def data(self, X):
        return X


class Scalar(Case):
    """`law(**values)` is SciPy's, and `ranges` has each parameter in the first and last state."""

    def __init__(self, family, law, ranges, outside=(), **traits):
        super().__init__(family, outside, law=law, ranges=ranges, **traits)

    def values_at(self, places):
        places = places[:, 0] if places.shape[1] == 1 else places
        return {name: low + (high - low) * places for name, (low, high) in self.ranges.items()}

    def log_density(self, X, **values):
        return np.nansum(log_of(self.law(**values), X), axis=1)

    def draw(self, rng, n_rows, **values):
        return self.law(**values).rvs((n_rows, max(map(np.size, values.values()))), rng)


class Inflated(Scalar):
    def __init__(self, inner, outside):
        def family(shared=(), **values):
            own = {"zero_mass": values.pop("zero_mass")} if values else {}
            own["shared"] = [name for name in shared if name == "zero_mass"]
            values["shared"] = [name for name in shared if name != "zero_mass"]
            return e.ZeroInflated(inner.family(**values), **own)

        super().__init__(family, inner.law, inner.ranges | {"zero_mass": (0.3, 0.1)}, outside)

    def log_density(self, X, zero_mass, **values):
        law = self.law(**values)
        at_zero = zero_mass + (1 - zero_mass) * law.cdf(0)
        logs = np.where(X == 0, np.log(at_zero), np.log1p(-zero_mass) + log_of(law, X))
        return np.nansum(logs, axis=1)

    def draw(self, rng, n_rows, zero_mass, **values):
        X = super().draw(rng, n_rows, **values)
        return X * (rng.random(X.shape) > zero_mass)


class BinomialWithTrials(Scalar):
    """The two columns are successes and failures; the model gets successes and their sum."""

    widths, can_sample, has_mean, lacks_single_values = (1,), False, False, False

    def log_density(self, X, p):
        return stats.binom.logpmf(X[:, 0], X.sum(axis=1), p)

    def draw(self, rng, n_rows, p):
        return rng.multinomial(rng.integers(1, 30, n_rows), [p, 1 - p])

    def emissions(self, family):
        return {"x": family}

    def key(self, name):
        return f"x.{name}"

    def data(self, X):
        return {"x": X[:, 0], "n": np.nan_to_num(X.sum(axis=1), nan=5, posinf=5)}


class Multinomial(Case):
    """The width is the number of symbols."""

    widths, lacks_single_values = (4, 2, 9, 17), False

    def values_at(self, places):
        distances = np.linspace(0, 1, places.shape[1]) - places
        return {"probs": stochastic(0.05 + np.exp(-5 * distances**2))}

    def n_free(self, name, values):
        return values[..., 1:].size

    def log_density(self, X, probs):
        return stats.multinomial.logpmf(X, X.sum(axis=1), probs)

    def draw(self, rng, n_rows, probs):
        return rng.multinomial(12, probs, n_rows)


class Categorical(Multinomial):
    has_mean = False

    def log_density(self, X, probs):
        return np.log(probs[X[:, 0].astype(int)])

    def draw(self, rng, n_rows, probs):
        return rng.choice(len(probs), (n_rows, 1), p=probs)


class Gaussian(Case):
    widths = (2, 1, 9, 17)

    def __init__(self, family, covariance):
        super().__init__(partial(family, covariance=covariance), covariance=covariance)
        if covariance == "tied" and family is e.MultivariateNormal:
            self.stateless = ("cov",)

    def values_at(self, places):
        features, variances = np.arange(places.shape[1]), 1 + places
        correlations = (0.3 + 0.4 * places[:, :1, None]) ** abs(features - features[:, None])
        full = correlations * np.sqrt(variances[:, None] * variances[..., None])
        forms = {"full": full, "tied": full[-1], "diag": variances, "spherical": variances[:, 0]}
        return {"mean": 5 * places + features, "cov": forms[self.covariance]}

    def n_free(self, name, values):
        if name == "cov" and self.covariance in ("full", "tied"):
            return values[..., 0].size * (values.shape[-1] + 1) // 2
        return values[..., 1:].size if name == "weights" else np.size(values)

    def matrix(self, mean, cov):
        return cov if np.ndim(cov) == 2 else cov * np.eye(len(mean))

    def log_density(self, X, mean, cov):
        logs, cov, patterns = np.zeros(len(X)), self.matrix(mean, cov), ~np.isnan(X)
        for seen in patterns[:1] if patterns.all() else np.unique(patterns, axis=0):
            rows, marginal = (patterns == seen).all(axis=1), (mean[seen], cov[np.ix_(seen, seen)])
            logs[rows] = stats.multivariate_normal.logpdf(X[np.ix_(rows, seen)], *marginal)
        return logs

    def draw(self, rng, n_rows, mean, cov):
        return rng.multivariate_normal(mean, self.matrix(mean, cov), n_rows)


class Mixture(Gaussian):
    def __init__(self, covariance):
        super().__init__(partial(e.GaussianMixture, 2), covariance)

    def values_at(self, places):
        mean, cov = super().values_at(places).values()
        if self.covariance == "tied":
            cov = cov * (1 + places[:, :1, None])
        else:
            cov = np.stack([cov, 1.5 * cov], axis=1)
        weights = np.hstack([0.3 + 0.3 * places[:, :1], 0.7 - 0.3 * places[:, :1]])
        return {"weights": weights, "mean": np.stack([3 * mean, 3 * mean + 7], axis=1), "cov": cov}

    def comparable(self, values):
        """Components have no order."""
        order = np.arange(len(values["mean"]))[:, None], values["mean"][..., 0].argsort(axis=1)
        kept = {"cov": values["cov"]} if self.covariance == "tied" else {}
        return {name: v[order] for name, v in values.items() if name not in kept} | kept

    def components(self, mean, cov):
        return zip(mean, [cov, cov] if self.covariance == "tied" else cov, strict=True)

    def log_density(self, X, weights, mean, cov):
        logs = [Gaussian.log_density(self, X, *one) for one in self.components(mean, cov)]
        return special.logsumexp(logs, axis=0, b=weights[:, None])

    def draw(self, rng, n_rows, weights, mean, cov):
        rows = [Gaussian.draw(self, rng, n_rows, *one) for one in self.components(mean, cov)]
        return np.array(rows)[rng.choice(2, n_rows, p=weights), np.arange(n_rows)]


def from_scipy(distribution, ranges, outside):
    def family(shared=(), **values):
        return e.FromScipy(distribution, loc=0, initial=values or None, shared=shared)

    return Scalar(family, distribution, ranges, outside)


def gamma(mean, sd):
    return stats.gamma((mean / sd) ** 2, scale=sd**2 / mean)


def negative_binomial(mean, size):
    return stats.nbinom(size, size / (size + mean))


COVARIANCES, NOT_COUNTS = ["full", "diag", "spherical", "tied"], [-2, 0.5]
CASES = {
    "Normal": Scalar(
        e.Normal, lambda mean, sd: stats.norm(mean, sd), {"mean": (-1, 5), "sd": (1, 2)}
    ),
    "Gamma": Scalar(e.Gamma, gamma, {"mean": (1, 9), "sd": (1.2, 3)}, [-1, 0]),
    "LogNormal": Scalar(
        e.LogNormal,
        lambda meanlog, sdlog: stats.lognorm(sdlog, scale=np.exp(meanlog)),
        {"meanlog": (-1, 2), "sdlog": (0.5, 1)},
        [-1, 0],
    ),
    "StudentT": Scalar(e.StudentT, stats.t, {"loc": (-1, 6), "scale": (1, 2), "df": (2.5, 4)}),
    "Beta": Scalar(e.Beta, stats.beta, {"a": (0.8, 8), "b": (5, 2)}, [-0.1, 1.5]),
    "VonMises": Scalar(
        e.VonMises,
        lambda mean, kappa: stats.vonmises(kappa, mean),
        {"mean": (2.8, 0.5), "kappa": (1.5, 8)},
        has_mean=False,
    ),
    "Poisson": Scalar(e.Poisson, lambda rate: stats.poisson(rate), {"rate": (2, 12)}, NOT_COUNTS),
    "NegativeBinomial": Scalar(
        e.NegativeBinomial, negative_binomial, {"mean": (4, 40), "size": (2, 6)}, NOT_COUNTS
    ),
    "Bernoulli": Scalar(e.Bernoulli, stats.bernoulli, {"p": (0.1, 0.95)}, [*NOT_COUNTS, 2]),
    "Binomial": Scalar(
        partial(e.Binomial, trials=9), partial(stats.binom, 9), {"p": (0.2, 0.8)}, [*NOT_COUNTS, 10]
    ),
    "Binomial with trials": BinomialWithTrials(
        partial(e.Binomial, trials="n"), None, {"p": (0.2, 0.8)}
    ),
    "Categorical": Categorical(e.Categorical, NOT_COUNTS),
    "Multinomial": Multinomial(partial(e.Multinomial, trials=12), NOT_COUNTS),
    **{f"MultivariateNormal {kind}": Gaussian(e.MultivariateNormal, kind) for kind in COVARIANCES},
    **{f"GaussianMixture {kind}": Mixture(kind) for kind in COVARIANCES},
    "FromScipy weibull": from_scipy(stats.weibull_min, {"c": (1.2, 3), "scale": (1, 8)}, [-1]),
    "FromScipy geom": from_scipy(stats.geom, {"p": (0.7, 0.05)}, [0, 1.5]),
    "a user's": Scalar(
        Exponential,
        lambda rate: stats.expon(scale=1 / rate),
        {"rate": (3, 0.02)},
        [-1],
        can_sample=False,
        can_save=False,
        has_mean=False,
    ),
}
CASES |= {
    "ZeroInflated Gamma": Inflated(CASES["Gamma"], [-1]),
    "ZeroInflated Poisson": Inflated(CASES["Poisson"], NOT_COUNTS),
    "ZeroInflated NegativeBinomial": Inflated(CASES["NegativeBinomial"], NOT_COUNTS),
}
