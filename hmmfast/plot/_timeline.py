"""Which rows lie along the horizontal axis, and at what times."""

import datetime
import operator
from typing import Any, NamedTuple

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from hmmfast._inference.batch import Array, Batch
from hmmfast._model import inputs
from hmmfast._model.inputs import Observations
from hmmfast._parts.arrays import Floats
from hmmfast.plot import _canvas
from hmmfast.plot._columns import in_batch_order
from hmmfast.transitions import Rates

_MAX_BORDERS = 100


class Times(NamedTuple):
    """Numbers along an axis. Dates are Matplotlib's."""

    values: Floats
    name: str
    are_dates: bool = False
    zone: Any = None


class Timeline(NamedTuple):
    """Some rows of a batch, which are adjacent, and their times."""

    rows: slice
    times: Times
    #: Among those rows, where each sequence but the first begins.
    firsts: Array
    remark: str

    def edges(self) -> Floats:
        """Where each row's stretch of the axis begins, and the last one's ends."""
        x = self.times.values
        if x[0] == x[-1]:
            return np.linspace(x[0] - 0.5, x[0] + 0.5, len(x) + 1)
        half = np.diff(x) / 2
        return np.concatenate([x[:1] - half[0], x[:-1] + half, x[-1:] + half[-1]])

    def draw_axis(self, ax: Axes, *, is_named: bool) -> None:
        """The limits and the ticks, and a line between sequences."""
        edges, times = self.edges(), self.times
        if times.are_dates:
            ax.xaxis_date(times.zone)
            locator = dates.AutoDateLocator(times.zone, 3, 9)  # type: ignore[no-untyped-call]
            ax.xaxis.set_major_locator(locator)
            formatter = dates.ConciseDateFormatter(locator, times.zone)  # type: ignore[no-untyped-call]
            ax.xaxis.set_major_formatter(formatter)
        elif (times.values % 1 == 0).all():
            _canvas.whole_ticks(ax.xaxis)
        ax.set_xlim(edges[0], edges[-1])
        if 0 < len(self.firsts) < _MAX_BORDERS:
            borders = LineCollection(
                [[(x, 0), (x, 1)] for x in edges[self.firsts]],
                colors=_canvas.ink(),
                linewidths=0.8 if len(self.firsts) < 20 else 0.3,
                transform=ax.get_xaxis_transform(),
            )
            ax.add_collection(borders, autolim=False)
        if is_named:
            _canvas.label(ax, x=times.name)


def timeline(
    model: Any, X: Observations, batch: Batch, sequence: Any, time: Any, *, needs_all: bool = False
) -> Timeline:
    """One sequence, or all of them end to end.

    If time starts again in each, that leaves the first sequence, or with `needs_all` no times.
    """
    stops = batch.lengths.cumsum()
    starts, filled = stops - batch.lengths, np.flatnonzero(batch.lengths)
    times, firsts = _times(model, X, batch, time, starts[filled]), starts[filled][1:]
    starts_again = times is not None and (times.values[firsts] <= times.values[firsts - 1]).any()
    if sequence is None and (needs_all or not starts_again):
        if times is None or starts_again:
            times = Times(np.arange(batch.n_rows, dtype=np.float64), "time step")
        remark = f"{len(filled):,} sequences, end to end" if len(firsts) else ""
        return Timeline(slice(0, batch.n_rows), times, firsts, remark)
    names, noun = _sequence_names(model, X, batch, starts)
    if sequence is not None and sequence not in names:
        raise ValueError(f"sequence must be one of {names!r:.200}, not {sequence!r:.60}")
    n = filled[0] if sequence is None else names.index(sequence)
    if not batch.lengths[n]:
        raise ValueError(f"Sequence {sequence!r} has no rows to draw")
    rows, remark = slice(starts[n], stops[n]), f"{noun} {names[n]}"
    if sequence is None:
        remark += f", the first of {len(filled):,} sequences"
    if times is None:
        times = Times(np.arange(batch.lengths[n], dtype=np.float64), "time step")
    else:
        times = times._replace(values=times.values[rows])
    return Timeline(rows, times, firsts[:0], remark)


def _tables(X: Observations, batch: Batch) -> list[Any]:
    return list(X) if batch.form == "list" and isinstance(X, list | tuple) else [X]


