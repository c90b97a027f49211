"""hmmlearn's hooks for one sequence's lattices: its posteriors, and its share of the E-step."""

from abc import abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hmmfast._hmmlearn import _hmmc
from hmmfast._hmmlearn.defaults import built_in
from hmmfast._hmmlearn.hooks import POSTERIORS, Hooks, Rows, Statistics, add_statistics, overrides
from hmmfast._inference import engine
from hmmfast._inference import rows as _rows
from hmmfast._inference.batch import Batch
from hmmfast._inference.chain import Chain
from hmmfast._inference.errors import impossible
from hmmfast._model.data import Labels, Sequences
from hmmfast._parts.arrays import Floats
from hmmfast.emissions._family import Family

_BLOCK_ROWS = 1024

#: Emissions, log P(X), posteriors, forward lattice, backward lattice.
Lattices = tuple[Floats, float, Floats, Floats, Floats]


def _agrees_with(states: Labels, n_states: int) -> NDArray[np.bool_]:
    agrees: NDArray[np.bool_] = (states[:, None] < 0) | (states[:, None] == np.arange(n_states))
    return agrees


def _rescaled_backward(
    chain: Chain, frameprob: Floats, forward: Floats, posteriors: Floats
) -> Floats:
    """The backward lattice that hooks expect under ``implementation="scaling"``.

    With c the reciprocal of P(step given the past), row t is
    c[t] · trans @ (frameprob · it)[t + 1], and that product is the next posterior over the next
    prior.
    """
    weights = chain.in_probabilities()
    trans, backward = weights.matrix(), np.empty_like(forward)
    with np.errstate(all="ignore"):
        for first in range(0, len(forward), _BLOCK_ROWS):
            stop = min(first + _BLOCK_ROWS, len(forward))
            priors = forward[max(first - 1, 0) : stop] @ trans
            priors = priors if first else np.vstack([weights.start, priors])
            ahead = posteriors[first + 1 : stop + 1]
            ratios = ahead / np.maximum(priors[1 : len(ahead) + 1], 1e-300)
            backward[first : first + len(ahead)] = ratios @ trans.T
            backward[first + len(ahead) : stop] = 1
            step_probs = np.einsum("tk,tk->t", priors[:-1], frameprob[first:stop])
            backward[first:stop] /= step_probs[:, None]
    return backward


