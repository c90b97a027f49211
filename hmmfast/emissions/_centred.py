"""Hamilton's autoregression, in deviations from each step's own state's mean.

A row depends on the last p states too. For each such history it is an ordinary regression, whose
intercept is mean[now] − Σ ar[now, l] · mean[l steps before].
"""

from collections.abc import Mapping
from functools import cache, cached_property
from typing import Any, Self

import numpy as np

from hmmfast._inference.engine import Sums
from hmmfast._inference.request import Term
from hmmfast._parts import coefficients
from hmmfast._parts.arrays import Floats, sum_per_model
from hmmfast._parts.domains import POSITIVE, REAL, Mask
from hmmfast._parts.part import Indices, Parameter, Part, parameter
from hmmfast.emissions._family import Family
from hmmfast.emissions._gaussian_regression import GaussianRegression
from hmmfast.emissions._sample import Sample


@cache
def _histories(n_states: int, lags: int, is_whole: bool) -> Floats:
    """(C, p + 1, K): 1 at the state of each step, the latest first. Or only constant histories."""
    if is_whole:
        states = np.indices((n_states,) * (lags + 1)).reshape(lags + 1, -1).T
    else:
        states = np.arange(n_states)[:, None].repeat(lags + 1, 1)
    indicators: Floats = np.eye(n_states)[states]
    return indicators


