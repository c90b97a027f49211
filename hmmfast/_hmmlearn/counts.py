"""The estimators for rows of counts."""

from collections.abc import Hashable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from hmmfast._hmmlearn import priors, their_start
from hmmfast._hmmlearn.base import BaseHMM
from hmmfast._hmmlearn.categorical import checked_table
from hmmfast._hmmlearn.defaults import N_ITER, TOL, built_in, is_unset
from hmmfast._hmmlearn.draws import TheirWalk
from hmmfast._hmmlearn.hooks import Rows, Statistics
from hmmfast._inference import rows as _rows
from hmmfast._inference.batch import Batch
from hmmfast._inference.engine import Sums
from hmmfast._inference.errors import DataError
from hmmfast._kernels.poisson_draws import PoissonDraws
from hmmfast._model.data import Data, Sequences
from hmmfast._model.inputs import Observations
from hmmfast._model.stack import Emissions
from hmmfast._parts.arrays import Floats, check_sums_to_one, ratio_or, require, shaped
from hmmfast._parts.walk import States
from hmmfast.emissions import Family, Multinomial, Poisson


class _TheirPoisson(Poisson):
    """hmmlearn weighs the prior against all the rows, not against a state's own."""

    def maximize(self, sums: Sums) -> Self:
        mean = Poisson.maximize(self.replace(prior=None, held={}), sums).rate
        n_rows = sums[0][0].sum()
        events, rows = self.prior or (0, 0)
        return self.updated(
            rate=ratio_or(self.rate, events + n_rows * mean, np.asarray(rows + n_rows))
        )


@built_in("hmmfast.hmm")
class PoissonHMM(BaseHMM):
    """A hidden Markov model whose states emit D independent Poisson counts.

    Parameters
    ----------
    lambdas_prior, lambdas_weight : float or array_like of shape (K,) or (K, D)
        A gamma prior of ``lambdas_``: the events and the rows that it adds to each state.
    params, init_params : str
        Any of "s" (start), "t" (transitions) and "l" (rates).
    n_components, startprob_prior, transmat_prior, algorithm, random_state, n_iter, tol, verbose
        As for `hmmfast.base.BaseHMM`.
    implementation, n_threads, n_init, missing, like_hmmlearn
        Likewise.

    Attributes
    ----------
    lambdas_ : ndarray of shape (K, D)
        The expected count of each feature in each state.
    """

    lambdas_: Floats

    _parameter_names = (*BaseHMM._parameter_names, "lambdas_", "n_features")
    _family_letters = {"l": (("lambdas_",), ("rate",))}  # noqa: RUF012

    def __init__(
        self,
        n_components: int = 1,
        startprob_prior: ArrayLike = 1.0,
        transmat_prior: ArrayLike = 1.0,
        lambdas_prior: ArrayLike = 0.0,
        lambdas_weight: ArrayLike = 0.0,
        algorithm: str = "viterbi",
        random_state: Any = None,
        n_iter: int = N_ITER,
        tol: float = TOL,
        verbose: bool = False,
        params: str = "stl",
        init_params: str = "stl",
        implementation: str = "log",
        *,
        n_threads: int | None = None,
        n_init: int | str = "auto",
        missing: str = "raise",
        like_hmmlearn: bool = False,
    ) -> None:
        super().__init__(
            n_components,
            startprob_prior,
            transmat_prior,
            algorithm,
            random_state,
            n_iter,
            tol,
            verbose,
            params,
            init_params,
            implementation,
            n_threads=n_threads,
            n_init=n_init,
            missing=missing,
            like_hmmlearn=like_hmmlearn,
        )
        self.lambdas_prior = lambdas_prior
        self.lambdas_weight = lambdas_weight

    def _family(self) -> Any:
        self._require("lambdas_")
        n_features = getattr(self, "n_features", None)
        rates = shaped(
            "lambdas_",
            np.atleast_2d(self.lambdas_),
            n_components=self.n_components,
            n_features=n_features,
        )
        require("lambdas_", rates, rates >= 0, "nonnegative")
        return self._placed_family(Poisson(), rates.shape[1], rate=rates[None])

    def _family_part(self, fresh: str) -> Any:
        rates = (
            np.full((1, self.n_components, self.n_features), np.nan)
            if fresh
            else self._family().rate
        )
        family = self._placed_family(Poisson(), rates.shape[2], rate=rates)
        if is_unset(self.lambdas_prior, 0) and is_unset(self.lambdas_weight, 0):
            return family
        prior = tuple(
            priors.per_state(n, getattr(self, n), rates.shape[1:])
            for n in ("lambdas_prior", "lambdas_weight")
        )
        if self.like_hmmlearn and not fresh:
            family = self._placed_family(_TheirPoisson(), rates.shape[2], rate=rates)
        return family.replace(prior=prior)

    def _family_attributes(self, family: Any, model: int) -> dict[str, dict[str, Any]]:
        return {"l": {"lambdas_": family.rate[model].copy()}}

    def _named_statistics(self, family: Any, sums: Sums) -> Statistics:
        return {
            name: own[0] for name, own in zip(("post", "obs", "observed"), sums[0], strict=False)
        }

    def _sums_from(self, family: Any, stats: Statistics) -> tuple[Any, Sums]:
        names = [name for name in ("post", "obs", "observed") if name in stats]
        return family, [tuple(np.asarray(stats[name])[None] for name in names)]

    def _draw_as_hmmlearn(self, family: Any, walk: TheirWalk) -> tuple[Rows, States]:
        rates = family.rate[0]
        require("lambdas_", rates, rates < 9e18, "small enough for 64-bit counts")
        counts = np.empty((walk.length, rates.shape[1]), dtype=np.int64)
        return counts, walk.interleave(PoissonDraws(walk.rng, rates, counts))[1]

    def _get_n_fit_scalars_per_param(self) -> dict[str, int]:
        return self._with_chain_scalars(l=self.n_components * self.n_features)

    def _their_emissions(self, batch: Batch, fresh: str) -> None:
        rng = self._keep_random_stream()
        if fresh:
            Emissions([self._family_part(fresh)]).find_fault(batch)
            self.lambdas_ = their_start.random_rates(batch, self.n_components, rng)

    def _check(self) -> None:
        super()._check()
        self.n_features = self._family().place.n_columns

    def _init(self, X: Observations, lengths: ArrayLike | None = None) -> None:
        super()._init(X, lengths)
        self._init_emissions(X, lengths)

    def _do_mstep(self, stats: Statistics) -> None:
        super()._do_mstep(stats)
        self._maximize_emissions(stats)


