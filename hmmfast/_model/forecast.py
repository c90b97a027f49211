"""The distribution of the future observations: a mixture over the states, or else simulated."""

import copy
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hmmfast._inference import engine
from hmmfast._inference.batch import Batch
from hmmfast._inference.chain import Chain
from hmmfast._inference.request import Emitter
from hmmfast._model.residuals import move_logs
from hmmfast._model.stack import Stack
from hmmfast._parts.arrays import Floats
from hmmfast._parts.lazy import scipy
from hmmfast.emissions._family import Family, mixed
from hmmfast.emissions._regression import Regression

#: With lags, the steps after the first are simulated this many times.
N_PATHS = 40_000
_MAX_HALVINGS = 200
#: The tolerance for a count whose cumulative probability equals the quantile's level.
_ROUNDING = 1e-14

Problem = tuple[Chain, Emitter, Batch]


class _Fields(NamedTuple):
    probs: Any
    mean: Any


class Forecast(_Fields):
    """The future steps, given the observations so far. It unpacks as ``probs, mean``.

    Attributes
    ----------
    probs : ndarray of shape (n_steps, K)
        P(state at each step).
    mean : ndarray of shape (n_steps, D)
        The expected observation, or for symbols their (n_steps, S) distribution. It is a dict of
        those for a family per column, and None if the family has no known mean.
    """

    __module__ = "hmmfast"
    #: From Q probabilities to their quantiles, each in the form of `mean`.
    _quantiles: Callable[[Floats], list[Any]] | None = None

    def quantile(self, q: ArrayLike) -> Any:
        """Compute the least x for which P(observation ≤ x) reaches q, at each step.

        Each column has its own quantiles. Symbols count by their index.

        Parameters
        ----------
        q : float or array_like of shape (Q,)
            Above 0 and below 1.

        Returns
        -------
        ndarray of shape (n_steps, D) or (Q, n_steps, D), in a dict or a list as `mean` is
        """
        levels = np.asarray(q, np.float64)
        if levels.ndim > 1 or not levels.size or not ((levels > 0) & (levels < 1)).all():
            raise ValueError(f"q must be one or more numbers above 0 and below 1, not {q!r:.60}")
        if self._quantiles is None:
            raise ValueError(
                "This forecast has no distribution for quantiles: it has been copied or pickled, "
                "or its model has only densities and no family"
            )
        with np.errstate(all="ignore"):
            found = self._quantiles(levels.reshape(-1))
        return _stacked(found) if levels.ndim else found[0]

    def __getstate__(self) -> None:
        return None


def _stacked(several: Any) -> Any:
    if isinstance(several[0], dict):
        return {key: _stacked([own[key] for own in several]) for key in several[0]}
    if isinstance(several[0], list):
        return [*map(_stacked, zip(*several, strict=True))]
    return np.array(several)


def of_each(forecasts: list[Forecast]) -> Forecast:
    """Join the sequences' forecasts into one whose fields are lists."""
    joined = Forecast([one.probs for one in forecasts], [one.mean for one in forecasts])

    def quantiles(levels: Floats) -> list[Any]:
        each = [one.quantile(levels) for one in forecasts]
        return [
            [{k: v[n] for k, v in own.items()} if isinstance(own, dict) else own[n] for own in each]
            for n in range(len(levels))
        ]

    joined._quantiles = quantiles
    return joined


