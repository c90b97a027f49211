"""A start, and one matrix of transitions for all steps."""

from typing import Any, Self

import numpy as np

from hmmfast._inference.chain import Chain
from hmmfast._inference.request import Chains
from hmmfast._inference.stationary import irreducible_stationary, is_irreducible
from hmmfast._parts.arrays import Floats, sum_per_model
from hmmfast._parts.domains import SIMPLEX, Simplex
from hmmfast._parts.part import Indices, Part, parameter
from hmmfast._parts.prior import PSEUDO_COUNT, Dirichlet, mode


class Matrix(Part):
    """(M, K) `start` and (M, K, K) `trans`. Their zeros stay zero."""

    start: Floats = parameter(SIMPLEX)
    trans: Floats = parameter(SIMPLEX, "state")
    start_prior: Dirichlet | None = None
    trans_prior: Dirichlet | None = None
    #: The (M, K) pseudo-observation of the start.
    start_shares: Any = None
    per_model = ("start_shares",)
    #: Whether the start is the stationary distribution of the transitions.
    is_stationary = False
    #: Whether a start that is not given gets a pseudo-observation.
    wants_pseudo_start = False
    #: Whether the objective is a bound, which a state that is not needed lowers.
    prunes = False
    #: The sums of the rows of `trans`.
    rows: Simplex = SIMPLEX

    def __init__(self, start: Floats, trans: Floats) -> None:
        self.start, self.trans = start[None], trans[None]

    @property
    def n_states(self) -> int:
        return len(self.start[0])

    def domain(self, name: str) -> Simplex:
        return self.rows if name == "trans" else SIMPLEX

    def chains(self) -> Chains:
        """All the models, as the kernels take them."""
        return Chains(self.start, self.trans)

    def chain(self, model: int = 0) -> Chain:
        """One model, checked."""
        return Chain(self.start[model], self.matrix(model), names=("startprob_", "transmat_"))

    def matrix(self, model: int = 0) -> Any:
        """One model's transitions, as users see them."""
        return self.trans[model].copy()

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

    def count_free(self) -> int:
        """The number of parameters that training would estimate, from these starting values."""
        return sum(
            self.domain(name).count(
                values, ~np.broadcast_to(self.held.get(name, False), values.shape)
            )
            for name, values in self.values().items()
        )

    # A stationary start

    def stationary(self) -> Self:
        """With the start tied to the transitions."""
        tied = self.replace(
            is_stationary=True, may_overshoot=True, held={**self.held, "start": True}
        )
        return tied.updated() if not np.isnan(self.trans).any() else tied

    def _stationary_distribution(self) -> Floats:
        return irreducible_stationary(self.trans)

    def updated(self, **values: Floats) -> Self:
        new = super().updated(**values)
        if self.is_stationary:
            new.start = new._stationary_distribution()
        return new

    def _start_slopes(self, firsts: Floats) -> Floats:
        """∂ Σ firsts · log start / ∂ trans[i, j], up to a constant in each row.

        It is start[i] · h[j], where (I − trans + 1 · start) h = firsts / start.
        """
        system = np.eye(self.n_states) - self.trans + self.start[:, None]
        pull = firsts / np.maximum(self.start, 1e-300)
        slopes: Floats = self.start[..., None] * np.linalg.solve(system, pull[..., None]).swapaxes(
            1, 2
        )
        return slopes

    def _with_start_in_likelihood(self, firsts: Floats, counts: Floats) -> Floats:
        """A step towards the best transitions, which stays positive and rests only at them."""
        if self.trans_prior is not None:
            counts = counts + self.trans_prior.counts
        slopes = self._start_slopes(firsts)
        slopes -= self.rows.totals(self.trans * slopes)
        gains, losses = self.trans * np.maximum(slopes, 0), np.maximum(-slopes, 0)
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

    def maximize(self, firsts: Floats, counts: Floats) -> Self:
        """The M-step, from the expected first states and moves."""
        new = {}
        if self.held.get("start") is not True:
            if self.start_shares is not None:
                firsts = firsts + self.start_shares
            new["start"] = mode(SIMPLEX, self.start, firsts, self.start_prior)
        if self.held.get("trans") is True:
            pass
        elif self.is_stationary:
            new["trans"] = self._with_start_in_likelihood(firsts, counts)
        else:
            new["trans"] = mode(self.rows, self.trans, counts, self.trans_prior)
        return self.updated(**new)

    def start_penalty(self) -> Any:
        """The pseudo-observation's part in the objective."""
        if self.start_shares is None:
            return 0.0
        return Dirichlet(self.start_shares).log_density(self.start)

    def log_prior(self) -> Floats | None:
        total: Any = None if self.start_shares is None else self.start_penalty()
        for prior, probs in (self.start_prior, self.start), (self.trans_prior, self.trans):
            if prior is not None:
                total = prior.log_density(probs) + (0 if total is None else total)
        return total  # type: ignore[no-any-return]

    def permuted(self, order: Indices) -> Self:
        new = super().permuted(order)
        new.trans = np.take_along_axis(new.trans, order[:, None, :], 2)
        return new


def is_symmetric(values: Floats) -> bool:
    """Whether (K,) or (K, K) values are the same in any order of the states."""
    values = np.nan_to_num(values, nan=-1)
    if values.ndim < 2:
        return bool((values == values.flat[0]).all())
    is_stay = np.eye(values.shape[-1], dtype=bool)
    return bool((values == np.where(is_stay, values.flat[0], values[..., :1, -1:])).all())
