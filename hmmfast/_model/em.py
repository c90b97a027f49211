"""Expectation-maximisation: textbook iterations, and accelerated ones for a stack of models."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hmmfast._model.data import Data
from hmmfast._model.stack import Expectation, Stack
from hmmfast._parts.arrays import Floats, put
from hmmfast._parts.domains import Mask
from hmmfast._parts.part import Indices

#: EM stops only if the gains to come, as a geometric series, sum to less than this times `tol`.
_REMAINDER = 30
_MAX_BACKTRACKS = 12


class Step(NamedTuple):
    """An iteration: where it began, what the E-step found there, and where it ended."""

    before: Stack
    expected: Expectation
    objective: Floats
    after: Stack

    @property
    def reported(self) -> Floats:
        """What the history shows: the log-likelihood, or a variational bound."""
        return self.objective if self.before.chain.prunes else self.expected.log_prob


def step(stack: Stack, data: Data, last: Step | None = None) -> Step:
    """One iteration. If the `last` one's M-step has overshot, it is cut back first."""
    expected = data.add_up(stack.expect)
    objective = stack.objective(expected.log_prob)
    if last is None:
        return Step(stack, expected, objective, stack.maximize(expected))
    for n in range(_MAX_BACKTRACKS):
        is_no_worse = objective >= last.objective - 1e-13 * np.abs(last.objective) - 1e-10
        if not (fell := np.flatnonzero(~is_no_worse & np.isfinite(last.objective))).size:
            break
        back = last.before.take(fell)
        if n + 1 < _MAX_BACKTRACKS:
            back = back.at((3 * back.coordinates() + stack.take(fell).coordinates()) / 4)
        stack = stack.put(fell, back)
        expected = data.add_up(stack.expect)
        objective = stack.objective(expected.log_prob)
    return Step(stack, expected, objective, stack.maximize(expected))


def may_overshoot(stack: Stack) -> bool:
    """Whether an M-step can lower the objective, so that `step` needs the last one."""
    return any(part.may_overshoot for part in stack.parts)


def iterate(
    advance: Callable[[], tuple[float, bool]], n_iter: int, tol: float, is_strict: bool
) -> bool:
    """Call `advance` until it has converged, and say whether it has.

    `advance` takes one iteration, and returns its objective and whether it is to be the last.
    The gain has to fall below `tol`. If `is_strict`, gains must also shrink quickly enough for
    their sum to be small, which on a plateau they don't.
    """
    previous, last_gain = -math.inf, math.inf
    for _ in range(n_iter):
        objective, is_last = advance()
        gain = objective - previous
        has_converged = gain < tol
        if has_converged and is_strict and gain > 1e-6 * tol + 1e-14 * abs(objective):
            has_converged = gain * gain < _REMAINDER * tol * (last_gain - gain) < math.inf
        if has_converged or is_last:
            return has_converged
        previous, last_gain = objective, gain
    return False


