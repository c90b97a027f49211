"""The parts of a variational model, whose parameters are those of posterior distributions.

Their weights in the E-step are exp E[log p], and their `log_prior` is minus the divergence from
the prior, so that EM's objective is the variational bound.
"""

from typing import Any, Self

import numpy as np

from hmmfast._hmmlearn._kl_divergence import (
    expected_log,
    kl_dirichlet,
    kl_wishart_dof,
    wishart_halves,
)
from hmmfast._inference.chain import Chain
from hmmfast._inference.engine import Sums
from hmmfast._inference.request import Chains, Term
from hmmfast._parts.arrays import Floats, ratio_or, sum_per_model
from hmmfast._parts.domains import POSITIVE, Domain
from hmmfast._parts.lazy import scipy
from hmmfast._parts.part import Indices, parameter
from hmmfast.emissions import Categorical, MultivariateNormal
from hmmfast.emissions._covariance import diagonal_matrices, outer
from hmmfast.emissions._sample import Sample
from hmmfast.transitions._matrix import Matrix, is_symmetric

#: The default scale of the Wishart prior, as a share of the pooled variances within states.
_SCALE_SHARE = 1e-3


class DirichletChain(Matrix):
    """`start` and `trans` are concentrations."""

    #: Those of their priors.
    concentrations: tuple[Floats, Floats]
    prunes = True

    def domain(self, name: str) -> Any:
        return POSITIVE

    def chains(self) -> Chains:
        return Chains(expected_log(self.start), expected_log(self.trans), None, True)

    def chain(self, model: int = 0) -> Chain:
        return Chain(expected_log(self.start[model]), expected_log(self.trans[model]), log=True)

    def is_exchangeable(self) -> bool:
        return super().is_exchangeable() and all(
            is_symmetric(own[0]) for own in self.concentrations
        )

    def with_pseudo_counts(self, row_weight: float) -> Self:
        return self

    def guessed(self) -> Self:
        return self.filled(
            {name: own + 1 for name, own in zip(self.declared, self.concentrations, strict=True)}
        )

    def started(self, moves: Floats) -> Self:
        return self.updated(trans=self.concentrations[1] + self.smoothed(moves))

    def maximize(self, firsts: Floats, counts: Floats, more: Any = None) -> Self:
        return self.updated(
            start=self.concentrations[0] + firsts, trans=self.concentrations[1] + counts
        )

    def log_prior(self) -> Floats:
        divergence = kl_dirichlet(self.start, self.concentrations[0])
        return -(divergence + kl_dirichlet(self.trans, self.concentrations[1]).sum(axis=1))  # type: ignore[no-any-return]


class DirichletCategorical(Categorical):
    """`probs` are concentrations."""

    concentrations: Floats

    def domain(self, name: str) -> Domain:
        return POSITIVE

    def compiled(self) -> list[Term]:
        logs = expected_log(self.probs[:, :, 0])
        if logs.min() > -100:  # so the weights are doubles, and the quicker kernel can take them
            return [self.place.term("categorical", np.exp(logs))]
        return [self.place.term("table", logs)]

    def priors(self) -> list[Any]:
        return [self.concentrations]

    def with_pseudo_counts(self, row_weight: float) -> Self:
        return self

    def guess(self, sample: Sample) -> dict[str, Any]:
        rows = sample.sizes[:, None, None, None] / self.place.n_states
        return {"probs": self.concentrations + rows * super().guess(sample)["probs"]}

    def started(self, sums: Sums, firsts: Indices, step: int) -> Self:
        counts = self.counts(sums)
        shares = self.probs / self.probs.sum(axis=-1, keepdims=True)
        blended = 0.95 * counts + 0.05 * counts.sum(axis=-1, keepdims=True) * shares
        return self.updated(probs=self.concentrations + blended)

    def maximize(self, sums: Sums) -> Self:
        return self.updated(probs=self.concentrations + self.counts(sums))

    def log_prior(self) -> Floats:
        return -sum_per_model(kl_dirichlet(self.probs, self.concentrations))

    def moments(self) -> tuple[Floats, Floats]:
        return Categorical.moments(
            self.replace(probs=self.probs / self.probs.sum(-1, keepdims=True))
        )


