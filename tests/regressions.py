"""Models with inputs, lags, stays or times, and their probabilities by definition, from SciPy.

A model joins the batteries by a line in `SETUPS`. Values are a dict with the keys of ``stderr_``,
and paths a (P, T) array of states.
"""

import itertools
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
from families import chain
from oracles import by_recursion, logsumexp
from scipy import linalg, special, stats

from hmmfast import HMM, emissions, transitions

#: From the predictor and the other parameters, SciPy's distribution and its arguments.
LAWS = {
    "Normal": lambda z, sd: (stats.norm, z, sd),
    "StudentT": lambda z, scale, df: (stats.t, df, z, scale),
    "Poisson": lambda z: (stats.poisson, np.exp(z)),
    "NegativeBinomial": lambda z, size: (stats.nbinom, size, size / (size + np.exp(z))),
    "Bernoulli": lambda z: (stats.bernoulli, special.expit(z)),
    "Binomial": lambda z, trials: (stats.binom, trials, special.expit(z)),
    "Gamma": lambda z, sd: (stats.gamma, (np.exp(z) / sd) ** 2, 0, sd**2 / np.exp(z)),
}
#: Each parameter in the first and the last state.
RANGES = {
    "Normal": {"intercept": (-1, 3), "sd": (0.7, 1.2)},
    "StudentT": {"intercept": (-1, 4), "scale": (0.7, 1.2), "df": (3, 4)},
    "Poisson": {"intercept": (0.5, 2.5)},
    "NegativeBinomial": {"intercept": (1, 3), "size": (3, 6)},
    "Bernoulli": {"intercept": (-1.5, 1.8)},
    "Binomial": {"intercept": (-1, 1)},
    "Gamma": {"intercept": (0.7, 2.2), "sd": (0.8, 2)},
    "MultivariateNormal": {"intercept": (-1, 3)},
    "Categorical": {"intercept": (-1.5, 1.5)},
}


def log(values):
    with np.errstate(divide="ignore"):
        return np.log(values)


def lagged(y, lag):
    return np.concatenate([np.full((lag, *y.shape[1:]), np.nan), y])[: len(y)]


def stationary(trans):
    return np.linalg.solve(np.eye(len(trans)) - trans.T + 1, np.ones(len(trans)))


def rows(table, chosen):
    return {name: values[chosen] for name, values in table.items()}


def joined(tables):
    return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}


