"""The three jobs, on either kind of collection."""

from collections.abc import Hashable
from typing import Any, TypeVar

from dask import bag, dataframe

from hmmfast._model import fitting
from hmmfast._model.fitting import Fitting
from hmmfast.dask import _bags, _parts
from hmmfast.dask._reading import Columns
from hmmfast.dask._spread import Spread
from hmmfast.dask._tables import Table

Model = TypeVar("Model", bound=Fitting)


def score_sequences(
    model: Fitting, data: Any, *, sequence_column: Hashable = None, columns: Columns = None
) -> Any:
    """Compute log P(sequence) for each sequence, lazily.

    Parameters
    ----------
    model : estimator
        Its parameters are taken as they are now.
    data : dask.bag.Bag or dask.dataframe.DataFrame
        One array of shape (T, D) or (T,), or one table, per sequence; or one row per step, with
        the steps of each sequence in order, though they need not be adjacent or in one partition.
    sequence_column : str
        For a DataFrame, the column, or the name of the index, that says whose step a row is.
        By default, that of an `HMM`.
    columns : list of str, optional
        For a DataFrame, the features. By default the model's, or else all other columns.

    Returns
    -------
    dask.bag.Bag of float, or dask.dataframe.Series indexed by sequence
        In order of first appearance, with ``-inf`` for an impossible sequence.
    """
    table = _table(model, data, sequence_column, columns)
    model._checked_chain()  # a model that can't score is refused now, and not at `compute`
    if table is None:
        return _bags.mapped(data, model, _parts.scores)
    return table.scores(model, columns)


def predict(
    model: Fitting, data: Any, *, sequence_column: Hashable = None, columns: Columns = None
) -> Any:
    """Find the hidden states, lazily. The arguments are those of `score_sequences`.

    Returns
    -------
    dask.bag.Bag of arrays of shape (T,), or dask.dataframe.DataFrame
        A DataFrame is `data` with one more column, ``state``. The state is −1
        throughout an impossible sequence.
    """
    table = _table(model, data, sequence_column, columns)
    model._checked_chain()
    if table is None:
        return _bags.mapped(data, model, _parts.paths)
    return table.with_states(model, columns)


def fit(
    model: Model,
    data: Any,
    *,
    sequence_column: Hashable = None,
    columns: Columns = None,
    states: Any = None,
    sample_weight: Any = None,
) -> Model:
    """Train the model as its own ``fit`` would, with each E-step run where the data lie.

    The data stay in the workers' memory until the fit ends.

    Parameters
    ----------
    model, data, sequence_column, columns
        As for `score_sequences`.
    states : str or dask.bag.Bag, optional
        Each step's state, with −1 or null where it is unknown: a column of the DataFrame, or a
        bag with one array per sequence, partitioned as `data` is.
    sample_weight : str or array_like of shape (n_sequences,), optional
        How many times each sequence counts: a column of the DataFrame that is constant within
        each sequence, or for a bag an array.

    Returns
    -------
    estimator
        `model` itself. It remembers a DataFrame's columns and symbols.
    """
    table = _table(model, data, sequence_column, columns)
    with model._unchanged_on_failure():
        if table is None:
            parts = _bags.training_parts(data, model, states, sample_weight)
        else:
            parts = table.training_parts(model, columns, states, sample_weight)
        faults = model._run_training(Spread(parts, model))
    fitting.warn(faults)
    return model


def _table(model: Any, data: Any, sequence_column: Hashable, columns: Columns) -> Table | None:
    """Check the arguments, and give a DataFrame's sequences; None stands for a bag."""
    if not isinstance(model, Fitting):
        raise TypeError(f"model must be an hmmfast estimator, not {type(model).__name__}")
    if isinstance(data, dataframe.DataFrame):
        own = getattr(model, "sequence_column", None)
        return Table(data, own if sequence_column is None else sequence_column)
    if not isinstance(data, bag.Bag):
        raise TypeError(
            f"data must be a Dask bag or DataFrame, not {type(data).__name__}; "
            "make one with dask.bag.from_sequence or dask.dataframe.from_pandas"
        )
    if sequence_column is not None or columns is not None:
        raise TypeError("sequence_column and columns are for a DataFrame, but data is a bag")
    return None
