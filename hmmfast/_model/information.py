"""Standard errors from the observed information.

The information is the change of the gradient between nearby models, which run side by side.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hmmfast._model.chart import MAX_PARAMETERS, MOST_ENTRIES, STEP, Chart
from hmmfast._model.data import Data
from hmmfast._model.stack import Stack
from hmmfast._parts.arrays import Floats

#: With less information, a parameter could move by more than 10 natural units at little cost.
_FLAT = 0.01
#: An estimate is not identified if a flat direction has this share of its variation.
_LEAK = 0.03
_LONGEST_NEWTON_STEP = 0.3
_MOST_NEWTON_STEPS = 3
#: A fit that is more than so many nats below its optimum has not converged.
_FAR = 0.25
#: Beyond this many, the information is taken again at the optimum.
_NEAR = 2e-4

Estimates = dict[str, Floats]


class Errors(NamedTuple):
    """NaN stands for an estimate that is not identified."""

    values: Estimates
    log_likelihood: float
    is_at_optimum: bool


def check_size(n_parameters: int, n_entries: int) -> None:
    """Refuse a model whose information would take too long."""
    if n_parameters > MAX_PARAMETERS or n_parameters * n_entries > MOST_ENTRIES:
        raise ValueError(
            f"it has {n_parameters} free parameters in {n_entries} entries, and standard errors "
            f"are limited to {MAX_PARAMETERS} parameters, and to {MOST_ENTRIES} times the two"
        )


def _slopes(values: Floats) -> Floats:
    """From the values at neighbours. One that is fixed, even at infinity, has none."""
    return np.where(values[::2] == values[1::2], 0, values[::2] - values[1::2]) / (2 * STEP)


def _curvatures(chart: Chart, centre: Floats) -> tuple[Floats, Floats, Floats]:
    """The gradient, and the information's eigenvalues and eigenvectors."""
    gradients = np.concatenate([chart.gradient(stack) for stack in chart.neighbours(centre)])
    hessian = np.nan_to_num(_slopes(gradients), posinf=0, neginf=0)
    values, vectors = np.linalg.eigh(-(hessian + hessian.T) / 2)
    return np.nan_to_num(gradients.mean(axis=0)), values, vectors


def standard_errors(stack: Stack, data: Data, report: Callable[[Stack], Estimates]) -> Errors:
    """Those of what `report` makes of one fitted model, by the delta method."""
    chart = Chart(stack, data)
    log_likelihood = chart.expected.log_prob.item()
    if not chart.size:
        return Errors(
            {k: np.zeros(v.shape[1:]) for k, v in report(stack).items()}, log_likelihood, True
        )
    centre, is_at_optimum = np.zeros(chart.size), True
    for _ in range(_MOST_NEWTON_STEPS + 1):
        gradient, values, vectors = _curvatures(chart, centre)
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
    reports = [*map(report, chart.neighbours(np.zeros(chart.size)))]
    errors = {}
    for key, first in reports[0].items():
        loadings = vectors.T @ _slopes(np.concatenate([own[key] for own in reports])).reshape(
            chart.size, -1
        )
        squares = loadings**2
        variances = np.where(is_flat, 0, 1 / values) @ squares
        is_loose = is_flat @ squares > _LEAK**2 * squares.sum(axis=0)
        errors[key] = np.where(is_loose, np.nan, np.sqrt(variances)).reshape(first.shape[1:])
    return Errors(errors, log_likelihood, is_at_optimum)
