"""What a worker does with the whole sequences that it holds."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from hmmfast._inference import rows as _rows
from hmmfast._inference.batch import Array, Batch
from hmmfast._inference.errors import DataError
from hmmfast._kernels import batches
from hmmfast._model.data import checked_states
from hmmfast._model.uncertainty import without_training_data

#: An item's place in a collection is its partition, shifted by this, plus its place in that.
PARTITION_SHIFT = 40


def in_sequence(sequence: Any, cause: str, step: Any = None, column: object = None) -> DataError:
    """The error for a sequence, which is a table's name for it or a bag's (partition, item)."""
    if isinstance(sequence, tuple):
        name = f"item {sequence[1]} of partition {sequence[0]}"
    else:
        name = f"the sequence {str(sequence)!r}"
    return DataError(f"In {name}: {cause}", cause, sequence, step, column)


class _NamedBatch(Batch):
    """A batch whose errors call the columns by name."""

    def __init__(self, rows: Array, lengths: Array, columns: list[Any]) -> None:
        super().__init__(rows, lengths)
        self._columns = columns

    def column_name(self, column: int) -> object:
        return self._columns[column]


class Part(NamedTuple):
    """Whole sequences, end to end in order of first appearance."""

    rows: Array
    lengths: Array
    #: Where in the collection each begins.
    firsts: Array
    #: What a table calls each.
    names: Any = None
    #: What a table calls each column.
    columns: list[Any] | None = None
    #: For training: a state or −1 per row, if any is known; and a weight per sequence.
    states: Array | None = None
    weights: Array | None = None

    @property
    def batch(self) -> Batch:
        if self.columns is None:
            return Batch(self.rows, self.lengths)
        return _NamedBatch(self.rows, self.lengths, self.columns)

    def sequence(self, n: int) -> Any:
        """What the caller knows the nth sequence by."""
        if self.names is not None:
            return self.names[n]
        return divmod(int(self.firsts[n]), 1 << PARTITION_SHIFT)

    @contextmanager
    def naming_faults(self) -> Iterator[None]:
        """An error counts the sequences within this part, which the caller never sees."""
        try:
            yield
        except DataError as error:
            sequence = self.sequence(error.sequence)
            raise in_sequence(sequence, error.cause, error.step, error.column) from None

    def _require(self, values: Array, is_valid: Array, rule: str) -> None:
        """Refuse the first row whose value breaks the rule."""
        if not is_valid.all():
            row, stops = int(is_valid.argmin()), self.lengths.cumsum()
            n = int(stops.searchsorted(row, side="right"))
            step = row - int(stops[n] - self.lengths[n])
            cause = f"{rule}, but step {step} has {values[row].item():g}"
            raise in_sequence(self.sequence(n), cause, step)

    def with_states(self, labels: Array, n_states: int) -> "Part":
        """With a state per row, of which −1 and NaN are unknown."""
        if not len(labels):
            return self
        labels = np.where(labels == labels, labels, np.float64(-1))
        is_valid = (labels >= -1) & (labels < n_states) & (labels == labels.round())
        rule = f"states must be integers from 0 to {n_states - 1}, or -1 if unknown"
        self._require(labels, is_valid, rule)
        return self._replace(states=checked_states(labels, self.batch, n_states))

    def with_weights(self, values: Array) -> "Part":
        """With the weights that a table gives on every row."""
        weights = values[self.lengths.cumsum() - self.lengths].astype(np.float64)
        is_valid = np.isfinite(values) & (values >= 0)
        self._require(values, is_valid, "sample_weight must be finite and nonnegative")
        rule = "sample_weight must be the same throughout a sequence"
        self._require(values, values == weights.repeat(self.lengths), rule)
        return self._replace(weights=weights)


class Frozen:
    """A value at one moment. Each task unpickles its own, so that threads share nothing."""

    def __init__(self, value: Any) -> None:
        self._pickle = cloudpickle.dumps(value)

    def thaw(self) -> Any:
        return cloudpickle.loads(self._pickle)


def threads_per_task(model: Any) -> int:
    """Dask runs one task per core already."""
    return 1 if model.n_threads is None else model.n_threads


def frozen_model(model: Any, **changes: Any) -> Frozen:
    """The model as tasks are to use it."""
    model = without_training_data(model)
    vars(model).update(changes, n_threads=threads_per_task(model))
    return Frozen(model)


def scores(part: Part, model: Any) -> Array:
    """Each sequence's log-likelihood."""
    if not len(part.rows):
        return np.zeros(len(part.lengths))
    with part.naming_faults():
        return np.asarray(model.score_sequences(part.batch))


def row_states(part: Part, model: Any) -> Array:
    """Each row's state, or −1 if its sequence is impossible."""
    with part.naming_faults():
        return _predicted(part.batch, model)


def _predicted(batch: Batch, model: Any) -> Array:
    """`predict` follows the model's `algorithm` and hooks, but refuses an impossible sequence."""
    try:
        return np.asarray(model.predict(batch) if batch.n_rows else (), np.int64)
    except ValueError:
        possible = model.score_sequences(batch) > -np.inf
        if possible.all():
            raise
    found = np.full(batch.n_rows, -1)
    if (kept := possible.repeat(batch.lengths)).any():
        found[kept] = model.predict(Batch(_rows.joined(batch)[kept], batch.lengths[possible]))
    return found


def paths(part: Part, model: Any) -> list[Array]:
    """`row_states`, with one array per sequence."""
    return batches.cut(row_states(part, model), part.lengths, 0)


Work = Callable[[Part, Any], Any]
