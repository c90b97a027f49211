"""Setting the parameters that EM starts from."""

import copy
from collections.abc import Callable, Iterator
from functools import partial, singledispatch
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.random import RandomState
from numpy.typing import ArrayLike
from scipy.special import softmax
from sklearn.utils import check_random_state

from hmmfast._em import Statistics, add_statistics
from hmmfast._estimators import starts
from hmmfast._estimators.hooks import LATTICES, Rows, overrides
from hmmfast._estimators.inputs import Observations
from hmmfast._estimators.known import Known, Labels
from hmmfast._estimators.starts import Start
from hmmfast._families.family import Test
from hmmfast._inference import rows as _rows
from hmmfast._inference.batch import Batch

if TYPE_CHECKING:
    from hmmfast._estimators.training import AbstractHMM

_MOST_POSTERIORS = 2**20  # at a time
_PIECE_ROWS = 512  # many short sequences fill the kernels' lanes


def initializers(
    model: "AbstractHMM", data: Observations, batch: Batch, known: Known
) -> list[Callable[[], None]]:
    """For each of the `n_init` starts, a function that sets the model's parameters."""
    n_states = model.n_components
    with_trans = "t" in model.init_params or not hasattr(model, "transmat_")
    first = starts.first(batch, known, n_states, with_trans=with_trans)
    initialize = partial(_initialize, model, data, batch.lengths)
    if model.n_init == 1:
        return [partial(initialize, first)]
    # A copy, so that the first start is the one that n_init=1 makes.
    rng = RandomState(copy.deepcopy(check_random_state(model.random_state)).randint(2**31))
    others = starts.varied(first, n_states, rng, with_trans=with_trans)

    def restart() -> None:
        given, model.random_state = model.random_state, RandomState(rng.randint(2**31))
        initialize(next(others))
        model.random_state = given

    return [partial(initialize, first), *[restart] * (model.n_init - 1)]


def _initialize(model: "AbstractHMM", X: Observations, lengths: ArrayLike, start: Start) -> None:
    """`_init`, and then what `start` adds to it."""
    model._initializing = start
    try:
        model._init(X, lengths)
    finally:
        del model._initializing
    start.fresh.update(model.init_params)
    if start.trans is not None:
        model._set_transitions(start.trans, start)
    model._check()
    if start.hints is not None and (letters := start.fresh - {"s", "t"}):
        _follow_hints(model, start.batch, start.hints, "".join(letters))
        model._check()


def _follow_hints(model: "AbstractHMM", batch: Batch, hints: Labels, letters: str) -> None:
    """One M-step of the emissions, in which each state has the rows that hint at it.

    Each also has one row's worth of all the data, so that nothing starts at probability zero.
    A state without hints has the rows that it explains best as it stands.
    """
    n_states = model.n_components
    counts = np.bincount(hints[hints >= 0], minlength=n_states)
    # Priors then weigh as little as they will in EM.
    weight = batch.n_rows / (counts.sum() + n_states)
    model._estep_begin()
    stats = hinted_statistics(batch, model, hints, counts == 0, weight, weight / batch.n_rows)
    params, model.params = model.params, letters
    try:
        model._do_mstep(stats | {"nobs": 0})
    finally:
        model.params = params


def require_observed(batch: Batch, is_missing: Test) -> None:
    """Require that each feature has a value in some row."""
    unseen = np.ones(batch.n_features, dtype=bool)
    for block in _rows.blocks(batch):
        unseen &= is_missing(block).all(axis=0)
        if not unseen.any():
            return
    raise ValueError(
        f"Feature {unseen.argmax()} of X is never observed, so nothing can be learnt about it"
    )


@singledispatch
def hinted_statistics(
    batch: Batch, model: "AbstractHMM", hints: Labels, unhinted: Any, weight: float, share: float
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