@built_in()
class LatticeHooks(Hooks):
    """The default of each hook in `LATTICES`, and the E-step that calls them."""

    #: The known states of the sequence that `_fit_log` is about to be given.
    _sequence_states: Labels | None = None
    #: Its own rows and posteriors, while the statistics' hook is shown them without blank rows.
    _sequence_rows: Rows | None = None
    _sequence_posteriors: Floats | None = None

    def _compute_posteriors_log(self, fwdlattice: Floats, bwdlattice: Floats) -> Floats:
        """The (T, K) P(state_t given X), from the log lattices."""
        joint = fwdlattice + bwdlattice
        with np.errstate(under="ignore"):
            weights: Floats = np.exp(joint - joint.max(axis=1, keepdims=True))
            weights /= weights.sum(axis=1, keepdims=True)
        return weights

    def _compute_posteriors_scaling(self, fwdlattice: Floats, bwdlattice: Floats) -> Floats:
        """The same from the rescaled lattices."""
        weights = fwdlattice * bwdlattice
        posteriors: Floats = weights / weights.sum(axis=1, keepdims=True)
        return posteriors

    def _hooked_posteriors(self, chain: Chain, log_emit: Floats) -> Floats | None:
        """One sequence's posteriors by a subclass's hook, if it has one.

        Rescaled lattices may underflow, so only the hook that is written for them is given them.
        """
        if self.implementation == "scaling" and overrides(self, POSTERIORS[1:]):
            problem = chain, engine.GIVEN, Batch(log_emit), self.n_threads
            forward, posteriors = engine.filtered(*problem)[1], engine.posteriors(*problem)[1]
            scaled = np.exp(log_emit - log_emit.max(axis=1, keepdims=True))
            backward = _rescaled_backward(chain, scaled, forward, posteriors)
            return self._compute_posteriors_scaling(forward, backward)
        if not overrides(self, POSTERIORS[:1]):
            return None
        return self._compute_posteriors_log(*self._log_lattices(chain, log_emit))

    def _log_lattices(self, chain: Chain, log_emit: Floats) -> list[Floats]:
        problem = chain, engine.GIVEN, Batch(log_emit), self.n_threads
        return [recursion(*problem)[1] for recursion in (engine.forward, engine.backward)]

    def _smooth_batch(self, chain: Chain, emitter: Any, batch: Batch) -> tuple[Floats, Floats]:
        log_probs, posteriors = super()._smooth_batch(chain, emitter, batch)
        if overrides(self, POSTERIORS):
            log_emit = engine.log_emissions(emitter, batch, self.n_threads)
            filled = np.flatnonzero(batch.lengths)
            for logs, probs in zip(
                batch.views(log_emit, filled), batch.views(posteriors, filled), strict=True
            ):
                if (own := self._hooked_posteriors(chain, logs)) is not None:
                    probs[:] = own
        return log_probs, posteriors

    def _estep_emissions(self, X: Rows) -> Floats:
        """One sequence's (T, K) log-weights, with -inf where its known states rule a state out."""
        log_emit = self._hooked(self._estep_log_likelihood, X)
        if self._sequence_states is not None:
            log_emit = np.where(
                _agrees_with(self._sequence_states, self.n_components), log_emit, -np.inf
            )
        return _hmmc.given_emissions(log_emit, self.n_components).arrays[0]

    def _smooth_sequence(self, chain: Chain, log_emit: Floats) -> tuple[float, Floats, Floats]:
        """log P(X), the exact posteriors, and those that a subclass's hook may have replaced."""
        (log_prob,), exact = engine.posteriors(chain, engine.GIVEN, Batch(log_emit), self.n_threads)
        own = self._hooked_posteriors(chain, log_emit) if log_prob > -np.inf else None
        return float(log_prob), exact, exact if own is None else own

    def _fit_log(self, X: Rows) -> Lattices:
        """One sequence's lattices, in logarithms."""
        chain, log_emit = self._estep_chain(), self._estep_emissions(X)
        log_prob, _, shown = self._smooth_sequence(chain, log_emit)
        forward, backward = self._log_lattices(chain, log_emit)
        return log_emit, log_prob, shown, forward, backward

    def _fit_scaling(self, X: Rows) -> Lattices:
        """The same, rescaled."""
        chain, log_emit = self._estep_chain(), self._estep_emissions(X)
        log_prob, posteriors, shown = self._smooth_sequence(chain, log_emit)
        forward = engine.filtered(chain, engine.GIVEN, Batch(log_emit), self.n_threads)[1]
        with np.errstate(all="ignore"):
            frameprob = np.exp(log_emit)
        del log_emit  # so that no more than four (T, K) arrays exist at a time
        backward = _rescaled_backward(chain, frameprob, forward, posteriors)
        return frameprob, log_prob, shown, forward, backward

    def _accumulate_sufficient_statistics(
        self,
        stats: Statistics,
        X: Rows,
        lattice: Floats,
        posteriors: Floats,
        fwdlattice: Floats,
        bwdlattice: Floats,
    ) -> None:
        """Add one sequence to `stats`, given its (T, K) emissions, posteriors and lattices."""
        add_chain = getattr(self, f"_accumulate_sufficient_statistics_{self.implementation}")
        whole = posteriors if self._sequence_posteriors is None else self._sequence_posteriors
        add_chain(stats, X, lattice, whole, fwdlattice, bwdlattice)
        family = self._estep_family()
        if family is not None:
            add_statistics(stats, self._emission_statistics(family, self._batch(X), posteriors))

    def _emission_statistics(self, family: Family, batch: Batch, posteriors: Floats) -> Statistics:
        emitter = self._emitter_for(family, batch)
        return self._named_statistics(
            family, engine.emission_statistics(emitter, batch, posteriors, self.n_threads)
        )

    def _accumulate_sufficient_statistics_log(
        self,
        stats: Statistics,
        X: Rows,
        lattice: Floats,
        posteriors: Floats,
        fwdlattice: Floats,
        bwdlattice: Floats,
    ) -> None:
        counts = _hmmc.log_transition_counts(
            fwdlattice, self._estep_log_trans(), bwdlattice, lattice
        )
        with np.errstate(under="ignore"):
            add_statistics(stats, {"nobs": 1, "start": posteriors[0], "trans": np.exp(counts)})

    def _accumulate_sufficient_statistics_scaling(
        self,
        stats: Statistics,
        X: Rows,
        lattice: Floats,
        posteriors: Floats,
        fwdlattice: Floats,
        bwdlattice: Floats,
    ) -> None:
        with np.errstate(all="ignore"):
            trans = np.exp(self._estep_log_trans())
            counts = _hmmc.compute_scaling_xi_sum(fwdlattice, trans, bwdlattice, lattice)
        if abs(counts.sum() - (len(lattice) - 1)) < 1e-8 + 1e-12 * len(lattice):
            add_statistics(stats, {"nobs": 1, "start": posteriors[0], "trans": counts})
        else:  # rescaling has lost a transition, which logarithms don't
            lattice, _, _, fwdlattice, bwdlattice = self._fit_log(
                X if self._sequence_rows is None else self._sequence_rows
            )
            self._accumulate_sufficient_statistics_log(
                stats, X, lattice, posteriors, fwdlattice, bwdlattice
            )

    @abstractmethod
    def _initialize_sufficient_statistics(self) -> Statistics: ...

    def _expect_through_hooks(self, stats: Statistics, known: Sequences) -> float:
        """Add every sequence to `stats`, and return their log-likelihood."""
        total, stop = 0.0, 0
        for n, X in enumerate(_rows.sequences(known.batch)):
            rows = slice(stop, stop := stop + len(X))
            weight = 1.0 if known.weights is None else float(known.weights[n])
            if len(X) == 0 or weight == 0:
                continue
            own = stats if weight == 1 else self._initialize_sufficient_statistics()
            self._sequence_states = None if known.states is None else known.states[rows]
            try:
                total += weight * self._expect_sequence(own, X, n)
            finally:
                del self._sequence_states
            if weight != 1:
                empty = self._initialize_sufficient_statistics()
                add_statistics(stats, {name: weight * (own[name] - empty[name]) for name in empty})
        return total

    def _expect_sequence(self, stats: Statistics, X: Rows, n: int) -> float:
        states = self._sequence_states
        lattice, log_prob, posteriors, *lattices = getattr(self, f"_fit_{self.implementation}")(X)
        if log_prob == -np.inf:
            step = int(np.isneginf(self._fit_log(X)[3]).all(axis=1).argmax())
            raise impossible(n, step, states is not None and bool(states[: step + 1].max() >= 0))
        if states is not None and posteriors[~_agrees_with(states, self.n_components)].any():
            raise ValueError(f"{type(self).__name__} has posteriors of its own that ignore states")
        self._accumulate_observed(stats, X, lattice, posteriors, *lattices)
        return float(log_prob)

    def _accumulate_observed(
        self, stats: Statistics, X: Rows, lattice: Floats, posteriors: Floats, *lattices: Floats
    ) -> None:
        """A subclass need not know of blank rows: it gets another row there, with no weight."""
        is_blank: Any = self._marginalizes() and self._is_missing(X).all(axis=1)
        if is_blank is False or not is_blank.any():
            self._accumulate_sufficient_statistics(stats, X, lattice, posteriors, *lattices)
            return
        self._sequence_rows, self._sequence_posteriors = X, posteriors
        try:
            filled = np.where(is_blank[:, None], 1 if is_blank.all() else X[is_blank.argmin()], X)
            weights = posteriors * ~is_blank[:, None]
            self._accumulate_sufficient_statistics(stats, filled, lattice, weights, *lattices)
        finally:
            del self._sequence_rows, self._sequence_posteriors
