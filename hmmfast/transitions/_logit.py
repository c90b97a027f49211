"""Transitions that depend on inputs."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from hmmfast._inference.engine import Sums
from hmmfast._inference.request import Term
from hmmfast._inference.stationary import irreducible_stationary, is_irreducible
from hmmfast._parts import coefficients, logits
from hmmfast._parts.arrays import Floats, log, require, sum_per_model
from hmmfast._parts.domains import LEAST_COUNT, REAL, SIMPLEX, Domain, Mask
from hmmfast._parts.part import Indices, Part
from hmmfast.emissions._sample import Sample
from hmmfast.transitions._kind import Kind
from hmmfast.transitions._matrix import is_symmetric

#: The default ridge on a logit, and on its change over one standard deviation of an input. It
#: leaves a move that was never seen about a thousandth of an observation.
_PRECISION = 1e-4


class Logit(Kind):
    """P(state j at row t given i at row t − 1) ∝ exp(coef[i, j] · (1, the inputs of row t)).

    Staying is the reference, so ``coef[i, i]`` is 0. A stationary start is that of the matrix of a
    sequence's first row.

    Parameters
    ----------
    inputs : list of str
        Columns of the table.
    coef : array_like of shape (K, K, 1 + len(inputs)), optional
        Where training starts. NaN is left to `fit`, and an intercept of ``-inf`` rules a move out.
    penalty : float
        A ridge: half of this times the squared slopes is taken off the log-likelihood.
    """

    defaults = {"inputs": None, "coef": None, "penalty": 0.0}  # noqa: RUF012
    key = "transitions.coef"
    memory = 1
    #: See `coefficients.scales`.
    centre: Any = None
    root: Any = None
    #: The (M, F) 1 and inputs, at their mean and in the first row of the training data.
    mean_row: Any = None
    first_row: Any = None
    per_model = (*Kind.per_model, "centre", "root", "mean_row", "first_row")
    _precision = 0.0

    def __init__(self, inputs: Any, coef: ArrayLike | None = None, *, penalty: float = 0.0) -> None:
        coefficients.check_penalty(penalty)
        self.given_inputs = list(coefficients.column_names("inputs", inputs))
        self.given_coef, self.given_penalty = coef, penalty or None

    def placed(self, start: Floats) -> Self:
        n = len(start)
        coef = self._given(self.key, self.given_coef, (n, n, 1 + len(self.given_inputs)))
        is_stay = np.eye(n, dtype=bool)[..., None]
        logits.LOGITS.check(self.key, coef)
        require(self.key, coef, ~(is_stay & (np.abs(coef) > 0)), "0 for staying, the reference")
        coef = logits.without_slopes_of_zeros(np.where(is_stay, 0, coef))
        return self.replace(start=start[None], trans=coef[None])

    def domain(self, name: str) -> Any:
        domain: Domain = logits.LOGITS if name == "trans" else SIMPLEX
        return domain

    def exported(self) -> dict[str, Floats]:
        return {self.key: self.trans}

    def regressor_names(self) -> list[str]:
        """What the entries along the last axis of `coef` multiply."""
        return ["intercept", *map(str, self.given_inputs)]

    def _at(self, row: Floats | None) -> Floats:
        centre = None if row is None else row[:, None, None]
        return logits.probabilities(coefficients.centred(self.trans, centre)[..., 0])

    def matrices(self) -> Floats:
        return self._at(self.mean_row)

    def starts(self) -> Floats:
        return (
            irreducible_stationary(self._at(self.first_row)) if self.is_stationary else self.start
        )

    def allowed(self) -> Any:
        is_possible = ~np.isneginf(self.trans[0, ..., 0])
        return is_possible / is_possible.sum(axis=1, keepdims=True)

    def is_irreducible(self) -> bool:
        return is_irreducible(self.allowed())

    def is_exchangeable(self) -> bool:
        return all(map(is_symmetric, [self.start[0], *np.moveaxis(self.trans[0], -1, 0)]))

    def _is_free(self) -> Mask:
        is_move = ~np.eye(self.n_states, dtype=bool)[..., None] & ~np.isneginf(
            self.trans[0, ..., :1]
        )
        is_free: Mask = (
            is_move & ~np.broadcast_to(self.held.get("trans", False), (1, *self.trans.shape[1:]))[0]
        )
        return is_free

    def count_free(self) -> int:
        others = self.replace(held={**self.held, "trans": True})
        return Kind.count_free(others) + int(self._is_free().sum())

    # The design: a flag (1 if a move leads into the row, −1 if it lacks inputs), then the inputs

    def input_columns(self) -> tuple[Any, ...]:
        return tuple(self.given_inputs)

    @property
    def width(self) -> int:
        return 1 + len(self.given_inputs)

    def excludes_raw(self, raw: Floats, steps: Indices) -> tuple[Mask, str]:
        is_unused = (steps == 0)[:, None] & (raw != raw) & (not self.is_stationary)
        return REAL.excludes(raw) & ~is_unused, (
            f"The inputs of the transitions can't be missing, and must be {REAL.description}"
        )

    def design(self, raw: Floats, steps: Indices, out: Floats) -> None:
        out[:, 0], out[:, 1:] = steps > 0, raw
        out[np.isnan(raw).any(axis=1)] = -np.eye(1, self.width)

    def regressors(self, rows: Floats) -> tuple[Floats, Mask] | None:
        if self.given_penalty or not self._is_free().any():
            return None
        return rows[:, None, 1:], rows[:, :1] > 0

    def estimated_regressors(self) -> Mask:
        """Which regressors have a free coefficient."""
        return np.asarray(self._is_free().any(axis=(0, 1)))

    def terms(self) -> list[Term]:
        use = "stationary moves" if self.is_stationary else "moves"
        return [
            Term(
                "logit",
                logits.parameters(self.trans, self.centre, use),
                self.first_column,
                self.width,
            )
        ]

    def _log_weights(self) -> tuple[Floats, Floats]:
        start = np.zeros(self.start.shape) if self.is_stationary else log(self.start)
        return start, np.zeros(self.trans.shape[:3])

    # Training

    @property
    def may_overshoot(self) -> bool:  # type: ignore[override]
        return True

    def _stationary_distribution(self) -> Floats:
        """A placeholder: the real one depends on the inputs, so the kernel computes it."""
        return np.full(self.start.shape, 1 / self.n_states)

    def measured(self, sample: Sample) -> Self:
        return self.replace(
            **coefficients.scales(sample.x[:, None, 1:], sample.x[:, :1] >= 0, sample.bounds)
        )

    def with_pseudo_counts(self, row_weight: float) -> Self:
        is_open = self.given_coef is None or np.isnan(self.trans).any()
        return self.replace(_precision=_PRECISION * row_weight if is_open else 0.0)

    def guessed(self) -> Self:
        return self.filled({"start": 1 / self.n_states, "trans": 0})

    def updated(self, **values: Floats) -> Self:
        if "trans" in values:
            is_structural = np.eye(self.n_states, dtype=bool)[..., None] | np.isneginf(
                self.trans[..., :1]
            )
            values["trans"] = np.where(is_structural, self.trans, values["trans"])
        return super().updated(**values)

    def started(self, moves: Floats) -> Self:
        logs = np.log(self.smoothed(moves))
        coef = self.updated(trans=np.zeros(self.trans.shape)).trans
        coef[..., 0] = 0
        coef[..., 0] = (
            logs
            - logs.diagonal(0, 1, 2)[..., None]
            - coefficients.centred(coef, self.centre)[..., 0]
        )
        return self.updated(trans=coef)

    def _precisions(self) -> Floats:
        """The precision of the ridge on each centred coefficient."""
        default = self._precision * coefficients.spreads(self.root) ** 2
        precisions: Floats = default + coefficients.ridge(self.given_penalty or 0, self.width)
        return precisions

    def _centred(self) -> Floats:
        return coefficients.centred(np.where(np.isinf(self.trans), 0, self.trans), self.centre)

    def log_prior(self) -> Floats | None:
        of_start = super().log_prior()
        ridge = -sum_per_model(self._precisions() * self._centred() ** 2) / 2
        return ridge if of_start is None else ridge + of_start

    def _derivatives(self, sums: Sums) -> tuple[Floats, Floats]:
        return logits.derivatives(sums[0], self._centred(), self._precisions())

    def _directions(self, is_free: Mask) -> coefficients.Directions:
        return coefficients.directions(coefficients.ties(is_free, False), self.centre, self.root)

    def _maximized(self, firsts: Floats, counts: Floats, more: Any) -> dict[str, Floats]:
        if not (is_free := self._is_free()).any():
            return {}
        return {
            "trans": self.trans + logits.step(*self._derivatives(more), self._directions(is_free))
        }

    def _gradient(self, firsts: Floats, counts: Floats, more: Any) -> dict[str, Floats]:
        return {"trans": coefficients.uncentred_gradient(self._derivatives(more)[0], self.centre)}

    def _is_seen(self, moves: Floats) -> Mask:
        return moves[..., None] >= LEAST_COUNT

    def trials(self, name: str, firsts: Floats, counts: Floats, more: Any) -> Any:
        return counts if name == "trans" else super().trials(name, firsts, counts, more)

    def directions(self, name: str, counts: Any) -> Floats:
        if name != "trans":
            return super().directions(name, counts)
        is_free = self._is_free() & self._is_seen(counts[0])
        return self._directions(is_free).plain[0] if is_free.any() else self.trans[:0]

    def separated(self, counts: Floats, more: Any) -> Mask:
        """Which (M, K, K) moves the inputs predict exactly."""
        is_free = self._is_free() & self._is_seen(counts)
        return logits.separated(self._derivatives(more)[1], self.root, is_free)

    def to_free(self) -> dict[str, Floats]:
        free = Part.to_free(self)
        return (
            free | {"trans": self._centred() * coefficients.spreads(self.root)}
            if "trans" in free
            else free
        )

    def from_free(self, free: Mapping[str, Floats]) -> Self:
        if "trans" in free:
            coef = coefficients.centred(
                free["trans"] / coefficients.spreads(self.root), -self.centre
            )
            free = {**free, "trans": coef}
        return super().from_free(free)
