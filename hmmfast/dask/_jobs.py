"""The three jobs, on either kind of collection."""

from collections.abc import Hashable, Sequence
from typing import Any, TypeVar

from dask import bag, dataframe, delayed

from hmmfast._estimators.hooks import TRAINING_DATA, overrides
from hmmfast._estimators.initialization import initializers
from hmmfast._estimators.known import Known
from hmmfast._estimators.training import AbstractHMM
from hmmfast._inference import rows as _rows
from hmmfast.dask import _parts
from hmmfast.dask._parts import Snapshot
from hmmfast.dask._spread import SpreadBatch
from hmmfast.dask._tables import Table

Model = TypeVar("Model", bound=AbstractHMM)
Columns = Sequence[Hashable] | None

#: A subclass's own initialisation is shown about so many rows, since it wants them as one array.
_ROWS_FOR_HOOKS = 10**6


def score_sequences(
    model: AbstractHMM, data: Any, *, sequence_column: Hashable = None, columns: Columns = None
) -> Any:
    """Compute log P(sequence) for each sequence, lazily.

    Parameters
    ----------
    model : estimator
        Its parameters are taken as they are now.
    data : dask.bag.Bag or dask.dataframe.DataFrame
        An array of shape (T, D) or (T,) a sequence; or a row a step, with the steps of each
        sequence in order, though they need not be adjacent or in one partition.
    sequence_column : str
        For a DataFrame, the column, or the name of the index, that says whose step a row is.
    columns : list of str, optional
        For a DataFrame, the features. By default ``model.columns_``, or else all other columns.

    Returns
    -------
    dask.bag.Bag of float, or dask.dataframe.Series indexed by sequence
        In order of first appearance, with ``-inf`` for an impossible sequence.
    """
    table, snapshot = _table(model, data, sequence_column, columns), _ready(model)
    if table is None:
        return _map_bag(data, snapshot, _parts.scores)
    return table.scores(snapshot)


def predict(
    model: AbstractHMM, data: Any, *, sequence_column: Hashable = None, columns: Columns = None
) -> Any:
    """Find the hidden states, lazily. The arguments are those of `score_sequences`.

    Returns
    -------
    dask.bag.Bag of arrays of shape (T,), or dask.dataframe.DataFrame
        A DataFrame is `data` with one more column, ``state``. The state is −1
        throughout an impossible sequence.
    """
    table, snapshot = _table(model, data, sequence_column, columns), _ready(model)
    if table is None:
        return _map_bag(data, snapshot, _parts.paths)
    return table.with_states(snapshot)


def fit(
    model: Model, data: Any, *, sequence_column: Hashable = None, columns: Columns = None
) -> Model:
    """Train the model as its own ``fit`` would, with each E-step run where the data lie.

    The arguments are those of `score_sequences`. The data are read once, and stay in the
    workers' memory until the fit ends.

    Returns
    -------
    estimator
        `model` itself. After a DataFrame with named columns it has ``columns_``.
    """
    table = _table(model, data, sequence_column, columns)
    model._check_settings()
    if table is None:
        parts = [delayed(_parts.from_items)(items, n) for n, items in enumerate(data.to_delayed())]
    else:
        parts = table.parts()
    batch = SpreadBatch(parts)
    _parts.check_width(model, batch.n_features)
    if overrides(model, TRAINING_DATA):
        sample = batch.sample(_ROWS_FOR_HOOKS)
        starts = initializers(model, _rows.joined(sample), sample, Known())
    else:
        starts = initializers(model, batch, batch, Known())
    model._run_em(starts, lambda: batch.expect(model))
    if table is not None and all(isinstance(name, str) for name in table.columns):
        model.columns_ = table.columns
    return model


def _table(model: Any, data: Any, sequence_column: Hashable, columns: Columns) -> Table | None:
    """Check the arguments, and give a DataFrame's sequences; None stands for a bag."""
    if not isinstance(model, AbstractHMM):
        raise TypeError(f"model must be an hmmfast estimator, not {type(model).__name__}")
    if isinstance(data, dataframe.DataFrame):
        remembered = getattr(model, "columns_", None)
        return Table(data, sequence_column, remembered if columns is None else columns)
    if not isinstance(data, bag.Bag):
        raise TypeError(
            f"data must be a Dask bag or DataFrame, not {type(data).__name__}; "
            "make one with dask.bag.from_sequence or dask.dataframe.from_pandas"
        )
    if sequence_column is not None or columns is not None:
        raise TypeError("sequence_column and columns are for a DataFrame, but data is a bag")
    return None


def _ready(model: AbstractHMM) -> Snapshot:
    """A model that can't score is refused now, and not when the result is computed."""
    model._checked()
    return Snapshot(model)


def _map_bag(data: Any, snapshot: Snapshot, work: _parts.Work) -> Any:
    numbers = bag.range(data.npartitions, npartitions=data.npartitions)
    return bag.map_partitions(_on_items, data, numbers, delayed(snapshot), work)


def _on_items(items: Any, number: list[int], snapshot: Snapshot, work: _parts.Work) -> list[Any]:
    part = _parts.from_items(items, *number)
    return list(snapshot.run(part, work)) if len(part.lengths) else []
