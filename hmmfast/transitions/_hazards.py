"""How long stays last, as the chances of going on and of ending at each age.

A stay's age is the steps that it has lasted before this one. It ends at the age that was drawn.
The first stay of a chain in equilibrium has begun earlier, and what is left of it has a
distribution of its own: P(r more steps) = P(draw ≥ r) / the mean stay.
"""

from typing import Any, NamedTuple

import numpy as np

from hmmfast._parts.arrays import Floats, log
from hmmfast.emissions._family import Family

#: The longest stay that a chain tells from a longer one.
MAX_STAY = 4096


def _log_probs(family: Family, n_draws: int) -> Floats:
    """(..., n), for a family with (..., 1) parameters."""
    n_axes = next(iter(family.values().values())).ndim
    logs = family.log_density(np.arange(n_draws, dtype=np.float64).reshape(-1, *[1] * n_axes))
    return np.moveaxis(np.where(logs < np.inf, logs, -np.inf), 0, -1)[..., 0, :].copy()


def _tail_sums(logs: Floats, total: Any) -> Floats:
    """The logs of the sums from each term on, of an endless series with this total.

    What lies beyond the last term is the rest of the total or, if that is lost in rounding or not
    known, a geometric series.
    """
    last, ratio = logs[..., -1], np.exp(logs[..., -1] - logs[..., -2])
    geometric = np.where(ratio < 1, last + log(ratio / (1 - ratio)), np.inf)
    rest = total - np.exp(logs).sum(axis=-1)
    # Where the terms have died out, a small rest is their rounding, and would pass for long stays.
    is_measurable = (rest > 1e-6 * total) | ((rest > 1e-13 * total) & (geometric > log(rest / 100)))
    beyond = np.where(is_measurable, log(rest), np.where(geometric < np.inf, geometric, -np.inf))
    whole = np.concatenate([beyond[..., None], logs[..., ::-1]], axis=-1)
    return np.logaddexp.accumulate(whole, axis=-1)[..., :0:-1]


class Hazards(NamedTuple):
    """(..., B, L) logs by age. The second of B is for the first stay in equilibrium, if any."""

    going_on: Floats
    ending: Floats
    mean_stay: Floats


def hazards(family: Family, n_ages: int, in_equilibrium: bool, is_rough: bool = False) -> Hazards:
    """For a family with (..., 1) parameters."""
    moments = family.moments()
    mean_stay: Any = 1 + moments[0][..., 0] if moments else np.nan
    # Where the last ages are improbable, four times as many draws leave nothing beyond them.
    # A race can do with the estimate of what does lie there.
    n_draws = (1 if is_rough else 4) * n_ages + (32 if moments else 4096)
    with np.errstate(all="ignore"):
        levels = [_log_probs(family, n_draws)]
        levels.append(_tail_sums(levels[0], 1.0))
        if in_equilibrium or not moments:
            levels.append(_tail_sums(levels[1], mean_stay))
            mean_stay = np.exp(levels[2][..., 0])
    logs = np.stack([level[..., : n_ages + 1] for level in levels[: 2 + in_equilibrium]], axis=-2)
    reached = np.where(logs[..., 1:, :-1] > -np.inf, logs[..., 1:, :-1], np.inf)
    going_on, ending = logs[..., 1:, 1:] - reached, logs[..., :-1, :-1] - reached
    return Hazards(going_on, ending, mean_stay)


def count_ages(family: Family, most: Floats, share: float) -> Floats:
    """For each of M models, the ages that all but this share of stays fall short of, or `most`."""
    left = 1 - np.exp(_log_probs(family, int(most.max()))).cumsum(axis=-1)
    return np.asarray(np.minimum((left > share).sum(axis=-1).max(axis=1), most))


class Ages:
    """The expected stays that go on and that end at each age: (M, 2, K, B, L), for any L."""

    def __init__(self, counts: Floats) -> None:
        self.counts = counts

    def padded(self, n_ages: int) -> Floats:
        """The counts, padded with zeros to `n_ages`."""
        return np.pad(self.counts, [(0, 0)] * 4 + [(0, n_ages - self.counts.shape[-1])])

    def __add__(self, other: "Ages") -> "Ages":
        n_ages = max(self.counts.shape[-1], other.counts.shape[-1])
        return Ages(self.padded(n_ages) + other.padded(n_ages))