class Scalar:
    """A regression of each column on its own lags. Inside, values have an axis of columns."""

    is_whole = property(lambda self: self.name not in ("Normal", "StudentT", "Gamma"))
    memory = 0

    def __init__(self, name, columns=("y",), **options):
        self.name, self.columns, self.options = name, columns, options
        self.lags, self.inputs = options.get("lags", 0), options.get("inputs", [])
        self.shared, self.prefix = options.get("shared", []), ",".join(columns) + "."

    def family(self, **values):
        return getattr(emissions, self.name)(**values, **self.options)

    def _coef(self, n_states, shape, n_lag_columns):
        rng = np.random.default_rng(1)
        names = ["intercept", *["lags"] * n_lag_columns, *self.inputs]
        coef = rng.uniform(-0.5, 0.5, (n_states, *shape, len(names)))
        coef[..., 1 : 1 + n_lag_columns] /= max(n_lag_columns, 1)
        if self.name in ("Poisson", "NegativeBinomial", "Gamma", "Binomial"):  # or they explode
            coef[..., 1 : 1 + n_lag_columns] = -np.abs(coef[..., 1 : 1 + n_lag_columns]) / 20
        levels = np.linspace(*RANGES[self.name]["intercept"], n_states)
        coef[..., 0] = (coef[..., 0].T / 3 + levels).T
        return np.where([name in self.shared for name in names], coef[:1], coef)

    def _inner_values(self, n_states):
        n = len(self.columns)
        _, *others = RANGES[self.name].items()
        return {"coef": self._coef(n_states, [n], self.lags)} | {
            name: np.linspace(*ends, n_states)[:, None] * (1 + np.arange(n) / 5)
            for name, ends in others
        }

    def values(self, n_states):
        """As users give them."""
        values = self._inner_values(n_states)
        values = {k: v[:, 0] if len(self.columns) == 1 else v for k, v in values.items()}
        return {k: v[0] if k in self.shared else v for k, v in values.items()}

    def _of(self, values, name, paths):
        """(P, T, D, ...)."""
        own = np.asarray(values[self.prefix + name])
        own = (
            np.broadcast_to(own, (*paths.shape, *own.shape)) if name in self.shared else own[paths]
        )
        return own[:, :, None] if len(self.columns) == 1 else own

    def observed(self, table):
        return np.column_stack([table[name] for name in self.columns]).astype(float)

    def emit(self, table, step, y):
        for name, value in zip(self.columns, y, strict=True):
            table[name][step] = value

    def _lag_columns(self, y):
        """(T, D, columns)."""
        return y[:, :, None]

    def regressors(self, table):
        """(T, D, F)."""
        y = self._lag_columns(self.observed(table))
        ones = np.ones((*y.shape[:2], 1))
        lags = [lagged(y, lag) for lag in range(1, self.lags + 1)]
        return np.dstack([ones, *lags, *(ones * table[n][:, None, None] for n in self.inputs)])

    def predictors(self, values, table, paths):
        return (self._of(values, "coef", paths) * self.regressors(table)).sum(axis=-1)

    def law(self, values, table, paths):
        """That of each column alone, with (P, T, D) arguments."""
        others = [self._of(values, name, paths) for name in [*RANGES[self.name]][1:]]
        if trials := self.options.get("trials"):
            others.append(table[trials][:, None] if isinstance(trials, str) else trials)
        return LAWS[self.name](self.predictors(values, table, paths), *others)

    def counts(self, table):
        """Which of the (T, D) observations are in the likelihood."""
        y = self.observed(table)
        is_late = np.arange(len(y))[:, None] >= self.options.get("skip", 0)
        return (y == y) & ~np.isnan(self.regressors(table)).any(axis=-1) & is_late

    def logs(self, values, table, paths):
        """(P, T)."""
        law, *arguments = self.law(values, table, paths)
        logs = (law.logpmf if self.is_whole else law.logpdf)(self.observed(table), *arguments)
        return np.where(self.counts(table), logs, 0).sum(axis=-1)

    def cdf(self, values, table, paths, y):
        law, *arguments = self.law(values, table, paths)
        return law.cdf(y, *arguments)

    def mean(self, values, table, paths):
        law, *arguments = self.law(values, table, paths)
        return law.mean(*arguments)

    def draw(self, values, table, paths, rng):
        """(T, D), along one path."""
        law, *arguments = self.law(values, table, paths)
        return law.ppf(rng.random(self.observed(table).shape), *arguments)[0]


class Plain(Scalar):
    """`Normal` without a regression."""

    def __init__(self, **options):
        super().__init__("Normal", **options)

    def _inner_values(self, n_states):
        coef, sd = super()._inner_values(n_states).values()
        return {"mean": coef[..., 0], "sd": sd}

    def predictors(self, values, table, paths):
        return self._of(values, "mean", paths)


class Centred(Scalar):
    def __init__(self, lags, **options):
        super().__init__("Normal", lags=lags, centred=True, **options)
        self.memory = lags

    def _inner_values(self, n_states):
        coef, sd = super()._inner_values(n_states).values()
        return {"mean": coef[..., 0], "ar": coef[..., 1:], "sd": sd}

    def predictors(self, values, table, paths):
        means, ar = (self._of(values, name, paths) for name in ("mean", "ar"))
        deviations = (self.observed(table) - means).swapaxes(0, 1)
        return means + sum(
            ar[..., n] * lagged(deviations, n + 1).swapaxes(0, 1) for n in range(self.lags)
        )


