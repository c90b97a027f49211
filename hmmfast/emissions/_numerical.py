"""The M-step and the gradient of a family that has no closed form for them.

Each state's own parameters are one block, and the shared ones another. A block takes its steps of
Newton's method together.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from hmmfast._parts.arrays import Floats
from hmmfast.emissions import _newton

if TYPE_CHECKING:
    from hmmfast.emissions._family import Family

Own = TypeVar("Own", bound="Family")


def _blocks(family: "Family") -> list[list[str]]:
    free = [name for name in family.declared if family.held.get(name) is not True]
    blocks = [[n for n in free if (n in family.shared) == is_shared] for is_shared in (0, 1)]
    return [names for names in blocks if names]


def _coordinates(family: "Family", names: list[str]) -> tuple[Floats, Floats]:
    """The block's (M, K or 1, D, n) coordinates, and 1 for those that are free."""
    states = slice(1 if names[0] in family.shared else None)
    free = family.to_free()
    stacked = np.stack([free[name][:, states] for name in names], axis=-1)
    is_free = np.ones_like(stacked)
    for n, name in enumerate(names):
        if name in family.held:
            is_free[..., n] = ~family.held[name][:, states]
    return stacked, is_free


def _at(family: Own, names: list[str], free: Floats) -> Own:
    """At a block's coordinates, which may have an axis in front."""
    moved = family.from_free({name: free[..., n] for n, name in enumerate(names)})
    if len(names) == len(family.declared):  # they all have the same shape
        return moved
    arrays = np.broadcast_arrays(*moved.values().values())
    return moved.replace(**dict(zip(family.declared, arrays, strict=True)))


def _pooled(family: "Family", names: list[str], values: Floats) -> Floats:
    return values.sum(axis=-2, keepdims=True) if names[0] in family.shared else values


def count_points(family: "Family") -> int:
    """The length of the first axis of `stencil`."""
    return sum(len(_newton.stencil(len(names))) for names in _blocks(family)) or 1


def stencil(family: Own) -> Own:
    """The family at each finite-difference point of `_newton.stencil`, along a new first axis."""
    points = [
        _at(family, b, _coordinates(family, b)[0] + _newton.stencil(len(b))[:, None, None, None])
        for b in _blocks(family)
    ] or [family.indexed(None)]
    return family.replace(
        **{name: np.concatenate([getattr(p, name) for p in points]) for name in family.declared}
    )


def _by_block(family: "Family", values: Floats) -> list[tuple[list[str], Floats]]:
    blocks = _blocks(family)
    stops = np.cumsum([len(_newton.stencil(len(names))) for names in blocks], dtype=int)
    return list(zip(blocks, np.split(values, stops), strict=False))


def step(family: Own, values: Floats) -> Own:
    """One step, from the objective's (points, M, K, D) values on the stencil."""
    new = family
    for names, own in _by_block(family, values):
        free, is_free = _coordinates(family, names)
        new = _at(new, names, free + _newton.step(_pooled(family, names, own), is_free))
    return new


def maximize(family: Own, objective: Callable[[Own], Floats]) -> Own:
    """The best parameters, for an objective with a value per model, state and column."""
    for names in _blocks(family):

        def at(free: Floats, names: list[str] = names, base: Own = family) -> Floats:
            return _pooled(base, names, objective(_at(base, names, free)))

        family = _at(family, names, _newton.maximize(at, *_coordinates(family, names)))
    return family


def gradient(family: "Family", values: Floats) -> dict[str, Floats]:
    """The gradient in the free parameters, from the objective's values on the stencil."""
    found, points, first = {}, stencil(family), 0
    for names, own in _by_block(family, values):
        for ahead, name in enumerate(names, 1):
            behind, at = ahead + len(own) // 2, getattr(points, name)[first:]
            found[name] = (own[ahead] - own[behind]) / (at[ahead] - at[behind])
        first += len(own)
    return found
