"""The M-step where there is no closed form: Newton's method on EM's objective.

The objective is a sum over models, states and columns, each with a few parameters of its own. So
all take their steps at once. Derivatives are finite differences between a few nearby points, the
*stencil*.
"""

from collections.abc import Callable
from functools import cache
from itertools import combinations

import numpy as np

from hmmfast._parts.arrays import Floats

SPACING = 1e-3
#: The longest step, in coordinates that are logs or standard deviations.
_MAX_STEP = 2.0
#: The multiples of a step that are tried. Towards a limit of a family, steps fall far short.
_MULTIPLES = np.array([0, 1, 4, 1 / 2, 1 / 4, 1 / 16, 1 / 128])
#: What is left after these is left to the next iteration of EM.
_MAX_STEPS = 12


@cache
def stencil(n: int) -> Floats:
    """(points, n) offsets: none, then each coordinate and each pair, forwards and then back."""
    axes = np.eye(n)
    ahead = np.vstack([axes, *(a + b for a, b in combinations(axes, 2))])
    offsets: Floats = SPACING * np.vstack([np.zeros((1, n)), ahead, -ahead])
    return offsets


def derivatives(values: Floats, n: int, spacing_factor: float = 1) -> tuple[Floats, Floats]:
    """The (..., n) gradient and (..., n, n) Hessian, from (points, ...) values on the stencil."""
    spacing = spacing_factor * SPACING
    changes, half = values[1:] - values[0], len(values) // 2
    ahead, behind = changes[:half], changes[half:]
    slope, second = (ahead[:n] - behind[:n]) / (2 * spacing), (ahead + behind) / spacing**2
    slope = slope.transpose(*range(1, slope.ndim), 0)
    hessian = np.empty((*slope.shape, n))
    for i in range(n):
        hessian[..., i, i] = second[i]
    for pair, (i, j) in enumerate(combinations(range(n), 2), n):
        hessian[..., i, j] = hessian[..., j, i] = (second[pair] - second[i] - second[j]) / 2
    return slope, hessian


def step(values: Floats, is_free: Floats) -> Floats:
    """The (..., n) step uphill, from the objective's (points, ...) values on the stencil."""
    slope, hessian = derivatives(values, is_free.shape[-1])
    # At the edge of a support that depends on the parameters, differences say nothing.
    is_usable = np.abs(hessian) < 1e100
    is_free, hessian = is_free * is_usable.diagonal(0, -2, -1), np.where(is_usable, hessian, 0)
    slope = np.where(is_free, slope, 0)
    curvatures, axes = np.linalg.eigh(hessian * is_free[..., None] * is_free[..., None, :])
    along = np.einsum("...ij,...i->...j", axes, slope)
    along /= np.maximum(np.abs(curvatures), np.abs(along) / _MAX_STEP + 1e-9)
    change: Floats = np.einsum("...ij,...j->...i", axes, along) * is_free
    return change


def maximize(objective: Callable[[Floats], Floats], free: Floats, is_free: Floats) -> Floats:
    """The best (..., n) coordinates. `objective` takes them with one more axis in front."""
    front = (-1, *[1] * (free.ndim - 1))
    offsets = stencil(free.shape[-1]).reshape(*front, free.shape[-1])
    for _ in range(_MAX_STEPS):
        change = step(objective(free + offsets), is_free)
        values = objective(free + _MULTIPLES.reshape(*front, 1) * change)
        values[values != values] = -np.inf
        free = free + _MULTIPLES[values.argmax(axis=0), None] * change
        # After so short a step, the next would be too short to matter.
        goes_on = (values.max(axis=0) > values[0]) & (np.abs(change).max(axis=-1) > 3e-3)
        is_free = is_free * goes_on[..., None]
        if not np.count_nonzero(is_free):
            break
    return free
