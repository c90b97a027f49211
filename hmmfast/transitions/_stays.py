"""How long stays last, as the chances of going on and of ending at each age.

A stay's age is the steps that it has lasted before this one. It ends at the age that was drawn.
The first stay of a chain in equilibrium has begun earlier, and what is left of it has a
distribution of its own: P(r more steps) = P(draw ≥ r) / the mean stay.
"""

from typing import NamedTuple

import numpy as np

from hmmfast._parts.arrays import Floats, log
from hmmfast.emissions._family import Family
from hmmfast.emissions._tails import log_sum

#: The longest stay that a chain tells from a longer one.
MAX_STAY = 4096
_MOST_TERMS = 2**16
#: A term so many nats below another adds nothing to it.
_DEPTH = 45


def _log_probs(family: Family, n_terms: int) -> Floats:
    """The (..., n) logs for each draw, of which the last has all that lie beyond too."""
    n_axes = next(iter(family.values().values())).ndim
    logs = family.log_density(np.arange(n_terms, dtype=np.float64).reshape(-1, *[1] * n_axes))
    logs = np.moveaxis(np.where(logs < np.inf, logs, -np.inf), 0, -1)[..., 0, :].copy()
    rest = 1 - np.exp(logs).sum(axis=-1)
    # Where the terms have died out, a small rest is their rounding, and would pass for long stays.
    least = np.where(logs[..., -1] > -_DEPTH, 1e-9, 1e-6)
    logs[..., -1] = np.logaddexp(logs[..., -1], log(np.where(rest > least, rest, 0)))
    return logs


def _tail_sums(logs: Floats) -> Floats:
    return np.logaddexp.accumulate(logs[..., ::-1], axis=-1)[..., ::-1]


def count_terms(family: Family, n_ages: int) -> int:
    """So many draws give the chances at so many ages to rounding."""
    n_terms = 2 * n_ages + 32
    while n_terms < _MOST_TERMS:
        logs = _log_probs(family, n_terms)
        if not (logs[..., -1] > logs[..., n_ages:].max(axis=-1) - _DEPTH).any():
            break
        n_terms *= 2
    return n_terms


class Hazards(NamedTuple):
    """(..., B, L) logs by age. The second of B is for the first stay in equilibrium, if any."""

    going_on: Floats
    ending: Floats
    mean_stay: Floats


def hazards(family: Family, n_ages: int, n_terms: int, in_equilibrium: bool) -> Hazards:
    """For a family with (..., 1) parameters."""
    near, far = np.split(_log_probs(family, n_terms), [n_ages], axis=-1)
    levels = [np.concatenate([near, far[..., :1]], axis=-1)]
    # Of the far terms, which may be many, only the sums are needed: of them, and of their tails.
    for terms in far, far + np.log1p(np.arange(far.shape[-1])):
        beyond = log_sum(terms, -1)[..., None]
        levels.append(_tail_sums(np.concatenate([levels[-1][..., :-1], beyond], axis=-1)))
    logs = np.stack(levels[: 2 + in_equilibrium], axis=-2)
    reached = np.where(logs[..., 1:, :-1] > -np.inf, logs[..., 1:, :-1], np.inf)
    return Hazards(
        logs[..., 1:, 1:] - reached, logs[..., :-1, :-1] - reached, np.exp(levels[2][..., 0])
    )


def likely_ages(family: Family) -> Floats:
    """For each of M models, the ages that all but one stay in 10¹² fall short of."""
    survival = _tail_sums(_log_probs(family, count_terms(family, 0)))
    ages: Floats = (survival > -28).sum(axis=-1).max(axis=1)
    return ages


class Ages:
    """The expected stays that go on and that end at each age: (M, 2, K, B, L), for any L."""

    def __init__(self, counts: Floats) -> None:
        self.counts = counts

    def padded(self, n_ages: int) -> Floats:
        """The counts, with zeros up to so many ages."""
        return np.pad(self.counts, [(0, 0)] * 4 + [(0, n_ages - self.counts.shape[-1])])

    def __add__(self, other: "Ages") -> "Ages":
        n_ages = max(self.counts.shape[-1], other.counts.shape[-1])
        return Ages(self.padded(n_ages) + other.padded(n_ages))
