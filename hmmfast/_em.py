"""Expectation-maximisation: the one loop that trains every estimator."""

import copy
import logging
import math
import sys
import warnings
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

_log = logging.getLogger(__name__)

#: Sufficient statistics by name. Those of two parts of a data set add up to those of the whole.
Statistics = dict[str, Any]


def add_statistics(total: Statistics, part: Statistics) -> None:
    """Add `part` to `total`, leaving out the statistics that `total` does not collect."""
    for name in total.keys() & part.keys():
        total[name] = total[name] + part[name]


class ConvergenceMonitor:
    """Record the progress of EM, and say when to stop.

    To change the rule, override `converged` and assign an instance to a model's ``monitor_``.

    Parameters
    ----------
    tol : float
        Stop when an iteration raises the log-likelihood by less than this.
    n_iter : int
        Stop after this many iterations.
    verbose : bool
        Print each iteration's number, log-likelihood and gain to standard error.

    Attributes
    ----------
    history : deque of float
        log P(X) at the start of each iteration; for a variational model, its lower bound.
    iter : int
        The number of completed iterations.
    """

    _template = "{iter:>10d} {log_prob:>16.8f} {delta:>+16.8f}"

    def __init__(self, tol: float, n_iter: int, verbose: bool) -> None:
        self.tol = tol
        self.n_iter = n_iter
        self.verbose = verbose
        self.history: deque[float] = deque()
        self.iter = 0

    def __repr__(self) -> str:
        fields = sorted({**vars(self), "history": list(self.history)}.items())
        lines = "".join(f"    {name}={value},\n" for name, value in fields)
        return f"{type(self).__name__}(\n{lines})"

    def _reset(self) -> None:
        self.history.clear()
        self.iter = 0

    def report(self, log_prob: float) -> None:
        """Record one iteration's log-likelihood."""
        gain = log_prob - self.history[-1] if self.history else math.nan
        self.history.append(log_prob)
        self.iter += 1
        if self.verbose:
            line = self._template.format(iter=self.iter, log_prob=log_prob, delta=gain)
            print(line, file=sys.stderr)
        rounding = max(1e-8, 1e-10 * abs(log_prob))
        if gain < -rounding:
            _log.warning("Model is not converging: iteration %d lost %g", self.iter, -gain)

    @property
    def converged(self) -> bool:
        """Whether to stop: `tol` has been met, or `n_iter` iterations have run."""
        history = self.history
        return self.iter == self.n_iter or (
            len(history) > 1 and history[-1] - history[-2] < self.tol
        )


class Trainable(Protocol):
    """What the loop asks of a model."""

    n_iter: int
    monitor_: ConvergenceMonitor
    converged_: bool

    def _compute_lower_bound(self, curr_logprob: float) -> float: ...

    def _do_mstep(self, stats: Statistics) -> None: ...


def train(
    model: Trainable,
    initialize: Callable[[], None],
    expect: Callable[[], tuple[Statistics, float]],
) -> None:
    """Call `initialize`, then alternate `expect` and the model's M-step until its monitor stops.

    `expect` returns the statistics and the log-likelihood of all the data under the model's
    present parameters; where the data lie is its own business. An error leaves the model as it
    was before the call, and Ctrl-C leaves it at its last completed iteration.
    """
    original = completed = Checkpoint(model)
    try:
        initialize()
        monitor = model.monitor_
        monitor._reset()
        model.converged_ = False
        previous = -math.inf
        for _ in range(model.n_iter):
            statistics, log_prob = expect()
            bound = model._compute_lower_bound(log_prob)
            model._do_mstep(statistics)
            model.converged_ = bool(bound - previous < monitor.tol)
            previous = bound
            monitor.report(bound)
            completed = Checkpoint(model)
            if monitor.converged:
                break
    except KeyboardInterrupt:
        completed.restore()
        raise
    except Exception:
        original.restore()
        raise


def train_best(
    model: Trainable,
    initializers: Sequence[Callable[[], None]],
    expect: Callable[[], tuple[Statistics, float]],
) -> None:
    """`train` from each start, and keep the one that ends highest, with its warnings.

    An error leaves the model as it was. Ctrl-C leaves it at the best start that has finished.
    """
    if len(initializers) == 1:
        return train(model, initializers[0], expect)
    original, best, highest = Checkpoint(model), None, -math.inf
    try:
        for initialize in initializers:
            original.restore(copies=True)
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                train(model, initialize, expect)
                trained = Checkpoint(model)
                bound = model._compute_lower_bound(expect()[1])
            if best is None or bound > highest:
                best, highest, its_warnings = trained, bound, caught
        for warning in {str(w.message): w.message for w in its_warnings}.values():
            warnings.warn(warning, stacklevel=3)
    except Exception:
        best = original
        raise
    finally:
        if best is not None:
            best.restore()


class Checkpoint:
    """A model's attributes at one moment. An M-step replaces arrays, so none need copying."""

    def __init__(self, model: Trainable) -> None:
        monitor = model.monitor_
        progress = {**vars(monitor), "history": copy.copy(monitor.history)}
        self._saved = [(model, dict(vars(model))), (monitor, progress)]

    def restore(self, *, copies: bool = False) -> None:
        """With `copies`, what is then done to the model in place leaves the checkpoint alone."""
        for owner, attributes in self._saved:
            vars(owner).clear()
            for name, value in attributes.items():
                copied = copies and isinstance(value, (deque, np.ndarray))
                vars(owner)[name] = copy.copy(value) if copied else value
