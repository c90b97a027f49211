"""Priors on distributions."""

from typing import NamedTuple

import numpy as np

from hmmfast._parts.arrays import Floats, ratio_or, sum_per_model
from hmmfast._parts.domains import Simplex

#: The total count that is added to a row of transitions or symbols, so that none becomes zero.
PSEUDO_COUNT = 1e-3


class Dirichlet(NamedTuple):
    """A Dirichlet prior, as the counts that it adds: its concentrations less one."""

    counts: Floats
    #: If some are negative, the least that a count may be left with.
    least: float | None = None

    def log_density(self, probs: Floats) -> Floats:
        """Up to a constant, for each model. A structural zero adds only a constant."""
        return sum_per_model(self.counts * np.log(np.maximum(probs, 1e-300)))


def slopes(probs: Floats, counts: Floats, prior: Dirichlet | None) -> Floats:
    """The gradient of Σ counts · log probs, with the prior's counts; 0 at a zero."""
    return ratio_or(0.0, counts if prior is None else counts + prior.counts, probs)


def mode(domain: Simplex, previous: Floats, counts: Floats, prior: Dirichlet | None) -> Floats:
    """The likeliest distributions, given their counts. Those without evidence stay as they were."""
    if prior is not None:
        counts = counts + prior.counts
        if prior.least is not None:
            counts = np.where(prior.counts < 0, np.maximum(counts, prior.least), counts)
    return ratio_or(previous, counts, domain.totals(counts))
