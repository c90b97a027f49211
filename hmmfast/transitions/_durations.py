"""A semi-Markov chain, as a sparse chain with a state for each age of a stay."""

from collections.abc import Mapping
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hmmfast._inference.request import Chains
from hmmfast._inference.stationary import irreducible_stationary
from hmmfast._parts.arrays import Floats, log, require
from hmmfast._parts.domains import SIMPLEX
from hmmfast._parts.part import Indices, Parameter
from hmmfast.emissions import _numerical
from hmmfast.emissions._family import Family
from hmmfast.emissions._sample import Sample
from hmmfast.emissions._terms import Place
from hmmfast.transitions._hazards import MAX_STAY, Ages, Hazards, count_ages, hazards
from hmmfast.transitions._kind import Kind
from hmmfast.transitions._matrix import Matrix, start_slopes

_PREFIX = "durations."
#: Quantiles of the exponential distribution with mean 1. Scaled, they are a start's typical stays.
_SHARES = -np.log(1 - (np.arange(8) + 0.5) / 8)


@lru_cache(8)
def _entries(
    n_states: int, n_kinds: int, n_ages: int
) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """Each state leads to a new stay in each other one, and to its own next age or its last."""
    size = n_kinds * n_ages
    sources, following = np.divmod(np.arange(n_states**2 * size, dtype=np.int32), n_states)
    older = sources + (sources % n_ages < n_ages - 1)
    return sources, np.where(following == sources // size, older, following * size)


class Durations(Kind):
    """A stay in a state lasts one step more than a draw from a family of counts.

    The state then moves by a matrix whose diagonal is 0. A sequence's last stay is censored. With
    a stationary start, the chain is in equilibrium; with any other, a stay begins at the first row.

    Parameters
    ----------
    family : Family
        Such as ``Poisson()`` or ``NegativeBinomial()``. Values given to it are where training
        starts.
    transitions : array_like of shape (K, K), optional
        P(next state j given that a stay in i ends). Zeros stay zero, and NaN is left to `fit`.
    """

    defaults = {"family": None, "transitions": None}  # noqa: RUF012
    key = "transitions"
    #: The ages that the kernels tell apart. The last stands for all later ones too.
    n_ages = 0
    in_equilibrium = False
    #: While starts are raced, the last age is not checked, so long stays have a geometric tail.
    is_rough = False
    #: For each model, the ages that the data reached in its last E-step outside a race.
    ages_reached: Indices | None = None
    per_model = (*Kind.per_model, "ages_reached")
    family: Family

    def __init__(self, family: Family, transitions: ArrayLike | None = None) -> None:
        is_of_counts = (
            isinstance(family, Family)
            and type(family).log_density is not Family.log_density
            and family.support.is_whole
            and family.support.least >= 0
            and not (family.input_columns() or family.has_design)
        )
        if not is_of_counts:
            raise ValueError(
                "Durations takes a family of counts without inputs, such as Poisson() or "
                f"NegativeBinomial(), not {family!r:.60}"
            )
        self.given_family, self.given_transitions = family, transitions

    @cached_property
    def declared(self) -> dict[str, Parameter]:  # type: ignore[override]
        return {**Matrix.declared, **self.given_family.declared}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "declared"}

    def placed(self, start: Floats) -> Self:
        if (n := len(start)) < 2:
            raise ValueError("Durations needs at least 2 states, since a stay ends in another one")
        trans = self._given("transitions", self.given_transitions, (n, n))
        stays = trans.diagonal()
        require("The diagonal of transitions", stays, ~(np.abs(stays) > 0), "0 with Durations")
        np.fill_diagonal(trans, 0)
        SIMPLEX.check("transitions", trans)
        family = self.given_family.placed(Place(n, 1), _PREFIX)
        return self.replace(start=start[None], trans=trans[None], family=family, **family.values())

    def with_fitted(self, params: dict[str, Any], transmat: Any) -> Self:
        values = {name: params.get(_PREFIX + name) for name in self.given_family.declared}
        return self.replace(
            given_family=self.given_family.replace(**values), given_transitions=transmat
        )

    def _family(self) -> Family:
        names = self.family.declared
        held = {name: own for name, own in self.held.items() if name in names}
        return self.family.replace(held=held, **{name: getattr(self, name) for name in names})

    def domain(self, name: str) -> Any:
        return self.family.domain(name) if name in self.family.declared else SIMPLEX

    def keys(self) -> dict[str, str]:
        return super().keys() | {_PREFIX + name: name for name in self.family.declared}

    def exported(self) -> dict[str, Floats]:
        return {_PREFIX + name: values for name, values in self._family().exported().items()}

    def matrices(self) -> Floats:
        return self.trans

    def is_exchangeable(self) -> bool:
        return super().is_exchangeable() and self._family().is_exchangeable()

    def count_free(self) -> int:
        others = self.replace(held={**self.held, **dict.fromkeys(self.family.declared, True)})
        return Kind.count_free(others) + self._family().count_free()

    # The chain of ages

    def _hazards(self, family: Family, n_ages: int) -> Hazards:
        return hazards(family, n_ages, self.in_equilibrium, self.is_rough)

    def mean_stays(self) -> Floats:
        """(M, K), in steps."""
        family = self._family()
        moments = family.moments()
        return self._hazards(family, 1).mean_stay if moments is None else 1 + moments[0][..., 0]

    def over_by(self, n_ages: int) -> Floats:
        """For the first model, the (K, B, L) probabilities that a stay has ended by each age."""
        going_on = self._hazards(self._family(), n_ages).going_on[0]
        return np.asarray(-np.expm1(going_on.cumsum(axis=-1)))

    def likely_ages(self) -> Floats:
        """For each model, the number of ages that most data need; fewer while starts are raced."""
        means = np.fmin(self.mean_stays().max(axis=1), MAX_STAY)
        most, share = (8 + 2 * means, 1e-3) if self.is_rough else (64 + 6 * means, 1e-12)
        return count_ages(self._family(), np.ceil(most), share) + 2

    def after_counting(self, firsts: Floats, more: Any) -> Self:
        if self.is_rough:
            return self
        is_reached = more.counts.sum(axis=(1, 2, 3)) > 1e-13 * firsts.sum(axis=1, keepdims=True)
        return self.replace(ages_reached=np.count_nonzero(is_reached, axis=1))

    def for_race(self, is_racing: bool, own: Self) -> Self:
        return self.replace(is_rough=is_racing, in_equilibrium=own.in_equilibrium and not is_racing)

    def _moves_by_age(self) -> list[Floats]:
        """The logs of going on and of ending.

        With fewer ages than the family spreads over, the last gets the largest of those that
        are left out. No stay among them is then less likely than it should be, or goes unnoticed.
        """
        last, n_ages = self.n_ages - 1, self.n_ages
        if self.ages_reached is not None:
            n_ages = max(n_ages, int(np.nan_to_num(self.likely_ages()).max()))
        return [
            np.concatenate([logs[..., :last], logs[..., last:].max(-1, keepdims=True)], axis=-1)
            for logs in self._hazards(self._family(), n_ages)[:2]
        ]

    def chains(self) -> Chains:
        n, (going_on, ending) = self.n_states, self._moves_by_age()
        is_own = np.eye(n, dtype=bool)[:, None, None]
        trans = np.where(
            is_own, going_on[..., None], ending[..., None] + log(self.trans)[:, :, None, None]
        )
        start = np.full(going_on.shape, -np.inf)
        start[:, :, -1, 0] = log(self.start)
        entries = _entries(n, 1 + self.in_equilibrium, self.n_ages)
        return Chains(
            start.reshape(len(start), -1), trans.reshape(len(start), -1), entries, True, n
        )

    def kernel_sizes(self) -> tuple[int, int]:
        n = self.n_states * (1 + self.in_equilibrium) * self.n_ages
        return n, n * self.n_states

    def folded(self, firsts: Floats, moves: Floats, sums: Any) -> tuple[Floats, Floats, Any]:
        n = self.n_states
        moves = moves.reshape(len(moves), n, -1, self.n_ages, n)
        is_own = np.eye(n)[:, None, None]
        ages = np.stack(
            [(moves * is_own).sum(axis=-1), (moves * (1 - is_own)).sum(axis=-1)], axis=1
        )
        return firsts.reshape(len(moves), n, -1).sum(axis=2), moves.sum(axis=(2, 3)), Ages(ages)

    # Training

    @property
    def may_overshoot(self) -> bool:  # type: ignore[override]
        """In a race the objective moves with the number of ages, and so can't be checked."""
        return not self.is_rough

    def stationary(self) -> Self:
        return super(Durations, self.replace(in_equilibrium=True)).stationary()

    def occupancy(self) -> Floats:
        return np.asarray(self._stationary_distribution()[0])

    def _stationary_distribution(self) -> Floats:
        shares = irreducible_stationary(self.trans) * self.mean_stays()
        return np.asarray(shares / shares.sum(axis=1, keepdims=True))

    def _guess(self, mean_stays: Floats) -> dict[str, Floats]:
        draws = np.round(np.maximum(mean_stays - 1, 0.5).reshape(-1, 1) * _SHARES).reshape(-1, 1)
        draws = np.clip(draws, self.family.support.least, self.family.support.most)
        family = self._family()
        guesses = family.guess(Sample(draws, len(_SHARES) * np.arange(mean_stays.size + 1)))
        found = {
            name: (own + np.zeros((mean_stays.size, 1, 1))).reshape(*mean_stays.shape, 1)
            for name, own in guesses.items()
        }
        return {
            name: own.mean(1, keepdims=True) + 0 * own if name in family.shared else own
            for name, own in found.items()
        }

    def guessed(self) -> Self:
        even = dict.fromkeys(Matrix.declared, 1 / self.n_states)
        return self.filled(even | self._guess(np.full(self.start.shape, 5.0)))

    def updated(self, **values: Floats) -> Self:
        own = {name: values.pop(name) for name in self.family.declared if name in values}
        return super(Durations, self.replace(**self._family().updated(**own).values())).updated(
            **values
        )

    def started(self, moves: Floats) -> Self:
        counts = self.smoothed(moves)
        leaving = counts * (1 - np.eye(self.n_states))
        ends = leaving * (self.trans != 0)
        stays = counts.sum(axis=2) / leaving.sum(axis=2)
        return self.updated(trans=ends / SIMPLEX.totals(ends), **self._guess(stays))

    def _ends(self, counts: Floats) -> Floats:
        return counts * (1 - np.eye(self.n_states))

    def _start_slopes(self, firsts: Floats) -> Floats:
        """The start is ∝ π · the mean stay, where π is stationary under `trans`."""
        surplus = firsts - firsts.sum(axis=1, keepdims=True) * self.start
        return start_slopes(self.trans, irreducible_stationary(self.trans), surplus)

    def _objective(self, firsts: Floats, ages: Ages) -> Floats:
        """EM's objective at the finite-difference points. The start's normaliser is linearised."""
        n_ages = int(np.flatnonzero(ages.counts.sum(axis=(0, 1, 2, 3)) > 1e-12).max(initial=0)) + 1
        counts = np.nan_to_num(ages.counts[..., :n_ages])
        *logs, mean = self._hazards(_numerical.stencil(self._family()), n_ages)
        total = np.einsum("pmikbl,mikbl->pmk", np.maximum(np.stack(logs, axis=2), -1e200), counts)
        if self.is_stationary:
            cost = firsts.sum(axis=1, keepdims=True) * self.start / self.mean_stays()
            total += firsts * np.log(mean) - cost * mean
        return np.asarray(total[..., None])

    def maximize(self, firsts: Floats, counts: Floats, more: Any = None) -> Self:
        return super().maximize(firsts, counts, more).after_counting(firsts, more)

    def _maximized(self, firsts: Floats, counts: Floats, more: Any) -> dict[str, Floats]:
        new = _numerical.step(self._family(), self._objective(firsts, more)).values()
        return new | super()._maximized(firsts, self._ends(counts), more)

    def _gradient(self, firsts: Floats, counts: Floats, more: Any) -> dict[str, Floats]:
        found = _numerical.gradient(self._family(), self._objective(firsts, more))
        return found | super()._gradient(firsts, self._ends(counts), more)

    def trials(self, name: str, firsts: Floats, counts: Floats, more: Any) -> Any:
        trials = super().trials(
            "start" if name == "start" else "trans", firsts, self._ends(counts), more
        )
        return trials[..., 0] if name in self.family.declared else trials

    def directions(self, name: str, counts: Any) -> Floats:
        if name in self.family.declared:
            return self._family().directions(name, counts)
        return super().directions(name, counts)

    def to_free(self) -> dict[str, Floats]:
        return super().to_free() | self._family().to_free()

    def from_free(self, free: Mapping[str, Floats]) -> Self:
        own = {name: z for name, z in free.items() if name in self.family.declared}
        others = {name: SIMPLEX.from_free(z) for name, z in free.items() if name not in own}
        return self.updated(**others, **self._family().from_free(own).values())
