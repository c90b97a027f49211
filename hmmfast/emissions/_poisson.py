"""The Poisson distribution."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from hmmfast._inference.engine import Sums
from hmmfast._inference.request import Term
from hmmfast._parts.arrays import Floats, log, ratio_or, sum_per_model
from hmmfast._parts.domains import COUNTS, NONNEGATIVE
from hmmfast._parts.lazy import scipy
from hmmfast._parts.part import parameter
from hmmfast.emissions._family import Family
from hmmfast.emissions._sample import Sample
from hmmfast.emissions._terms import LOG_FACTORIALS


class Poisson(Family):
    """Counts: P(x given state) = exp(−rate) rate^x / x!.

    Parameters
    ----------
    rate : array_like of shape (K,) or (K, D), optional
    shared : list of str
        The parameters that have one value in all states.
    inputs, lags : optional
        Columns, and a number of earlier rows, for a regression. The first value is then ``coef``.
    """

    rate: Floats = parameter(NONNEGATIVE)
    support = COUNTS
    #: A gamma prior, as the events and the rows that it adds to each state.
    prior: tuple[Any, Any] | None = None

    def compiled(self) -> list[Term]:
        rates = self.rate
        parameters = [-np.add.reduce(rates, -1), log(rates), LOG_FACTORIALS, rates]
        if self.place.missing:
            parameters.append(np.zeros((1, 1)))
        return [self.place.term("poisson", *parameters)]

    def log_density(self, x: Floats) -> Floats:
        special = scipy("special")
        logs: Floats = special.xlogy(x, self.rate) - self.rate - special.gammaln(x + 1)
        return logs

    def guess(self, sample: Sample) -> dict[str, Any]:
        return {"rate": sample.mean + 1e-9}

    def _counts(self, sums: Sums) -> tuple[Floats, Floats]:
        count, events, *observed = sums[0]
        rows = observed[0] if observed else count[..., None]
        if self.prior is not None:
            events, rows = events + self.prior[0], rows + self.prior[1]
        return events, rows

    def maximize(self, sums: Sums) -> Self:
        events, rows = (self.pooled("rate", own) for own in self._counts(sums))
        return self.updated(rate=ratio_or(self.rate, events, rows))

    def gradient(self, sums: Sums) -> dict[str, Floats]:
        events, rows = self._counts(sums)
        return {"rate": ratio_or(0.0, events, self.rate) - rows}

    def priors(self) -> list[Any]:
        return [*(self.prior or ())]

    def log_prior(self) -> Floats | None:
        if self.prior is None:
            return None
        logs = np.log(np.maximum(self.rate, 1e-300))
        return sum_per_model(self.prior[0] * logs - self.prior[1] * self.rate)

    def to_free(self) -> dict[str, Floats]:
        return {} if self.held.get("rate") is True else {"rate": np.sqrt(self.rate)}

    def from_free(self, free: Mapping[str, Floats]) -> Self:
        return self.updated(**{name: root * root for name, root in free.items()})

    def moments(self) -> tuple[Floats, Floats]:
        return self.rate, np.sqrt(self.rate)

    def distribution(self) -> Any:
        return scipy("stats").poisson(self.rate)