class CentredAutoregression(GaussianRegression):
    """x_t − mean[s_t] = Σ ar[s_t, l] (x_{t−l} − mean[s_{t−l}]) + noise with sd[s_t]."""

    mean: Floats
    ar: Floats
    sd: Floats
    #: False while rows are given labels, which say nothing of the states before.
    remembers = True

    def __init__(self, base: Family, *values: Any, **named: Any) -> None:
        super().__init__(base, *values, **named)
        if self.inputs or not self.lags:
            raise ValueError(
                "centred=True is for lags of 1 or more, without inputs; "
                "leave it out for a regression on lags and inputs"
            )

    @cached_property
    def declared(self) -> dict[str, Parameter]:  # type: ignore[override]
        return {
            "mean": parameter(REAL),
            "ar": parameter(REAL, "column", "lag"),
            "sd": parameter(POSITIVE),
        }

    def sharable(self) -> list[Any]:
        return list(self.declared)

    def arguments(self) -> dict[str, Any]:
        return {"centred": True} | super().arguments()

    def size_of(self, axis: str) -> int:
        return self.lags if axis == "lag" else super().size_of(axis)

    def n_given_columns(self) -> int:
        return Family.n_given_columns(self.replace(ar=None))

    @property
    def memory(self) -> int:
        return self.lags if self.remembers else 0

    def for_labels(self) -> Self:
        return self.replace(remembers=False)

    @property
    def _is_shared(self) -> Mask:
        return np.array(["mean" in self.shared] + ["ar" in self.shared] * self.lags)

    def _is_free(self) -> Mask:
        return np.full((1, 1, self.lags + 1), self.held.get("ar") is not True)

    def count_free(self) -> int:
        return Family.count_free(self)

    # As a regression for each history

    def _expanded(self, n_histories: int) -> tuple[Floats, Floats, Floats]:
        """The histories, their (M, C, D, p + 1) means, and their (M, C, D, p) coefficients."""
        n_states = self.place.n_states
        histories = _histories(n_states, self.lags, n_histories > n_states)
        means = (histories.reshape(-1, n_states) @ self.mean).reshape(
            len(self.mean), n_histories, self.lags + 1, -1
        )
        return histories, means.swapaxes(2, 3), self.ar.repeat(n_histories // n_states, 1)

    def _centred_coef(self, n_histories: int) -> Floats:
        _, coef, ar = self._expanded(n_histories)
        before = coef[..., 1:] if self.centre is None else coef[..., 1:] - self.centre[..., 1:]
        coef[..., 0] -= np.add.reduce(ar * before, -1)
        coef[..., 1:] = ar
        return coef

    def compiled(self) -> list[Term]:
        n = self.n_kernel_states
        return self._terms(
            self._centred_coef(n), self._covariances().repeat(n // self.place.n_states, 1)
        )

    def _kernel_coef(self) -> Floats:
        coef: Floats = self.replace(centre=None)._centred_coef(self.n_kernel_states)[0]
        return coef

    # Training

    def guess(self, sample: Sample) -> dict[str, Any]:
        y = self.observations(sample.x)
        coef = self._least_squares(sample, y)[0]
        return {"mean": sample.average(y), "ar": coef[..., 1:], "sd": self.data_unit}

    def _intercept_slopes(self, n_histories: int) -> tuple[Floats, Floats]:
        """How each history's intercept moves with the (M, C, D, K) means and (M, C, D, p) `ar`."""
        histories, means, ar = self._expanded(n_histories)
        return histories[:, :1] - ar @ histories[:, 1:], self.centre[..., 1:] - means[..., 1:]

    def _by_state(self, values: Floats) -> Floats:
        sums: Floats = np.add.reduce(
            values.reshape(len(values), self.place.n_states, -1, *values.shape[2:]), 2
        )
        return sums

    def _step(self, name: str, information: Floats, gradient: Floats) -> Floats:
        """The change of a parameter, given the objective's derivatives by blocks."""
        shape = getattr(self, name).shape
        is_free = ~np.broadcast_to(self.held.get(name, False), (1, *shape[1:]))[0]
        tied = coefficients.ties(is_free, name in self.shared)[None]
        basis = (
            tied.swapaxes(2, 3) if name == "mean" else tied.reshape(1, tied.shape[1], -1, self.lags)
        )
        return coefficients.combine(coefficients.solve_within(information, gradient, basis), tied)

    def _maximized(self, squares: Floats, cross: Floats, scatter: Floats) -> Self:
        """The means given `ar`, and then `ar` given the means."""
        n, new, pull = squares.shape[1], self, cross[..., 0, :]
        weights = (self.sd**-2).repeat(n // self.place.n_states, 1)[..., None]
        before = self._centred_coef(n)
        if self.held.get("mean") is not True:
            slopes = self._intercept_slopes(n)[0]
            weighted = (weights * squares[..., 0, :1] * slopes).transpose(0, 2, 3, 1)
            gradient = np.add.reduce(weights * pull[..., :1] * slopes, 1)
            change = self._step("mean", weighted @ slopes.swapaxes(1, 2), gradient)
            new = self.updated(mean=self.mean + change)
            pull = pull - squares[..., 0] * np.einsum("mcdk,mkd->mcd", slopes, change)[..., None]
        if self.held.get("ar") is not True:
            slopes = new._intercept_slopes(n)[1]
            rows = squares[..., 1:, :] + slopes[..., None] * squares[..., :1, :]
            information = rows[..., 1:] + rows[..., :1] * slopes[..., None, :]
            information = self._by_state(weights[..., None] * information) + np.diag(
                self._ridge[1:]
            )
            gradient = self._by_state(weights * (pull[..., 1:] + slopes * pull[..., :1]))
            gradient -= self._ridge[1:] * self.ar
            flat = len(gradient), -1, self.lags
            change = self._step("ar", information.reshape(*flat, self.lags), gradient.reshape(flat))
            new = new.updated(ar=self.ar + change)
        change = self._by_block(new._centred_coef(n) - before)
        scatter = self._scatter_after(change, squares, cross, scatter)
        return new._with_spread(self._by_state(scatter), self._by_state(squares[..., 0, 0]))

    def gradient(self, sums: Sums) -> dict[str, Floats]:
        squares, cross, scatter = self._sums(sums)
        n = squares.shape[1]
        pull = cross[..., 0, :] * (self.sd**-2).repeat(n // self.place.n_states, 1)[..., None]
        of_means, of_ar = self._intercept_slopes(n)
        return {
            "mean": np.einsum("mcdk,mcd->mkd", of_means, pull[..., 0]),
            "ar": self._by_state(pull[..., 1:] + of_ar * pull[..., :1]) - self._ridge[1:] * self.ar,
            "sd": self._spread_gradient(
                self._by_state(scatter), self._by_state(squares[..., 0, 0])
            ),
        }

    def log_prior(self) -> Floats | None:
        return -sum_per_model(self._ridge[1:] * self.ar**2) / 2 if self.penalty else None

    def started(self, sums: Sums, firsts: Indices, step: int) -> Self:
        """The labels' means, with the pooled `ar` or, for every other start, with none."""
        squares, cross, _ = self._sums(sums)
        predicted = self._centred_coef(self.place.n_states)
        totals = cross[..., 0, 0] + np.add.reduce(predicted * squares[..., 0], -1)
        means = (totals + self.mean) / (squares[..., 0, 0] + 1)
        is_odd = ((np.arange(len(means)) - firsts) % 2)[:, None, None, None]
        return self.updated(
            mean=self.pooled("mean", means) / (self.place.n_states if "mean" in self.shared else 1),
            ar=self.ar * is_odd,
        )

    def features(self, sample: Sample) -> tuple[Floats, Floats]:
        residuals, more = super().features(sample)
        return more[:, -self.n_blocks :], np.hstack([residuals, more[:, : -self.n_blocks]])

    def to_free(self) -> dict[str, Floats]:
        free = Part.to_free(self)
        return {name: z / self.data_unit if name == "mean" else z for name, z in free.items()}

    def from_free(self, free: Mapping[str, Floats]) -> Self:
        return Part.from_free(
            self, {n: z * self.data_unit if n == "mean" else z for n, z in free.items()}
        )

    def location_unit(self, name: str) -> Any:
        if name == "mean":
            return self.sd
        return self.sd[..., None] / coefficients.spreads(self.root)[..., 1:]

    def order(self) -> tuple[Floats, Floats]:
        return self.mean[:, :, 0], self.sd[:, :, 0]
