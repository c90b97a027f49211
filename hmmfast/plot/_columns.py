"""The observed columns of any estimator's data, and the legends' words for what a state emits."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from hmmfast._inference.batch import Array, Batch
from hmmfast._model import design, inputs, layout
from hmmfast._model.inputs import Observations
from hmmfast._model.methods import Methods
from hmmfast._parts.arrays import Floats
from hmmfast._parts.domains import ANGLES
from hmmfast.emissions import Categorical, VonMises
from hmmfast.plot._canvas import figure_of, percent

#: The most columns that are drawn unasked.
_MAX_COLUMNS = 6
NO_DISTRIBUTION = "This picture needs distribution functions: each family must define distribution"


class Column(NamedTuple):
    """A column of observations."""

    #: What the argument `columns` calls it, and what a picture calls it.
    key: Any
    name: str
    #: In the order of the batch, with NaN where it is missing. Symbols are their indices.
    values: Floats
    symbols: Sequence[Any] | None
    #: None if the emissions are known only by their densities.
    family: Any
    #: Which of the model's families reads it, and as which of its columns.
    member: int
    place: int

    @property
    def is_whole(self) -> bool:
        return self.family is not None and bool(self.family.support.is_whole)

    @property
    def is_angle(self) -> bool:
        return self.family is not None and self.family.support == ANGLES

    @property
    def label(self) -> str:
        """For an axis of its values."""
        return f"{self.name} (radians)" if self.is_angle else self.name

    @property
    def is_skewed(self) -> bool:
        """Whether it has lengths or sizes so uneven that only a scale of logs shows them all."""
        if self.family is None or self.is_whole or self.family.support.least < 0:
            return False
        positive = self.values[self.values > 0]
        return bool(positive.size and np.quantile(positive, 0.98) > 12 * np.median(positive))


def check_model(model: Any) -> int:
    """The number of states."""
    if not isinstance(model, Methods):
        raise ValueError(
            "model must be an HMM, or an estimator of hmmfast.hmm or hmmfast.vhmm, "
            f"not a {type(model).__name__}"
        )
    return model._checked_chain().n_states


def read(model: Any, X: Observations, lengths: Any) -> Batch:
    """The model's batch, which has to have rows."""
    check_model(model)
    batch: Batch = model._batch(X, lengths)
    if not batch.n_rows:
        raise ValueError("X has no rows to draw")
    return batch


def in_batch_order(batch: Batch, values: Any) -> Array:
    """From a result with an entry per row of `X`, or a list of those."""
    return batch.arranged(np.concatenate(values) if isinstance(values, list) else values)


def chosen(model: Any, X: Observations, batch: Batch, wanted: Any) -> tuple[list[Column], str]:
    """The columns to draw, and a remark if others are left out unasked."""
    columns = _observed(model, X, batch)
    if wanted is None:
        remark = f"The first {_MAX_COLUMNS} of {len(columns)} columns"
        return columns[:_MAX_COLUMNS], remark if len(columns) > _MAX_COLUMNS else ""
    by_key = {column.key: column for column in columns}
    keys = list(wanted) if np.iterable(wanted) and not isinstance(wanted, str) else [wanted]
    if not keys or any(key not in by_key for key in keys):
        raise ValueError(f"columns must be among {[*by_key]!r:.200}, not {wanted!r:.100}")
    return [by_key[key] for key in keys], ""


def _observed(model: Any, X: Observations, batch: Batch) -> list[Column]:
    raw, families = design.floats(batch), model._families()
    groups: list[tuple[Any, Any, Floats]]
    names: Any
    if hasattr(model, "_members"):
        stack = model._parts(batch)
        members = layout.named(model._members(), X, model.sequence_column, *model._chain_inputs())
        groups = [
            (family, member.columns, raw[:, own][:, : family.place.n_columns])
            for family, member, own in zip(
                families, members, design.raw_columns(stack), strict=False
            )
        ]
    else:
        names = inputs.column_names(X[0] if isinstance(X, list) else X)
        if not names or len(names) > 1:
            names = vars(model).get("columns_") or names
        groups = [(families[0] if families else None, names, raw)]
    found = []
    for member, (family, names, block) in enumerate(groups):
        if names is None and getattr(X, "name", None) is not None:  # a series
            names = [X.name]
        is_named = names is not None and len(names) == block.shape[1]
        symbols = vars(model).get("alphabet_") or _symbols(family)
        for place, values in enumerate(block.T):
            key = names[place] if is_named else place
            name = key if isinstance(key, str) else f"column {key}"
            if not is_named and block.shape[1] == 1:
                name = "observation"
            if symbols is not None:
                values = np.where(values < 0, np.nan, values)
            found.append(Column(key, name, values, symbols, family, member, place))
    return found


def _symbols(family: Any) -> Sequence[Any] | None:
    if family is None:
        return None
    if family.takes_symbols:
        return family.symbols or range(family.n_symbols)
    return range(2) if family.support.is_whole and family.support.most == 1 else None


def described(column: Column, states: Array, weights: Callable[[int], Array]) -> list[str]:
    """What these states emit: by the model, or else by the rows, weighted by `weights(state)`."""
    family, place, moments = column.family, column.place, None
    if isinstance(family, Categorical):
        return [_commonest(column, family.probs[0, k, place], "") for k in states]
    if isinstance(family, VonMises):
        pairs = zip(family.mean[0, states, place], family.kappa[0, states, place], strict=True)
        return [f"direction {mean:.2f}, kappa {figure_of(kappa)}" for mean, kappa in pairs]
    if family is not None and family.memory:  # Hamilton's sd is that of the noise alone
        return [f"mean {figure_of(mean)}" for mean in family.mean[0, states, place]]
    # Without a number of trials, the moments are those of one trial.
    if family is not None and not family.input_columns() and getattr(family, "trials", True):
        with np.errstate(all="ignore"):
            moments = family.moments()
    if moments is None or not np.isfinite(moments[0][0, states, place]).all():
        return [_as_observed(column, weights(k)) for k in states]
    return [
        f"mean {figure_of(mean)}"
        + (f", sd {figure_of(sd)}" if np.isfinite(sd) and not column.is_whole else "")
        for mean, sd in zip(moments[0][0, states, place], moments[1][0, states, place], strict=True)
    ]


def _commonest(column: Column, probs: Floats, prefix: str) -> str:
    assert column.symbols is not None
    first, *others = np.argsort(-probs, kind="stable")[:2].tolist()
    best = [first, *(n for n in others if len(probs) > 2 and probs[n] > probs[first] / 2)]
    return prefix + " and ".join(f"{percent(probs[n])} “{column.symbols[n]!s:.20}”" for n in best)


def _as_observed(column: Column, weights: Array) -> str:
    is_used = (column.values == column.values) & (weights > 0)
    values, weights = column.values[is_used], weights[is_used].astype(np.float64)
    if not len(values):
        return "no observations"
    if column.symbols is not None and column.symbols != range(2):
        counts = np.bincount(values.astype(np.intp), weights)
        return _commonest(column, counts / counts.sum(), "observed ")
    return f"observed mean {figure_of(np.average(values, weights=weights))}"
