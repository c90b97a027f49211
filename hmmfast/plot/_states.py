"""The observations over time, in the colours of their decoded states."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.patches import Patch
from numpy.typing import ArrayLike

from hmmfast._inference.batch import Array
from hmmfast._model.inputs import Observations
from hmmfast._parts.arrays import Floats
from hmmfast.plot import _canvas, _columns
from hmmfast.plot._columns import Column
from hmmfast.plot._timeline import Timeline, timeline

#: The grid of the strip that replaces the shading, where the runs are too many to draw.
_STRETCHES, _LEVELS = 400, 24
_STRIP_HEIGHT = 0.15
_MAX_RUNS = 800
_MAX_SYMBOLS = 24
#: Beyond this many rows, the points of a symbol merge into a line.
_MAX_SYMBOL_POINTS = 600
_BAND_STRETCHES = 150


def states(
    model: Any,
    X: Observations,
    lengths: ArrayLike | None = None,
    *,
    sequence: Any = None,
    time: Any = None,
    columns: Any = None,
    ax: Any = None,
) -> Any:
    """Draw the observations over time, coloured and shaded by decoded state.

    Parameters
    ----------
    model : estimator
    X, lengths
        As for the model's `predict`.
    sequence : optional
        The one to draw: a value of the model's `sequence_column`, or without one its number. By
        default all are drawn end to end, or only the first if time starts again in each.
    time : str or array_like of shape (n_samples,), optional
        A column of `X`, or a number or date per row. By default the time column of `Rates`, a
        pandas index other than 0, 1, 2, …, or else the step.
    columns : list, optional
        Names, or numbers if `X` has none. Each gets a panel. By default, the first six.
    ax : Axes, array of Axes or Figure, optional
        One for each panel, or a figure to make them in. By default, a new figure of pyplot's.

    Returns
    -------
    Axes, or an array of them for several columns
    """
    batch = _columns.read(model, X, lengths)
    line = timeline(model, X, batch, sequence, time)
    shown, remark = _columns.chosen(model, X, batch, columns)
    path = _columns.in_batch_order(batch, model.predict(X, lengths))
    return draw(_columns.check_model(model), path, line, shown, remark, ax)


def draw(
    n_states: int, path: Array, line: Timeline, shown: list[Column], remark: str, ax: Any
) -> Any:
    """The picture of a path that has been decoded already."""
    colours, own = _canvas.colours(n_states), path[line.rows]
    shares = np.bincount(own, minlength=len(colours)) / len(own)
    named, shading = _canvas.foremost(shares), _shading(line, own)
    title = _canvas.commonest(named, len(colours))

    axes = _canvas.panels(ax, (len(shown), 1), (12, 3 if len(shown) == 1 else 2.2), sharex=True)
    for panel, column in zip(axes.flat, shown, strict=True):
        _observations(panel, line, column, own, colours)
        _shade(panel, *shading, colours)
        line.draw_axis(panel, is_named=panel is axes[-1, 0])
        words = _columns.described(column, named, lambda k: path == k)
        texts = [
            f"State {k}: {text}, {_canvas.percent(shares[k])} of steps"
            for k, text in zip(named, words, strict=True)
        ]
        _canvas.legend(panel, [Patch(color=colours[k]) for k in named], texts, title)
    remarks = [line.remark, remark]
    if len(own) > _canvas.MOST_POINTS and any(column.symbols is None for column in shown):
        remarks.append(_canvas.THINNED)
    if len(shading[1]) > 1:
        remarks.append(f"Strip: shares of each {len(own) / _STRETCHES:,.0f} steps")
    _canvas.label(axes[0, 0], title=_canvas.sentences(*remarks))
    return _canvas.returned(axes)


def _shading(line: Timeline, path: Array) -> tuple[Floats, Array]:
    """The edges of stretches of time, and the (levels, stretches) states that fill them."""
    bounds = np.concatenate([[0], np.flatnonzero(np.diff(path)) + 1, [len(path)]])
    if len(bounds) <= _MAX_RUNS or len(path) <= _canvas.MOST_POINTS:
        return line.edges()[bounds], path[None, bounds[:-1]]
    # Each state gets its share of a stretch's height: a blend would look like another state.
    bounds = np.linspace(0, len(path), _STRETCHES + 1).astype(np.intp)
    levels = (np.arange(_LEVELS) + 0.5) / _LEVELS
    grid = [np.sort(own)[(levels * len(own)).astype(int)] for own in np.split(path, bounds[1:-1])]
    return line.edges()[bounds], np.transpose(grid)


def _shade(ax: Axes, edges: Floats, grid: Array, colours: Floats) -> None:
    bottom, opacity = 0.0, 0.17
    if len(grid) > 1:
        bottom, opacity, scale = 1 - _STRIP_HEIGHT, 1, ax.yaxis.get_transform()
        low, high = scale.transform(np.array(ax.get_ylim()))
        ax.set_ylim(*scale.inverted().transform(np.array([low, low + (high - low) / bottom])))
    corners = np.stack(np.meshgrid(edges, np.linspace(bottom, 1, len(grid) + 1)), axis=-1)
    mesh = QuadMesh(
        corners,
        antialiased=False,
        facecolors=colours[grid.ravel()] * [1, 1, 1, opacity],
        edgecolors="none",
        transform=ax.get_xaxis_transform(),
        rasterized=grid.size > _MAX_RUNS,
        zorder=0,
    )
    ax.add_collection(mesh, autolim=False)


def _observations(ax: Axes, line: Timeline, column: Column, path: Array, colours: Floats) -> None:
    x, y, symbols = line.times.values, column.values[line.rows], column.symbols
    _canvas.label(ax, y=column.label)
    if symbols is not None and len(symbols) <= _MAX_SYMBOLS:
        _canvas.name_ticks(ax.yaxis, range(len(symbols)), symbols)
        ax.set_ylim(-0.6, len(symbols) - 0.4)
        if len(y) > _MAX_SYMBOL_POINTS:
            _bands(ax, line.edges(), y, len(symbols))
            _canvas.label(ax, y=f"{column.name} (thickness: share)")
            return
    elif symbols is not None:
        places = np.linspace(0, len(symbols) - 1, 10).astype(int)
        _canvas.name_ticks(ax.yaxis, places, [symbols[n] for n in places])
    elif column.is_whole:
        _canvas.whole_ticks(ax.yaxis)
    elif column.is_skewed and (y == 0).any():
        ax.set_yscale("symlog", linthresh=_decade_below(column.values), linscale=0.5)
    elif column.is_skewed:
        ax.set_yscale("log")
    rows = _canvas.thinned(ax, x, y)
    if len(y) <= _canvas.MOST_POINTS and symbols is None and not column.is_angle:
        broken = (np.insert(own, line.firsts, np.nan) for own in (x, y))
        ax.plot(*broken, color=_canvas.GREY, linewidth=0.6 if len(y) < 1000 else 0.3, zorder=1)
    size = np.clip(4000 / max(len(rows), 1), 4, 24)
    ax.scatter(x[rows], y[rows], size, colours[path[rows]], linewidths=0, zorder=2)


def _decade_below(values: Floats) -> float:
    """A power of ten under all but the very least of the positive values."""
    return float(10 ** np.floor(np.log10(np.quantile(values[values > 0], 0.02))))


def _bands(ax: Axes, edges: Floats, codes: Floats, n_symbols: int) -> None:
    """A band for each symbol, as thick as its share of each stretch."""
    n_stretches = min(_BAND_STRETCHES, len(codes) // 20)
    bounds = np.linspace(0, len(codes), n_stretches + 1).astype(np.intp)
    seen = np.maximum(np.add.reduceat(codes == codes, bounds[:-1]), 1)
    shares = np.array([np.add.reduceat(codes == n, bounds[:-1]) / seen for n in range(n_symbols)])
    for symbol, half in enumerate(0.45 * shares / (shares.max() or 1)):
        ax.stairs(
            symbol + half, edges[bounds], baseline=symbol - half, fill=True, color="0.35", alpha=0.8
        )