@built_in("hmmfast.hmm")
class MultinomialHMM(BaseHMM):
    """A hidden Markov model whose states emit the counts of D symbols in a number of trials.

    `X` has one column per symbol. For one symbol per step, use `CategoricalHMM`.

    Parameters
    ----------
    n_trials : int or array_like of shape (n_samples,), optional
        The total of each row. By default `fit` takes it from `X`. `sample` needs a single number.
    params, init_params : str
        Any of "s" (start), "t" (transitions) and "e" (emissions).
    n_components, startprob_prior, transmat_prior, algorithm, random_state, n_iter, tol, verbose
        As for `hmmfast.base.BaseHMM`.
    implementation, n_threads, n_init, missing, like_hmmlearn
        Likewise.

    Attributes
    ----------
    emissionprob_ : ndarray of shape (K, D)
        ``emissionprob_[k, d]`` is P(a trial gives symbol d, given state k).
    """

    emissionprob_: Floats

    _parameter_names = (*BaseHMM._parameter_names, "emissionprob_", "n_features", "_common_total")
    _family_letters = {"e": (("emissionprob_",), ("probs",))}  # noqa: RUF012

    def __init__(
        self,
        n_components: int = 1,
        n_trials: ArrayLike | None = None,
        startprob_prior: ArrayLike = 1.0,
        transmat_prior: ArrayLike = 1.0,
        algorithm: str = "viterbi",
        random_state: Any = None,
        n_iter: int = N_ITER,
        tol: float = TOL,
        verbose: bool = False,
        params: str = "ste",
        init_params: str = "ste",
        implementation: str = "log",
        *,
        n_threads: int | None = None,
        n_init: int | str = "auto",
        missing: str = "raise",
        like_hmmlearn: bool = False,
    ) -> None:
        super().__init__(
            n_components,
            startprob_prior,
            transmat_prior,
            algorithm,
            random_state,
            n_iter,
            tol,
            verbose,
            params,
            init_params,
            implementation,
            n_threads=n_threads,
            n_init=n_init,
            missing=missing,
            like_hmmlearn=like_hmmlearn,
        )
        self.n_trials = n_trials

    @property
    def _common_total(self) -> int | None:
        """`n_trials` if it is one number, and affects the densities."""
        is_one = self.n_trials is not None and np.size(self.n_trials) == 1
        return int(np.ravel(self.n_trials)[0]) if is_one and self._marginalizes() else None  # type: ignore[arg-type, unused-ignore]

    def _with_probs(self, table: Floats) -> Any:
        return self._placed_family(
            Multinomial(), table.shape[1], probs=table[None], trials=self._common_total
        )

    def _family(self) -> Any:
        self._require("emissionprob_")
        n_symbols = getattr(self, "n_features", None)
        return self._with_probs(checked_table(self.emissionprob_, self.n_components, n_symbols))

    def _family_part(self, fresh: str) -> Any:
        if fresh:
            return self._with_probs(np.full((self.n_components, self.n_features), np.nan))
        family = self._family()
        if not self._fit_attempt:
            check_sums_to_one("emissionprob_", family.probs[0])
        return family

    def _family_attributes(self, family: Any, model: int) -> dict[str, dict[str, Any]]:
        return {"e": {"emissionprob_": family.probs[model].copy()}}

    def _named_statistics(self, family: Any, sums: Sums) -> Statistics:
        return {"obs": sums[0][1][0]}

    def _sums_from(self, family: Any, stats: Statistics) -> tuple[Any, Sums]:
        return family, [(np.empty(0), np.asarray(stats["obs"])[None])]

    def _families(self) -> list[Family] | None:
        families = super()._families()
        if families is None or self.n_trials is None or np.size(self.n_trials) != 1:
            return families
        return [families[0].replace(trials=int(np.ravel(self.n_trials)[0]))]

    def _expected_rows(self, probs: Floats) -> Any:
        n_trials = 1.0 if self.n_trials is None else float(np.mean(np.asarray(self.n_trials)))
        return n_trials * (probs @ self._family().probs[0])

    def _draw_as_hmmlearn(self, family: Any, walk: TheirWalk) -> tuple[Rows, States]:
        distinct = [] if self.n_trials is None else np.unique(self.n_trials).tolist()
        if len(distinct) != 1:
            raise ValueError("To sample, set n_trials to a single number")
        rows = list(family.probs[0] / family.probs[0].sum(axis=1, keepdims=True))
        counts, states = walk.interleave(
            lambda state: walk.rng.multinomial(int(distinct[0]), rows[state])
        )
        return np.array(counts), states

    def _get_n_fit_scalars_per_param(self) -> dict[str, int]:
        return self._with_chain_scalars(e=self.n_components * (self.n_features - 1))

    def _check_columns(self, n_columns: int, batch: Batch) -> None:
        _refuse_one_column(batch.n_features)
        super()._check_columns(n_columns, batch)

    def _inspect_data(self, data: Data) -> Hashable:
        return super()._inspect_data(data), self._common_total

    def _set_n_features(self, data: Data) -> None:
        _refuse_one_column(data.n_columns)
        super()._set_n_features(data)
        blank = self._placed_family(Multinomial(), data.n_columns)
        given = self.n_trials

        def trials(part: Sequences) -> Any:
            own = _trials(part.batch, blank, given)
            # For data on a cluster, one number per row would be too much to keep.
            return own if np.size(own) == 1 or part is data else None

        self.n_trials = data.add_up(trials, lambda one, other: one if one == other else None)

    def _their_emissions(self, batch: Batch, fresh: str) -> None:
        rng = self._keep_random_stream()
        if fresh:
            self.emissionprob_ = their_start.random_table(self.n_components, self.n_features, rng)

    def _check(self) -> None:
        super()._check()
        family = self._family()
        self.n_features = family.place.n_columns
        check_sums_to_one("emissionprob_", family.probs[0])

    def _init(self, X: Observations, lengths: ArrayLike | None = None) -> None:
        super()._init(X, lengths)
        self._init_emissions(X, lengths)

    def _do_mstep(self, stats: Statistics) -> None:
        super()._do_mstep(stats)
        self._maximize_emissions(stats)


