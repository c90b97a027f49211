"""What a worker does with the whole sequences that it holds."""

import copy
import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from hmmfast._estimators.categorical import BaseCategoricalHMM
from hmmfast._estimators.records import states
from hmmfast._inference import rows as _rows
from hmmfast._inference.batch import Array, Batch, real_array
from hmmfast._kernels import batches

Work = Callable[..., Any]

#: An item's place in a collection is its partition, shifted by this, plus its place in that.
PARTITION_SHIFT = 40


class Part(NamedTuple):
    """Whole sequences, end to end in order of first appearance."""

    rows: Array
    lengths: Array
    #: Where in the collection each begins.
    firsts: Array
    #: What a table calls each.
    names: Any = None

    def run(self, work: Work, *args: Any) -> Any:
        """`work(batch, *args)`, with errors that say where in the collection the fault lies."""
        try:
            return work(Batch(self.rows, self.lengths), *args)
        except ValueError as error:
            message = str(error)
            if not (found := re.search(r"[Ss]equence (\d+)|Row (\d+) of X", message)):
                raise
        # The message counts rows and sequences within this part, which the caller never sees.
        stops = self.lengths.cumsum()
        n = int(found[1] or stops.searchsorted(int(found[2]), side="right"))
        start = stops[n] - self.lengths[n]
        message = re.sub(r" \(sequence \d+, step \d+\)", "", message)
        message = re.sub(r"[Rr]ow (\d+)", lambda row: f"step {int(row[1]) - start}", message)
        raise ValueError(f"In {self._name(n)}: {message.replace(f'Sequence {n}', 'it')}")

    def _name(self, n: int) -> str:
        if self.names is not None:
            return f"the sequence {str(self.names[n])!r}"
        partition, item = divmod(int(self.firsts[n]), 1 << PARTITION_SHIFT)
        return f"item {item} of partition {partition}"


def from_items(items: Iterable[Any], partition: int) -> Part:
    """A bag's partition."""
    arrays = []
    for n, item in enumerate(items):
        array = real_array(item, name := f"item {n} of partition {partition}")
        if not 1 <= array.ndim <= 2:
            raise ValueError(f"{name} must be a sequence of shape (T, D), not {array.shape}")
        arrays.append(array if array.ndim == 2 else array[:, None])
    filled = [array for array in arrays if len(array)]
    if len(widths := {array.shape[1] for array in filled}) > 1:
        raise ValueError(f"Partition {partition} mixes sequences of {sorted(widths)} features")
    rows = _rows.join(filled) if filled else np.empty((0, 1))
    firsts = (partition << PARTITION_SHIFT) + np.arange(len(arrays))
    return Part(rows, np.array([*map(len, arrays)], np.int64), firsts)


class Snapshot:
    """A model at one moment. Each task unpickles its own, so that threads share nothing."""

    def __init__(self, model: Any) -> None:
        model = copy.copy(model)
        vars(model).pop("_start", None)  # it refers to all the data
        if model.n_threads is None:  # Dask runs a task a core already
            model.n_threads = 1
        self._pickle = cloudpickle.dumps(model)

    def run(self, part: Part, work: Work, *args: Any) -> Any:
        """`work(batch, model, *args)`."""
        model = cloudpickle.loads(self._pickle)
        check_width(model, part.rows.shape[1])
        return part.run(work, model, *args)


def check_width(model: Any, n_features: int) -> None:
    """Refuse several columns of symbols, which the estimator would read as more steps."""
    if isinstance(model, BaseCategoricalHMM) and n_features != 1:
        raise ValueError(f"The data must have one column of symbols, not {n_features}")


def scores(batch: Batch, model: Any) -> Array:
    """Each sequence's log-likelihood."""
    return np.asarray(model.score_sequences(batch) if batch.n_rows else 0.0 * batch.lengths)


def paths(batch: Batch, model: Any) -> list[Array]:
    """`states`, an array a sequence."""
    return batches.cut(states(batch, model), batch.lengths, 0)
