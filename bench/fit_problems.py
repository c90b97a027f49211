"""Simulated fitting problems, of the kinds on which EM is known to stop at a wrong optimum.

`problems(seed)` draws new data, and new parameters where they are random, for each seed: tune a
search on some seeds and judge it on others.
"""

import importlib.util
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from numpy.random import Generator

import hmmfast.hmm

SHARED = Path(__file__).parents[2] / "shared" / "fit_problems.py"


@dataclass
class Problem:
    """Data, the model that a user would ask for, and the parameters behind the data."""

    estimator: str
    X: np.ndarray
    lengths: list[int] | None
    states: np.ndarray
    #: The true parameters, by the estimator's names for them.
    truth: dict[str, np.ndarray]
    settings: dict[str, Any] = field(default_factory=dict)
    #: Left-to-right transitions that the user supplies, with a start in state 0.
    trans: np.ndarray | None = None

    @property
    def n_states(self) -> int:
        return len(self.truth["startprob_"])

    def model(self, hmm: ModuleType, **more: Any) -> Any:
        """An unfitted estimator from `hmm`, which is hmmfast's module or hmmlearn's."""
        model = getattr(hmm, self.estimator)(self.n_states, **self.settings | more)
        if self.trans is not None:
            model.init_params = "".join(c for c in model.init_params if c not in "st")
            model.startprob_ = self.truth["startprob_"].copy()
            model.transmat_ = self.trans.copy()
        return model

    def true_model(self, hmm: ModuleType, **more: Any) -> Any:
        """An estimator whose training starts from the true parameters."""
        model = self.model(hmm, init_params="", **more)
        for name, values in self.truth.items():
            setattr(model, name, values.copy())
        return model

    @cached_property
    def best(self) -> float:
        """The log-likelihood at which EM from the true parameters converges."""
        model = self.true_model(hmmfast.hmm, n_iter=5000, tol=1e-5)
        with warnings.catch_warnings(action="ignore"):
            return model.fit(self.X, self.lengths).score(self.X, self.lengths)


@dataclass
class Chain:
    """A Markov chain and a walk on it. Each method adds emissions, and so makes a problem."""

    rng: Generator
    trans: np.ndarray
    lengths: Sequence[int]
    left_to_right: bool = False

    def __post_init__(self) -> None:
        n = self.n_states = len(self.trans)
        self.start = np.eye(n)[0] if self.left_to_right else np.full(n, 1 / n)
        self.states = np.concatenate([self._walk(length) for length in self.lengths])

    def _walk(self, length: int) -> list[int]:
        successors = [self.rng.choice(self.n_states, length, p=row) for row in self.trans]
        path = [self.rng.choice(self.n_states, p=self.start)]
        for step in range(1, length):
            path.append(successors[path[-1]][step])
        return path

    def _problem(self, estimator: str, X: np.ndarray, settings: dict, **emissions: Any) -> Problem:
        truth = {"startprob_": self.start, "transmat_": self.trans, **emissions}
        truth = {name: np.array(values, float) for name, values in truth.items()}
        lengths = [int(n) for n in self.lengths] if len(self.lengths) > 1 else None
        supplied = onwards(self.n_states, 0.5) if self.left_to_right else None
        return Problem(estimator, X, lengths, self.states, truth, settings, supplied)

    def gaussian(self, means: Any, covars: Any = 1.0, kind: str = "diag") -> Problem:
        means = np.reshape(means, (self.n_states, -1))
        eye = np.eye(means.shape[1])
        if kind == "diag":
            covars = np.broadcast_to(covars, means.shape)
        if kind in ("diag", "spherical"):
            matrices = np.reshape(covars, (self.n_states, -1, 1)) * eye
        else:
            matrices = np.broadcast_to(covars, (self.n_states, *eye.shape))
        noise = self.rng.normal(size=(len(self.states), len(eye), 1))
        X = means[self.states] + (np.linalg.cholesky(matrices)[self.states] @ noise)[..., 0]
        settings = {"covariance_type": kind}
        return self._problem("GaussianHMM", X, settings, means_=means, covars_=covars)

    def mixture(self, means: Any) -> Problem:
        """Even mixtures in one feature, with unit variances."""
        means = np.array(means, float)[..., None]
        n_mix = means.shape[1]
        X = self.rng.normal(means[self.states, self.rng.integers(n_mix, size=len(self.states))])
        rest = {"covars_": np.ones_like(means), "weights_": np.full(means.shape[:2], 1 / n_mix)}
        return self._problem("GMMHMM", X, {"n_mix": n_mix}, means_=means, **rest)

    def poisson(self, rates: Any) -> Problem:
        rates = np.reshape(rates, (self.n_states, -1))
        return self._problem("PoissonHMM", self.rng.poisson(rates[self.states]), {}, lambdas_=rates)

    def symbols(self, n_symbols: int, concentration: float) -> Problem:
        probs = self.rng.dirichlet(np.full(n_symbols, concentration), self.n_states)
        X = self.rng.multinomial(1, probs[self.states]).argmax(axis=1)[:, None]
        return self._problem("CategoricalHMM", X, {"n_features": n_symbols}, emissionprob_=probs)

    def multinomial(self, n_symbols: int, n_trials: int) -> Problem:
        probs = self.rng.dirichlet(np.full(n_symbols, 2), self.n_states)
        X = self.rng.multinomial(n_trials, probs[self.states])
        return self._problem("MultinomialHMM", X, {"n_trials": n_trials}, emissionprob_=probs)


