"""The binomial distribution."""

from collections.abc import Collection
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hmmfast._inference.engine import Sums
from hmmfast._inference.request import Term
from hmmfast._parts.arrays import Floats, check_integer, ratio_or
from hmmfast._parts.domains import COUNTS, PROBABILITY, Interval, Mask
from hmmfast._parts.lazy import scipy
from hmmfast._parts.part import parameter
from hmmfast.emissions._family import Family
from hmmfast.emissions._multinomial import multinomial_term
from hmmfast.emissions._sample import Sample


class Binomial(Family):
    """Successes in n trials: P(x given state) = C(n, x) p^x (1 − p)^(n − x).

    Parameters
    ----------
    p : array_like of shape (K,) or (K, D), optional
    trials : int or str
        n, or the table's column that holds it.
    shared : list of str
        The parameters that have one value in all states.
    inputs, lags : optional
        Columns, and a number of earlier rows, for a regression. The first value is then ``coef``.
    """

    p: Floats = parameter(PROBABILITY)
    options = ("trials",)

    def __init__(
        self,
        p: ArrayLike | None = None,
        *,
        trials: int | str,
        shared: Collection[str] = (),
        **options: Any,
    ) -> None:
        super().__init__(p, shared=shared, **options)
        if not isinstance(trials, str):
            check_integer("trials", trials, 1)
        self.trials: Any = trials

    @property
    def support(self) -> Interval:  # type: ignore[override]
        if isinstance(self.trials, str | np.ndarray):  # a column, or its values
            return COUNTS
        return Interval(0, self.trials, f"integers from 0 to {self.trials}", is_whole=True)

    def input_columns(self) -> tuple[str, ...]:
        return (self.trials,) if isinstance(self.trials, str) else ()

    def _pairs(self, block: NDArray[Any]) -> tuple[Any, Any]:
        """The successes and the trials."""
        return (block[:, :-1], block[:, -1:]) if self.input_columns() else (block, self.trials)

    def excludes(self, block: NDArray[Any]) -> tuple[Mask, str]:
        is_bad, rule = super().excludes(block)
        if self.input_columns():
            successes, trials = self._pairs(block)
            is_bad[:, :-1] |= (successes > trials) | ((successes == successes) & (trials != trials))
            rule += f", and at most the trials in {self.trials!r}"
        return is_bad, rule

    def compiled(self) -> list[Term]:
        probs = np.stack([self.p, 1 - self.p], axis=-1)
        place, reading = self.place, {"trials": self.trials}
        if self.input_columns():
            reading = {"trials_column": place.first_column + place.n_columns}
        return [
            multinomial_term(place.column(d), probs[:, :, d])._replace(**reading)
            for d in range(place.n_columns)
        ]

    def log_density(self, x: Floats) -> Floats:
        special, failures = scipy("special"), self.trials - x
        ways = -np.log1p(self.trials) - special.betaln(x + 1, failures + 1)
        logs: Floats = ways + special.xlogy(x, self.p) + special.xlog1py(failures, -self.p)
        return logs

    def guess(self, sample: Sample) -> dict[str, Any]:
        successes, trials = self._pairs(sample.x)
        trials = sample.average(trials + 0 * successes)
        return {"p": (sample.average(successes) + 1e-3) / (trials + 2e-3)}

    def maximize(self, sums: Sums) -> Self:
        counts = self.pooled("p", np.stack([outcomes for _, outcomes in sums], axis=2))
        return self.updated(p=ratio_or(self.p, counts[..., 0], counts.sum(axis=-1)))

    def gradient(self, sums: Sums) -> dict[str, Floats]:
        counts = np.stack([outcomes for _, outcomes in sums], axis=2)
        return {"p": counts[..., 0] / self.p - counts[..., 1] / (1 - self.p)}

    def exposure(self, sums: Sums, visits: Floats) -> Floats:
        return np.asarray(np.max([outcomes.sum(axis=-1) for _, outcomes in sums], axis=0))

    def with_inputs(self, inputs: Floats) -> Self:
        return (
            self.replace(trials=np.nan_to_num(inputs[:, None]).astype(np.int64))
            if self.input_columns()
            else self
        )

    def moments(self) -> tuple[Floats, Floats]:
        """For one trial, if their number is in a column."""
        trials = 1 if self.input_columns() else self.trials
        return trials * self.p, np.sqrt(trials * self.p * (1 - self.p))

    def features(self, sample: Sample) -> tuple[Floats, None]:
        successes, trials = self._pairs(sample.x)
        return sample.of(np.arcsin(np.sqrt(successes / trials))).standardised, None

    def distribution(self) -> Any:
        if self.input_columns():
            raise ValueError(
                f"A Binomial whose trials are in column {self.trials!r} needs those as inputs"
            )
        return scipy("stats").binom(self.trials, self.p)
