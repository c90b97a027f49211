"""The design matrix: the columns that the kernels read, where those are not the caller's.

It has each family's lags and inputs beside its observations, and then what the transitions read.
With those, a row no longer depends on its neighbours, and a sequence can be cut anywhere.
"""

from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from hmmfast._inference import rows as _rows
from hmmfast._inference.batch import Batch
from hmmfast._inference.errors import bad_value
from hmmfast._model.data import Data, Sequences, ranges
from hmmfast._model.stack import Stack
from hmmfast._parts.arrays import Floats
from hmmfast._parts.coefficients import COLLINEAR
from hmmfast._parts.domains import Mask
from hmmfast._parts.part import Indices
from hmmfast.transitions._logit import Logit


def raw_columns(stack: Stack) -> list[slice]:
    """The columns that each family reads, and last those of the chain."""
    sizes = [family.place.n_columns + len(family.input_columns()) for family in stack.emissions]
    stops = np.cumsum([*sizes, len(stack.chain.input_columns())]).tolist()
    return [*map(slice, [0, *stops], stops)]


def source_column(stack: Stack, column: int) -> int:
    """The column that a family's observation in the design was read from."""
    for family, own in zip(stack.emissions, raw_columns(stack), strict=False):
        places = family.observations(np.arange(family.columns.start, family.columns.stop)[None])[0]
        if column < family.columns.stop:
            return int(own.start + max(places.searchsorted(column, side="right") - 1, 0))
    return column


def for_training(template: Stack, data: Data) -> Data:
    """The data's design."""
    return data.mapped(partial(designed, template)) if template.has_design else data


def with_typical_inputs(stack: Stack, data: Data) -> Stack:
    """Fitted models, one per group, whose transitions know their inputs' mean and first row."""
    if not isinstance(chain := stack.chain, Logit):
        return stack

    def totals(part: Sequences) -> Floats:
        rows = floats(part.batch)[:, chain.columns]
        return np.add.reduceat(
            np.column_stack([rows[:, 0] >= 0, rows[:, 1:]]), part.row_bounds[:-1]
        )

    sums = data.add_up(totals)
    firsts = data.fetch(np.zeros(1, np.int64) if data.spans is None else data.spans[:, 2])[0]
    chain = chain.replace(
        mean_row=sums / np.maximum(sums[:, :1], 1), first_row=firsts[:, chain.columns]
    )
    return Stack(chain, stack.emissions, stack.groups)


def separations(stack: Stack, data: Data) -> list[list[str]]:
    """For each fitted model, where its regressors separate the outcomes: predict them exactly."""
    found: list[list[str]] = [[] for _ in range(len(stack))]
    if not (stack.has_design and any(part.may_overshoot for part in stack.parts)):
        return found
    expected = data.add_up(stack.expect)
    for family, sums, own in zip(stack.emissions, expected.sums, raw_columns(stack), strict=False):
        name = data.column_name(own.start)
        what = repr(name) if isinstance(name, str) else f"feature {own.start}"
        for model, state in np.argwhere(family.separated(sums)).tolist():
            found[model].append(f"{what} in state {state}")
    for model, source, target in np.argwhere(
        stack.chain.separated(expected.moves, expected.more)
    ).tolist():
        found[model].append(f"the move from state {source} to {target}")
    return found


def count_recent_rows(stack: Stack) -> int:
    """How many rows before a row its design depends on."""
    return max(1, *(max(family.lags, family.skip) for family in stack.emissions))


class Designed(Batch):
    """A design. Errors name the rows and the columns of the batch that it was made of."""

    def __init__(self, rows: Floats, source: Batch) -> None:
        super().__init__(rows, source.lengths)
        self.row_number = source.row_number  # type: ignore[method-assign]
        self.column_name = source.column_name  # type: ignore[method-assign]


