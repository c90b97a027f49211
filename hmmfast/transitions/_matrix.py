"""A start, and one matrix of transitions for all steps."""

from typing import Any, ClassVar, Self

import numpy as np

from hmmfast._inference.chain import Chain
from hmmfast._inference.request import Chains, Term
from hmmfast._inference.stationary import (
    irreducible_stationary,
    is_irreducible,
    stationary_distribution,
)
from hmmfast._parts.arrays import Floats, log, sum_per_model
from hmmfast._parts.domains import SIMPLEX, Mask, Simplex
from hmmfast._parts.part import Indices, Part, parameter
from hmmfast._parts.prior import PSEUDO_COUNT, Dirichlet, mode, slopes
from hmmfast.emissions._sample import Sample
from hmmfast.transitions import _histories


class Matrix(Part):
    """(M, K) `start` and (M, K, K) `trans`. Their zeros stay zero."""

    start: Floats = parameter(SIMPLEX)
    trans: Floats = parameter(SIMPLEX, "state")
    start_prior: Dirichlet | None = None
    trans_prior: Dirichlet | None = None
    #: The (M, K) pseudo-observation of the start.
    start_shares: Any = None
    per_model: ClassVar[tuple[str, ...]] = ("start_shares",)
    #: Whether the start is the stationary distribution of the transitions.
    is_stationary = False
    #: Whether a start that is not given gets a pseudo-observation.
    wants_pseudo_start = False
    #: Whether the objective is a variational bound, which favours leaving needless states empty.
    prunes = False
    #: The sums of the rows of `trans`.
    rows: Simplex = SIMPLEX
    #: How many earlier states the kernels' states include. See `_histories`.
    memory = 0
    #: Where its columns of the design begin.
    first_column = 0
    #: Whether its input may be dates.
    reads_times = False

    def __init__(self, start: Floats, trans: Floats) -> None:
        self.start, self.trans = start[None], trans[None]

    @property
    def n_states(self) -> int:
        return len(self.start[0])

    def domain(self, name: str) -> Simplex:
        return self.rows if name == "trans" else SIMPLEX

    def chains(self) -> Chains:
        """All the models, as the kernels take them."""
        if self.memory:
            return _histories.unfold(*self._log_weights(), self.memory)
        return Chains(self.start, self.trans)

    @property
    def is_plain(self) -> bool:
        """Whether the kernels' states are the model's."""
        return not self.memory

    def kernel_sizes(self) -> tuple[int, int]:
        """The states and the transitions of `chains`."""
        if self.memory:
            return self.n_states ** (self.memory + 1), self.n_states ** (self.memory + 2)
        return self.n_states, self.trans[0].size

    def _log_weights(self) -> tuple[Floats, Floats]:
        """The start's and the transitions', less what is in `terms`."""
        return log(self.start), log(self.trans)

    def unfolded(self) -> Chain:
        """The first model in the kernels' states, where those are not its own."""
        start, trans, entries, _, n_reported = self.chains()
        assert entries is not None
        chain = Chain.of_entries(start[0], *entries, trans[0])
        chain.n_reported = n_reported
        return chain

    def folded(self, firsts: Floats, moves: Floats, sums: Any) -> tuple[Floats, Floats, Any]:
        """From the kernels' counts and the sums of `terms`, the arguments of `maximize`."""
        if self.memory:
            return *_histories.fold(firsts, moves, self.n_states), sums
        return firsts, moves.reshape(self.trans.shape), None

    def chain(self) -> Chain:
        """The first model, checked."""
        return Chain(self.start[0], self.matrix(), names=("startprob_", "transmat_"))

    def matrix(self, model: int = 0) -> Any:
        """One model's transitions, as users see them."""
        return self.trans[model].copy()

    def matrices(self) -> Floats:
        """All the models' ``transmat_``, or the values that a sparse one stores."""
        return self.trans

    def starts(self) -> Floats:
        """All the models' ``startprob_``."""
        return self.start

    def exported(self) -> dict[str, Floats]:
        """What it adds to ``params_``, after the axis of models."""
        return {}

    def keys(self) -> dict[str, str]:
        """Its parameters, by the names that `fixed` takes."""
        return {"start": "start", "transitions": "trans"}

    def occupancy(self) -> Floats:
        """The first model's long-run share of the steps in each state."""
        return stationary_distribution(self.matrix())

    # What transitions that depend on the data add

    def input_columns(self) -> tuple[Any, ...]:
        """The columns of a table that it reads."""
        return ()

    @property
    def width(self) -> int:
        """The number of its columns in the design."""
        return 0

    @property
    def columns(self) -> slice:
        return slice(self.first_column, self.first_column + self.width)

    def excludes_raw(self, raw: Floats, steps: Indices) -> tuple[Mask, str]:
        """Which values of its input columns it can't take, and the rule that those break."""
        return raw != raw, ""

    def design(self, raw: Floats, steps: Indices, out: Floats) -> None:
        """Write its columns of the design, from those that it reads and each row's step."""

    def terms(self) -> list[Term]:
        """log P(the move into a row), over pairs of states."""
        return []

    def measured(self, sample: Sample) -> Self:
        """With the scale of each group of its columns of the design."""
        return self

    def separated(self, counts: Floats, more: Any) -> Mask:
        """Which (M, K, K) moves its inputs predict exactly."""
        return np.zeros((0, 0, 0), bool)

    # The stored values

    def stored(self, matrices: Floats) -> Floats:
        """(M, K, K) matrices, in the form of `trans`."""
        return matrices

    def flat_counts(self, counts: Any) -> Floats:
        """The engine's counts for `chain`, in the form of one model's `trans`."""
        return np.asarray(counts)

    def arrivals(self, counts: Floats) -> Floats:
        """The (M, K) moves into each state."""
        arrivals: Floats = np.add.reduce(counts, 1)
        return arrivals

    def allowed(self) -> Any:
        """A (K, K) matrix with the first model's structural zeros and its given values."""
        return np.nan_to_num(self.trans[0], nan=1 / self.n_states)

    def is_irreducible(self) -> bool:
        return bool(self.trans.all()) or is_irreducible(self.allowed())

    def is_exchangeable(self) -> bool:
        """Whether nothing that is given tells the states apart."""
        given = [self.start[0], self.trans[0]]
        given += [prior.counts for prior in (self.start_prior, self.trans_prior) if prior]
        return all(map(is_symmetric, given))

    def lacks_moves(self) -> bool:
        """Whether anything but the start is still to be initialised."""
        return any(np.isnan(own).any() for name, own in self.values().items() if name != "start")

    def count_free(self) -> int:
        """The number of parameters that training would estimate, from these starting values."""
        return sum(
            self.domain(name).count(values, ~np.full(values.shape, self.held.get(name, False)))
            for name, values in self.values().items()
            if self.held.get(name) is not True
        )

    # A stationary start

    def stationary(self) -> Self:
        """With the start tied to the transitions."""
        tied = self.replace(is_stationary=True, held={**self.held, "start": True})
        return tied if self.lacks_moves() else tied.updated()

    @property
    def may_overshoot(self) -> bool:  # type: ignore[override]
        return self.is_stationary

    def _stationary_distribution(self) -> Floats:
        return irreducible_stationary(self.trans)

    def updated(self, **values: Floats) -> Self:
        new = super().updated(**values)
        if self.is_stationary:
            new.start = new._stationary_distribution()
        return new

    def _start_slopes(self, firsts: Floats) -> Floats:
        return start_slopes(self.trans, self.start, firsts)

    def _with_start_in_likelihood(self, firsts: Floats, counts: Floats) -> Floats:
        """A fixed-point step for the transitions under a stationary start. It stays positive."""
        if self.trans_prior is not None:
            counts = counts + self.trans_prior.counts
        pulls = self._start_slopes(firsts)
        pulls -= self.rows.totals(self.trans * pulls)
        gains, losses = self.trans * np.maximum(pulls, 0), np.maximum(-pulls, 0)
        weights = (counts + gains) / (self.rows.totals(counts) + losses + 1e-300)
        return mode(self.rows, self.trans, weights, None)

    # Training

    def with_pseudo_counts(self, row_weight: float) -> Self:
        """With the default prior on the transitions that have not been given."""
        is_open = np.isnan(self.trans)
        if self.trans_prior is not None or not is_open.any():
            return self
        counts = (
            PSEUDO_COUNT * row_weight * is_open / np.maximum(self.rows.totals(is_open * 1.0), 1)
        )
        return self.replace(trans_prior=Dirichlet(counts))

    def for_race(self, is_racing: bool, own: Self) -> Self:
        """In a cheaper form that ranks starts as well, or else again in the form of `own`."""
        return self

    def guessed(self) -> Self:
        """With even probabilities in place of NaN."""
        return self.filled(dict.fromkeys(self.declared, 1 / self.n_states))

    def smoothed(self, moves: Floats) -> Floats:
        """The (M, K, K) moves between labels, with none left improbable."""
        changes = sum_per_model(moves) - np.einsum("mkk->m", moves)
        counts: Floats = moves + (0.1 * changes[:, None, None] / self.n_states + 1) / self.n_states
        return counts

    def started(self, moves: Floats) -> Self:
        """From the moves between labels, but for those that can't be made."""
        counts = self.stored(self.smoothed(moves)) * (self.trans != 0)
        return self.updated(trans=counts / self.rows.totals(counts))

    def _firsts(self, firsts: Floats) -> Floats:
        return firsts if self.start_shares is None else firsts + self.start_shares

    def maximize(self, firsts: Floats, counts: Floats, more: Any = None) -> Self:
        """The M-step, from the expected first states and moves, and what else `folded` gives."""
        new = self._maximized(firsts, counts, more)
        if self.held.get("start") is not True:
            new["start"] = mode(SIMPLEX, self.start, self._firsts(firsts), self.start_prior)
        return self.updated(**new)

    def after_counting(self, firsts: Floats, more: Any) -> Self:
        """The same chain, with whatever an E-step's counts tell of how to size the next."""
        return self

    def _maximized(self, firsts: Floats, counts: Floats, more: Any) -> dict[str, Floats]:
        """The new values of all but the start."""
        if self.held.get("trans") is True:
            return {}
        if self.is_stationary:
            return {"trans": self._with_start_in_likelihood(firsts, counts)}
        return {"trans": mode(self.rows, self.trans, counts, self.trans_prior)}

    def gradient(self, firsts: Floats, counts: Floats, more: Any) -> dict[str, Floats]:
        """The objective's gradient, by parameter."""
        of_start = slopes(self.start, self._firsts(firsts), self.start_prior)
        return {"start": of_start} | self._gradient(firsts, counts, more)

    def _gradient(self, firsts: Floats, counts: Floats, more: Any) -> dict[str, Floats]:
        of_start = self._start_slopes(firsts) if self.is_stationary else 0
        return {"trans": slopes(self.trans, counts, self.trans_prior) + of_start}

    def trials(self, name: str, firsts: Floats, counts: Floats, more: Any) -> Any:
        """What `directions` takes as the counts of a parameter."""
        return SIMPLEX.totals(self._firsts(firsts)) if name == "start" else self.rows.totals(counts)

    def start_penalty(self) -> Any:
        """The pseudo-observation's part in the objective."""
        if self.start_shares is None:
            return 0.0
        return Dirichlet(self.start_shares).log_density(self.start)

    def log_prior(self) -> Floats | None:
        total: Any = None if self.start_shares is None else self.start_penalty()
        for prior, probs in (self.start_prior, self.start), (self.trans_prior, self.trans):
            if prior is not None:
                own = prior.log_density(probs)
                total = own if total is None else own + total
        return total  # type: ignore[no-any-return]

    def permuted(self, order: Indices) -> Self:
        new = super().permuted(order)
        new.trans = np.take_along_axis(
            new.trans, order.reshape(len(order), 1, -1, *[1] * (new.trans.ndim - 3)), 2
        )
        if self.start_shares is not None:
            new.start_shares = np.take_along_axis(self.start_shares, order, 1)
        return new


def start_slopes(trans: Floats, start: Floats, firsts: Floats) -> Floats:
    """∂ Σ firsts · log start / ∂ trans[i, j] for a stationary start, up to a constant in each row.

    It is start[i] · h[j], where (I − trans + 1 · start) h = firsts / start.
    """
    system = np.eye(start.shape[1]) - trans + start[:, None]
    pull = firsts / np.maximum(start, 1e-300)
    return np.asarray(start[..., None] * np.linalg.solve(system, pull[..., None]).swapaxes(1, 2))


def is_symmetric(values: Floats) -> bool:
    """Whether (K,) or (K, K) values are the same in any order of the states."""
    if (is_open := np.isnan(values)).all():
        return True
    values = np.where(is_open, -1, values)
    if values.ndim < 2:
        return bool((values == values.flat[0]).all())
    is_stay = np.eye(values.shape[-1], dtype=bool)
    return bool((values == np.where(is_stay, values.flat[0], values[..., :1, -1:])).all())
