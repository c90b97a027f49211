"""The multinomial distribution."""

from collections.abc import Collection
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hmmfast._inference.engine import Sums
from hmmfast._inference.request import Term
from hmmfast._parts.arrays import Floats, check_integer, log
from hmmfast._parts.domains import COUNTS, SIMPLEX, Mask
from hmmfast._parts.lazy import scipy
from hmmfast._parts.part import Indices, parameter
from hmmfast.emissions import _tails
from hmmfast.emissions._categorical import Probabilities
from hmmfast.emissions._sample import Sample
from hmmfast.emissions._terms import LOG_FACTORIALS, Place


def multinomial_term(place: Place, probs: Floats, trials: int = 0) -> Term:
    """The kernel for (M, K, D) probabilities. `trials` is the total of a row with gaps."""
    parameters = [np.zeros(probs.shape[:2]), log(probs), LOG_FACTORIALS, probs]
    if place.missing:
        parameters.append(np.full((1, 1), float(trials)))
    return place.term("multinomial", *parameters)


class Multinomial(Probabilities):
    """The counts of D symbols in n trials: P(x given state) = n! Π probs[d]^x[d] / x[d]!.

    Parameters
    ----------
    probs : array_like of shape (K, D), optional
    trials : int, optional
        The total of a sampled row, and of a row with missing counts; a complete row has its own.
        By default, `fit` takes the total that all its complete rows have, if there is one.
    shared : list of str
        The parameters that have one value in all states.
    """

    probs: Floats = parameter(SIMPLEX, "feature")
    support = COUNTS
    options = ("trials",)

    def __init__(
        self,
        probs: ArrayLike | None = None,
        *,
        trials: int | None = None,
        shared: Collection[str] = (),
        skip: int = 0,
    ) -> None:
        super().__init__(probs, shared=shared, skip=skip)
        if trials is not None:
            check_integer("trials", trials, 0)
        self.trials = trials

    def n_given_columns(self) -> int:
        return np.shape(self.probs)[-1] if np.ndim(self.probs) else 2

    def placed(self, place: Place, prefix: str = "") -> Self:
        if place.n_columns == 1:
            raise ValueError(
                "Multinomial takes a column of counts for each symbol, but has been given one "
                "column; for a column of symbols use Categorical"
            )
        return super().placed(place, prefix)

    def survey(self, block: NDArray[Any]) -> list[float]:
        totals = np.einsum("td->t", block, dtype=np.float64)
        partial = np.nansum(block[totals != totals], axis=1)
        return [np.fmax.reduce(totals), -np.fmin.reduce(totals), partial.max(initial=0)]

    def surveyed(self, survey: Floats) -> Self:
        is_common = self.trials is None and survey[2] <= survey[0] == -survey[1] < np.inf
        return self.replace(trials=int(survey[0])) if is_common else self

    def excludes(self, block: NDArray[Any]) -> tuple[Mask, str]:
        is_bad, rule = super().excludes(block)
        if self.place.missing and self.trials and not is_bad.any():
            is_bad = (np.nansum(block, axis=1, keepdims=True) > self.trials) & (block != block)
            rule = f"The counts beside a missing one can't add up to more than {self.trials} trials"
        return is_bad, rule

    def compiled(self) -> list[Term]:
        return [multinomial_term(self.place, self.probs, self.trials or 0)]

    def counts(self, sums: Sums) -> Floats:
        return sums[0][1]

    def guess(self, sample: Sample) -> dict[str, Any]:
        return {"probs": SIMPLEX.from_free(np.sqrt(sample.mean + 1e-9))}

    def moments(self) -> tuple[Floats, Floats]:
        trials = self.trials or 1
        return trials * self.probs, np.sqrt(trials * self.probs * (1 - self.probs))

    def at_rows(self, raw: Floats, rows: Floats) -> Self:
        totals = raw.sum(axis=1)
        return self.replace(
            _totals=np.where(totals == totals, totals, self.trials or np.nan)[:, None, None]
        )

    def log_tails(self, x: Floats) -> tuple[Floats, Floats]:
        """The tails of each count's binomial marginal."""
        if (trials := vars(self).get("_totals", self.trials)) is None:
            raise ValueError("For quantiles, give Multinomial a number of trials")
        return _tails.log_tails(scipy("stats").binom(trials, self.probs), x)

    def order(self) -> tuple[Floats, Floats]:
        return self.probs[:, :, 0], np.zeros(self.probs.shape[:2])

    def features(self, sample: Sample) -> tuple[Floats, None]:
        shares = sample.x / np.maximum(np.nansum(sample.x, axis=1, keepdims=True), 1)
        return np.nan_to_num(4 * sample.of(np.sqrt(shares)).centred), None

    def draw(self, states: Indices, rng: np.random.Generator) -> NDArray[Any]:
        if self.trials is None:
            raise ValueError("To sample, give Multinomial a number of trials")
        return rng.multinomial(self.trials, (self.probs / SIMPLEX.totals(self.probs))[0, states])
