"""What the Gaussian families share: the kernel, the M-step, and the safeguards on variances."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from hmmfast._inference.engine import Sums
from hmmfast._inference.request import Term
from hmmfast._parts.arrays import Floats, ratio_or, sum_per_model
from hmmfast._parts.domains import Mask
from hmmfast._parts.lazy import scipy
from hmmfast._parts.part import Indices, Part
from hmmfast._parts.walk import steps_by_label
from hmmfast.emissions import _covariance
from hmmfast.emissions._covariance import diagonal, diagonal_matrices, outer
from hmmfast.emissions._family import Family
from hmmfast.emissions._sample import Sample

#: With fewer values than this per parameter, covariances shrink.
_ENOUGH_VALUES = 10
#: The rows that the pooled variances within states are then worth, at most. A matrix gets one
#: more per column, since it needs as many to be regular.
_SHRINKAGE = 8
#: Up to this many features, the starts look at their products too.
_MAX_PRODUCTS = 6


class Gaussians(Family):
    """Gaussians with (M, K, D) `means`, or (M, K, C, D) in a mixture.

    `covars` are variances of the same shape, or matrices. Sums of squares are taken about the
    means, so data far from zero lose no digits.
    """

    #: What the mean and the covariance are declared as.
    names: ClassVar[tuple[str, str]] = ("mean", "cov")
    has_matrices = False
    n_mix = 1
    #: The power of the standard deviation that is declared.
    _power = 2

    # A conjugate prior: `mean_weight` rows at `mean_prior`; and what is added to each distinct
    # covariance's sum of squares and to its count.
    mean_prior: Any = None
    mean_weight: Any = None
    scatter_prior: Any = None
    count_prior: Any = None
    #: The weight of a row if the covariances shrink when the rows are few, and otherwise 0.
    shrinks = 0.0
    n_rows: Any = None
    is_regular: Any = None
    per_model = (
        *Family.per_model,
        *("mean_prior", "mean_weight", "scatter_prior", "count_prior", "n_rows", "is_regular"),
    )

    @property
    def means(self) -> Floats:
        means: Floats = getattr(self, self.names[0])
        return means

    @property
    def covars(self) -> Floats:
        covars: Floats = getattr(self, self.names[1])
        return covars

    def _declared_form(self, covars: Floats) -> Floats:
        return covars

    def _variances(self, covars: Floats) -> Floats:
        return diagonal(covars) if self.has_matrices else covars

    def _aligned(self, per_group: Floats) -> Floats:
        """(M, 1, D) values, with the axes of the means."""
        return per_group if self.means.ndim == 3 else per_group[:, :, None]

    def _log_weights(self) -> Any:
        """What is added to each Gaussian's log-density, if anything."""
        return None

    def compiled(self) -> list[Term]:
        means, covars, has_matrices = self.means, self.covars, self.has_matrices
        scales = _covariance.whiten(covars) if has_matrices else np.reciprocal(np.sqrt(covars))
        logs = np.log(self._variances(scales) * 0.3989422804014327)  # 1 / √(2π)
        constants = logs[..., 0] if logs.shape[-1] == 1 else np.add.reduce(logs, -1)
        if (weights := self._log_weights()) is not None:
            constants = constants + weights
        parameters = [constants, means, scales]
        if self.place.missing:
            symmetric = (covars + covars.swapaxes(-1, -2)) / 2 if has_matrices else None
            parameters.append(-2 * logs if symmetric is None else symmetric)
        if means.ndim == 3:
            parameters = [values[:, :, None] for values in parameters]
        kernel = "gaussian_full" if has_matrices else "gaussian_diag"
        return [self.place.term(kernel, *parameters)]

    def excludes(self, block: NDArray[Any]) -> tuple[Mask, str]:
        return super().excludes(block)[0], "Observations and their squares must be finite"

    # The M-step

    def unpacked(self, sums: Sums) -> tuple[Floats, Floats, Floats]:
        """Σγ for all features or for each, Σγ(x − mean), and Σγ(x − mean)²."""
        arrays = [each[:, :, 0] for each in sums[0]] if self.means.ndim == 3 else sums[0]
        return arrays[3] if len(arrays) == 4 else arrays[0][..., None], arrays[1], arrays[2]

    def maximize(self, sums: Sums) -> Self:
        return self._maximized(*self.unpacked(sums))

    def _maximized(self, count: Floats, first: Floats, second: Floats) -> Self:
        centre, (mean_name, covar_name) = self.means, self.names
        pull, weight = first, count
        if self.mean_weight is not None:
            pull = first + self.mean_weight * (self.mean_prior - centre)
            weight = count + self.mean_weight
        shift = (
            self._shared_shift(pull, weight)
            if mean_name in self.shared
            else ratio_or(0.0, pull, weight)
        )
        means = centre + shift
        if self.held or self.limits():
            new = self.updated(**{mean_name: means})
            if self.held.get(covar_name) is True:
                return new
            means = new.means
        scatter = self._scatter(count, first, second, means - centre)
        if self.mean_weight is not None:
            offset = np.sqrt(self.mean_weight) * (means - self.mean_prior)
            scatter = scatter + (outer(offset) if self.has_matrices else offset**2)
        if self.has_matrices:
            count = count[..., None]
        if self.common_axes(covar_name):
            count = count if self.has_matrices else count + np.zeros_like(scatter)
            scatter, count = self.pooled(covar_name, scatter), self.pooled(covar_name, count)
        if self.scatter_prior is not None:
            scatter, count = scatter + self.scatter_prior, self._with_prior_count(count)
        return self._with_covars(ratio_or(self.covars, scatter, count), **{mean_name: means})

    def gradient(self, sums: Sums) -> dict[str, Floats]:
        count, pull, scatter = self.unpacked(sums)
        if self.has_matrices:
            count = count[..., None]
        if self.mean_weight is not None:
            offset = self.mean_prior - self.means
            pull, offset = pull + self.mean_weight * offset, np.sqrt(self.mean_weight) * offset
            scatter = scatter + (outer(offset) if self.has_matrices else offset**2)
        if self.scatter_prior is not None:
            copies = np.prod([scatter.shape[axis] for axis in self.common_axes(self.names[1])])
            scatter, count = (
                scatter + self.scatter_prior / copies,
                count + self.count_prior / copies,
            )
        if self.has_matrices:
            precisions = np.linalg.inv(self.covars)
            slopes = (precisions @ scatter @ precisions - count * precisions) / 2
            return dict(
                zip(self.names, ((precisions @ pull[..., None])[..., 0], slopes), strict=True)
            )
        slopes = (scatter / self.covars - count) / getattr(self, self.names[1])
        return dict(zip(self.names, (pull / self.covars, slopes / self._power), strict=True))

    def location_unit(self, name: str) -> Any:
        return (
            diagonal(np.asarray(np.linalg.inv(self.covars), np.float64)) ** -0.5
            if self.has_matrices
            else np.sqrt(self.covars)
        )

    def directions(self, name: str, counts: Any) -> Floats:
        """A variance on its floor is held."""
        if name == self.names[0] and self.has_matrices and name not in self.held:
            mixing = _covariance.correlated(self.covars.mean(self.common_axes(name), keepdims=True))
            return np.asarray((mixing @ super().directions(name, counts)[..., None])[..., 0])
        if name != self.names[1] or self.held.get(name) is True:
            return super().directions(name, counts)
        is_held: Any = self._variances(self.covars) <= 1.01 * self._aligned(self.variance_floor)
        if self.has_matrices:
            is_held = is_held.any(axis=-1)[..., None, None]
        return Family.directions(
            self.replace(held={name: is_held | self.held.get(name, False)}), name, counts
        )

    def log_tails(self, x: Floats) -> tuple[Floats, Floats]:
        """The tails of each column's marginal distribution."""
        z = (self._aligned(x) - self.means) / np.sqrt(self._variances(self.covars))
        return scipy("special").log_ndtr(z), scipy("special").log_ndtr(-z)

    def _with_prior_count(self, count: Floats) -> Floats:
        total: Floats = count + self.count_prior
        return total

    def _shared_shift(self, pull: Floats, weight: Floats) -> Floats:
        """The change of a shared mean, in which each state is weighted by its precision."""
        if not self.has_matrices:
            pull, weight = ((x / self.covars).sum(1, keepdims=True) for x in (pull, weight))
            return ratio_or(0.0, pull, weight)
        precisions = np.linalg.inv(self.covars)
        total = ((weight[..., None] + 1e-100) * precisions).sum(1, keepdims=True)
        return np.linalg.solve(total, (precisions @ pull[..., None]).sum(1, keepdims=True))[..., 0]  # type: ignore[no-any-return, unused-ignore]

    def _scatter(self, count: Floats, first: Floats, second: Floats, shift: Floats) -> Floats:
        """Σγ(y − s)² = Σγy² − 2s·(Σγy − s·Σγ / 2). Matrices are made symmetric later."""
        lever = first + first - count * shift
        if self.has_matrices:
            return second - shift[..., :, None] * lever[..., None, :]
        return second - shift * lever

    def _with_covars(self, covars: Floats, **others: Floats) -> Self:
        floor = self._aligned(self.variance_floor)
        covars = (
            _covariance.floored(covars, floor) if self.has_matrices else np.maximum(covars, floor)
        )
        return self.updated(**others, **{self.names[1]: self._declared_form(covars)})

    @property
    def may_overshoot(self) -> bool:  # type: ignore[override]
        return self.has_matrices and isinstance(self.held.get(self.names[0]), np.ndarray)

    def priors(self) -> list[Any]:
        return [self.mean_prior, self.mean_weight, self.scatter_prior, self.count_prior]

    def log_prior(self) -> Floats | None:
        if self.scatter_prior is None and self.mean_weight is None:
            return None
        covars, total = self.covars, np.zeros(len(self.means))
        precisions = np.linalg.inv(covars) if self.has_matrices else 1 / covars
        if self.mean_weight is not None:
            offset = np.sqrt(self.mean_weight) * (self.means - self.mean_prior)
            total += sum_per_model(precisions * (outer(offset) if self.has_matrices else offset**2))
        if self.scatter_prior is not None:
            logs = (
                np.linalg.slogdet(covars)[1][..., None, None]
                if self.has_matrices
                else np.log(covars)
            )
            copies = np.prod([covars.shape[axis] for axis in self.common_axes(self.names[1])])
            total += sum_per_model(self.count_prior * logs) / copies
            total += sum_per_model(self.scatter_prior * precisions) / copies
        return -total / 2

    # Starts and safeguards

    def measured(self, sample: Sample) -> Self:
        new = super().measured(sample).replace(n_rows=sample.sizes)
        if not self.has_matrices and self.means.ndim - 1 in self.common_axes(self.names[1]):
            new.variance_floor = new.variance_floor.mean(axis=-1, keepdims=True)
        return new

    def guess(self, sample: Sample) -> dict[str, Any]:
        variances = self._aligned(sample.unit**2)
        if not self.has_matrices and self.means.ndim - 1 in self.common_axes(self.names[1]):
            variances = variances.mean(axis=-1, keepdims=True)
        covars = diagonal_matrices(variances) if self.has_matrices else variances
        return dict(
            zip(self.names, (self._aligned(sample.mean), self._declared_form(covars)), strict=True)
        )

    def with_pseudo_counts(self, row_weight: float) -> Self:
        is_given = self.scatter_prior is not None or self.names[1] in self.given()
        return self if is_given else self.replace(shrinks=row_weight)

    def within(self, sums: Sums) -> Floats:
        """The pooled variances within states, with the axes of the means."""
        count, first, second = self.unpacked(sums)
        squares = self._variances(second) - ratio_or(0.0, first**2, count)
        axes = tuple(range(1, first.ndim - 1))
        pooled = ratio_or(0.0, squares.sum(axes, keepdims=True), count.sum(axes, keepdims=True))
        # Where clusters have no spread, or rounding has hidden it, there is only the data's.
        whole = self._aligned(self.data_unit) ** 2
        is_lost = pooled <= np.maximum(1e-13 * whole, self._aligned(self.variance_floor))
        return np.where(
            is_lost, np.maximum(1e-13 * whole, self._aligned(self.variance_floor)), pooled
        )

    def _pseudo_rows(self, within: Floats, n_rows: Any) -> dict[str, Floats]:
        """The prior that adds `n_rows` rows with these variances to each distinct covariance."""
        count = np.ones_like(within[..., :1]) * np.reshape(n_rows, (-1, *[1] * (within.ndim - 1)))
        if self.has_matrices:
            scatter, count = diagonal_matrices(count * within), count[..., None]
        elif within.ndim - 1 in self.common_axes(self.names[1]):
            scatter, count = count * within.sum(axis=-1, keepdims=True), count * within.shape[-1]
        else:
            scatter = count * within
        return {"scatter_prior": scatter, "count_prior": count}

    def started(self, sums: Sums, firsts: Indices, step: int) -> Self:
        within = self.within(sums)
        # One row of the pooled variances keeps a small cluster's covariance regular.
        fitted = self.replace(**self._pseudo_rows(within, 1)).maximize(sums)
        new = self.replace(**fitted.values())
        if self.shrinks and step == 0:
            values = self.n_rows * within.shape[-1] / self._n_values()
            most = _SHRINKAGE + (within.shape[-1] if self.has_matrices else 0)
            rows = most * self.shrinks * np.maximum(1 - values / _ENOUGH_VALUES, 0)
            if rows.any():
                new = new.replace(**self._pseudo_rows(within[firsts], rows))
        return new

    def _n_values(self) -> int:
        """The free means and covariances of one model."""
        size, covar_name = self.place.n_columns, self.names[1]
        n_covars = int(np.prod(self._shapes(covar_name)[1]))
        return int(self.means[0].size) + (
            n_covars * (size + 1) // (2 * size) if self.has_matrices else n_covars
        )

    def guessed(self, sample: Sample) -> Self:
        if self.names[0] not in self.given() and sample.sizes.min() < self.place.n_states:
            raise ValueError(
                f"X has {sample.sizes.min()} rows, too few to find means for "
                f"{self.place.n_states} states"
            )
        new = super().guessed(sample)
        if self.has_matrices:
            groups = np.split(sample.standardised, sample.bounds[1:-1])
            products = np.array([z.T @ z for z in groups])
            new.is_regular = ~_covariance.is_singular(products)
        return new

    def _rows_per_gaussian(self, visits: Floats) -> Floats:
        return visits

    def collapsed(self, visits: Floats) -> Mask | None:
        if self.held.get(self.names[1]) is True:
            return None
        n_gaussians = self.place.n_states * self.n_mix
        on_floor = self._variances(self.covars) <= 1.01 * self._aligned(self.variance_floor)
        found: Any = (on_floor & (self._aligned(self.n_distinct) > n_gaussians)).any(axis=-1)
        if self.has_matrices and self.is_regular is not None:
            per_model = (-1, *[1] * (found.ndim - 1))
            found |= _covariance.is_singular(self.covars) & self.is_regular.reshape(per_model)
            rows = self._rows_per_gaussian(visits)
            rows, least = self.pooled(self.names[1], rows), 2 * (self.place.n_columns + 1)
            has_enough = self.n_rows >= least * rows[0].size
            found |= (rows < least) & has_enough.reshape(per_model)
        return np.asarray(found if found.ndim == 2 else found.any(axis=2))

    def features(self, sample: Sample) -> tuple[Floats, Floats | None]:
        levels = sample.standardised
        spreads = np.sqrt(np.abs(levels))
        if self.has_matrices and 1 < levels.shape[1] <= _MAX_PRODUCTS:
            left, right = np.triu_indices(levels.shape[1], 1)
            spreads = np.hstack([spreads, np.tanh(levels[:, left] * levels[:, right])])
        return levels, sample.of(spreads).standardised

    def to_free(self) -> dict[str, Floats]:
        free, (mean_name, covar_name) = Part.to_free(self), self.names
        if mean_name in free:
            free[mean_name] = free[mean_name] / self._aligned(self.data_unit)
        if self.has_matrices and covar_name in free:
            free[covar_name] = free[covar_name] / self._aligned(self.data_unit)[..., None]
        return free

    def from_free(self, free: Mapping[str, Floats]) -> Self:
        free, (mean_name, covar_name) = dict(free), self.names
        if mean_name in free:
            free[mean_name] = free[mean_name] * self._aligned(self.data_unit)
        if self.has_matrices and covar_name in free:
            free[covar_name] = free[covar_name] * self._aligned(self.data_unit)[..., None]
        new = Part.from_free(self, free)
        return new._with_covars(new.covars)

    def moments(self) -> tuple[Floats, Floats]:
        return self.means, np.sqrt(self._variances(self.covars))

    def _drawn(self, chosen: tuple[Indices, ...], rng: np.random.Generator) -> Floats:
        """A row from each of the chosen Gaussians."""
        means = self.means[0][chosen]
        noise = rng.standard_normal(means.shape)
        if not self.has_matrices:
            return np.asarray(means + noise * np.sqrt(self.covars[0][chosen]))
        factors = np.linalg.cholesky(self.covars).reshape(-1, *self.covars.shape[-2:])
        for label, steps in steps_by_label(np.ravel_multi_index(chosen, self.means.shape[1:-1])):
            means[steps] += noise[steps] @ factors[label].T
        return np.asarray(means)

    def draw(self, states: Indices, rng: np.random.Generator) -> NDArray[Any]:
        return self._drawn((states,), rng)
