"""Training data, in memory or on a cluster: sum a function of the sequences, and fetch rows."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hmmfast import _runtime
from hmmfast._inference import rows as _rows
from hmmfast._inference.batch import Array, Batch, is_list_of, real_array
from hmmfast._parts.arrays import Floats, require, shaped
from hmmfast.emissions._sample import Sample

Labels = NDArray[np.signedinteger[Any]]
Integers = NDArray[np.int64]
Result = TypeVar("Result")

#: A sample of large data is made of this many stretches of adjacent rows.
_N_STRETCHES = 64


def add(one: Any, other: Any) -> Any:
    """The sum of two results, entry by entry of any lists, tuples and dicts."""
    if isinstance(one, dict):
        return {key: add(one[key], other[key]) for key in one}
    if isinstance(one, list | tuple):
        return getattr(type(one), "_make", type(one))(map(add, one, other))
    return None if one is None else one + other


def ranges(starts: Integers, lengths: Integers) -> Integers:
    """``arange(start, start + length)`` for each start and length, concatenated."""
    shifts: Integers = (starts - (lengths.cumsum() - lengths)).repeat(lengths)
    return np.arange(len(shifts)) + shifts


class Data(ABC):
    """Sequences, with the weight of each and any states that are known."""

    lengths: Integers
    n_rows: int
    n_columns: int
    weights: Floats | None = None
    has_states = False
    n_threads: int | None = None
    #: For G separate fits: the (G, 3) first sequence, last + 1 and first row of each.
    spans: Integers | None = None

    @abstractmethod
    def add_up(
        self, work: "Callable[[Sequences], Result]", merge: Callable[[Any, Any], Any] = add
    ) -> Result:
        """The results of `work` on each part of the data, merged in an order that never varies."""

    @abstractmethod
    def fetch(self, rows: Integers) -> tuple[Array, Labels | None]:
        """The observations and the known states at the ascending rows."""

    @abstractmethod
    def mapped(self, change: Callable[[Batch], Batch]) -> "Data":
        """The same sequences, with other columns."""

    def column_name(self, column: int) -> object:
        """What the caller calls a column."""
        return column

    @property
    def row_weight(self) -> float:
        """The mean of the sequences' weights that are not zero."""
        return 1.0 if self.weights is None else float(self.weights[self.weights > 0].mean())

    def sample(self, most_rows: int, whole: bool = False) -> "Sequences":
        """The sequences with a weight or, if they have too many rows, evenly spread stretches.

        With `whole`, a stretch is a whole sequence, of which only every n-th row may be kept.
        """
        kept = np.flatnonzero(self.lengths if self.weights is None else self.lengths * self.weights)
        lengths = self.lengths[kept]
        starts, total = (self.lengths.cumsum() - self.lengths)[kept], int(lengths.sum())
        if total <= most_rows:
            rows = ranges(starts, lengths)
        elif whole or total < len(kept) * (most_rows // _N_STRETCHES):
            every = slice(None, None, max(min(-(-total // most_rows), len(kept) // 8), 1))
            kept, starts, lengths = kept[every], starts[every], lengths[every]
            stride = max(int(lengths.sum()) // most_rows, 1)
            lengths = -(-lengths // stride)
            rows = starts.repeat(lengths) + stride * ranges(np.zeros_like(lengths), lengths)
        else:
            size, ends = np.full(_N_STRETCHES, most_rows // _N_STRETCHES), lengths.cumsum()
            places = ranges(np.linspace(0, total - size[0], _N_STRETCHES).astype(np.int64), size)
            owners = ends.searchsorted(places, side="right")
            rows = places + (starts - (ends - lengths))[owners]
            begins = np.flatnonzero(
                (np.diff(owners, prepend=-1) > 0) | (np.arange(len(rows)) % size[0] == 0)
            )
            kept, lengths = kept[owners[begins]], np.diff(begins, append=len(rows))
        x, states = self.fetch(rows)
        weights = None if self.weights is None else self.weights[kept]
        return Sequences(Batch(x, lengths), states, weights, self.n_threads)


class Sequences(Data):
    """Data in this process's memory."""

    def __init__(
        self,
        batch: Batch,
        states: Labels | None = None,
        weights: Floats | None = None,
        n_threads: int | None = None,
        spans: Integers | None = None,
    ) -> None:
        self.batch, self.states, self.weights = batch, states, weights
        self.lengths, self.n_rows, self.n_columns = batch.lengths, batch.n_rows, batch.n_features
        self.has_states, self.n_threads, self.spans = states is not None, n_threads, spans
        #: Weights far from 1 could overflow in the kernels. Scaling by a power of two is exact.
        self.weight_scale = 1.0 if weights is None else 2.0 ** math.frexp(weights.max())[1]
        self.scaled_weights = None if weights is None else weights / self.weight_scale

    @classmethod
    def checked(
        cls,
        batch: Batch,
        n_states: int,
        states: ArrayLike | None,
        weights: ArrayLike | None,
        n_threads: int | None,
    ) -> Self:
        """From the arguments of `fit`."""
        if batch.n_rows == 0:
            raise ValueError("X has no rows to fit")
        if n_threads is not None:
            _runtime.check_n_threads(n_threads)
        return cls(
            batch,
            None if states is None else checked_states(states, batch, n_states),
            None if weights is None else checked_weights(weights, batch.lengths),
            n_threads,
        )

    @classmethod
    def side_by_side(cls, several: "list[Sequences]") -> Self:
        """The data of separate fits."""
        lengths = [data.lengths[data.lengths > 0] for data in several]
        stops = np.cumsum(
            [[len(own), data.n_rows] for own, data in zip(lengths, several, strict=True)], 0
        )
        starts = np.vstack([[0, 0], stops[:-1]])
        x = np.concatenate([array for data in several for array in data.batch.arrays])
        spans = np.column_stack([starts[:, 0], stops[:, 0], starts[:, 1]])
        return cls(Batch(x, np.concatenate(lengths)), n_threads=several[0].n_threads, spans=spans)

    def in_standard_order(self) -> "Sequences":
        """With each fit's sequences in an order that their values decide, whatever their units."""
        bounds, lengths = self.row_bounds, self.lengths
        if len(lengths) < len(bounds):
            return self
        z = Sample(np.asarray(_rows.joined(self.batch), np.float64), bounds).standardised
        starts = lengths.cumsum() - lengths
        # A row's weight grows along its sequence, which tells apart those with the same symbols.
        sizes = np.einsum("td,td->t", z, z) * np.log(2 + ranges(np.zeros_like(starts), lengths))
        keys = np.add.reduceat(sizes, starts).astype(np.float32)
        order = np.lexsort((keys, bounds.searchsorted(starts, side="right")))
        rows = ranges(starts[order], lengths[order])
        return Sequences(
            Batch(_rows.joined(self.batch)[rows], lengths[order]),
            None if self.states is None else self.states[rows],
            None if self.weights is None else self.weights[order],
            self.n_threads,
            self.spans,
        )

    def of_groups(self, groups: NDArray[np.intp]) -> Self:
        """The data of some of the separate fits."""
        assert self.spans is not None
        x, bounds = _rows.joined(self.batch), self.row_bounds
        return self.side_by_side(
            [
                Sequences(Batch(x[bounds[n] : bounds[n + 1]], lengths), n_threads=self.n_threads)
                for n in groups
                for lengths in [self.lengths[slice(*self.spans[n, :2])]]
            ]
        )

    def column_name(self, column: int) -> object:
        return self.batch.column_name(column)

    def add_up(self, work: "Callable[[Sequences], Result]", merge: Any = add) -> Result:
        return work(self)

    def mapped(self, change: Callable[[Batch], Batch]) -> "Sequences":
        return Sequences(change(self.batch), self.states, self.weights, self.n_threads, self.spans)

    def fetch(self, rows: Integers) -> tuple[Array, Labels | None]:
        return _rows.take(self.batch, rows), None if self.states is None else self.states[rows]

    def sample(self, most_rows: int, whole: bool = False) -> "Sequences":
        is_plain = self.weights is None and self.batch.form != "list" and self.lengths.all()
        if self.spans is not None or (is_plain and self.n_rows <= most_rows):
            return self
        return super().sample(most_rows, whole)

    @property
    def row_bounds(self) -> Integers:
        """Where each separate fit's rows begin, and where the last end."""
        firsts = [0] if self.spans is None else self.spans[:, 2].tolist()
        return np.array([*firsts, self.n_rows])


def checked_states(states: Any, batch: Batch, n_states: int) -> Labels | None:
    """A state or −1 per row of the batch; None if no state is known."""
    shape: tuple[int, ...] = getattr(states, "shape", ())
    if batch.form == "list" and shape[:-1] == batch.lengths.shape and shape[-1] >= batch.longest:
        # One row per sequence, padded as a 3-D X is.
        states = np.asarray(states)[np.arange(shape[1]) < batch.lengths[:, None]]
    elif batch.form == "list" and is_list_of(states, 1):
        parts = [np.ravel(real_array(part, "states")) for part in states]
        if len(parts) != len(batch.lengths):
            raise ValueError(f"states lists {len(parts)} sequences, but X has {len(batch.lengths)}")
        for n, (part, length) in enumerate(zip(parts, batch.lengths.tolist(), strict=True)):
            if len(part) != length:
                raise ValueError(
                    f"states has {len(part)} entries for sequence {n}, of {length} rows"
                )
        states = _rows.join(parts)
    labels = real_array(states, "states")
    if labels.shape not in ((batch.n_rows,), (batch.n_rows, 1)):
        raise ValueError(
            f"states must have one entry for each of the {batch.n_rows} rows of X, "
            f"but has shape {labels.shape}"
        )
    labels = batch.arranged(labels.reshape(-1))
    if labels.dtype.kind == "f" or int(labels.min()) < -1 or int(labels.max()) >= n_states:
        valid = (labels > -1.5) & (labels < np.float64(n_states)) & (labels == labels.round())
        require("states", labels, valid, f"integers from 0 to {n_states - 1}, or -1 if unknown")
    return labels.astype(np.min_scalar_type(-n_states - 1)) if labels.max() >= 0 else None


def checked_weights(sample_weight: ArrayLike, lengths: Integers) -> Floats:
    """A weight per sequence."""
    weights = shaped("sample_weight", sample_weight, n_sequences=len(lengths))
    require("sample_weight", weights, weights >= 0, "nonnegative")
    require("sample_weight", weights, weights <= 1e100, "at most 1e100")
    if not weights @ lengths > 1e-100:
        raise ValueError("sample_weight is zero for every row of X")
    return weights
