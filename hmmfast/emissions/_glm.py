"""Generalised linear models in each state, which take one step of Newton's method per iteration."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from hmmfast._inference.engine import Sums
from hmmfast._inference.request import Term
from hmmfast._parts import coefficients, logits
from hmmfast._parts.arrays import Floats, log
from hmmfast._parts.domains import Mask
from hmmfast._parts.lazy import scipy
from hmmfast._parts.part import Indices
from hmmfast.emissions import _newton
from hmmfast.emissions._regression import Regression
from hmmfast.emissions._sample import Sample

#: In the order of the kernel's enumeration.
KERNELS = ("poisson", "binomial", "negative binomial", "gamma", "student")
#: The share of `_newton.SPACING` that is used: a predictor's third derivative can be large.
_SPACING_FACTOR = 0.25
#: The most that one M-step changes a predictor or the log of another parameter.
_MAX_STEP = 2.0


def _log_factorial(counts: Floats) -> Floats:
    logs: Floats = scipy("special").gammaln(counts + 1)
    return logs


def _of_counts(y: Floats, trials: Any) -> tuple[Any, Any]:
    return 0, -_log_factorial(y)


def _of_trials(y: Floats, trials: Any) -> tuple[Any, Any]:
    return trials, _log_factorial(trials) - _log_factorial(y) - _log_factorial(trials - y)


def _of_positives(y: Floats, trials: Any) -> tuple[Any, Any]:
    return log(y), -log(y) - 0.9189385332046728  # log √(2π)


def _of_student(scale: Floats, df: Floats) -> tuple[Floats, ...]:
    width = scale * np.sqrt(df)
    return (
        1 / width,
        (df + 1) / 2,
        np.log(scipy("special").poch(df / 2, 0.5) / (np.sqrt(np.pi) * width)),
    )


class Link(NamedTuple):
    """What sets one of these models apart."""

    kernel: str
    name: str
    #: From y and the trials: the kernel's second response, and the density's common part.
    responses: Callable[[Floats, Any], tuple[Any, Any]]
    #: From a generator, the base's parameters in their order, and the trials.
    draw: Callable[..., Any]
    #: The kernel's constants, from the other parameters.
    constants: Callable[..., tuple[Floats, ...]] = tuple


def _draw_trials(rng: np.random.Generator, p: Floats, trials: Any) -> Any:
    return rng.binomial(np.asarray(trials, np.int64), p)


LINKS = {
    "Poisson": Link("poisson", "log", _of_counts, lambda rng, rate, _: rng.poisson(rate)),
    "Bernoulli": Link("binomial", "logit", lambda y, trials: (1, 0), _draw_trials),
    "Binomial": Link("binomial", "logit", _of_trials, _draw_trials),
    "NegativeBinomial": Link(
        "negative binomial",
        "log",
        _of_counts,
        lambda rng, mean, size, _: rng.negative_binomial(size, size / (size + mean)),
        lambda size: (size, np.log(size)),
    ),
    "Gamma": Link(
        "gamma",
        "log",
        _of_positives,
        lambda rng, mean, sd, _: np.maximum(rng.gamma((mean / sd) ** 2, sd**2 / mean), 1e-300),
        lambda sd: (np.log(sd),),
    ),
    "StudentT": Link(
        "student",
        "identity",
        lambda y, trials: (0, 0),
        lambda rng, loc, scale, df, _: loc + scale * rng.standard_t(df, loc.shape),
        _of_student,
    ),
}


class GeneralisedRegression(Regression):
    """A scalar family whose first parameter is the inverse link of coef · (1, lags, inputs).

    A *point* is the (M, K, D, F + n) coefficients, followed by the logs of the other parameters.
    """

    n_responses = 3
    n_starting_steps = 4
    may_overshoot = True

    @property
    def _link(self) -> Link:
        return LINKS[type(self.base).__name__]

    @property
    def is_linear(self) -> bool:  # type: ignore[override]
        return self._link.name == "identity"

    @property
    def _others(self) -> list[str]:
        return list(self.declared)[1:]

    @property
    def collapsing(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.base.collapsing

    def _responses(self, y: Floats, others: Floats) -> Floats:
        trials = others if others.shape[1] else getattr(self.base, "trials", 1)
        return np.stack(np.broadcast_arrays(y, *self._link.responses(y, trials)), axis=-1)

    def _inverse_link(self, predictors: Floats) -> Floats:
        if self._link.name == "logit":
            return np.asarray(scipy("special").expit(predictors))
        return predictors if self.is_linear else np.exp(np.clip(predictors, -700, 700))

    def _draw_from(self, base: Any, states: Indices, rng: np.random.Generator) -> Floats:
        try:
            return np.asarray(
                self._link.draw(rng, *base.values().values(), getattr(base, "trials", 1))[:, 0]
            )
        except ValueError as error:
            raise ValueError(
                f"The mean of {self!r:.100} has grown too large to draw from ({error})"
            ) from None

    def _prediction_unit(self) -> Floats:
        unit: Floats = getattr(self, "scale") if self.is_linear else super()._prediction_unit()  # noqa: B009
        return unit

    def compiled(self) -> list[Term]:
        offsets = _SPACING_FACTOR * _newton.stencil(len(self.declared))
        moved = [
            getattr(self, name)[..., None] * np.exp(offsets[:, n])
            for n, name in enumerate(self._others, 1)
        ]
        points = np.zeros((*self.coef.shape[:3], len(offsets), 4))
        points[..., 0] = self._prediction_unit()[..., None] * offsets[:, 0]
        for n, constant in enumerate(self._link.constants(*moved), 1):
            points[..., n] = constant
        coef = coefficients.centred(self.coef, self.centre)
        kind = np.array([[float(KERNELS.index(self._link.kernel))]])
        return [
            self._block_place(d).term("glm", coef[:, :, d], points[:, :, d], self._centres(d), kind)
            for d in range(self.n_blocks)
        ]

    def _derivatives(self, sums: Sums) -> tuple[Floats, Floats, Floats]:
        """The gradient and the information at the centred point, and the (M, K, D) rows."""
        gains, curvature = (np.stack(own, axis=2) for own in zip(*sums, strict=True))
        n, size = len(self.declared), self.n_regressors
        values = np.moveaxis(gains, 3, 0).copy()
        values[0] = 0
        slopes, hessian = _newton.derivatives(values, n, _SPACING_FACTOR)
        unit = self._prediction_unit()[..., None]
        gradient = np.concatenate([slopes[..., 0] / unit, slopes[..., 0, 1:]], axis=-1)
        gradient[..., :size] -= self._ridge * self.coef
        information = np.empty((*gradient.shape, size + n - 1))
        spacing = _SPACING_FACTOR * _newton.SPACING * unit[..., None]
        information[..., :size, :size] = np.diag(self._ridge) - curvature / spacing**2
        information[..., :size, size:] = mixed = -hessian[..., 0, 1:] / unit[..., None]
        information[..., size:, :size] = mixed.swapaxes(-1, -2)
        information[..., size:, size:] = -hessian[..., 0, 1:, 1:]
        return gradient, information, gains[..., 0, 0]

    def _basis(self) -> coefficients.Directions:
        """The changes of a point that training may make."""
        of_coef = self._directions()
        size, shape = self.n_regressors, self.coef.shape[1:3]
        is_free = np.zeros((*shape, size + len(self._others)), bool)
        is_shared = np.zeros(is_free.shape[-1], bool)
        for n, name in enumerate(self._others, size):
            is_free[..., n] = ~np.broadcast_to(self.held.get(name, False), (1, *shape))[0]
            is_shared[n] = name in self.shared
        tied = coefficients.ties(is_free, is_shared)
        unit = self.data_unit[:, None, ..., None] if self.is_linear else 1

        def joined(own: Floats) -> Floats:
            basis = np.zeros((len(own), own.shape[1] + len(tied), *is_free.shape))
            basis[:, : own.shape[1], ..., :size], basis[:, own.shape[1] :] = own * unit, tied
            return basis

        return coefficients.Directions(*map(joined, of_coef))

    def maximize(self, sums: Sums) -> Self:
        gradient, information, count = self._derivatives(sums)
        basis, size, n_models = self._basis(), self.n_regressors, len(gradient)
        if not basis.plain.size:
            return self
        # The objective need not be concave, so each curvature counts by its size. Where a step
        # would be too long, the curvature is raised to shorten it.
        frame = np.zeros(information.shape)
        frame[..., :size, :size] = self.root / self._prediction_unit()[..., None, None]
        frame[..., size:, size:] = np.eye(len(self._others))
        inverse = np.linalg.inv(frame)
        scaled = np.nan_to_num(inverse.swapaxes(-1, -2) @ information @ inverse)
        curvatures, axes = np.linalg.eigh(scaled)
        along = np.abs(gradient[..., None, :] @ inverse @ axes)[..., 0, :]
        axes = frame.swapaxes(-1, -2) @ axes
        curvatures = np.maximum(np.abs(curvatures), along / _MAX_STEP + 1e-12 * count[..., None])
        information = (axes * curvatures[..., None, :]) @ axes.swapaxes(-1, -2)
        n = gradient.shape[-1]
        weights = coefficients.solve_within(
            information.reshape(n_models, -1, n, n),
            gradient.reshape(n_models, -1, n),
            basis.centred.reshape(*basis.centred.shape[:2], -1, n),
        )
        change = coefficients.combine(weights, basis.plain)
        others = {
            name: getattr(self, name) * np.exp(change[..., n])
            for n, name in enumerate(self._others, size)
        }
        return self.updated(coef=self.coef + change[..., :size], **others)

    def gradient(self, sums: Sums) -> dict[str, Floats]:
        slopes, size = self._derivatives(sums)[0], self.n_regressors
        return {"coef": coefficients.uncentred_gradient(slopes[..., :size], self.centre)} | {
            name: slopes[..., n] / getattr(self, name) for n, name in enumerate(self._others, size)
        }

    def separated(self, sums: Sums) -> Mask:
        if self._link.kernel in ("gamma", "student") or self.n_regressors == 1:
            return super().separated(sums)
        _, information, count = self._derivatives(sums)
        size = self.n_regressors
        least = coefficients.least_information(information[..., :size, :size], self.root)
        found: Mask = (least < logits.SEPARATED) & (count > size) & self._is_free().all(axis=-1)
        return np.asarray(found.any(axis=-1))

    # Starts

    def _on_link_scale(self, sample: Sample) -> Floats:
        """The (n, D) observations, moved off the edge where the link is infinite."""
        y, trials, _ = np.moveaxis(self.blocks(sample.x)[0], -1, 0)
        if self._link.name == "logit":
            return log((y + 0.5) / (trials - y + 0.5))
        if self.is_linear:
            return np.asarray(y)
        return log(y + 0.5 if self.support.is_whole else y)

    def _plain_sample(self, sample: Sample) -> Sample:
        """What the base's other parameters are guessed from."""
        y = self.observations(sample.x)
        return sample.of(self._least_squares(sample, y)[1] if self.is_linear else y)

    def measured(self, sample: Sample) -> Self:
        new = self._scaled(sample)
        return super(Regression, new).measured(new._plain_sample(sample))

    def guess(self, sample: Sample) -> dict[str, Any]:
        coef = self._least_squares(sample, self._on_link_scale(sample))[0]
        if not self._others:
            return {"coef": coef}
        plain = self.base.guess(self._plain_sample(sample))
        return {"coef": coef} | {name: plain[name] for name in self._others}

    def features(self, sample: Sample) -> tuple[Floats, Floats]:
        y = self._on_link_scale(sample)
        if self.is_linear:  # far outliers would each take a cluster
            residuals = sample.of(self._least_squares(sample, y)[1])
            unit = residuals.per_row(residuals.unit)
            y = y - residuals.x + unit * np.arcsinh(residuals.x / unit)
        return self._features_of(sample, y)

    def started(self, sums: Sums, firsts: Indices, step: int) -> Self:
        """A logit takes one step only: clusters of outcomes separate them, so it would diverge."""
        return self.maximize(sums) if step == 0 or self._link.name != "logit" else self

    def collapsed(self, visits: Floats) -> Mask | None:
        spreads = [name for name in self.collapsing if self.held.get(name) is not True]
        if not spreads or (found := super().collapsed(visits)) is None:
            return None
        if any(name not in self.shared for name in spreads):
            found |= self._has_too_few_rows(visits)
        return found

    def limits(self) -> dict[str, tuple[Any, Any]]:
        if self.centre is None:
            return {}
        typical = self._inverse_link(coefficients.centred(self.coef, self.centre)[..., 0])
        plain = self.base.replace(
            **{next(iter(self.base.declared)): typical},
            variance_floor=self.variance_floor,
            shared=self.shared,
        )
        return {name: own for name, own in plain.limits().items() if name in self._others}
