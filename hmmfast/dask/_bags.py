"""The sequences of a Dask bag, each item of which is an array or a table."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import dask
import numpy as np
from dask import bag, delayed
from numpy.typing import ArrayLike

from hmmfast._inference import rows as _rows
from hmmfast._inference.batch import Array, real_array
from hmmfast._inference.errors import DataError
from hmmfast._model import inputs
from hmmfast._model.data import checked_weights
from hmmfast.dask import _reading
from hmmfast.dask._parts import PARTITION_SHIFT, Frozen, Part, Work, frozen_model, in_sequence


def mapped(data: Any, model: Any, work: Work) -> Any:
    """The lazy bag of what `work` gives for each sequence."""
    numbers = bag.range(data.npartitions, npartitions=data.npartitions)
    return bag.map_partitions(_work_on, data, numbers, delayed(frozen_model(model)), work)


def _work_on(items: Iterable[Any], number: list[int], frozen: Frozen, work: Work) -> list[Any]:
    model = frozen.thaw()
    part = _part(_checked(items, *number), number[0], model)
    return list(work(part, model)) if len(part.lengths) else []


def training_parts(data: Any, model: Any, states: Any, weights: ArrayLike | None) -> list[Any]:
    """The persisted parts. The model is given its columns and symbols on the way."""
    n_states, n = _reading.count_states(model), data.npartitions
    if not (states is None or isinstance(states, bag.Bag)):
        raise TypeError(f"For a bag, states must be a bag of arrays, not {type(states).__name__}")
    if isinstance(weights, str | bag.Bag):
        raise TypeError("For a bag, sample_weight must be an array with one number per sequence")
    if states is not None and states.npartitions != n:
        raise ValueError(f"states has {states.npartitions} partitions, but the data have {n}")
    partitions = dask.persist(*map(delayed(_checked), data.to_delayed(), range(n)))
    surveys = dask.compute(*map(delayed(_survey), partitions))

    def find_text(columns: Sequence[Any] | None) -> list[Array]:
        return [*dask.compute(*(delayed(_text_in)(items, columns) for items in partitions))]

    names = next((own.columns for own in surveys if own.columns is not None), None)
    if names is not None:
        names = [name for name in names if name != getattr(model, "sequence_column", None)]
    _reading.begin_fit(model, names, None, find_text)
    shares: Sequence[Any] = [None] * n
    if weights is not None:
        stops = np.cumsum([own.n_items for own in surveys])
        shares = np.split(checked_weights(weights, np.ones(stops[-1], np.int64)), stops[:-1])
    frozen = delayed(frozen_model(model))
    labels = [None] * n if states is None else states.to_delayed()
    parts = [
        delayed(_training_part)(items, number, frozen, n_states, labels[number], shares[number])
        for number, items in enumerate(partitions)
    ]
    return list(dask.persist(*parts))


class _Survey(NamedTuple):
    n_items: int
    #: Those of the first table.
    columns: list[Any] | None


def _survey(items: list[Any]) -> _Survey:
    return _Survey(len(items), inputs.column_names(items[0]) if items else None)


def _text_in(items: list[Any], columns: Sequence[Any] | None) -> Array:
    arrays = (
        items if columns is None else [c for x in items for c in inputs.read_columns(x, columns)]
    )
    return np.array(inputs.sorted_symbols(filter(inputs.holds_text, arrays)), object)


def _checked(items: Iterable[Any], partition: int) -> list[Any]:
    """A partition's items, as tables and (T, D) arrays."""
    checked = []
    for n, item in enumerate(items):
        if inputs.column_names(item) is None:
            name = f"item {n} of partition {partition}"
            if type(item) is not np.ndarray or item.dtype.kind not in "biuf":
                values = inputs.as_values(item)
                item = values if inputs.holds_text(values) else real_array(values, name)
            if not 1 <= item.ndim <= 2:
                raise ValueError(f"{name} must be a sequence of shape (T, D), not {item.shape}")
            item = item if item.ndim == 2 else item[:, None]
        checked.append(item)
    return checked


def _part(items: list[Any], partition: int, model: Any) -> Part:
    """The items as the model reads them: tables and text one by one, and numbers all at once."""
    firsts = (partition << PARTITION_SHIFT) + np.arange(len(items))
    is_numbers = all(type(item) is np.ndarray and item.dtype.kind in "biuf" for item in items)
    if not is_numbers:
        items = [_read(item, (partition, n), model) for n, item in enumerate(items)]
    filled, lengths = [item for item in items if len(item)], np.array([*map(len, items)], np.int64)
    if len(widths := {item.shape[1] for item in filled}) > 1:
        raise ValueError(f"Partition {partition} mixes sequences of {sorted(widths)} features")
    part = Part(_rows.join(filled) if filled else np.empty((0, 1)), lengths, firsts)
    if not (is_numbers and filled):
        return part
    with part.naming_faults():
        return part._replace(rows=_rows.joined(model._batch(part.rows, lengths)))


def _read(item: Any, place: tuple[int, int], model: Any) -> Array:
    if type(item) is np.ndarray and not len(item):
        return item
    try:
        return _rows.joined(model._batch([item]))
    except DataError as error:
        raise in_sequence(place, error.cause, error.step, error.column) from None
    except ValueError as error:
        raise in_sequence(place, str(error)) from None


def _training_part(
    items: list[Any], partition: int, frozen: Frozen, n_states: int, states: Any, weights: Any
) -> Part:
    part = _part(items, partition, frozen.thaw())._replace(weights=weights)
    if states is None:
        return part
    labels = [np.ravel(real_array(own, "states")) for own in states]
    if len(labels) != len(items):
        raise ValueError(
            f"Partition {partition} has {len(items)} sequences in the data, "
            f"but {len(labels)} in states"
        )
    for n, (own, length) in enumerate(zip(labels, part.lengths.tolist(), strict=True)):
        if len(own) != length:
            raise in_sequence((partition, n), f"states has {len(own)} entries for {length} steps")
    return part.with_states(_rows.join(labels), n_states) if labels else part
