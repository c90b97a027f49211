"""Symbols."""

from collections.abc import Collection, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hmmfast._inference.engine import Sums
from hmmfast._inference.request import Term
from hmmfast._parts.arrays import Floats, log
from hmmfast._parts.domains import COUNTS, SIMPLEX, Mask
from hmmfast._parts.part import Indices, parameter
from hmmfast._parts.prior import PSEUDO_COUNT, Dirichlet, mode, slopes
from hmmfast._parts.walk import draw_outcomes
from hmmfast.emissions._embedding import count_symbols, embed
from hmmfast.emissions._family import Family, mixed
from hmmfast.emissions._sample import Sample
from hmmfast.emissions._terms import Place

#: The largest alphabet. A symbol beyond it is far more likely an identifier than an index.
MAX_SYMBOLS = 2**24


class Probabilities(Family):
    """What the families share whose one parameter is a distribution over symbols."""

    probs: Floats
    prior: Dirichlet | None = None

    def counts(self, sums: Sums) -> Floats:
        """The expected count of each symbol, in the shape of `probs`."""
        raise NotImplementedError

    def with_pseudo_counts(self, row_weight: float) -> Self:
        if self.prior is not None or self.given():
            return self
        each = PSEUDO_COUNT * row_weight / self.probs.shape[-1]
        return self.replace(prior=Dirichlet(np.array(each)))

    def maximize(self, sums: Sums) -> Self:
        counts = self.counts(sums)
        if self.shared:  # the mean, since each state has a prior of its own
            counts = counts.mean(axis=1, keepdims=True)
        return self.updated(probs=mode(SIMPLEX, self.probs, counts, self.prior))

    def gradient(self, sums: Sums) -> dict[str, Floats]:
        return {"probs": slopes(self.probs, self.counts(sums), self.prior)}

    def exposure(self, sums: Sums, visits: Floats) -> Floats:
        totals = self.counts(sums).sum(axis=-1)
        return np.asarray(totals.reshape(*visits.shape, -1).max(axis=-1))

    def priors(self) -> list[Any]:
        return [self.prior.counts] if self.prior else []

    def log_prior(self) -> Floats | None:
        return None if self.prior is None else self.prior.log_density(self.probs)


class Categorical(Probabilities):
    """One of S symbols: P(symbol s given state k) = probs[k, s].

    Parameters
    ----------
    probs : array_like of shape (K, S), or (K, D, S) for D columns, optional
    symbols : list of str or of int, optional
        The symbols, in the order of `probs`. By default, those of the training data in sorted
        order if they are text, and otherwise the integers from 0 to the largest.
    shared : list of str
        The parameters that have one value in all states.
    inputs, lags : optional
        Columns, and a number of earlier rows, for a regression. The first value is then ``coef``.
    """

    probs: Floats = parameter(SIMPLEX, "column", "symbol")
    options = ("symbols",)
    support = COUNTS
    takes_symbols = True
    n_symbols = 0
    _is_sized = True

    def __init__(
        self,
        probs: ArrayLike | None = None,
        *,
        symbols: Sequence[str | int] | None = None,
        shared: Collection[str] = (),
        **options: Any,
    ) -> None:
        super().__init__(probs, shared=shared, **options)
        self.symbols = None if symbols is None else np.asarray([*symbols], object).tolist()
        if self.symbols is not None and not 0 < len(set(self.symbols)) == len(self.symbols):
            raise ValueError(f"symbols must be distinct, and at least one, not {symbols!r:.60}")

    def with_symbols(self, symbols: list[Any]) -> Self:
        """With the symbols that the training data have."""
        return self.replace(symbols=symbols)

    def size_of(self, axis: str) -> int:
        return self.n_symbols if axis == "symbol" else super().size_of(axis)

    def _n_given_symbols(self) -> int:
        if self.symbols is not None:
            return len(self.symbols)
        return self.n_symbols or (np.shape(self.probs)[-1] if np.ndim(self.probs) else 0)

    def n_given_columns(self) -> int:
        return np.shape(self.probs)[-2] if np.ndim(self.probs) + len(self.shared) == 3 else 1

    def placed(self, place: Place, prefix: str = "") -> Self:
        size = self._n_given_symbols()
        sized = self.replace(n_symbols=size or 1, _is_sized=size > 0)
        return super(Categorical, sized).placed(place, prefix)

    def survey(self, block: NDArray[Any]) -> list[float]:
        return [] if self._n_given_symbols() else [np.fmax.reduce(block, None)]

    def surveyed(self, survey: Floats) -> Self:
        if self._n_given_symbols():
            return self
        return self.replace(n_symbols=int(survey[0]) + 1 if 0 <= survey[0] < MAX_SYMBOLS else 0)

    def excludes(self, block: NDArray[Any]) -> tuple[Mask, str]:
        limit = (self._is_sized and self._n_given_symbols()) or MAX_SYMBOLS
        is_bad = COUNTS.excludes(block) | (block >= np.float64(limit))
        if self.place.missing:
            is_bad &= block == block
            if self.place.reading == "minus_one_is_missing":
                is_bad &= block != np.float64(-1)
        whose = "the model's" if limit < MAX_SYMBOLS else "the largest possible"
        return is_bad, (
            f"Symbols must be integers from 0 to {limit - 1} ({whose} alphabet has {limit} symbols)"
        )

    def advice(self, value: float) -> str:
        return super().advice(np.nan if value == -1 else value)

    def compiled(self) -> list[Term]:
        place = self.place
        if place.is_alone and place.n_columns == 1:  # with no exp or log
            return [place.term("categorical", self.probs[:, :, 0])]
        logs = log(self.probs)
        return [place.column(d).term("table", logs[:, :, d]) for d in range(place.n_columns)]

    def counts(self, sums: Sums) -> Floats:
        if len(sums) == 1:
            return sums[0][0][:, :, None]
        return np.stack([counts for (counts,) in sums], axis=2)

    def measured(self, sample: Sample) -> Self:
        return self

    def guess(self, sample: Sample) -> dict[str, Any]:
        counts = count_symbols(sample, self.n_symbols)[1][:, None, None, :-1] + 1 / self.n_symbols
        return {"probs": counts / SIMPLEX.totals(counts)}

    def features(self, sample: Sample) -> tuple[Floats, Floats]:
        return embed(sample, self.n_symbols, self.place.n_states)

    def moments(self) -> tuple[Floats, Floats]:
        """The mean and standard deviation of the symbol's index."""
        indices = np.arange(self.n_symbols, dtype=np.float64)
        mean = self.probs @ indices
        return mean, np.sqrt(np.maximum(self.probs @ indices**2 - mean**2, 0))

    def expectation(self, probs: Floats) -> Floats:
        """The (T, S) distribution of the symbol, or (T, D, S) for several columns."""
        shares = mixed(probs, self.probs)
        return shares[:, 0] if self.place.n_columns == 1 else shares

    def log_tails(self, x: Floats) -> tuple[Floats, Floats]:
        """The tails of the symbol's index."""
        is_below = np.arange(self.n_symbols) <= x[..., None]
        return log((self.probs * is_below).sum(axis=-1)), log((self.probs * ~is_below).sum(axis=-1))

    def draw(self, states: Indices, rng: np.random.Generator) -> NDArray[Any]:
        uniforms = rng.random((self.place.n_columns, len(states)))
        codes = np.transpose(
            [draw_outcomes(self.probs[0, :, d], states, own) for d, own in enumerate(uniforms)]
        )
        return codes if self.symbols is None else np.array(self.symbols)[codes]