def _refuse_one_column(n_columns: int) -> None:
    """Counts of one symbol say nothing, so a single column must be the symbols themselves."""
    if n_columns == 1:
        raise ValueError(
            "X has one column, but MultinomialHMM takes a column of counts for each symbol; "
            "for a sequence of symbols use CategoricalHMM"
        )


def _trials(batch: Batch, family: Family, n_trials: Any) -> Any:
    """The rows' totals, as one number if they are all equal. They must match a given `n_trials`.

    Rows with missing counts are taken to have the total of the others, if they can.
    """
    parts, gaps = [], []
    for block in _rows.blocks(batch):
        if family.excludes(block)[0].any():
            Emissions([family]).find_fault(batch)
        if family.place.missing:
            gaps.append(np.isnan(block).any(axis=1))
            block = np.nan_to_num(block)
        parts.append(np.einsum("td->t", block.astype(np.int64, copy=False)))
    totals = _rows.join(parts)
    incomplete = _rows.join(gaps) if gaps else np.zeros(len(totals), dtype=bool)
    if n_trials is None:
        if not incomplete.all() and ((totals == totals.max()) | incomplete).all():
            return totals.max()
        return None if incomplete.any() else totals
    advice = "set n_trials=None to take it from X"
    if np.shape(n_trials) not in ((), (1,), totals.shape):
        raise ValueError(
            f"n_trials has {np.size(n_trials)} entries for {len(totals)} rows; {advice}"
        )
    if (wrong := np.where(incomplete, totals > n_trials, totals != n_trials)).any():
        row, ends = int(wrong.argmax()), batch.lengths.cumsum()
        sequence = int(ends.searchsorted(row, side="right"))
        step = row - int(ends[sequence] - batch.lengths[sequence])
        cause = f"adds up to {totals[row]}, not to n_trials; {advice}"
        raise DataError(f"Row {row} of X {cause}", f"step {step} {cause}", sequence, step)
    return n_trials
