"""Sampling with hmmlearn's order of random draws, so that the same seed gives the same sample."""

from collections.abc import Callable
from itertools import repeat, starmap
from typing import Any, TypeVar

import numpy as np
from numpy.random import RandomState

from hmmfast._parts.arrays import Floats
from hmmfast._parts.walk import States, Walk, steps_by_label

Draw = TypeVar("Draw")

#: Up to this many features, equal variances are put in LAPACK's order too.
_MAX_FACTORISED = 64


def as_random_state(seed: Any) -> RandomState:
    """The stream that hmmlearn takes for a `random_state`."""
    from sklearn.utils import check_random_state

    stream: RandomState = check_random_state(seed)
    return stream


class TheirWalk(Walk):
    """A walk that draws a state, its observation, the next state and so on from one stream."""

    def __init__(self, trans: Any, first: int, length: int, rng: RandomState) -> None:
        super().__init__(trans, first, length)
        self.rng = rng

    def interleave(self, draw: Callable[[int], Draw]) -> tuple[list[Draw], States]:
        """Call `draw(state)` after each move, and return the draws and the states."""
        draws, states = [], []
        for state in self.states(starmap(self.rng.random_sample, repeat((), self.length - 1))):
            states.append(state)
            draws.append(draw(state))
        return draws, np.array(states, dtype=np.intp)


def colour(noise: Floats, labels: States, means: Floats, covars: Floats) -> Floats:
    """Turn (T, D) standard normal noise into draws from the Gaussian of each row's label.

    Of the many square roots of a covariance, NumPy's multivariate_normal takes the one from its
    singular values, which for a diagonal matrix only puts the variances in descending order.
    """
    for label, steps in steps_by_label(labels):
        own = covars[label]
        if own.ndim == 1 and len(own) > _MAX_FACTORISED:
            places = (-own).argsort(kind="stable").argsort()
            noise[steps] = noise[steps][:, places] * np.sqrt(own) + means[label]
        else:
            _, variances, axes = np.linalg.svd(own if own.ndim == 2 else np.diag(own))
            noise[steps] = noise[steps] @ (np.sqrt(variances)[:, None] * axes) + means[label]
    return noise
