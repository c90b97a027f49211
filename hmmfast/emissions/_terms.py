"""The forms in which a family hands its log-density to the kernels.

Each compiles to the kernels' terms. Those that a numerical M-step can use also give EM's
`objective` for each model, state and column, from the sums that the E-step took `at` other values.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from hmmfast._inference.engine import Sums
from hmmfast._inference.request import Term
from hmmfast._parts.arrays import Floats
from hmmfast._parts.domains import Interval
from hmmfast.emissions import _numerical

#: What `Linear` can weigh, in the order of the kernel's enumeration.
FEATURES = ("one", "x", "log_x", "log_1_minus_x", "cos_x", "sin_x", "is_zero", "is_nonzero")
#: The counts kernel looks these up.
LOG_FACTORIALS = np.array([[math.lgamma(n + 1) for n in range(256)]])


class Place(NamedTuple):
    """Which columns of a model a family reads, and what it may assume of its columns."""

    n_states: int
    n_columns: int
    first_column: int = 0
    #: Whether its terms are the model's only ones.
    is_alone: bool = True
    missing: bool = True
    reading: Any = ""
    #: The largest count that it will be shown, if a table of counts up to that is worth making.
    largest: int | None = None

    def term(self, kernel: str, *parameters: Floats) -> Term:
        """A kernel on these columns."""
        return Term(
            kernel, parameters, self.first_column, self.n_columns, self.missing, self.reading
        )

    def column(self, column: int, n_columns: int = 1) -> "Place":
        """The place of some of the columns."""
        return self._replace(first_column=self.first_column + column, n_columns=n_columns)


class Form(Protocol):
    """A log-density, or a part of one."""

    def compile(self, place: Place, support: Interval) -> list[Term]: ...


class Linear:
    """Σ weight · feature(x), for the `FEATURES` that are named: an exponential family."""

    def __init__(self, **weights: Any) -> None:
        self._weights = weights

    def _stacked(self) -> Floats:
        weights = self._weights.values()
        stacked = np.empty((*np.broadcast(*weights).shape, len(weights)))
        for n, weight in enumerate(weights):
            stacked[..., n] = weight
        return stacked

    def compile(self, place: Place, support: Interval) -> list[Term]:
        features = np.array([[*map(FEATURES.index, self._weights)]], float)
        limits = np.array([[support.least, support.most, support.is_whole]])
        return [place.term("linear", self._stacked(), features, limits)]

    def objective(self, sums: Sums, at: "Linear") -> Floats:
        totals: Floats = np.einsum("...f,...f->...", self._stacked(), sums[0][0])
        return totals


class Student(NamedTuple):
    """constant − power · log(1 + z²), where z = (x − loc) / width."""

    constant: Floats
    loc: Floats
    width: Floats
    power: Floats

    def compile(self, place: Place, support: Interval) -> list[Term]:
        return [place.term("student", self.constant, self.loc, 1 / self.width, self.power)]

    def objective(self, sums: Sums, at: "Student") -> Floats:
        # log is concave, so its tangent at the E-step's 1 + z² gives a bound that touches there.
        count, squares, firsts, logs = sums[0][0].transpose(3, 0, 1, 2)
        shift, ratio = (self.loc - at.loc) / at.width, at.width / self.width
        moved = ratio**2 * (squares - 2 * shift * firsts + shift**2 * (count - squares))
        bound: Floats = count * self.constant - self.power * (logs + moved - squares)
        return bound


class Tabulated(NamedTuple):
    """A log-density of counts, looked up in a table. Its statistic is a weighted histogram."""

    log_density: Callable[[Floats], Floats]
    n_axes: int

    def _at(self, counts: Any) -> Floats:
        return np.moveaxis(self.log_density(counts.reshape(-1, *[1] * self.n_axes) * 1.0), 0, -1)

    def compile(self, place: Place, support: Interval) -> list[Term]:
        assert place.largest is not None
        table = self._at(np.arange(place.largest + 1))
        table[table != table] = -np.inf
        return [place.column(d).term("table", table[:, :, d]) for d in range(place.n_columns)]

    def objective(self, sums: Sums, at: "Tabulated") -> Floats:
        histogram = np.stack([counts for (counts,) in sums], axis=2)
        seen = np.flatnonzero(histogram.any(axis=(0, 1, 2)))
        weights = histogram[..., seen]
        totals: Floats = np.where(weights > 0, weights * self._at(seen), 0).sum(axis=-1)
        return totals


class Called:
    """A log-density in NumPy, which the kernels call for each block of rows.

    Its statistics are EM's objective itself, at the points that Newton's method asks for.
    """

    error: BaseException | None = None
    _stencil: Any = None

    def __init__(self, family: Any) -> None:
        self._family = family
        self.n_states = family.place.n_states
        self.n_sums = _numerical.count_points(family) * self.n_states * family.place.n_columns

    def compile(self, place: Place, support: Interval) -> list[Term]:
        return [place.term("called")._replace(functions=self)]

    def raise_error(self) -> None:
        """Raise what a call from the kernels has raised, if anything."""
        error, self.error = self.error, None
        if error is not None:
            raise error

    def _logs(self, family: Any, block: Floats) -> Floats:
        """The (..., K, D, rows · lanes) log-densities. The rows come last, where NumPy is quick."""
        x = block.transpose(1, 0, 2).reshape(block.shape[1], -1)
        is_seen = x == x
        if (family.support.excludes(x) & is_seen).any():
            raise ValueError(f"{type(family).__name__} can't emit some of the observations")
        with np.errstate(all="ignore"):
            logs = family.log_density(x)
            logs = np.where(logs < np.inf, logs, -np.inf)
        return logs if is_seen.all() else np.where(is_seen, logs, 0)

    def evaluate(self, model: int, block: Floats) -> Floats:
        logs = self._logs(self._family.indexed((model, ..., None)), block).sum(axis=1)
        return logs.reshape(self.n_states, len(block), -1).swapaxes(0, 1)  # type: ignore[no-any-return]

    def collect(self, model: int, block: Floats, posteriors: Floats) -> Floats:
        if self._stencil is None:
            self._stencil = _numerical.stencil(self._family)
        logs = self._logs(self._stencil.indexed((slice(None), model, ..., None)), block)
        weights = posteriors.swapaxes(0, 1).reshape(self.n_states, -1)
        sums: Floats = np.einsum("pkdt,kt->pkd", np.maximum(logs, -1e200), weights)
        return sums.ravel()
