"""The information criteria, AIC and BIC."""

import math
from abc import abstractmethod

from numpy.typing import ArrayLike

from hmmfast._inference import rows as _rows
from hmmfast._inference.batch import Array, Batch
from hmmfast._model.inputs import Observations
from hmmfast._model.methods import Methods
from hmmfast._model.stack import Stack


class Criteria(Methods):
    """For a model with one value of each parameter."""

    @abstractmethod
    def _count_parameters(self) -> int:
        """The number of free parameters."""

    def _is_missing(self, X: Array) -> Array:
        is_missing: Array = X != X
        return is_missing

    def aic(self, X: Observations, lengths: ArrayLike | None = None) -> float:
        """Compute Akaike's criterion, 2·parameters − 2·log P(X). Lower is better.

        The arguments are those of `score`. Only free parameters count: neither structural zeros
        nor fixed parameters.
        """
        return -2 * self.score(X, lengths) + 2 * self._count_parameters()

    def bic(self, X: Observations, lengths: ArrayLike | None = None) -> float:
        """Compute the Bayesian criterion, log(rows)·parameters − 2·log P(X). Lower is better.

        The arguments are those of `score`. Rows that are wholly missing don't count.
        """
        log_prob, n_rows = self.score(X, lengths), self._count_rows(self._batch(X, lengths))
        return -2 * log_prob + math.log(max(n_rows, 1)) * self._count_parameters()

    def _count_rows(self, batch: Batch, stack: Stack | None = None) -> int:
        """The rows that have an observation. With the `stack`, the batch is its design."""
        n_blank = sum(int(self._is_missing(b).all(axis=1).sum()) for b in _rows.blocks(batch))
        return batch.n_rows - n_blank
