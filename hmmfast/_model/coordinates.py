"""Local coordinates around a fitted model, with the gradient of its objective in them.

One E-step gives that gradient exactly (Fisher's identity). The coordinates are in natural units, of
which 1 is about what one observation would notice.
"""

from collections.abc import Iterator

import numpy as np

from hmmfast._model.data import Data
from hmmfast._model.stack import Expectation, Stack
from hmmfast._parts.arrays import Floats
from hmmfast._parts.lazy import scipy

MAX_PARAMETERS = 4000
#: The most entries that the directions of all the parameters may have.
MAX_ENTRIES = 2**26
STEP = 1e-5
_ENTRIES_AT_ONCE = 2**20
#: How far `polished` may go in each coordinate, and in how many E-steps.
_MAX_CHANGE, _MAX_EVALUATIONS = 0.5, 100


def count_entries(stack: Stack) -> int:
    """The number of entries in one model's parameter arrays."""
    return sum(values[0].size for part in stack.parts for values in part.values().values())


class LocalCoordinates:
    """Coordinates around one model, for the parameters that are free and not on a boundary."""

    def __init__(self, stack: Stack, data: Data) -> None:
        self.expected = expected = data.add_up(stack.expect)
        chain = stack.chain.after_counting(expected.firsts, expected.more)
        self._stack, self._data = Stack(chain, stack.emissions, stack.groups), data
        visits = stack.visits(expected)
        counts = [
            {
                name: chain.trials(name, expected.firsts, expected.moves, expected.more)
                for name in chain.declared
            },
            *(
                dict.fromkeys(family.declared, family.exposure(sums, visits))
                for family, sums in zip(stack.emissions, expected.sums, strict=True)
            ),
        ]
        self._bases: list[tuple[int, str, Floats, slice]] = []
        self.size = 0
        for n, part in enumerate(stack.parts):
            for name in part.declared:
                if part.held.get(name) is True:
                    continue
                if n_free := len(basis := part.directions(name, counts[n][name])):
                    own = slice(self.size, self.size + n_free)
                    self._bases.append((n, name, basis.reshape(n_free, -1), own))
                    self.size += n_free

    def at(self, points: Floats) -> Stack:
        """The models at (M, P) coordinates."""
        stack = self._stack.take(np.zeros(len(points), np.intp))
        moved: list[dict[str, Floats]] = [{} for _ in stack.parts]
        for n, name, basis, own in self._bases:
            values = getattr(stack.parts[n], name)
            moved[n][name] = values + (points[:, own] @ basis).reshape(values.shape)
        chain, *families = (
            part.updated(**own) for part, own in zip(stack.parts, moved, strict=True)
        )
        return Stack(chain, families, stack.groups)

    def gradient(self, stack: Stack, expected: Expectation | None = None) -> Floats:
        """The (M, P) gradients of the objective at these models."""
        expected = expected or self._data.add_up(stack.expect)
        slopes = [
            stack.chain.gradient(expected.firsts, expected.moves, expected.more),
            *(f.gradient(sums) for f, sums in zip(stack.emissions, expected.sums, strict=True)),
        ]
        gradient = np.empty((len(stack), self.size))
        for n, name, basis, own in self._bases:
            whole = slopes[n][name] + np.zeros(getattr(stack.parts[n], name).shape)
            gradient[:, own] = (
                np.where(basis.any(axis=0), whole.reshape(len(stack), -1), 0) @ basis.T
            )
        return gradient

    def neighbours(self, centre: Floats) -> Iterator[Stack]:
        """Stacks in which each coordinate in turn is a step up, and then a step down."""
        at_once = max(_ENTRIES_AT_ONCE // count_entries(self._stack), 1)
        for first in range(0, self.size, at_once):
            steps = STEP * np.eye(min(at_once, self.size - first), self.size, first)
            yield self.at(centre + np.stack([steps, -steps], axis=1).reshape(-1, self.size))


def polished(stack: Stack, data: Data, tol: float) -> tuple[Stack, float] | None:
    """One model after L-BFGS, for where EM is slow, and its log-likelihood. None if no better."""
    if count_entries(stack) > MAX_PARAMETERS or not (local := LocalCoordinates(stack, data)).size:
        return None
    level, scale = stack.objective(local.expected.log_prob).item(), data.n_rows**-0.5
    best, highest = None, 0.0

    def loss(point: Floats) -> tuple[float, Floats]:
        nonlocal best, highest
        moved = local.at(scale * point[None])
        expected = data.add_up(moved.expect)
        gain = (moved.objective(expected.log_prob).item() - level) / data.row_weight
        if not np.isfinite(gain):
            return 1e10, np.zeros(local.size)
        if gain > highest:
            best, highest = (moved, expected.log_prob.item()), gain
        return -gain, -scale * np.nan_to_num(local.gradient(moved, expected)[0]) / data.row_weight

    options = {"ftol": 0, "gtol": max(tol, 1e-10) ** 0.5 / 30, "maxfun": _MAX_EVALUATIONS}
    bounds = [(-_MAX_CHANGE / scale, _MAX_CHANGE / scale)] * local.size
    scipy("optimize").minimize(
        loss, np.zeros(local.size), jac=True, method="L-BFGS-B", bounds=bounds, options=options
    )
    return best
