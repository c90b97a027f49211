"""Setting the parameters that EM starts from."""

import logging
from abc import abstractmethod
from collections.abc import Iterator
from functools import singledispatch
from typing import Any

import numpy as np
from numpy.random import RandomState
from numpy.typing import ArrayLike
from scipy.special import softmax
from sklearn.utils import check_random_state

from hmmfast import _rows
from hmmfast._batch import Batch
from hmmfast._em import Statistics, add_statistics
from hmmfast._estimators.filtering import Filtering
from hmmfast._estimators.hooks import LATTICES, Rows, overrides
from hmmfast._estimators.inputs import Observations
from hmmfast._estimators.known import Labels
from hmmfast._estimators.starts import Start
from hmmfast._parameters import Floats

_log = logging.getLogger("hmmfast.base")

_MOST_POSTERIORS = 2**20  # at a time
_PIECE_ROWS = 512  # many short sequences fill the kernels' lanes


class Initialization(Filtering):
    """The part of `fit` that comes before EM."""

    init_params: str
    n_features: Any
    #: Set while `fit` initialises, since the hooks' arguments have no room for it.
    _initializing: Start | None = None

    @abstractmethod
    def _estep_begin(self) -> None: ...

    @abstractmethod
    def _do_mstep(self, stats: Statistics) -> None:
        """Update the parameters named in `params`. A subclass adds its own."""

    @abstractmethod
    def _set_transitions(self, trans: Floats, start: Start) -> None:
        """Start from these transitions and from an even first state, where those are fresh."""

    def _initialize(self, X: Observations, lengths: ArrayLike, start: Start) -> None:
        """`_init`, and then what `start` adds to it."""
        self._initializing = start
        try:
            self._init(X, lengths)
        finally:
            del self._initializing
        start.fresh.update(self.init_params)
        if start.trans is not None:
            self._set_transitions(start.trans, start)
        self._check()
        if start.hints is not None and (letters := start.fresh - {"s", "t"}):
            self._follow_hints(start.batch, start.hints, "".join(letters))
            self._check()

    def _start_from(self, X: Observations, lengths: ArrayLike | None = None) -> Start:
        """What `_init` should draw on, when it has been given `X`."""
        batch, start = self._batch(X, lengths), self._initializing
        return start if start and start.n_given_rows == batch.n_rows else Start(batch, batch.n_rows)

    def _follow_hints(self, batch: Batch, hints: Labels, letters: str) -> None:
        """One M-step of the emissions, in which each state has the rows that hint at it.

        Each also has one row's worth of all the data, so that nothing starts at probability zero.
        A state without hints has the rows that it explains best as it stands.
        """
        n_states = self.n_components
        counts = np.bincount(hints[hints >= 0], minlength=n_states)
        # Priors then weigh as little as they will in EM.
        weight = batch.n_rows / (counts.sum() + n_states)
        self._estep_begin()
        stats = hinted_statistics(batch, self, hints, counts == 0, weight, weight / batch.n_rows)
        params, self.params = self.params, letters
        try:
            self._do_mstep(stats | {"nobs": 0})
        finally:
            self.params = params

    def _init(self, X: Observations, lengths: ArrayLike | None = None) -> None:
        """Set the parameters that EM starts from. A subclass adds its own."""
        self._check_and_set_n_features(X)
        batch = self._batch(X)
        if self._marginalizes():
            self._require_observed(self._start_from(X).batch)
        counts = self._get_n_fit_scalars_per_param() or {}
        n_free = sum(count for code, count in counts.items() if code in self.params)
        if (n_values := batch.n_rows * batch.n_features) < n_free:
            _log.warning(
                "%d free parameters and only %d values in X: expect a degenerate solution",
                n_free,
                n_values,
            )

    def _require_observed(self, batch: Batch) -> None:
        unseen = np.ones(batch.n_features, dtype=bool)
        for block in _rows.blocks(batch):
            unseen &= self._is_missing(block).all(axis=0)
            if not unseen.any():
                return
        raise ValueError(
            f"Feature {unseen.argmax()} of X is never observed, so nothing can be learnt about it"
        )

    def _needs_init(self, code: str, name: str) -> bool:
        """Whether the attribute is to be initialised: `init_params` says so, or it is not set."""
        is_set = hasattr(self, name)
        if is_set and code in self.init_params:
            _log.warning("%s will be overwritten, because init_params contains %r", name, code)
        needed = code in self.init_params or not is_set
        if needed and self._initializing:
            self._initializing.fresh.add(code)
        return needed

    def _check_and_set_n_features(self, X: Observations) -> None:
        """Take ``n_features`` from the training data, or require that they have as many."""
        found = self._batch(X).n_features
        if getattr(self, "n_features", None) is None:
            self.n_features = found
        elif self.n_features != found:
            raise ValueError(f"X has {found} features, but the model has {self.n_features}")

    def _keep_random_stream(self) -> RandomState:
        """Replace a seed with its stream, which later calls continue, as hmmlearn's do."""
        rng: RandomState = check_random_state(self.random_state)
        if self.random_state is not None:
            self.random_state = rng
        return rng

    def _get_n_fit_scalars_per_param(self) -> dict[str, int] | None:
        """The number of free values under each letter of `params`, or None if it is unknown."""
        return None

    def _with_chain_scalars(self, **emission_counts: int) -> dict[str, int]:
        n_states = self.n_components
        return {"s": n_states - 1, "t": n_states * (n_states - 1), **emission_counts}


@singledispatch
def hinted_statistics(
    batch: Batch, model: Initialization, hints: Labels, unhinted: Any, weight: float, share: float
) -> Statistics:
    """The statistics in which a row has `share` in every state, and `weight` more in its hint."""
    n_states, family = model.n_components, model._estep_family()
    stats = model._initialize_sufficient_statistics()
    fused = family is not None and not overrides(model, (*LATTICES, *model._estep_emission_hooks))
    for X, states in _with_hints(batch, hints, _MOST_POSTERIORS // n_states if fused else None):
        posteriors = np.full((len(X), n_states), share)
        rows = np.flatnonzero(states >= 0)
        posteriors.reshape(-1)[rows * n_states + states[rows]] = weight + share
        if unhinted.any():
            logs = np.maximum(model._hooked(model._estep_log_likelihood, X), -1e300)
            posteriors[:, unhinted] += softmax(logs, axis=1)[:, unhinted]
        if family is not None and fused:
            pieces = Batch(X, np.diff([*range(0, len(X), _PIECE_ROWS), len(X)]))
            add_statistics(stats, model._emission_statistics(family, pieces, posteriors))
        else:
            lattice, _, _, *lattices = getattr(model, f"_fit_{model.implementation}")(X)
            model._accumulate_sufficient_statistics(stats, X, lattice, posteriors, *lattices)
    return stats


def _with_hints(batch: Batch, hints: Labels, size: int | None) -> Iterator[tuple[Rows, Labels]]:
    """Blocks of about `size` rows, or else the sequences, each with its hints."""
    stop = 0
    for X in _rows.sequences(batch) if size is None else _rows.blocks(batch, max(size, 1)):
        if len(X):
            yield X, hints[stop : (stop := stop + len(X))]
