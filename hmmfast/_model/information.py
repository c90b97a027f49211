"""Standard errors from the observed information.

The information is minus the Hessian, from central differences of the exact gradient. The nearby
models run as one stack.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hmmfast._model.coordinates import MAX_ENTRIES, MAX_PARAMETERS, STEP, LocalCoordinates
from hmmfast._model.data import Data
from hmmfast._model.stack import Stack
from hmmfast._parts.arrays import Floats

#: With less information, a parameter could move by more than 10 natural units at little cost.
_FLAT = 0.01
#: An estimate is not identified if a flat direction has this share of its variation.
_MAX_FLAT_SHARE = 0.03
_LONGEST_NEWTON_STEP = 0.3
_MAX_NEWTON_STEPS = 3
#: A fit that is more than this many nats below its optimum has not converged.
_FAR = 0.25
#: Beyond this many, the information is taken again at the optimum.
_NEAR = 2e-4

Estimates = dict[str, Floats]


class Errors(NamedTuple):
    """Standard errors by key. NaN stands for an estimate that is not identified."""

    values: Estimates
    log_likelihood: float
    is_at_optimum: bool


def check_size(n_parameters: int, n_entries: int) -> None:
    """Refuse a model whose information would take too long."""
    if n_parameters > MAX_PARAMETERS or n_parameters * n_entries > MAX_ENTRIES:
        raise ValueError(
            f"it has {n_parameters} free parameters in {n_entries} entries, and standard errors "
            f"are limited to {MAX_PARAMETERS} parameters, and to {MAX_ENTRIES} for the two "
            "numbers multiplied"
        )


def _slopes(values: Floats) -> Floats:
    """Central differences of the values at `neighbours`; 0 for a constant, even an infinite one."""
    return np.where(values[::2] == values[1::2], 0, values[::2] - values[1::2]) / (2 * STEP)


def _curvatures(local: LocalCoordinates, centre: Floats) -> tuple[Floats, Floats, Floats]:
    """The gradient, and the information's eigenvalues and eigenvectors."""
    gradients = np.concatenate([local.gradient(stack) for stack in local.neighbours(centre)])
    hessian = np.nan_to_num(_slopes(gradients), posinf=0, neginf=0)
    values, vectors = np.linalg.eigh(-(hessian + hessian.T) / 2)
    return np.nan_to_num(gradients.mean(axis=0)), values, vectors


def standard_errors(stack: Stack, data: Data, report: Callable[[Stack], Estimates]) -> Errors:
    """The standard errors of the estimates that `report` gives for one model: the delta method."""
    local = LocalCoordinates(stack, data)
    log_likelihood = local.expected.log_prob.item()
    if not local.size:
        return Errors(
            {k: np.zeros(v.shape[1:]) for k, v in report(stack).items()}, log_likelihood, True
        )
    centre, is_at_optimum = np.zeros(local.size), True
    for _ in range(_MAX_NEWTON_STEPS + 1):
        gradient, values, vectors = _curvatures(local, centre)
        is_flat = values < _FLAT * data.row_weight + 1e-9 * values[-1]
        along = gradient @ vectors
        steps = np.where(is_flat, 0, along / values)
        is_at_optimum &= bool(along @ steps / 2 < _FAR * data.row_weight)
        # On a slope the curvature is not the optimum's, and beside a ridge it is not even flat.
        is_near = np.abs(steps) < _LONGEST_NEWTON_STEP
        left = np.where(is_near & ~is_flat, along, 0)
        is_clear = (
            np.abs(values).min() > 3 * np.linalg.norm(gradient) or np.abs(left).max() < _FLAT / 10
        )
        if (is_clear and left @ steps / 2 < _NEAR * data.row_weight) or not is_at_optimum:
            break
        centre = centre + vectors @ np.where(is_near, steps, 0)

    # At a saddle the slope is level too. Beside a ridge, only the slope bends the surface upwards.
    slope = float(np.linalg.norm(gradient))
    is_at_optimum &= bool(values[0] > -10 * max(_FLAT * data.row_weight, slope))
    reports = [*map(report, local.neighbours(np.zeros(local.size)))]
    errors = {}
    for key, first in reports[0].items():
        loadings = vectors.T @ _slopes(np.concatenate([own[key] for own in reports])).reshape(
            local.size, -1
        )
        squares = loadings**2
        variances = np.where(is_flat, 0, 1 / values) @ squares
        is_unidentified = is_flat @ squares > _MAX_FLAT_SHARE**2 * squares.sum(axis=0)
        errors[key] = np.where(is_unidentified, np.nan, np.sqrt(variances)).reshape(first.shape[1:])
    return Errors(errors, log_likelihood, is_at_optimum)
