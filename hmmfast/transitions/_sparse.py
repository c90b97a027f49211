"""Transitions that are a sparse matrix, of which only the stored values are trained."""

from typing import Any

import numpy as np

from hmmfast._inference.chain import Chain
from hmmfast._inference.request import Chains
from hmmfast._inference.stationary import is_irreducible, stationary_distribution
from hmmfast._parts.arrays import Floats
from hmmfast._parts.domains import Simplex
from hmmfast.transitions._matrix import Matrix


class _Rows(Simplex):
    """Distributions that lie end to end along the last axis."""

    def __init__(self, bounds: Any) -> None:
        self._starts, self._sizes = bounds[:-1], np.diff(bounds)

    def totals(self, values: Floats) -> Floats:
        totals: Floats = np.add.reduceat(values, self._starts, -1).repeat(self._sizes, -1)
        return totals

    def owners(self, values: Floats) -> Any:
        return np.arange(len(self._sizes)).repeat(self._sizes)


class SparseMatrix(Matrix):
    """`trans` is (M, n): the values at the matrix's n non-zeros, row by row."""

    def __init__(self, start: Floats, trans: Any, name: str) -> None:
        from scipy import sparse

        Chain(np.eye(1, len(start))[0], trans, names=("the start", name))
        self._pattern = pattern = sparse.csr_array(trans, dtype=np.float64, copy=True)
        pattern.sum_duplicates()
        pattern.data[pattern.data < 0] = 0
        pattern.eliminate_zeros()
        sources = np.arange(len(start), dtype=np.int32).repeat(np.diff(pattern.indptr))
        self.entries = sources, pattern.indices.astype(np.int32)
        self.rows = _Rows(pattern.indptr)
        super().__init__(start, pattern.data)

    def chains(self) -> Chains:
        return Chains(self.start, self.trans, self.entries)

    def matrix(self, model: int = 0) -> Any:
        matrix = self._pattern.copy()
        matrix.data[:] = self.trans[model]
        return matrix

    def stored(self, matrices: Floats) -> Floats:
        return matrices[:, self.entries[0], self.entries[1]]

    def flat_counts(self, counts: Any) -> Floats:
        return np.asarray(counts[self.entries]).ravel()

    def arrivals(self, counts: Floats) -> Floats:
        return np.array([np.bincount(self.entries[1], own, self.n_states) for own in counts], float)

    def allowed(self) -> Any:
        return self._pattern

    def is_irreducible(self) -> bool:
        return is_irreducible(self._pattern)

    def is_exchangeable(self) -> bool:
        return False

    def _stationary_distribution(self) -> Floats:
        return np.array([stationary_distribution(self.matrix(m)) for m in range(len(self.trans))])

    def _start_slopes(self, firsts: Floats) -> Floats:
        from scipy.sparse import identity, linalg

        slopes = np.zeros_like(self.trans)
        for m, start in enumerate(self.start):
            # h is defined up to a constant, so the likeliest state's is taken to be 0.
            others, h = np.arange(self.n_states) != start.argmax(), np.zeros(self.n_states)
            system = (identity(self.n_states) - self.matrix(m)).tocsr()[others][:, others]
            pull = firsts[m] / np.maximum(start, 1e-300) - firsts[m].sum()
            h[others] = linalg.spsolve(system, pull[others])
            slopes[m] = start[self.entries[0]] * h[self.entries[1]]
        return slopes