class NormalWishart(MultivariateNormal):
    """A precision is Wishart with `dof` and the expectation `cov`⁻¹; given it, the mean is normal.

    That is the conjugate prior of `Gaussians`, so their M-step gives the posterior.
    """

    beta: Floats = parameter(POSITIVE)
    dof: Floats = parameter(POSITIVE)
    #: hmmlearn's bound leaves out −D/2 · log 2π per row.
    leaves_out_constant = False

    @property
    def _n_pooled(self) -> int:
        """A spherical variance pools D features, and so has D times the prior."""
        return self.place.n_columns if self.covariance == "spherical" else 1

    def with_priors(self, mean: Any, beta: Any, dof: Any, scale: Any) -> Self:
        """From hmmlearn's forms. None leaves a default to `started`."""
        tail = (1,) * (self.cov.ndim - 2)
        if scale is not None:
            scale = self._n_pooled * (scale[:, None] if self.covariance == "spherical" else scale)
            scale = scale.reshape((1,) * (self.cov.ndim - scale.ndim) + scale.shape)
        return self.replace(
            mean_prior=None if mean is None else mean[None],
            mean_weight=None if beta is None else beta[None, :, None],
            count_prior=self._n_pooled * np.reshape(dof, (1, -1, *tail)),
            scatter_prior=scale,
        )

    def _prior(self) -> tuple[Floats, Floats, Floats]:
        """The priors' beta and dof, each (M or 1, K or 1), and their scale."""
        dof = self.count_prior.reshape(self.count_prior.shape[:2]) / self._n_pooled
        return self.mean_weight[..., 0], dof, self.scatter_prior / self._n_pooled

    def _stored(self, dof: Floats, matrices: Floats) -> tuple[Any, Floats]:
        dof, matrices = np.full(self.dof.shape[1:], dof), np.full(self.cov.shape[1:], matrices)
        if self.covariance == "tied":
            return dof[0], matrices[0]
        return dof, matrices[:, 0] if self.covariance == "spherical" else matrices

    def stored(self, model: int) -> tuple[Any, Floats]:
        """One model's dof and cov in hmmlearn's forms."""
        return self._stored(self.dof[model], self.cov[model])

    def stored_priors(self, model: int) -> tuple[Any, ...]:
        """The reverse of `with_priors`."""
        mean, beta, dof, scale = (
            own[model % len(own)] for own in (self.mean_prior, *self._prior())
        )
        return (
            np.full(self.mean.shape[1:], mean),
            np.full(self.beta.shape[1:], beta),
            *self._stored(dof, scale),
        )

    def _log_weights(self) -> Floats:
        # E[log N(x; μ, Λ⁻¹)] is the log-density at E[μ] and E[Λ], less a term for the spread.
        size = self.place.n_columns
        digammas = scipy("special").digamma(wishart_halves(self.dof, size))
        gap = digammas.sum(axis=-1) - size * np.log(self.dof / 2)
        constant = size * np.log(2 * np.pi) if self.leaves_out_constant else 0
        weights: Floats = (gap - size / self.beta + constant) / 2
        return weights

    def with_pseudo_counts(self, row_weight: float) -> Self:
        return self

    def guess(self, sample: Sample) -> dict[str, Any]:
        rows = sample.sizes[:, None] + self.place.n_columns
        return super().guess(sample) | {"beta": rows, "dof": rows}

    def started(self, sums: Sums, firsts: Indices, step: int) -> Self:
        within, defaults = self.within(sums)[firsts], {}
        if self.covariance == "spherical":
            within = within.mean(axis=-1, keepdims=True)
        count, first, _ = self.unpacked(sums)
        centre = defaults["mean_prior"] = self.mean if self.mean_prior is None else self.mean_prior
        if self.mean_weight is None:
            # The prior adds beta · distance² to a state's sum of squares.
            distances = (self.mean + ratio_or(0.0, first, count) - centre)[firsts] ** 2 / within
            defaults["mean_weight"] = 1 / np.maximum(distances.max(axis=(1, 2), keepdims=True), 1)
        if self.scatter_prior is None:
            scale = self._n_pooled * _SCALE_SHARE * within
            defaults["scatter_prior"] = diagonal_matrices(scale) if self.has_matrices else scale
        return self.replace(**defaults).maximize(sums)

    def maximize(self, sums: Sums) -> Self:
        count, first, second = self.unpacked(sums)
        total = sums[0][0][:, :, 0]
        if not self.has_matrices and len(sums[0]) == 4:
            # A state's features share one beta and one dof, so missing values count as expected.
            second = second + np.maximum(total[..., None] - count, 0) * self.cov
        beta, dof, _ = self._prior()
        pooled = total.sum(axis=1, keepdims=True) if self.covariance == "tied" else total
        new = self._maximized(total[..., None], first, second)
        return new.updated(beta=beta + total, dof=dof + pooled + np.zeros_like(total))

    def log_prior(self) -> Floats:
        size, (beta, dof, scale) = self.place.n_columns, self._prior()
        offset = self.mean - self.mean_prior
        if self.has_matrices:
            precisions = np.linalg.inv(self.cov)
            distance, trace = (
                (precisions * own).sum(axis=(2, 3)) for own in (outer(offset), scale)
            )
            log_ratio = np.linalg.slogdet(self.cov)[1] - np.linalg.slogdet(scale)[1]
        else:
            distance, trace = ((own / self.cov).sum(axis=2) for own in (offset**2, scale))
            log_ratio = np.log(self.cov / scale).sum(axis=2)
        of_means = size * (beta / self.beta - 1 - np.log(beta / self.beta)) + beta * distance
        of_precisions = 2 * kl_wishart_dof(self.dof, dof, size)
        of_precisions += dof * (log_ratio + size * np.log(self.dof)) + trace - size * self.dof
        states = slice(1 if self.covariance == "tied" else None)
        return -(of_means.sum(axis=1) + of_precisions[:, states].sum(axis=1)) / 2  # type: ignore[no-any-return]

    def collapsed(self, visits: Floats) -> None:
        return None
