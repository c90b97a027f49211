"""hmmlearn's arguments for priors, as the parts take them."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hmmfast._hmmlearn.defaults import is_unset
from hmmfast._parts.arrays import Floats, broadcast
from hmmfast._parts.prior import PSEUDO_COUNT, Dirichlet


def per_state(name: str, values: ArrayLike, shape: tuple[int, ...]) -> Floats:
    """A prior in its parameter's (1, K, ...) shape. K numbers are one per state."""
    if np.shape(values) == shape[:1]:
        values = np.reshape(values, (-1, *[1] * (len(shape) - 1)))
    return broadcast(name, values, shape)[None]


def per_feature(name: str, values: ArrayLike, shape: tuple[int, ...]) -> Floats:
    """The same for what is a row, or a point: numbers that could be either are one per feature."""
    if np.shape(values) == shape[-1:]:
        return broadcast(name, values, shape)[None]
    return per_state(name, values, shape)


def dirichlet(
    name: str, prior: Any, probs: Floats, is_like_hmmlearn: bool, entries: Any = None
) -> Dirichlet | None:
    """The prior of (1, ...) `probs`, whose zeros it leaves alone; None if it is flat."""
    if is_unset(prior, 1):
        return None
    if entries is None:
        counts = per_feature(name, prior, probs.shape[1:]) - 1
    elif np.ndim(prior):
        counts = per_feature(name, prior, (entries[0][-1] + 1,) * 2)[0][entries][None] - 1
    else:
        counts = broadcast(name, prior, probs.shape) - 1
    if name in ("startprob_prior", "transmat_prior"):
        counts *= probs != 0
    least = 0 if is_like_hmmlearn else PSEUDO_COUNT / probs.shape[-1]
    return Dirichlet(counts, least if counts.min() < 0 else None)


def removing_counts(model: Any) -> list[tuple[str, type[Warning]]]:
    """The warnings for Dirichlet priors below 1."""
    names = ("startprob_prior", "transmat_prior", "emissionprob_prior", "weights_prior")
    return [
        (
            f"{name} has values below 1, and such a prior removes counts. It takes concentrations: "
            "to favour some probabilities, pass 1 + n * those, where n is their weight in rows",
            UserWarning,
        )
        for name in names
        if not is_unset(prior := getattr(model, name, 1), 1) and np.min(prior) < 1
    ]