class AcceleratedEM:
    """EM for a stack of models, of which only the `active` ones are updated.

    A *cycle* is two EM steps, and a third from a point that is extrapolated from them
    (SQUAREM; Varadhan and Roland, 2008). It is kept only if it is no worse than the second.
    """

    def __init__(self, stack: Stack, data: Data, n_iter: int, tol: float) -> None:
        size = len(stack)
        self._all, self._current, self._data = stack, stack, data
        self._n_iter, self._tol, self._is_guarded = n_iter, tol, may_overshoot(stack)
        self._weight, self._max_length = data.row_weight, np.full(size, 4.0)
        self._last: Step | None = None
        self._history: list[tuple[Indices, Floats]] = []
        self.active = np.arange(size)
        #: The objective, without the term of the start's pseudo-observation.
        self.scores = np.full(size, -np.inf)
        #: What the objective gained in the last cycle.
        self.gain = np.full(size, np.inf)
        self.visits = np.ones(stack.chain.start.shape)
        #: The (K, M) square roots of the states' row counts, sorted. Roots have even noise.
        self.sizes = self.visits.T.copy()
        self.collapsed = np.zeros(size, bool)
        self.converged = np.zeros(size, bool)
        self.n_done = np.zeros(size, np.intp)

    @property
    def is_open(self) -> Mask:
        """Which models have neither converged, nor failed, nor used up their iterations."""
        return ~self.converged & (self.n_done < self._n_iter) & (self.gain > -np.inf)

    @property
    def stack(self) -> Stack:
        """All the models, with their latest parameters."""
        if len(self.active) == len(self._all):
            return self._current
        return self._all.put(self.active, self._current) if len(self.active) else self._all

    def choose(self, is_active: Mask) -> None:
        """Say which models go on."""
        active = is_active.nonzero()[0]
        if active.tobytes() != self.active.tobytes():
            everything = self.stack
            current = everything.take(active) if len(active) else everything
            self._all, self._current, self.active, self._last = everything, current, active, None

    def histories(self, models: Indices) -> list[list[float]]:
        """What each iteration of these models reported."""
        table = np.full((len(self._history), len(self._all)), np.nan)
        for row, (active, values) in zip(table, self._history, strict=True):
            row[active] = values
        return [own[own == own].tolist() for own in table.T[models]]

    def _step(self, stack: Stack, last: Step | None) -> Step:
        return step(stack, self._data, last if self._is_guarded else None)

    def cycle(self) -> None:
        """Take three iterations, or as many as are left."""
        active, tol = self.active, self._tol
        n_done, last_gain = self.n_done[active], self.gain[active]
        n_left = self._n_iter - n_done[n_done.argmax()]
        steps = [self._step(self._current, self._last)]
        if n_left > 1:
            steps.append(self._step(steps[0].after, steps[0]))
        may_be_slowing = last_gain < 10 * tol
        if n_left > 2:
            trial, is_extrapolated = self._extrapolate(*steps)
            steps.append(trial)
            may_be_slowing |= is_extrapolated
        before, expected, objective, after = self._last = steps[-1]
        scores, visits = objective - before.chain.start_penalty(), before.visits(expected)
        gain = (
            objective - steps[0].objective if n_left > 1 else np.abs(scores - self.scores[active])
        )
        # On a plateau the gains are small too, but they grow.
        converged = (gain < tol) & ((gain < tol / 100) | ((gain <= last_gain) & may_be_slowing))
        has_failed = ~np.isfinite(objective)
        scores[has_failed] = gain[has_failed] = -np.inf
        n_rows = visits / self._weight
        collapsed = after.collapsed(n_rows).any(axis=1)

        self._current = after
        self._history += [(active, each.reported) for each in steps]
        self.n_done[active], self.converged[active] = n_done + len(steps), converged
        self.scores[active], self.gain[active] = scores, gain
        self.visits[active], self.collapsed[active] = visits, collapsed
        self.sizes[:, active] = np.sqrt(np.sort(n_rows)).T

    def _extrapolate(self, first: Step, second: Step) -> tuple[Step, Mask]:
        """The step from the extrapolated point or, for the models that it fails, `second`."""
        origin, middle = first.before.coordinates(), second.before.coordinates()
        change = middle - origin
        curvature = second.after.coordinates() - middle - change
        ratio = np.einsum("mp,mp->m", change, change) / np.einsum("mp,mp->m", curvature, curvature)
        max_length = self._max_length[self.active]
        length = np.fmax(np.fmin(np.sqrt(ratio), max_length), 1.0)
        column = length[:, None]
        before = second.after.at(origin + column * (change + change + column * curvature))
        expected = self._data.add_up(before.expect)
        objective = before.objective(expected.log_prob)
        is_better = objective >= second.objective
        self._max_length[self.active] = np.where(
            is_better, np.maximum(max_length, 4.0 * length), np.maximum(length / 2.0, 1.0)
        )
        failed = (~is_better).nonzero()[0]
        if len(failed) == len(is_better):
            return second, is_better
        after = before.maximize(expected)
        if len(failed):
            before = before.put(failed, second.before.take(failed))
            after = after.put(failed, second.after.take(failed))
            objective = put(objective, failed, second.objective[failed])
            pairs = zip(expected[:3], second.expected[:3], strict=True)
            log_prob, firsts, moves = (put(own, failed, other[failed]) for own, other in pairs)
            expected = Expectation(log_prob, firsts, moves, sums=[])  # the M-step has used those
        return Step(before, expected, objective, after), is_better
