"""The grid of the benchmark, and the models and data that its cells run on."""

import itertools
from dataclasses import dataclass, field, replace
from functools import lru_cache
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

OPERATIONS = ("score", "posteriors", "viterbi", "em")
INTERFACES = ("functions", "categorical", "gaussian1", "gaussian13")
SHAPES = ("batch", "long")
STATES = (2, 3, 4, 5, 8, 11, 16, 45, 64, 100, 256)
N_SYMBOLS = 32
MEAN_LENGTH = 100


class Cell(NamedTuple):
    interface: str
    shape: str
    n_states: int
    operation: str

    def __str__(self) -> str:
        return f"{self.interface}-{self.shape}-{self.n_states}-{self.operation}"


def grid(states: tuple[int, ...] | None = None) -> list[Cell]:
    """Each interface at the given sizes."""
    pairs = itertools.product(INTERFACES, states or STATES)
    return [
        Cell(interface, shape, n_states, operation)
        for interface, n_states in sorted(pairs)
        for shape in SHAPES
        for operation in OPERATIONS
    ]


@dataclass(frozen=True)
class Workload:
    """A model in hmmlearn's terms, and its data. With no estimator, `X` holds log-likelihoods."""

    params: dict[str, Any]
    X: np.ndarray
    lengths: np.ndarray
    estimator: str | None = None
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def start(self) -> np.ndarray:
        return self.params["startprob_"]

    @property
    def trans(self) -> np.ndarray:
        return self.params["transmat_"]

    @property
    def n_states(self) -> int:
        return len(self.start)

    @property
    def sequences(self) -> list[np.ndarray]:
        return np.split(self.X, self.lengths.cumsum()[:-1])

    @property
    def stacked(self) -> np.ndarray:
        """`X` as (N, T, columns), for equal lengths."""
        return self.X.reshape(len(self.lengths), -1, self.X.shape[1])

    def with_params(self, **params: np.ndarray) -> "Workload":
        return replace(self, params=self.params | params)

    def with_lengths(self, lengths: Any) -> "Workload":
        return replace(self, X=self.X[: np.sum(lengths)], lengths=np.asarray(lengths))

    def share(self, n_steps: int, *, equal_lengths: bool) -> "Workload":
        """About the first `n_steps` of the data, in the same shape."""
        if len(self.lengths) == 1:
            return self.with_lengths([min(n_steps, len(self.X))])
        lengths = self.lengths[: np.searchsorted(self.lengths.cumsum(), n_steps) + 1]
        return self.with_lengths(
            np.full_like(lengths, lengths.mean()) if equal_lengths else lengths
        )

    def new_model(self, library: ModuleType, **options: Any) -> Any:
        """The estimator, from `hmmfast` or `hmmlearn`, with no parameters set."""
        module = library.vhmm if "Variational" in str(self.estimator) else library.hmm
        return getattr(module, str(self.estimator))(self.n_states, **self.options, **options)

    def load_params(self, model: Any) -> Any:
        for name, value in self.params.items():
            setattr(model, name, value.copy() if isinstance(value, np.ndarray) else value)
        return model


def ragged(n_steps: int) -> np.ndarray:
    """Lengths from half to one and a half times the mean."""
    half = MEAN_LENGTH // 2
    return np.random.default_rng(0).integers(half, 3 * half + 1, n_steps // MEAN_LENGTH)


def generate(interface: str, n_states: int, lengths: Any) -> Workload:
    """A random model that keeps its state half the time, and data from one much like it."""
    rng, lengths = np.random.default_rng(n_states), np.asarray(lengths)
    n_steps = lengths.sum()
    states = rng.integers(n_states, size=n_steps + 1)[(rng.random(n_steps) < 0.5).cumsum()]
    chain = {
        "startprob_": rng.dirichlet(np.full(n_states, 5.0)),
        "transmat_": (np.eye(n_states) + rng.dirichlet(np.ones(n_states), n_states)) / 2,
    }
    if interface.startswith("gaussian"):
        shape = n_states, int(interface.removeprefix("gaussian"))
        means, covars = rng.normal(0, 2 / shape[1] ** 0.5, shape), rng.uniform(0.7, 1.4, shape)
        X = means[states] + np.sqrt(covars)[states] * rng.normal(size=(n_steps, shape[1]))
        params = chain | {"means_": means, "covars_": covars}
        return Workload(params, X, lengths, "GaussianHMM", {"covariance_type": "diag"})

    emit = rng.dirichlet(np.ones(N_SYMBOLS), n_states)
    # The rows' running sums, end to end, rise from 0 to K: one search draws for every state.
    symbols = np.searchsorted(emit.cumsum(), states + rng.random(n_steps)) % N_SYMBOLS
    if interface == "functions":
        return Workload(chain, np.log(emit).T[symbols], lengths)
    params = chain | {"emissionprob_": emit}
    return Workload(params, symbols[:, None], lengths, "CategoricalHMM", {"n_features": N_SYMBOLS})


@lru_cache(maxsize=1)  # the operations of a grid come one after another on the same data
def workload(interface: str, shape: str, n_states: int) -> Workload:
    n_steps = int(np.clip(4_000_000 // n_states, 32_000, 1_000_000))
    return generate(interface, n_states, ragged(n_steps) if shape == "batch" else [n_steps])
