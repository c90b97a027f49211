"""Transitions in continuous time."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from hmmfast._inference.engine import Sums
from hmmfast._inference.request import Term
from hmmfast._inference.stationary import irreducible_stationary, is_irreducible
from hmmfast._parts.arrays import Floats, log, ratio_or, require, sum_per_model
from hmmfast._parts.coefficients import column_names
from hmmfast._parts.domains import NONNEGATIVE, REAL, SIMPLEX, Domain, Mask
from hmmfast._parts.lazy import scipy
from hmmfast._parts.part import Indices
from hmmfast._parts.prior import PSEUDO_COUNT
from hmmfast.emissions._sample import Sample
from hmmfast.transitions._kind import Kind
from hmmfast.transitions._matrix import start_slopes

#: The series' terms beyond the K − 1 moves that lead to the farthest state. 1 / 19! is 8e-18.
_SPARE_TERMS = 19


def move_probs(generators: Floats) -> Floats:
    """expm of (M, K, K) generators. Rows are kept at a sum of 1, so that no rate overflows it."""
    n_squarings = np.maximum(np.frexp(np.abs(generators).max(axis=(1, 2)))[1], 0)
    short = np.ldexp(generators, -n_squarings[:, None, None])
    probs = np.maximum(scipy("linalg").expm(short), 0)
    for done in range(n_squarings.max(initial=0)):
        probs = np.where((done < n_squarings)[:, None, None], probs @ probs, probs)
        probs /= probs.sum(axis=2, keepdims=True)
    return np.asarray(probs / probs.sum(axis=2, keepdims=True))


class Rates(Kind):
    """P(state j at a row given i at the row before) = expm(Q · the time between them)[i, j].

    Parameters
    ----------
    time : str
        The table's column of times, which must not go backwards within a sequence. Dates and
        durations count in days.
    rates : array_like of shape (K, K), optional
        Q, where training starts: the moves per unit of time. Zeros stay zero, and NaN is left to
        `fit`. The diagonal follows from the rest, and is not read.
    """

    defaults = {"time": None, "rates": None}  # noqa: RUF012
    key = "transitions.rates"
    memory = 1
    #: The (M, 1, 1) mean gap of the training data.
    unit: Any = None
    per_model = (*Kind.per_model, "unit")
    #: The prior's moves for each rate. Each state's prior time is their sum times `unit`.
    _pseudo_moves: Any = 0.0

    def __init__(self, time: Any, rates: ArrayLike | None = None) -> None:
        if len(names := column_names("time", time)) != 1:
            raise ValueError(f"time must name one column, not {time!r:.60}")
        self.given_time, self.given_rates = names[0], rates

    def placed(self, start: Floats) -> Self:
        rates = self._given(self.key, self.given_rates, (len(start), len(start)))
        np.fill_diagonal(rates, 0)
        require(
            self.key, rates, ~((rates < 0) | (rates > 1e150)), "from 0 to 1e150 off the diagonal"
        )
        return self.replace(start=start[None], trans=rates[None])

    def domain(self, name: str) -> Any:
        domain: Domain = NONNEGATIVE if name == "trans" else SIMPLEX
        return domain

    def _generator(self) -> Floats:
        leaving: Floats = self.trans.sum(axis=2, keepdims=True)
        return self.trans - leaving * np.eye(self.n_states)

    def exported(self) -> dict[str, Floats]:
        return {self.key: self._generator()}

    def matrices(self) -> Floats:
        return move_probs(self._generator())

    def allowed(self) -> Any:
        is_possible = (self.trans[0] != 0) | np.eye(self.n_states, dtype=bool)
        return is_possible / is_possible.sum(axis=1, keepdims=True)

    def is_irreducible(self) -> bool:
        return is_irreducible(self.allowed())

    def count_free(self) -> int:
        others = self.replace(held={**self.held, "trans": True})
        is_free = (self.trans != 0) & ~np.broadcast_to(
            self.held.get("trans", False), self.trans.shape
        )
        return Kind.count_free(others) + int(is_free.sum())

    # The design: the gap before each row

    def input_columns(self) -> tuple[Any, ...]:
        return (self.given_time,)

    reads_times = True
    width = 1

    def excludes_raw(self, raw: Floats, steps: Indices) -> tuple[Mask, str]:
        if (is_bad := REAL.excludes(raw)).any():
            return is_bad, f"Times can't be missing, and must be {REAL.description}"
        is_bad[1:, 0] = (raw[1:, 0] < raw[:-1, 0]) & (steps[1:] > 0)
        return is_bad, "Times must not go backwards within a sequence (sort its rows by time)"

    def design(self, raw: Floats, steps: Indices, out: Floats) -> None:
        out[1:] = raw[1:] - raw[:-1]
        out[steps == 0] = 0

    def _uniformised(self) -> tuple[Floats, Floats]:
        """The (M, 1, 1) speed, and the stochastic matrices I + Q / speed."""
        leaving = np.add.reduce(self.trans, 2, keepdims=True)
        speed = np.maximum(leaving.max(axis=1, keepdims=True), 1e-300)
        return speed, (self.trans + (speed - leaving) * np.eye(self.n_states)) / speed

    def _powers(self, matrices: Floats) -> Floats:
        n_terms = self.n_states + _SPARE_TERMS
        powers = np.stack([np.eye(self.n_states) + 0 * matrices, matrices], axis=1)
        while powers.shape[1] < n_terms:
            powers = np.concatenate([powers, powers[:, 1:] @ powers[:, -1:]], axis=1)
        return powers[:, :n_terms]

    def terms(self) -> list[Term]:
        speed, matrices = self._uniformised()
        sizes = np.column_stack([speed[:, 0, 0], np.full(len(speed), self.n_states)])
        return [Term("rates", (self._powers(matrices), sizes), self.first_column, 1)]

    def _log_weights(self) -> tuple[Floats, Floats]:
        return log(self.start), np.zeros(self.trans.shape)

    # Training

    def _stationary_distribution(self) -> Floats:
        return irreducible_stationary(self._uniformised()[1])

    def measured(self, sample: Sample) -> Self:
        unit = sample.average(np.where(sample.x > 0, sample.x, np.nan))
        if not unit.all() and np.isnan(self.trans).any():
            raise ValueError(
                f"No time passes within any sequence in column {self.given_time!r}, so there is "
                "nothing to learn the rates from"
            )
        return self.replace(unit=unit)

    def with_pseudo_counts(self, row_weight: float) -> Self:
        is_open = np.isnan(self.trans)
        shares = is_open / np.maximum(is_open.sum(axis=2, keepdims=True), 1)
        return self.replace(_pseudo_moves=PSEUDO_COUNT * row_weight * shares)

    def guessed(self) -> Self:
        rate = 0.1 / self.n_states / (1 if self.unit is None else np.maximum(self.unit, 1e-300))
        return self.filled({"start": 1 / self.n_states, "trans": rate})

    def updated(self, **values: Floats) -> Self:
        if "trans" in values:
            values["trans"] = np.where(self.trans == 0, 0, np.clip(values["trans"], 1e-300, 1e150))
        return super().updated(**values)

    def started(self, moves: Floats) -> Self:
        counts = self.smoothed(moves)
        return self.updated(trans=counts / counts.sum(axis=2, keepdims=True) / self.unit)

    def _pseudo_time(self) -> Any:
        return np.sum(self._pseudo_moves + 0 * self.trans[:1], axis=2, keepdims=True) * self.unit

    def log_prior(self) -> Floats | None:
        logs = self._pseudo_moves * np.log(np.maximum(self.trans * self.unit, 1e-300))
        of_start, own = super().log_prior(), sum_per_model(logs - self._pseudo_time() * self.trans)
        return own if of_start is None else own + of_start

    def _expected(self, firsts: Floats, sums: Sums) -> tuple[Floats, Floats]:
        """The gradient's two parts: the moves from i to j over their rate, and the time in i."""
        (speed, matrices), (of_powers,) = self._uniformised(), sums[0]
        pulls, transposed = of_powers.copy(), matrices.swapaxes(1, 2)
        for n in range(pulls.shape[1] - 2, 0, -1):  # Rⁿ⁺¹ = Rⁿ R
            pulls[:, n] += pulls[:, n + 1] @ transposed
        slopes = np.einsum("mnki,mnkj->mij", self._powers(matrices)[:, :-1], pulls[:, 1:]) / speed
        times = slopes.diagonal(0, 1, 2)[..., None] + self._pseudo_time()
        slopes += ratio_or(0.0, self._pseudo_moves + 0 * self.trans, self.trans)
        if self.is_stationary:
            of_start = start_slopes(matrices, self.start, firsts) / speed
            of_start -= of_start.diagonal(0, 1, 2)[..., None].copy()
            return slopes + np.maximum(of_start, 0), times + np.maximum(-of_start, 0)
        return slopes, times

    def _maximized(self, firsts: Floats, counts: Floats, more: Any) -> dict[str, Floats]:
        gains, times = self._expected(firsts, more)
        return {"trans": ratio_or(self.trans, self.trans * gains, times)}

    def _gradient(self, firsts: Floats, counts: Floats, more: Any) -> dict[str, Floats]:
        gains, times = self._expected(firsts, more)
        return {"trans": gains - times}

    def trials(self, name: str, firsts: Floats, counts: Floats, more: Any) -> Any:
        if name == "trans":
            return self._expected(firsts, more)[1]
        return super().trials(name, firsts, counts, more)