class Vector(Scalar):
    is_whole = False

    def __init__(self, covariance, **options):
        super().__init__("MultivariateNormal", ("y", "w"), covariance=covariance, **options)

    def values(self, n_states):
        full = np.linspace(0.6, 1.3, n_states)[:, None, None] * [[1, 0.5], [0.5, 1.5]]
        forms = {"full": full, "tied": full[0], "diag": full[:, [0, 1], [0, 1]]}
        cov = forms.get(self.options["covariance"], full[:, 0, 0])
        return {"coef": self._coef(n_states, [2], 2 * self.lags), "cov": cov}

    def _lag_columns(self, y):
        return y[:, None].repeat(2, 1)

    def _covariances(self, values, paths):
        cov, kind = np.asarray(values[self.prefix + "cov"]), self.options["covariance"]
        if kind == "tied":
            return np.broadcast_to(cov, (*paths.shape, 2, 2))
        return (cov if kind == "full" else cov.reshape(len(cov), -1, 1) * np.eye(2))[paths]

    def law(self, values, table, paths):
        sd = np.sqrt(self._covariances(values, paths).diagonal(0, -2, -1))
        return stats.norm, self.predictors(values, table, paths), sd

    def logs(self, values, table, paths):
        """The first column, and the second given the first if that is there."""
        cov, counts = self._covariances(values, paths), self.counts(table)
        first, second = np.moveaxis(self.observed(table) - self.law(values, table, paths)[1], -1, 0)
        slope = cov[..., 0, 1] / cov[..., 0, 0] * counts[:, 0]
        sd = np.sqrt(cov[..., 1, 1] - slope * cov[..., 0, 1])
        logs = [
            stats.norm.logpdf(first, 0, np.sqrt(cov[..., 0, 0])),
            stats.norm.logpdf(second, slope * np.nan_to_num(first), sd),
        ]
        return np.where(counts, np.stack(logs, axis=-1), 0).sum(axis=-1)

    def draw(self, values, table, paths, rng):
        noise = rng.normal(size=(paths.shape[1], 2, 1))
        roots = np.linalg.cholesky(self._covariances(values, paths)[0])
        return self.predictors(values, table, paths)[0] + (roots @ noise)[..., 0]


class Symbols(Scalar):
    """Three symbols."""

    def __init__(self, text=None, **options):
        super().__init__("Categorical", **options)
        self.text = text

    def family(self, **values):
        return super().family(**values, **({"symbols": self.text} if values and self.text else {}))

    def values(self, n_states):
        return {"coef": self._coef(n_states, [3], 2 * self.lags) * np.array([[0], [0.5], [1]])}

    def observed(self, table):
        codes = {symbol: n for n, symbol in enumerate(self.text or range(3))}
        return np.array([codes.get(y, np.nan) for y in table[self.columns[0]]], float)[:, None]

    def emit(self, table, step, y):
        (name,), codes = self.columns, np.asarray(y[0], int)
        if self.text:
            table[name] = table[name].astype(object, copy=False)
        table[name][step] = np.array(self.text, object)[codes] if self.text else codes

    def _lag_columns(self, y):
        return np.where(y == y, y == [1, 2], np.nan)[:, None]

    def mean(self, values, table, paths):
        """(P, T, 3) probabilities."""
        z = (values[self.prefix + "coef"][paths] * self.regressors(table)).sum(axis=-1)
        return special.softmax(z, axis=-1)

    def logs(self, values, table, paths):
        probs = (self.mean(values, table, paths) * (self.observed(table) == [0, 1, 2])).sum(-1)
        return np.where(self.counts(table)[:, 0], log(probs), 0)

    def cdf(self, values, table, paths, y):
        return (self.mean(values, table, paths) * (y >= [0, 1, 2])).sum(-1, keepdims=True)

    def draw(self, values, table, paths, rng):
        below = self.mean(values, table, paths)[0].cumsum(axis=-1)[:, :2]
        return (below < rng.random((len(below), 1))).sum(axis=1, keepdims=True)


class Matrix:
    """A Markov chain. `matrices` are (T, K, K), each for the move into its row."""

    def values(self, n_states):
        return {"transmat": chain(n_states)[1]}

    def kind(self, values):
        return values.get("transmat")

    def matrices(self, values, table):
        return values["transmat"][None].repeat(len(table["a"]), 0)

    def stationary(self, values, table):
        return stationary(self.matrices(values, table)[0])

    def logs(self, values, table, paths, start):
        """(P,). A start of None is stationary."""
        start = self.stationary(values, table) if start is None else start
        moves = self.matrices(values, table)[range(1, paths.shape[1]), paths[:, :-1], paths[:, 1:]]
        return log(start[paths[:, 0]]) + log(moves).sum(axis=1)

    def score(self, values, table, log_emit, start):
        start = self.stationary(values, table) if start is None else start
        probs, total = start, 0.0
        for t, (matrix, logs) in enumerate(
            zip(self.matrices(values, table), log_emit, strict=True)
        ):
            probs = (probs @ matrix if t else probs) * np.exp(logs - logs.max())
            probs, total = probs / probs.sum(), total + np.log(probs.sum()) + logs.max()
        return total

    def truth(self, values, table, log_emit, start):
        start = self.stationary(values, table) if start is None else start
        return by_recursion(log(start), log(self.matrices(values, table)[1:]), log_emit)

    def draw(self, values, table, rng):
        below, path = self.matrices(values, table).cumsum(axis=2), []
        state = rng.choice(below.shape[1], p=self.stationary(values, table))
        for t, u in enumerate(rng.random(len(below))):
            path.append(state := below[t, state].searchsorted(u) if t else state)
        return np.array(path)