def _sequence_names(model: Any, X: Observations, batch: Batch, starts: Array) -> tuple[Any, str]:
    if (column := getattr(model, "sequence_column", None)) is None:
        return range(len(starts)), "Sequence"
    owners = [inputs.read_columns(table, [column])[0] for table in _tables(X, batch)]
    names = in_batch_order(batch, owners)[starts]
    return list(names) if names.dtype.kind == "M" else names.tolist(), str(column)


def _times(model: Any, X: Observations, batch: Batch, time: Any, starts: Array) -> Times | None:
    """Of every row of the batch; None if nothing says what they are."""
    tables = _tables(X, batch)
    if time is None and isinstance(kind := getattr(model, "_kind", None), Rates):
        time = kind.given_time
    if time is None:
        indices: list[Any] = [table.index for table in tables if hasattr(table, "iloc")]
        if len(indices) < len(tables) or all(map(_is_default, indices)):
            return None
        try:
            return _read_times(indices, indices[0].name, batch, starts)
        except ValueError:  # an index of names, or one that was shuffled
            return None
    if np.isscalar(time):
        for table in tables:
            inputs.read_columns(table, [time])  # for its errors
        return _read_times([*map(operator.itemgetter(time), tables)], time, batch, starts)
    is_nested = isinstance(time, list) and len(time) > 0 and np.ndim(time[0]) == 1
    return _read_times(time if is_nested else [time], getattr(time, "name", None), batch, starts)


def _is_default(index: Any) -> bool:
    return index.dtype.kind == "i" and np.array_equal(index, np.arange(len(index)))


def _read_times(parts: list[Any], name: Any, batch: Batch, starts: Array) -> Times:
    arrays, zones = zip(*map(_without_zone, parts), strict=True)
    if any(own.ndim != 1 for own in arrays) or sum(map(len, arrays)) != batch.n_rows:
        raise ValueError(f"time must name a column, or have {batch.n_rows} entries, one per row")
    values, name = in_batch_order(batch, list(arrays)), "" if name is None else str(name)
    try:
        is_dated = values.dtype.kind == "O" and isinstance(values[0], datetime.date)
        if is_dated or inputs.holds_text(values):
            values = values.astype("datetime64[us]")
        elif isinstance(values[0], datetime.timedelta):
            values = values.astype("timedelta64[us]")
        if values.dtype.kind == "M":
            days = dates.date2num(values)  # type: ignore[no-untyped-call]
            times = Times(days, name or "date", True, zones[0])
        elif values.dtype.kind == "m":
            times = _elapsed(values, name or "time")
        else:
            times = Times(values.astype(np.float64), name or "time")
    except (TypeError, ValueError) as error:
        raise ValueError(f"time must hold numbers, dates or durations: {error}") from None
    if not np.isfinite(times.values).all():
        raise ValueError("time can't have missing or infinite values")
    is_back = np.diff(times.values, prepend=-np.inf) < 0
    is_back[starts] = False
    if is_back.any():
        raise ValueError("time must not go backwards within a sequence (sort its rows by time)")
    return times


def _without_zone(times: Any) -> tuple[Array, Any]:
    """The values, in UTC if they have a time zone, and that zone."""
    kind = getattr(times, "dtype", getattr(times, "type", None))
    zone = getattr(kind, "tz", None) or getattr(kind, "time_zone", None)
    if str(kind).startswith("period"):
        return np.asarray(times.array.to_timestamp()), None
    if zone is not None and hasattr(times, "array"):
        return np.asarray(times.to_numpy("datetime64[us]")), zone
    values = inputs.as_values(times)
    if values.dtype.kind == "O" and values.size and getattr(values.flat[0], "tzinfo", None):
        in_utc = [t and t.astimezone(datetime.UTC).replace(tzinfo=None) for t in values]
        return np.array(in_utc, "datetime64[us]"), values[0].tzinfo
    return values, zone


def _elapsed(values: Array, name: str) -> Times:
    """In the largest unit of which they span a few."""
    seconds = values / np.timedelta64(1, "s")
    units = {"days": 86400, "hours": 3600, "minutes": 60}
    unit = next((unit for unit, size in units.items() if np.ptp(seconds) >= 3 * size), "seconds")
    return Times(seconds / units.get(unit, 1), f"{name} ({unit})")