def designed(stack: Stack, batch: Batch, recent: Floats | None = None) -> Batch:
    """Check the batch and make its design. `recent` rows come before its one sequence."""
    if not stack.has_design:
        return batch
    raw, lengths = floats(batch), batch.lengths
    steps = ranges(np.zeros_like(lengths), lengths)
    if recent is not None:
        raw, steps = np.vstack([recent, raw]), np.arange(len(recent) + len(raw))
    n_before = len(raw) - batch.n_rows
    rows = np.empty((len(raw), stack.chain.first_column + stack.chain.width))
    for part, own in zip((*stack.emissions, stack.chain), raw_columns(stack), strict=True):
        with np.errstate(all="ignore"):
            extra = (steps,) if part is stack.chain else ()
            is_bad, rule = part.excludes_raw(raw[:, own], *extra)
            if is_bad[n_before:].any():
                _refuse(batch, is_bad[n_before:], raw[n_before:], own.start, rule)
            part.design(raw[:, own], steps, rows[:, part.columns])
    return Designed(rows[n_before:], batch)


def floats(batch: Batch) -> Floats:
    """All the rows."""
    if not batch.n_rows:
        return np.empty((0, batch.n_features))
    return np.asarray(_rows.joined(batch), np.float64)


def _refuse(batch: Batch, is_bad: Mask, raw: Floats, first: int, rule: str) -> None:
    row, column = map(int, np.unravel_index(is_bad.argmax(), is_bad.shape))
    stops = batch.lengths.cumsum()
    sequence = int(stops.searchsorted(row, side="right"))
    step = row - int(stops[sequence] - batch.lengths[sequence])
    raise bad_value(batch, sequence, step, first + column, raw[row, first + column].item(), rule)


def refuse_collinear(stack: Stack, sample: Sequences, data: Data) -> None:
    """Raise if the data can't tell a part's regressors apart. The sample may show that they can."""
    x, bounds = floats(sample.batch), sample.row_bounds
    for part in stack.parts:
        if (found := part.regressors(x[:, part.columns])) is None or not found[0].size:
            continue
        for first, stop in pairwise(bounds):
            own, is_used = found[0][first:stop], found[1][first:stop]
            origin = own[is_used.argmax(axis=0), np.arange(own.shape[1])]

            def moments(rows: Floats, part: Any = part, origin: Floats = origin) -> Floats:
                regressors, is_used = part.regressors(rows[:, part.columns])
                return _moments(regressors, is_used, origin)

            culprits = _collinear(
                _moments(own, is_used, origin), origin, part.estimated_regressors()
            )
            if culprits is not None and sample.n_rows < data.n_rows:
                whole = data.add_up(lambda own, work=moments: work(floats(own.batch)))  # type: ignore[misc]
                culprits = _collinear(whole, origin, part.estimated_regressors())
            if culprits is not None:
                raise _collinear_error([part.regressor_names()[n] for n in culprits], part)


def _moments(x: Floats, is_used: Mask, origin: Floats) -> Floats:
    """The (J, F, F) sums of products of 1 and the regressors less the origin."""
    rows = np.concatenate(
        [is_used[..., None], np.where(is_used[..., None], x - origin, 0)], axis=-1
    )
    return np.asarray(rows.transpose(1, 2, 0) @ rows.swapaxes(0, 1))


def _collinear(moments: Floats, origin: Floats, is_free: Mask) -> Indices | None:
    """The regressors of a combination that never varies, if there is one."""
    if not is_free[0]:  # then it is their distance from zero that counts
        shift = (
            np.eye(len(is_free))
            + np.pad(origin, [(0, 0), (1, 0)])[..., None] * np.eye(len(is_free))[0]
        )
        moments = shift @ moments @ shift.swapaxes(1, 2)
    moments = moments[:, is_free][:, :, is_free]
    scale = np.sqrt(moments.diagonal(0, 1, 2))
    scale = np.where(scale > 0, scale, 1)
    values, vectors = np.linalg.eigh(moments / scale[:, None] / scale[..., None])
    if not values[:, 0].min() < COLLINEAR * len(is_free):
        return None
    return np.flatnonzero(is_free).compress(np.abs(vectors[values[:, 0].argmin(), :, 0]) > 1e-4)


def _collinear_error(names: list[str], part: Any) -> ValueError:
    names = [name for name in names if name != "intercept"]
    fault = (
        f"{names} are collinear" if len(names) > 1 else f"{names} is constant, like the intercept,"
    )
    return ValueError(
        f"The regressors of {part!r:.200} can't be told apart: {fault} in the rows that count. "
        "Leave one out, use more rows, or give a penalty"
    )