class Logit(Matrix):
    def values(self, n_states):
        coef = np.random.default_rng(2).uniform(-0.8, 0.8, (n_states, n_states, 3)) - [2.3, 0, 0]
        return {"transitions.coef": coef * (1 - np.eye(n_states))[..., None]}

    def kind(self, values):
        return transitions.Logit(["a", "z"], values.get("transitions.coef"))

    def matrices(self, values, table):
        x = np.column_stack([np.ones(len(table["a"])), table["a"], table["z"]])
        return special.softmax(np.einsum("ijf,tf->tij", values["transitions.coef"], x), axis=2)


class Rates(Matrix):
    def values(self, n_states):
        rates = np.random.default_rng(3).uniform(0.05, 0.2, (n_states, n_states))
        return {"transitions.rates": rates - np.diag(rates.sum(axis=1))}

    def kind(self, values):
        return transitions.Rates("time", values.get("transitions.rates"))

    def matrices(self, values, table):
        gaps, which = np.unique(np.diff(table["time"], prepend=table["time"][0]), False, True)
        return linalg.expm(gaps[:, None, None] * values["transitions.rates"])[which]

    def stationary(self, values, table):
        return stationary(linalg.expm(values["transitions.rates"]))


class Durations:
    def __init__(self, name="Poisson"):
        self.name, self.names = name, ["rate"] if name == "Poisson" else ["mean", "size"]

    def values(self, n_states):
        trans = chain(n_states)[1] * (1 - np.eye(n_states))
        own = np.linspace([3, 2], [6, 3], n_states).T
        return {"transmat": trans / trans.sum(axis=1, keepdims=True)} | {
            f"durations.{name}": own[n] for n, name in enumerate(self.names)
        }

    def kind(self, values):
        own = {name: values.get(f"durations.{name}") for name in self.names}
        return transitions.Durations(getattr(emissions, self.name)(**own), values.get("transmat"))

    def _stays(self, values, n_rows, start):
        """The start, and (K, n) logs of P(a stay has n + 1 rows) and P(at least so many).

        The last two are those of the first stay.
        """
        mean, *others = (values[f"durations.{name}"][:, None] for name in self.names)
        law, *arguments = LAWS[self.name](np.log(mean), *others)

        def at_least(logs):
            return np.logaddexp.accumulate(logs[:, ::-1], axis=1)[:, ::-1]

        exactly = law.logpmf(np.arange(n_rows + 300 + 20 * int(mean.max())), *arguments)
        first = exactly
        if start is None:
            start = stationary(values["transmat"]) * (1 + mean[:, 0])
            start, first = start / start.sum(), at_least(exactly) - np.log1p(mean)
        return start, exactly, at_least(exactly), first, at_least(first)

    def logs(self, values, table, paths, start):
        start, *tables = self._stays(values, paths.shape[1], start)
        logs, log_trans = log(start[paths[:, 0]]), log(values["transmat"])
        for n, path in enumerate(paths.tolist()):
            stays = [(state, len([*run])) for state, run in itertools.groupby(path)]
            for m, (state, size) in enumerate(stays):
                logs[n] += tables[2 * (m == 0) + (m == len(stays) - 1)][state, size - 1]
                logs[n] += log_trans[stays[m - 1][0], state] if m else 0
        return logs

    def score(self, values, table, log_emit, start):
        """Over the row at which each stay begins."""
        n_rows, log_trans = len(log_emit), log(values["transmat"])
        start, *tables = self._stays(values, n_rows, start)
        totals = np.vstack([0 * log_emit[:1], log_emit.cumsum(axis=0)])
        begins = np.vstack([log(start), log_emit])
        for stop in range(1, n_rows + 1):
            later, first = tables[stop == n_rows :: 2]
            stays = np.vstack([first[:, stop - 1], later[:, : stop - 1].T[::-1]])
            ends = special.logsumexp(begins[:stop] + stays + totals[stop] - totals[:stop], axis=0)
            begins[stop] = logsumexp(ends[:, None] + log_trans, axis=0)
        return logsumexp(ends)

    def draw(self, values, table, rng):
        start, stays, _, first, _ = self._stays(values, 0, None)
        state, path = rng.choice(len(start), p=start), []
        while len(path) < len(table["a"]):
            probs = np.exp((stays if path else first)[state])
            path += [state] * (1 + rng.choice(len(probs), p=probs))
            state = rng.choice(len(start), p=values["transmat"][state])
        return np.array(path[: len(table["a"])])