def onwards(n_states: int, stay: float) -> np.ndarray:
    """Each state leads to the next, and the last is never left."""
    trans = np.diag(np.full(n_states - 1, 1 - stay), 1)
    return trans + np.diag(1 - trans.sum(axis=1))


def lingering(rng: Generator, n_states: int, stay: float, *lengths: int) -> Chain:
    """A chain that keeps its state with probability `stay`, and otherwise moves unevenly."""
    trans = rng.uniform(0.2, 1, (n_states, n_states))
    np.fill_diagonal(trans, 0)
    trans *= (1 - stay) / trans.sum(axis=1, keepdims=True)
    np.fill_diagonal(trans, stay)
    return Chain(rng, trans, lengths)


def stages(rng: Generator, n_states: int, stay: float, *lengths: int) -> Chain:
    """A left-to-right chain, drawn again until every state has a fair number of rows."""
    while True:
        chain = Chain(rng, onwards(n_states, stay), lengths, left_to_right=True)
        if np.bincount(chain.states, minlength=n_states).min() >= sum(lengths) / n_states / 5:
            return chain


def correlated(*correlations: float) -> np.ndarray:
    return np.array([[[1, r], [r, 1]] for r in correlations])


def with_gaps(rng: Generator, problem: Problem) -> Problem:
    """Lose a tenth of the rows, and a fifth of the other values."""
    X = problem.X
    X[rng.random(X.shape) < 0.2] = X[rng.random(len(X)) < 0.1] = np.nan
    problem.settings["missing"] = "marginalize"
    return problem


RARE = np.array([[0.966, 0.03, 0.004], [0.03, 0.966, 0.004], [0.15, 0.15, 0.7]])
SWAPPING = np.array([[0.05, 0.95], [0.9, 0.1]])
ROUND = 0.88 * np.roll(np.eye(4), 1, axis=1) + 0.03

