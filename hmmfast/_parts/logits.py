"""Multinomial logits with (M, K, S, F) coefficients, for symbols and for moves."""

import numpy as np

from hmmfast._parts import coefficients
from hmmfast._parts.arrays import Floats, require
from hmmfast._parts.domains import Domain, Mask

#: In the order of the kernel's enumeration.
USES = ("symbols", "moves", "stationary moves")
#: The most that one M-step changes a logit, for one standard deviation of the regressors.
_MAX_STEP = 3.0
#: With less information than this, a logit could move by 7 at little cost.
SEPARATED = 0.02


class Logits(Domain):
    """Finite coefficients, except that an intercept of −inf rules its outcome out."""

    def check(self, name: str, values: Floats) -> None:
        is_ruled_out = np.isneginf(values) & (np.arange(values.shape[-1]) == 0)
        require(name, values, ~np.isinf(values) | is_ruled_out, "finite, or -inf as an intercept")


LOGITS = Logits()


def without_slopes_of_zeros(coef: Floats) -> Floats:
    """With slopes of 0 for the outcomes that are ruled out."""
    return np.where(np.isneginf(coef[..., :1]) & (np.arange(coef.shape[-1]) > 0), 0, coef)


def parameters(coef: Floats, centre: Floats | None, use: str) -> tuple[Floats, ...]:
    """The kernel's parameters: the centred coefficients, the centre, and the index of `use`."""
    middle = np.zeros((1, coef.shape[-1])) if centre is None else centre[:, 0, 0]
    return coefficients.centred(coef, centre), middle, np.array([[float(USES.index(use))]])


def probabilities(logits: Floats) -> Floats:
    """The softmax along the last axis."""
    odds = np.exp(logits - logits.max(axis=-1, keepdims=True))
    probs: Floats = odds / odds.sum(axis=-1, keepdims=True)
    return probs


def derivatives(
    sums: tuple[Floats, ...], coef: Floats, precisions: Floats
) -> tuple[Floats, Floats]:
    """The (M, K, S, F) gradient and (M, K, S·F, S·F) information, under a ridge on `coef`."""
    gradient, own, mixed = sums
    size = gradient.shape[2] * gradient.shape[3]
    information = -mixed
    np.einsum("mksfsg->mksfg", information)[...] += own + precisions[..., None] * np.eye(
        own.shape[-1]
    )
    return (
        gradient - precisions * np.where(np.isinf(coef), 0, coef),
        information.reshape(*gradient.shape[:2], size, size),
    )


def step(gradient: Floats, information: Floats, basis: coefficients.Directions) -> Floats:
    """Newton's step for the coefficients, cut short where it is long."""
    weights = coefficients.solve_within(
        information,
        gradient.reshape(information.shape[:3]),
        basis.centred.reshape(*basis.centred.shape[:3], -1),
    )
    weights *= _MAX_STEP / np.maximum(
        np.abs(weights).max(axis=1, keepdims=True, initial=0), _MAX_STEP
    )
    return coefficients.combine(weights, basis.plain)


def separated(information: Floats, root: Floats, is_free: Mask) -> Mask:
    """Which (M, K, S) outcomes, of those with free coefficients, the regressors predict exactly."""
    n, size = is_free.shape[-2:]
    own = np.einsum("mksfsg->mksfg", information.reshape(*information.shape[:2], n, size, n, size))
    is_weak = coefficients.least_information(own, root) < SEPARATED
    found: Mask = is_weak & is_free.all(axis=-1)
    return found
