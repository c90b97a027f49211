"""A Markov chain's start and transitions, checked: dense, sparse, or one matrix per step."""

import copy
import sys
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from hmmfast import _runtime
from hmmfast._inference.batch import Array, Batch, is_list_of, real_array, with_one_layout

MAX_STATES = _runtime.kernels.max_dense_states
MAX_SPARSE_STATES = 1 << 24
sum_tolerance = _runtime.kernels.sum_tolerance


def without_negative_rounding(probs: Array) -> Array:
    """Zeros for the tiny negatives that a subtraction or a linear solve leaves, in a copy if any.

    checks.pxd has the same bounds.
    """
    if (probs < 0).any():
        least = -1e-6 if probs.dtype == np.float32 else -1e-12
        return np.where((least <= probs) & (probs < 0), 0, probs)
    return probs


def _refuse_weights(rows: Array, name: str, log: bool, tolerance: float) -> None:
    """Raise if the vector is not a distribution, or the matrix has a row that is not."""
    for wrong, reason in (
        (np.isnan(rows) | (rows == np.inf), "is not allowed"),
        (
            np.logical_and(not log, rows < 0),
            "is not a probability; if these are log-probabilities, pass log=True",
        ),
    ):
        if wrong.any():
            where = np.unravel_index(wrong.argmax(), rows.shape)
            raise ValueError(f"{name}[{', '.join(map(str, where))}] = {rows[where]} {reason}")
    if not log:
        _refuse_sums(rows, name, tolerance)


def _refuse_sums(rows: Any, name: str, tolerance: float) -> None:
    with np.errstate(over="ignore"):
        sums = np.ravel(rows.sum(axis=rows.ndim - 1, dtype=np.float64))
        wrong = np.abs(sums - 1) > tolerance
        if not wrong.any():
            return
        if rows.ndim == 1:
            raise ValueError(f"{name} must sum to 1, but sums to {sums[0]:.8g}")
        transposed = np.all(np.abs(rows.sum(axis=0) - 1) <= tolerance)
    raise ValueError(
        f"{name} rows must sum to 1, but row {wrong.argmax()} sums to {sums[wrong][0]:.8g}"
        + (
            f". Its columns sum to 1: pass its transpose, since {name}[i, j] is P(j given i)"
            if transposed
            else ""
        )
    )


def is_sparse(matrix: object) -> bool:
    """Whether this is one of SciPy's sparse arrays or matrices."""
    # Whoever has a sparse matrix has imported SciPy; we need not.
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and bool(sparse.issparse(matrix))


def _csr_with_zeros(matrix: Any) -> Any:
    """A copy as CSR. SciPy drops the zeros of stored diagonals, and a log-weight of 0 counts."""
    if matrix.format != "dia":
        return matrix.tocsr(copy=True)
    places = np.arange(1, matrix.data.size + 1).reshape(matrix.data.shape)
    csr = type(matrix)((places, matrix.offsets), matrix.shape).tocsr()
    csr.data = matrix.data.ravel()[csr.data - 1]
    return csr


