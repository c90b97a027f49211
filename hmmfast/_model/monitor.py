"""The record of a fit's iterations."""

import logging
import math
import sys
from collections import deque

_log = logging.getLogger("hmmfast.base")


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

    __module__ = "hmmfast"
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

    def _record(self, log_prob: float) -> float:
        gain = log_prob - self.history[-1] if self.history else math.nan
        self.history.append(log_prob)
        self.iter += 1
        if self.verbose:
            line = self._template.format(iter=self.iter, log_prob=log_prob, delta=gain)
            print(line, file=sys.stderr)
        return gain

    def report(self, log_prob: float) -> None:
        """Record one iteration's log-likelihood."""
        gain = self._record(log_prob)
        rounding = max(1e-8, 1e-10 * abs(log_prob))
        if gain < -rounding:
            _log.warning("Model is not converging: iteration %d lost %g", self.iter, -gain)

    @property
    def converged(self) -> bool:
        """Whether to stop, because `tol` has been met, or `n_iter` iterations have run."""
        history = self.history
        return self.iter == self.n_iter or (
            len(history) > 1 and history[-1] - history[-2] < self.tol
        )
