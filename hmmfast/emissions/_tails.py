"""The logs of a SciPy distribution's two tails, even where the tails themselves underflow."""

from typing import Any

import numpy as np

from hmmfast._parts.arrays import Floats, log

#: Below this, a probability has begun to lose its digits.
_LEAST = 1e-290


def log_sum(logs: Floats, axis: int) -> Floats:
    """log Σ exp(logs)."""
    top = np.maximum(logs.max(axis, keepdims=True), -1e308)
    return np.asarray(log(np.exp(logs - top).sum(axis)) + top.squeeze(axis))


def _far_tail(distribution: Any, x: Floats, side: int) -> Floats:
    """So far out, the density falls off as an exponential does, at the rate that it has there."""
    if hasattr(distribution, "logpmf"):
        first = distribution.logpmf(x + (side > 0))
        logs = first - log(-np.expm1(distribution.logpmf(x + (side > 0) + side) - first))
    else:
        first, step = distribution.logpdf(x), 1e-9 * np.where(x, np.abs(x), 1)
        logs = first - log((first - distribution.logpdf(x + side * step)) / step)
    return np.where(logs < 0, logs, -np.inf)


def log_tails(distribution: Any, x: Floats) -> tuple[Floats, Floats]:
    """log P(X ≤ x) and log P(X > x)."""
    below, above = (
        np.where(is_far, _far_tail(distribution, x, side), log(tail))
        if (is_far := tail < _LEAST).any()
        else log(tail)
        for side, tail in ((-1, distribution.cdf(x)), (1, distribution.sf(x)))
    )
    return below, above