class Chain:
    """The start and the transitions, as the kernels take them.

    Parameters
    ----------
    start, trans
        Probabilities or, with `log`, log-weights that need not be normalised.
    names
        What error messages call the two.
    batch
        The data. With it, `trans` may hold one matrix for each of its steps.
    """

    entries: tuple[NDArray[np.int32], NDArray[np.int32]] | None = None  # of sparse values
    moves: Array | list[Array] | None = None  # one flattened matrix per step
    end: NDArray[np.float64] | None = None  # in logs
    emit_index: NDArray[np.int64] | None = None
    #: If not 0, the chain has a group of adjacent states for each of this many model states.
    #: Labels, posteriors and paths are then in the model's states.
    n_reported = 0
    has_jumps = False
    _pattern: Any = None
    floor = -np.inf  # see engine.viterbi_literally

    def __init__(
        self,
        start: Any,
        trans: Any,
        log: bool = False,
        names: tuple[str, str] = ("start", "trans"),
        batch: Batch | None = None,
    ) -> None:
        sparse = type(trans) is not np.ndarray and is_sparse(trans)
        self._take_start(start, log, names, MAX_SPARSE_STATES if sparse else MAX_STATES)
        n = self.n_states
        if sparse:
            self._take_sparse(trans)
        elif batch is not None and batch.form == "list" and is_list_of(trans, 3):
            self._take_list_of_moves(trans, batch)
        elif (trans := real_array(trans, names[1])).shape == (n, n):
            self.values, self.n_nonzero = self._checked(trans, names[1], log)
        elif batch is not None and trans.ndim > 2:
            self._take_moves(trans, batch)
        else:
            self._refuse_shape(trans.shape, (n, n))

    @classmethod
    def of_entries(cls, start: Array, sources: Array, outputs: Array, values: Array) -> "Chain":
        """From valid log-weights, in order of source and then of output. Its counts are flat."""
        chain = cls.__new__(cls)
        chain._take_start(start, True, ("start", "trans"), MAX_SPARSE_STATES)
        chain.values, chain.n_nonzero = values, len(values)
        chain.entries = sources.astype(np.int32), outputs.astype(np.int32)
        return chain

    def _take_start(self, start: Any, log: bool, names: tuple[str, str], most: int) -> None:
        self.log, self.names = log, names
        start = real_array(start, names[0])
        if start.ndim != 1 or not start.size:
            raise ValueError(
                f"{names[0]} must have one entry per state, but has shape {start.shape}"
            )
        self.n_states = len(start)
        if self.n_states > most:
            raise ValueError(
                f"{self.n_states} states are more than the limit of {MAX_STATES} for dense "
                f"transitions, or {MAX_SPARSE_STATES} for a SciPy sparse matrix"
            )
        self.start, _ = self._checked(start, names[0], log)

    def _require_row(self, values: Array, name: str) -> None:
        if values.shape != (self.n_states,):
            raise ValueError(
                f"{name} must have an entry for each of the {self.n_states} states, but has shape "
                f"{values.shape}"
            )

    def take_end(self, end: Any) -> None:
        """Weigh the last state. The weights are in the form of the start, but of any sum."""
        weights = real_array(end, "end")
        self._require_row(weights, "end")
        if not self.log:
            weights = without_negative_rounding(weights)
        _refuse_weights(weights, "end", self.log, np.inf)
        with np.errstate(divide="ignore"):  # from logs, the kernels take out what is too large
            self.end = weights.astype(np.float64) if self.log else np.log(weights, dtype=np.float64)

    def take_emit_index(self, emit_index: Any) -> None:
        """Let states share columns. The kernels check that those exist."""
        index = real_array(emit_index, "emit_index")
        self._require_row(index, "emit_index")
        if index.dtype.kind not in "iu":
            raise ValueError(f"emit_index must hold integers, not {index.dtype}")
        self.emit_index = np.ascontiguousarray(index, np.int64)

    def is_left_to_right(self) -> bool:
        """Whether the chain is sparse and never goes back, and so never forgets its start."""
        return self.entries is not None and bool((self.entries[0] <= self.entries[1]).all())

    @property
    def tolerance(self) -> float:
        """Slightly stricter than the kernels', so that whatever they refuse can be found."""
        return sum_tolerance(self.n_states) * (1 - 1e-6)

    def in_probabilities(self) -> "Chain":
        """The reverse of `in_logs`."""
        weights = copy.copy(self)
        if self.log:
            weights.start, weights.values, weights.log = (
                np.exp(self.start),
                np.exp(self.values),
                False,
            )
        return weights

    def matrix(self) -> Any:
        """The transitions in the form in which they came. For one matrix for all steps."""
        return self.like_trans(self.values.ravel())

    def in_logs(self) -> "Chain":
        """A copy in log-weights, whose `start` may be replaced. For one matrix for all steps."""
        logs = copy.copy(self)
        if not self.log:
            with np.errstate(divide="ignore"):
                logs.start, logs.values, logs.log = np.log(self.start), np.log(self.values), True
        return logs

    def _checked(self, given: Array, name: str, log: bool) -> tuple[NDArray[np.float64], int]:
        rows = np.ascontiguousarray(given, np.float64)
        n_nonzero = _runtime.kernels.count_nonzero(rows, log)
        if n_nonzero < rows.size and not log:
            cleared = without_negative_rounding(given)
            if cleared is not given:
                rows = np.ascontiguousarray(cleared, np.float64)
                n_nonzero = _runtime.kernels.count_nonzero(rows, log)
        if n_nonzero < 0:
            _refuse_weights(rows, name, log, self.tolerance)
        return rows, n_nonzero

    def _refuse_shape(self, shape: tuple[int, ...], wanted: object) -> NoReturn:
        raise ValueError(
            f"{self.names[1]} has shape {shape}, but must have shape {wanted}, "
            f"as {self.names[0]} has {self.n_states} states"
        )

    def _take_sparse(self, trans: Any) -> None:
        name = self.names[1]
        if trans.shape != (self.n_states, self.n_states):
            self._refuse_shape(trans.shape, (self.n_states, self.n_states))
        self._format = trans.format
        self._pattern = _csr_with_zeros(trans) if self.log else trans.tocsr(copy=True)
        self._pattern.check_format()
        self._pattern.sum_duplicates()
        values = real_array(self._pattern.data, name)
        if not self.log:
            self._pattern.data = values = without_negative_rounding(values)
        self.values = np.ascontiguousarray(values, np.float64)
        self.n_nonzero = len(self.values)
        rows = np.repeat(np.arange(self.n_states, dtype=np.int32), np.diff(self._pattern.indptr))
        self.entries = rows, self._pattern.indices.astype(np.int32)
        wrong = ~((self.values < np.inf) & (self.values >= (-np.inf if self.log else 0)))
        if wrong.any():
            row = rows[wrong.argmax()]
            _refuse_weights(self._pattern[[row]].toarray()[0], f"{name}[{row}]", self.log, np.inf)
        if not self.log:
            _refuse_sums(self._pattern, name, self.tolerance)

    def _flattened(self, matrices: Array, lead: tuple[int, ...], may_lack_last: bool) -> Array:
        n = self.n_states
        shorter = (*lead[:-1], lead[-1] - may_lack_last, n, n)
        if matrices.shape not in ((*lead, n, n), shorter):
            self._refuse_shape(
                matrices.shape, f"{(n, n)} or, for one matrix per step, {(*lead, n, n)}"
            )
        self.n_nonzero = n * n
        return matrices.reshape(*matrices.shape[:-2], n * n)

    def _take_moves(self, trans: Array, batch: Batch) -> None:
        if batch.form == "list":
            self._refuse_shape(
                trans.shape, "(K, K), or be a list with a (T, K, K) for each sequence"
            )
        may_lack_last = batch.form == "padded" or len(batch.lengths) == 1
        self.moves = self._flattened(trans, batch.arrays[0].shape[:-1], may_lack_last)

    def _take_list_of_moves(self, trans: list[Any], batch: Batch) -> None:
        if len(trans) != len(batch.lengths):
            raise ValueError(
                f"{self.names[1]} lists {len(trans)} sequences, but {batch.name} lists "
                f"{len(batch.lengths)}"
            )
        self.moves = with_one_layout(
            [
                self._flattened(real_array(matrices, self.names[1]), (length,), True)
                for matrices, length in zip(trans, batch.lengths.tolist(), strict=True)
            ]
        )

    def refuse_moves(self, batch: Batch) -> None:
        """Find the matrix that the kernels refused, and raise."""
        assert self.moves is not None
        n, tolerance = self.n_states, self.tolerance

        def cleared(rows: Array) -> Array:
            return rows if self.log else without_negative_rounding(rows)

        def is_bad(block: Array) -> Array:
            rows = cleared(block.reshape(-1, n, n))
            fine = (rows < np.inf).all(axis=2)
            if not self.log:
                sums = rows.sum(axis=2, dtype=np.float64)
                fine &= (rows >= 0).all(axis=2) & (np.abs(sums - 1) <= tolerance)
            return np.asarray(~fine)

        for sequence, rows in enumerate(batch.views(self.moves, range(len(batch.lengths)))):
            used = rows[: max(batch.lengths[sequence] - 1, 0)]
            with np.errstate(all="ignore"):
                found = Batch(used).locate(is_bad)
            if found:
                name = f"sequence {sequence}, step {found[1]}: {self.names[1]}"
                _refuse_weights(cleared(used[found[1]].reshape(n, n)), name, self.log, tolerance)

    def new_move_counts(self) -> Array | list[Array] | None:
        """Zeros in the form of the stepwise matrices, if that is what the chain has."""
        if isinstance(self.moves, list):
            return with_one_layout([np.zeros(rows.shape) for rows in self.moves])
        return None if self.moves is None else np.zeros(self.moves.shape)

    def counts(self, flat: Array, move_counts: Any) -> Any:
        """What the kernels have counted, in the form in which the transitions came."""
        return self.like_trans(flat if move_counts is None else move_counts)

    def like_trans(self, counts: Any) -> Any:
        """Flat counts of transitions, in the form in which the transitions came."""
        n = self.n_states
        if isinstance(counts, list):
            return [self.like_trans(rows) for rows in counts]
        if self.entries is None:
            return counts.reshape(*counts.shape[:-1], n, n)
        if (pattern := self._pattern) is None:
            return counts
        return type(pattern)((counts, pattern.indices, pattern.indptr), (n, n)).asformat(
            self._format
        )
