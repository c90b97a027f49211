"""Switching regressions and vector autoregressions."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hmmfast._inference.engine import Sums
from hmmfast._inference.request import Term
from hmmfast._parts import coefficients
from hmmfast._parts.arrays import Floats, ratio_or
from hmmfast._parts.domains import Domain, Mask
from hmmfast._parts.part import Indices
from hmmfast.emissions import _covariance
from hmmfast.emissions._covariance import diagonal, diagonal_matrices
from hmmfast.emissions._regression import Regression
from hmmfast.emissions._sample import Sample


class GaussianRegression(Regression):
    """`Normal` or `MultivariateNormal` about coef · (1, lags, inputs).

    Inside, covariances and sums have an axis of blocks: a matrix of 1 × 1 for each column of
    `Normal`, and one of D × D for `MultivariateNormal`.
    """

    base: Any
    is_linear = True

    @property
    def _spread(self) -> str:
        name: str = self.base.names[1]
        return name

    @property
    def _is_vector(self) -> bool:
        return self._spread == "cov"

    @property
    def n_blocks(self) -> int:
        return 1 if self._is_vector else self.place.n_columns

    @property
    def n_responses(self) -> int:  # type: ignore[override]
        return self.place.n_columns // self.n_blocks

    @property
    def n_lag_columns(self) -> int:
        return self.lags * self.n_responses

    def regressor_names(self) -> list[str]:
        if not self._is_vector:
            return super().regressor_names()
        lags = [f"lag {n + 1} of {d}" for n, d in np.ndindex(self.lags, self.n_responses)]
        return ["intercept", *lags, *map(str, self.inputs)]

    def domain(self, name: str) -> Domain:
        return self.base.domain(name) if name == self._spread else super().domain(name)

    def axes(self, name: str) -> tuple[str, ...]:
        return self.base.axes(name) if name == self._spread else super().axes(name)

    def common_axes(self, name: str) -> tuple[int, ...]:
        own = self.base.common_axes(name) if name == self._spread else ()
        return (*{*own, *super().common_axes(name)},)

    def _responses(self, y: Floats, others: Floats) -> Floats:
        return self._as_lags(y)

    def _as_lags(self, y: Floats) -> Floats:
        return y.reshape(*y.shape[:-1], self.n_blocks, self.n_responses)

    def observations(self, rows: NDArray[Any]) -> NDArray[Any]:
        return self.blocks(rows)[0].reshape(len(rows), self.place.n_columns)

    def _draw_from(self, base: Any, states: Indices, rng: np.random.Generator) -> Floats:
        now = states // (self.n_kernel_states // self.place.n_states)
        noise = self._as_lags(rng.standard_normal(base.means[:, 0].shape))
        factors = np.linalg.cholesky(self._covariances()[0])[now]
        return np.asarray(base.means[:, 0] + (factors @ noise[..., None]).reshape(len(now), -1))

    # The kernel

    def _variances(self) -> Floats:
        """(M, K, D)."""
        values: Floats = getattr(self, self._spread)
        if self.base.has_matrices:
            return diagonal(values)
        return values if self._is_vector else values**2

    def _covariances(self) -> Floats:
        """(M, K, blocks, n, n)."""
        if self.base.has_matrices:
            values: Floats = getattr(self, self._spread)[:, :, None]
            return (values + values.swapaxes(-1, -2)) / 2
        return diagonal_matrices(self._as_lags(self._variances()))

    def _precisions(self) -> Floats:
        covars = self._covariances()
        return 1 / covars if self.n_responses == 1 else np.asarray(np.linalg.inv(covars))

    def _by_block(self, coef: Floats) -> Floats:
        return coef.reshape(*coef.shape[:-2], self.n_blocks, self.n_responses, -1)

    def _terms(self, coef: Floats, covars: Floats) -> list[Term]:
        scales = covars**-0.5 if self.n_responses == 1 else _covariance.whiten(covars)
        constants = np.add.reduce(np.log(diagonal(scales) * 0.3989422804014327), -1)  # 1 / √(2π)
        zeros, coef = np.zeros((1, self.n_responses)), self._by_block(coef)
        return [
            self._block_place(b).term(
                "regression",
                *(constants[:, :, b], zeros, scales[:, :, b], covars[:, :, b], coef[:, :, b]),
                self._centres(b),
            )
            for b in range(self.n_blocks)
        ]

    def compiled(self) -> list[Term]:
        return self._terms(coefficients.centred(self.coef, self.centre), self._covariances())

    def _sums(self, sums: Sums) -> tuple[Floats, Floats, Floats]:
        """Σγ·xxᵀ, Σγ·rxᵀ and Σγ·rrᵀ by block, where r are the residuals."""
        if len(sums) == 1:
            return sums[0][0][:, :, None], sums[0][1][:, :, None], sums[0][3][:, :, None]
        squares, cross, _, scatter = (np.stack(own, axis=2) for own in zip(*sums, strict=True))
        return squares, cross, scatter

    # Training

    def measured(self, sample: Sample) -> Self:
        new = self._scaled(sample)
        y = sample.of(self.observations(sample.x))
        residuals = sample.of(new._least_squares(sample, y.x)[1])
        floor = np.maximum(1e-8 * residuals.variance, 1e-26 * (y.mean**2 + y.unit**2))
        if 2 in self.common_axes(self._spread):
            floor = floor.mean(axis=-1, keepdims=True)
        return new.replace(
            data_unit=np.sqrt(np.maximum(residuals.variance, floor)),
            variance_floor=np.minimum(floor, np.maximum(y.variance_floor, 1e-290)),
            n_distinct=y.n_distinct,
        )

    def guess(self, sample: Sample) -> dict[str, Any]:
        coef = self._least_squares(sample, self.observations(sample.x))[0]
        variances = self.data_unit**2
        if 2 in self.common_axes(self._spread):
            variances = variances.mean(axis=-1, keepdims=True)
        covars = diagonal_matrices(variances) if self.base.has_matrices else variances
        return {"coef": coef, self._spread: covars if self._is_vector else self.data_unit}

    def features(self, sample: Sample) -> tuple[Floats, Floats]:
        return self._features_of(sample, self.observations(sample.x))

    def _change(self, squares: Floats, cross: Floats) -> Floats:
        """The change that leads to the best coefficients."""
        if not (self.penalty or "coef" in self.held or self._is_shared.any()):
            change = coefficients.solve(squares, cross.swapaxes(-1, -2)).swapaxes(-1, -2)
            return coefficients.centred(change.reshape(self.coef.shape), -self.centre)
        if self.held.get("coef") is True:
            return np.zeros_like(self.coef)
        size, precisions = self.n_responses * self.n_regressors, self._precisions()
        information = np.einsum("mkbde,mkbfg->mkbdfeg", precisions, squares)
        information = information.reshape(len(squares), -1, size, size)
        information += np.diag(np.tile(self._ridge, self.n_responses))
        gradient = (precisions @ cross).reshape(self.coef.shape) - self._ridge * self.coef
        basis = self._directions()
        weights = coefficients.solve_within(
            information,
            gradient.reshape(len(squares), -1, size),
            basis.centred.reshape(*basis.centred.shape[:2], -1, size),
        )
        return coefficients.combine(weights, basis.plain)

    @staticmethod
    def _scatter_after(change: Floats, squares: Floats, cross: Floats, scatter: Floats) -> Floats:
        """Σγ(r − Δx)(r − Δx)ᵀ = Σγrrᵀ − 2Δ(Σγxrᵀ − Σγxxᵀ·Δᵀ / 2), once made symmetric."""
        return scatter - change @ (2 * cross - change @ squares).swapaxes(-1, -2)

    def _with_spread(self, scatter: Floats, count: Floats) -> Self:
        """From the (M, K, blocks, n, n) sums of squares of (M, K, blocks) rows."""
        name = self._spread
        if self.held.get(name) is True:
            return self
        if self.base.has_matrices:
            scatter, count, before = scatter[:, :, 0], count[..., None], getattr(self, name)
        else:
            scatter, before = diagonal(scatter).reshape(*count.shape[:2], -1), self._variances()
            count = count + np.zeros_like(scatter)
        covars = ratio_or(before, self.pooled(name, scatter), self.pooled(name, count))
        if self.base.has_matrices:
            return self.updated(cov=_covariance.floored(covars, self.variance_floor))
        covars = np.maximum(covars, self.variance_floor)
        return self.updated(**{name: covars if self._is_vector else np.sqrt(covars)})

    def maximize(self, sums: Sums) -> Self:
        return self._maximized(*self._sums(sums))

    def _maximized(self, squares: Floats, cross: Floats, scatter: Floats) -> Self:
        new = self.updated(coef=self.coef + self._change(squares, cross))
        change = self._by_block(coefficients.centred(new.coef - self.coef, self.centre))
        scatter = self._scatter_after(change, squares, cross, scatter)
        return new._with_spread(scatter, squares[..., 0, 0])

    def started(self, sums: Sums, firsts: Indices, step: int) -> Self:
        """One pseudo-row of the pooled regression keeps a small cluster's fit nonsingular."""
        squares, cross, scatter = self._sums(sums)
        squares = squares + self.root.swapaxes(-1, -2) @ self.root
        return self._maximized(squares, cross, scatter + self._covariances())

    def from_free(self, free: Any) -> Self:
        new = super().from_free(free)
        return new._with_spread(new._covariances(), np.ones((*self.variance_shape, self.n_blocks)))

    @property
    def variance_shape(self) -> tuple[int, ...]:
        shape: tuple[int, ...] = getattr(self, self._spread).shape[:2]
        return shape

    may_overshoot = False

    def limits(self) -> dict[str, tuple[Any, Any]]:
        if self.base.has_matrices or self.variance_floor is None:
            return {}
        return {self._spread: (self.variance_floor ** (1 if self._is_vector else 0.5), np.inf)}

    def collapsed(self, visits: Floats) -> Mask | None:
        if self.held.get(self._spread) is True:
            return None
        found: Mask = (self._variances() <= 1.01 * self.variance_floor).any(axis=-1)
        if self.base.has_matrices:
            found |= _covariance.is_singular(getattr(self, self._spread))
        if 1 not in self.common_axes(self._spread):
            n_spreads = self.n_responses if self.base.has_matrices else 1
            found |= self._has_too_few_rows(visits, n_spreads)
        return found

    def _spread_gradient(self, scatter: Floats, count: Floats) -> Floats:
        precisions = self._precisions()
        slopes = (precisions @ scatter @ precisions - count[..., None, None] * precisions) / 2
        if self.base.has_matrices:
            return slopes[:, :, 0]
        slopes = diagonal(slopes).reshape(*count.shape[:2], -1)
        return slopes if self._is_vector else 2 * slopes * getattr(self, self._spread)

    def gradient(self, sums: Sums) -> dict[str, Floats]:
        squares, cross, scatter = self._sums(sums)
        slopes = (self._precisions() @ cross).reshape(self.coef.shape) - self._ridge * self.coef
        return {
            "coef": coefficients.uncentred_gradient(slopes, self.centre),
            self._spread: self._spread_gradient(scatter, squares[..., 0, 0]),
        }

    def directions(self, name: str, counts: Any) -> Floats:
        basis = super().directions(name, counts)
        if name != "coef" or not self.base.has_matrices or name in self.held:
            return basis
        covars = self._covariances()[:, :, 0]
        if self._is_shared.any():
            covars = covars.mean(1, keepdims=True)
        return np.asarray(_covariance.correlated(covars) @ basis)

    def _prediction_unit(self) -> Floats:
        units: Floats = diagonal(self._precisions()).reshape(*self.variance_shape, -1) ** -0.5
        return units