class Paths(NamedTuple):
    """All the paths through a few rows, with (P,) log P(path) and (P, T) log P(row given path)."""

    states: np.ndarray
    prior: np.ndarray
    logs: np.ndarray

    def joint(self, which=slice(None)):
        return self.prior + self.logs[:, which].sum(axis=1)

    def given(self, which=slice(None)):
        """P(path given these rows)."""
        return special.softmax(self.joint(which))

    def probs(self, which=slice(None)):
        """(T, K): P(state given these rows)."""
        return np.tensordot(self.given(which), np.eye(self.states.max() + 1)[self.states], 1)


class Setup:
    def __init__(self, *families, moves=None, start="given", n_states=2):
        self.families, self.moves = families, moves or Matrix()
        self.start, self.n_states = start, n_states
        self.lags = max(family.lags for family in families)
        self.memory = max(family.memory for family in families)

    @cached_property
    def values(self):
        own = {f.prefix + k: v for f in self.families for k, v in f.values(self.n_states).items()}
        return own | self.moves.values(self.n_states) | {"startprob": chain(self.n_states)[0]}

    def model(self, values=None, **settings):
        """With all its values, or only with these."""
        values = self.values if values is None else values
        families = {
            f.columns if f.columns[1:] else f.columns[0]: f.family(
                **{k.removeprefix(f.prefix): v for k, v in values.items() if k.startswith(f.prefix)}
            )
            for f in self.families
        }
        start = self.start if self.start == "stationary" else values.get("startprob", "free")
        return HMM(self.n_states, families, self.moves.kind(values), **{"start": start, **settings})

    def fixable(self):
        """All that `fixed` may name."""
        names = {"startprob": "start", "transmat": "transitions"}
        keys = self.values.keys() - ({"startprob"} if self.start == "stationary" else set())
        return [names.get(key, key) for key in keys]

    def ties(self):
        """By key, the coefficients that are the same in all states."""
        return {key: own[0] == own[1] for key, own in self.values.items() if key.endswith(".coef")}

    def _start(self, values):
        return None if self.start == "stationary" else values["startprob"]

    def logs(self, table, paths, values=None):
        return sum(family.logs(values or self.values, table, paths) for family in self.families)

    def log_emit(self, table, values=None):
        return self.logs(table, np.indices((self.n_states, len(table["a"])))[0], values).T

    def paths(self, table, values=None):
        values = values or self.values
        states = np.array([*itertools.product(range(self.n_states), repeat=len(table["a"]))])
        prior = self.moves.logs(values, table, states, self._start(values))
        return Paths(states, prior, self.logs(table, states, values))

    def score(self, table, values=None):
        """Of one sequence, of any length."""
        values, start = values or self.values, self._start(values or self.values)
        if not self.memory:
            return self.moves.score(values, table, self.log_emit(table, values), start)
        # In a path that repeats p + 1 states, each row has one history, and each history a path.
        size, n = self.memory + 1, self.n_states
        cycles = np.array([*itertools.product(range(n), repeat=size)])
        logs = self.logs(table, cycles[:, np.arange(len(table["a"])) % size], values)
        matrices = log(self.moves.matrices(values, table))
        start = self.moves.stationary(values, table) if start is None else start
        alpha = log(start).reshape(n, *[1] * self.memory)
        alpha = alpha + logs[:, 0].reshape((n,) * size)
        for t in range(1, len(matrices)):
            now, before = t % size, (t - 1) % size
            # Until all the axes have been reached, nothing depends on the others.
            alpha = logsumexp(alpha, now, keepdims=True) - (t < size) * np.log(n)
            states = np.indices((n,) * size, sparse=True)
            alpha = alpha + matrices[t][states[before], states[now]]
            alpha = alpha + logs[:, t].reshape((n,) * size)
        return logsumexp(alpha, axis=None)

    def counts(self, table):
        """Which rows have an observation."""
        return np.hstack([family.counts(table) for family in self.families]).any(axis=1)

    def inputs(self, table):
        """What `sample` and `forecast` need of the table."""
        needs_some = isinstance(self.moves, Logit | Rates) or any(
            f.inputs or f.options.get("trials") == "n" for f in self.families
        )
        return {name: table[name] for name in ("a", "b", "z", "n", "time")} if needs_some else None

    def simulate(self, n_rows, seed=0):
        """A table, which has the column "state" too."""
        return {name: own.copy() for name, own in self._simulated(n_rows, seed).items()}

    @cache  # noqa: B019
    def _simulated(self, n_rows, seed):
        rng = np.random.default_rng(seed)
        table = dict(zip("abz", rng.normal(size=(3, n_rows)), strict=True))
        table["n"] = rng.integers(1, 12, n_rows).astype(float)
        table["time"] = rng.choice([0.25, 0.5, 1, 2.5], n_rows).cumsum()
        table["state"] = path = self.moves.draw(self.values, table, rng)
        for family in self.families:
            table |= {name: np.zeros(n_rows) for name in family.columns}
            if not family.lags:
                family.emit(table, slice(None), family.draw(self.values, table, path[None], rng).T)
                continue
            family.emit(table, slice(None), np.ones((len(family.columns), n_rows)))
            for t in range(family.lags, n_rows):
                recent = rows(table, slice(t - family.lags, t + 1))
                with np.errstate(invalid="ignore"):
                    y = family.draw(self.values, recent, recent["state"][None], rng)[-1]
                family.emit(table, t, y)
        return table

    def with_gaps(self, table):
        """Some values of the first column of observations are missing, and some of an input."""
        table = {name: own.copy() for name, own in table.items()}
        table["y"][3::17], table["b"][5::23] = None, np.nan
        return table