# New generators go at the end: the place in this table is part of the seed.
GENERATORS: dict[str, Callable[[Generator], Problem]] = {
    "five levels": lambda r: lingering(r, 5, 0.97, 2000).gaussian(5 * np.arange(5)),
    "variances": lambda r: lingering(r, 3, 0.98, 3000).gaussian(np.zeros(3), [[1], [6], [36]]),
    "correlations": lambda r: lingering(r, 3, 0.98, 3000).gaussian(
        np.zeros((3, 2)), correlated(-0.8, 0, 0.8), "full"
    ),
    "rare level": lambda r: Chain(r, RARE, [4000]).gaussian([0, 3, 8]),
    "rare bursts": lambda r: Chain(r, RARE, [4000]).poisson([1, 4, 15]),
    "alternating": lambda r: Chain(r, SWAPPING, [1500]).gaussian([0, 1.2]),
    "symbols in a round": lambda r: Chain(r, ROUND, [4000]).symbols(6, 0.7),
    "twenty levels": lambda r: lingering(r, 20, 0.9, 6000).gaussian(4 * np.arange(20)),
    "twenty clusters": lambda r: lingering(r, 20, 0.9, 6000).gaussian(r.normal(0, 2.5, (20, 5))),
    "stages, many": lambda r: stages(r, 5, 0.88, *r.integers(30, 60, 60)).gaussian(
        r.normal(0, 1.5, (5, 3))
    ),
    "stages, one": lambda r: stages(r, 5, 0.997, 2000).gaussian(2 * r.permutation(5)),
    "symbol stages, many": lambda r: stages(r, 4, 0.9, *r.integers(30, 60, 100)).symbols(8, 0.6),
    "symbol stages, one": lambda r: stages(r, 4, 0.998, 3000).symbols(8, 1),
    "multinomial": lambda r: lingering(r, 4, 0.93, 1500).multinomial(6, 12),
    "mixtures in 1-D": lambda r: lingering(r, 2, 0.96, 2000).mixture([[0, 8], [4, 12]]),
    "tied": lambda r: lingering(r, 4, 0.93, 2000).gaussian(
        r.normal(0, 1.5, (4, 3)), 0.8 + 0.2 * np.eye(3), "tied"
    ),
    "spherical": lambda r: lingering(r, 4, 0.93, 2000).gaussian(
        r.normal(0, 2, (4, 4)), r.uniform(0.5, 4, 4), "spherical"
    ),
    "missing values": lambda r: with_gaps(
        r, lingering(r, 4, 0.95, 2000).gaussian(r.normal(0, 2, (4, 3)))
    ),
    "short sequences": lambda r: lingering(r, 4, 0.8, *r.integers(2, 12, 500)).gaussian(
        r.normal(0, 2.5, (4, 2))
    ),
    "three units": lambda r: lingering(r, 3, 0.95, 1200).gaussian(
        [[5e6, 0, 20], [5e6, 4e-4, 20], [5e6, 4e-4, 24]], [1e10, 1e-8, 1]
    ),
    "close rates": lambda r: lingering(r, 3, 0.99, 5000).poisson([8, 10, 13]),
    "three states of symbols": lambda r: lingering(r, 3, 0.95, 3000).symbols(6, 0.8),
    "eight states of symbols": lambda r: lingering(r, 8, 0.93, 10_000).symbols(20, 0.3),
    "100 rows": lambda r: lingering(r, 3, 0.8, 100).gaussian([0, 4, 8]),
    "100 counts": lambda r: lingering(r, 2, 0.9, 100).poisson([3, 8]),
    "50,000 rows": lambda r: lingering(r, 6, 0.97, 50_000).gaussian(
        r.normal(0, 2, (6, 2)), r.uniform(0.5, 2, (6, 2))
    ),
}


def problems(seed: int = 0) -> Iterator[tuple[str, Problem]]:
    for number, (name, generate) in enumerate(GENERATORS.items()):
        yield name, generate(np.random.default_rng([seed, number]))


def shared_problems() -> Iterator[tuple[str, Any]]:
    """The problems that are kept beside the checkout with other people's data, if they are."""
    if SHARED.is_file():
        spec = importlib.util.spec_from_file_location("shared_fit_problems", SHARED)
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        yield from module.problems()