def _middle(low: Floats, high: Floats) -> Floats:
    """The midpoint in the order of floats, so that bisection finds a value of any magnitude."""
    ranks = sum(np.sign(x).astype(np.int64) * (np.abs(x).view(np.int64) // 2) for x in (low, high))
    return np.asarray(np.sign(ranks) * np.abs(ranks).view(np.float64))


def mixture_quantiles(probs: Floats, family: Family, levels: Floats) -> Floats:
    """The (Q, T, D) quantiles under (T, K) distributions of the state, by bisection."""
    if not len(probs):
        return np.empty((len(levels), 0, family.place.n_columns))

    def reaches(x: Floats, level: float) -> Any:
        below, above = np.exp(family.log_tails(x[:, None]))
        if level <= 0.5:
            return mixed(probs, below) >= level * (1 - _ROUNDING)
        return mixed(probs, above) <= (1 - level) * (1 + _ROUNDING)

    support, found = family.support, []
    least, most = (
        (-np.pi, np.pi) if support.most == -support.least < 7 else (support.least, support.most)
    )
    for level in levels.tolist():
        low = np.full((len(probs), family.place.n_columns), max(least, -1.0) - support.is_whole)
        high = np.minimum(low + 2, most)
        for _ in range(_MAX_HALVINGS):
            is_low, is_high = (
                ~reaches(high, level) & (high < most),
                reaches(low, level) & (low > least),
            )
            if not (is_low.any() or is_high.any()):
                break
            reach = 7 * (high - low)
            low, high = (
                np.maximum(low - reach * is_high, np.minimum(low, least)),
                np.minimum(high + reach * is_low, most),
            )
        high = np.where(reaches(low, level), low, high)
        for _ in range(_MAX_HALVINGS):
            if not (
                high - low > np.maximum(1e-14 * np.abs(high), support.is_whole or 1e-300)
            ).any():
                break
            middle = np.ceil((low + high) / 2) if support.is_whole else _middle(low, high)
            is_reached = reaches(middle, level)
            low, high = np.where(is_reached, low, middle), np.where(is_reached, middle, high)
        found.append(high)
    return np.array(found)


def in_states_of(family: Family, chain: Chain) -> Chain:
    """The chain, reporting the states that the family's terms have."""
    if not chain.n_reported:
        return chain
    chain = copy.copy(chain)
    chain.n_reported = family.n_kernel_states
    return chain


class RegressionForecast:
    """One regression's future observations.

    `problem` is for their rows, with no observation in them, and `raw` has the family's columns of
    those. `recent` has its columns of the rows before.
    """

    def __init__(
        self,
        stack: Stack,
        family: Regression,
        problem: Problem,
        raw: Floats,
        recent: Floats,
        seed: int,
    ) -> None:
        self._stack, self._family, self._raw, self._seed = stack, family, raw, seed
        self._problem = in_states_of(family, problem[0]), *problem[1:]
        self._lags = recent[::-1][: family.lags, : family.place.n_columns]
        if len(self._lags) < family.lags or np.isnan(self._lags).any():
            raise ValueError(
                f"A forecast needs the last {family.lags} observations, but some are missing"
            )
        n_exact = 1 if family.lags else len(raw)
        self._probs = engine.filtered(*self._problem, 1)[1][:n_exact]
        every = np.arange(family.n_kernel_states)[None].repeat(n_exact, 0)
        self._first = family.after(self._lags[None].repeat(n_exact, 0), raw[:n_exact], every)

    def _simulated(self) -> Iterator[Floats]:
        """(N_PATHS, D) observations at each step after those that are exact."""
        if len(self._probs) < len(self._raw):
            rng = np.random.default_rng(self._seed)
            (paths,) = engine.sample_paths(*self._problem, N_PATHS, rng, 1)[1]
            steps = self._family.simulate(self._lags, self._raw, paths, rng)
            next(steps)
            yield from steps

    def mean(self) -> Floats | None:
        """In the form of `Family.expectation`."""
        family, first = self._family, self._first.expectation(self._probs)
        if first is None or len(first) == len(self._raw):
            return first
        if family.is_linear:
            return np.array([*self._linear_means()])
        if family.takes_symbols:
            later = [
                np.bincount(y[:, 0].astype(int), minlength=first.shape[1]) / len(y)
                for y in self._simulated()
            ]
        else:
            later = [y.mean(axis=0) for y in self._simulated()]
        return np.vstack([first, *later])

    def _linear_means(self) -> Iterator[Floats]:
        """Exactly: the expected lags in each state give the expected observation in it."""
        chain, _, rows = self._problem
        weights, family = chain.in_probabilities(), self._family
        n = chain.n_states
        sources, targets = weights.entries or np.divmod(np.arange(n * n), n)
        into = scipy("sparse").csr_array((weights.values.ravel(), (targets, sources)), (n, n))
        states = np.arange(n)[:, None] // (n // family.n_kernel_states)
        probs, lags = weights.start, self._lags[None].repeat(n, 0)
        for raw, factors in zip(
            self._raw, np.exp(move_logs(self._stack, chain, rows, 1)), strict=True
        ):
            probs = probs * factors / (probs * factors).sum()
            means = family.after(lags, raw[None], states).moments()[0]  # type: ignore[index]
            yield probs @ means[:, 0]
            lags = np.concatenate([means, lags[:, :-1]], axis=1)
            sums, probs = into @ (probs[:, None] * lags.reshape(n, -1)), into @ probs
            lags = (sums / np.maximum(probs, 1e-300)[:, None]).reshape(lags.shape)

    def quantiles(self, levels: Floats) -> Floats:
        """(Q, n_steps, D)."""
        later = [
            np.quantile(y, levels, axis=0, method="inverted_cdf")[:, None]
            for y in self._simulated()
        ]
        return np.concatenate([mixture_quantiles(self._probs, self._first, levels), *later], axis=1)