def fitted_values(model):
    return model.params_ | {"startprob": model.startprob_, "transmat": model.transmat_}


BOTH = {"lags": 1, "inputs": ["a", "b"]}
OF_FAMILIES = {
    **{name: Setup(Scalar(name, **BOTH)) for name in LAWS if name != "Binomial"},
    "Binomial": Setup(Scalar("Binomial", trials=6, inputs=["b"])),
    "Binomial with trials": Setup(Scalar("Binomial", trials="n", **BOTH)),
    "Normal, two columns": Setup(Scalar("Normal", ("y", "w"), lags=2, inputs=["b"])),
    "Gamma, two columns": Setup(Scalar("Gamma", ("y", "w"), inputs=["b"], shared=["sd"])),
    "shared lags": Setup(Scalar("Normal", **BOTH, shared=["lags", "b", "sd"]), n_states=3),
    "shared intercept": Setup(Scalar("StudentT", inputs=["a", "b"], shared=["intercept", "df"])),
    "skip": Setup(Scalar("Poisson", inputs=["b"], skip=2)),
    "skip, plain": Setup(Plain(skip=2)),
    "full": Setup(Vector("full", lags=2, inputs=["b"])),
    "diag": Setup(Vector("diag", **BOTH, shared=["a"])),
    "spherical": Setup(Vector("spherical", lags=1)),
    "tied": Setup(Vector("tied", inputs=["a", "b"])),
    "Categorical": Setup(Symbols(inputs=["b"])),
    "Categorical of text": Setup(Symbols(["down", "flat", "up"], **BOTH, shared=["lags"])),
    "centred": Setup(Centred(2), start="stationary"),
    "centred, two columns": Setup(Centred(1, columns=("y", "w"), shared=["ar"]), n_states=3),
}
OF_TRANSITIONS = {
    f"{type(moves).__name__}, {start}": Setup(Plain(), moves=moves, start=start, n_states=3)
    for moves in (Logit(), Rates(), Durations())
    for start in ("given", "stationary")
}
COUNTS = Scalar("Poisson", ("w",), inputs=["a"])
COMBINED = {
    "centred and Logit": Setup(
        Centred(2, shared=["sd"]), COUNTS, moves=Logit(), start="stationary"
    ),
    "centred and Rates": Setup(Centred(1), moves=Rates()),
    "lags and Durations": Setup(
        Scalar("Normal", **BOTH), COUNTS, moves=Durations("NegativeBinomial"), start="stationary"
    ),
    "symbols and Logit": Setup(Symbols(inputs=["b"]), COUNTS, moves=Logit()),
    "vectors and Rates": Setup(Vector("full", lags=1), moves=Rates(), start="stationary"),
}
SETUPS = OF_FAMILIES | OF_TRANSITIONS | COMBINED
