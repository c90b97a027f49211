"""The observations' histogram, under each state's part of the model's distribution."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from numpy.typing import ArrayLike

from hmmfast._inference.batch import Array, Batch
from hmmfast._model import design, residuals
from hmmfast._model.inputs import Observations
from hmmfast._parts.arrays import Floats
from hmmfast._parts.logits import probabilities
from hmmfast.emissions import Multinomial, ZeroInflated
from hmmfast.plot import _canvas, _columns
from hmmfast.plot._columns import Column

_MAX_BARS = 60
_MAX_SYMBOLS = 30
_MAX_CURVES = 100
_POINTS_PER_BAR = 5
#: A regression is averaged over a sample of rows, of about this size times states and columns.
_SAMPLED_ENTRIES = 2**13

#: From (n,) values x to the (n, K) P(the state, and an observation of at most x).
Cdf = Callable[[Floats], Floats]


def densities(
    model: Any,
    X: Observations,
    lengths: ArrayLike | None = None,
    *,
    columns: Any = None,
    ax: Any = None,
) -> Any:
    """Draw each column's histogram, each state's density weighted by its share, and their sum.

    A state's share is its mean probability in the rows that are observed. Where the distribution
    changes from row to row, as in a regression, the rows' one-step forecasts are averaged.

    Parameters
    ----------
    model : estimator
    X, lengths
        As for the model's `predict`.
    columns : list, optional
        Names, or numbers if `X` has none. Each gets a panel. By default, the first six.
    ax : Axes, array of Axes or Figure, optional
        One for each panel, or a figure to make them in. By default, a new figure of pyplot's.

    Returns
    -------
    Axes, or an array of them for several columns

    Raises
    ------
    ValueError
        If the emissions have densities but no distribution function.
    """
    batch = _columns.read(model, X, lengths)
    mixtures = _Mixtures(model, batch)
    shown, remark = _columns.chosen(model, X, batch, columns)
    parts = [mixtures.of(column) for column in shown]
    colours = _canvas.colours(_columns.check_model(model))

    axes = _canvas.panels(ax, (len(shown), 1), (10, 3.6 if len(shown) == 1 else 2.6))
    for panel, column, (y, probs, cdf) in zip(axes.flat, shown, parts, strict=True):
        shares = probs[y == y].mean(axis=0)
        named = _canvas.foremost(shares)
        draw = _symbols if column.symbols is not None else _counts if column.is_whole else _reals
        own_remark = draw(panel, column, y[y == y], cdf, named, colours)
        averaged = "Averaged over the rows" if _varies(column.family) else ""
        _canvas.label(panel, title=_canvas.sentences(remark, averaged, own_remark))
        _canvas.label(panel, x=column.label)
        words = _columns.described(column, named, lambda k: mixtures.smoothed[:, k])
        texts = [
            f"State {k}: {text}, weight {_canvas.percent(shares[k])}"
            for k, text in zip(named, words, strict=True)
        ]
        handles = [Patch(color=colours[k]) for k in named]
        total = Line2D([], [], color=_canvas.ink(), linestyle="--")
        _canvas.legend(
            panel,
            [Patch(facecolor=_canvas.PALE), *handles, total],
            ["Observed", *texts, "Sum of all states"],
            _canvas.commonest(named, len(colours)),
        )
        remark = ""
    return _canvas.returned(axes)


def _varies(family: Any) -> bool:
    """Whether a state's distribution changes from row to row."""
    return bool(family.lags or family.input_columns() or isinstance(family, Multinomial))


class _Mixtures:
    """What a model expects of each column of a batch."""

    def __init__(self, model: Any, batch: Batch) -> None:
        self._model, self._batch = model, batch
        self._stack, self._problem = model._parts(batch), model._problem(batch)
        self._raw, self._rows = design.floats(batch), design.floats(self._problem[2])
        self.smoothed: Floats = model._smooth_batch(*self._problem)[1]

    @cached_property
    def _forecast_logs(self) -> Floats:
        return residuals.state_logs(self._stack, self._problem, "forecast", self._model.n_threads)

    def of(self, column: Column) -> tuple[Floats, Floats, Cdf]:
        """The observations that count, with NaN for the others; each row's state; and the cdf."""
        family, place = self._stack.emissions[column.member], column.place
        raw = self._raw[:, design.raw_columns(self._stack)[column.member]]
        rows, n_states = self._rows[:, family.columns], family.place.n_states
        y = np.where(np.isnan(family.observations(rows)[:, place]), np.nan, column.values)
        if np.isnan(y).all():
            raise ValueError(f"X has no observations of {column.name!r} to draw")
        if _varies(family):
            size = _SAMPLED_ENTRIES // (family.n_kernel_states * family.place.n_columns)
            used = _canvas.sampled(y, max(size, 500))
            probs = probabilities(self._forecast_logs)
            weights = probs[used].reshape(len(used), family.n_kernel_states, -1).sum(axis=2)
            probs = probs.reshape(len(y), n_states, -1).sum(axis=2)
            at = family.at_rows(raw[used], rows[used])
        else:
            probs, at = self.smoothed, family
            weights = probs[y == y].mean(axis=0, keepdims=True)

        def cdf(points: Floats) -> Floats:
            x = np.broadcast_to(points[:, None, None], (len(points), 1, family.place.n_columns))
            with np.errstate(all="ignore"):
                if len(weights) == 1:
                    below = weights * np.exp(at.log_tails(x)[0][..., place])
                else:
                    each = (np.exp(at.log_tails(own[None])[0][..., place]) for own in x)
                    below = np.array([(weights * own).mean(axis=0) for own in each])
            return np.asarray(below.reshape(len(points), n_states, -1).sum(axis=2))

        try:
            cdf(y[y == y][:1])
        except NotImplementedError:
            raise ValueError(_columns.NO_DISTRIBUTION) from None
        return y, probs, cdf


def _span(y: Floats) -> tuple[float, float, str]:
    """The range, less the outliers that would squeeze the rest into a few bars."""
    low, high = np.quantile(y, [0.005, 0.995], method="nearest")
    inside = y[(y >= low - (high - low) / 3) & (y <= high + (high - low) / 3)] if high > low else y
    n_beyond = len(y) - len(inside)
    remark = f"Beyond the axis: {n_beyond:,} of {len(y):,}" if n_beyond else ""
    return inside.min(), inside.max(), remark


def _curves(
    ax: Axes, x: Floats, parts: Floats, named: Array, colours: Floats, **style: Any
) -> None:
    if parts.shape[1] <= _MAX_CURVES:
        for own in np.delete(parts, named, axis=1).T:
            ax.plot(x, own, color=_canvas.GREY, linewidth=0.6)
    for k in named:
        ax.plot(x, parts[:, k], color=colours[k], linewidth=1.8, **style)
    ax.plot(x, parts.sum(axis=1), color=_canvas.ink(), linestyle="--", linewidth=1.1)


def _reals(ax: Axes, column: Column, y: Floats, cdf: Cdf, named: Array, colours: Floats) -> str:
    n_rows, remarks, zeros = len(y), [], np.zeros(len(colours))
    if isinstance(column.family, ZeroInflated):  # a mass at one point has no density
        zeros = np.diff(cdf(np.array([-1e-300, 0])), axis=0)[0]
        remarks.append(f"Zeros, not drawn: {np.mean(y == 0):.1%}, and {zeros.sum():.1%} expected")
        y = y[y != 0]
    if in_logs := column.is_skewed:
        y = np.log10(y[y > 0])
        ax.set_xscale("log")
    if column.is_angle:
        y, low, high = (y + np.pi) % (2 * np.pi) - np.pi, -np.pi, np.pi
    else:
        low, high, beyond = _span(y if len(y) else np.ones(1))
        remarks.append(beyond)
    if low == high:
        low, high = low - max(abs(low), 1) / 2, high + max(abs(low), 1) / 2
    n_bars = int(np.clip(1.5 * len(y) ** 0.5, 8, _MAX_BARS // 2 if column.is_angle else _MAX_BARS))
    edges = np.linspace(low, high, n_bars * _POINTS_PER_BAR + 1)
    bars = edges[::_POINTS_PER_BAR]
    heights = np.histogram(y, bars)[0] / n_rows / np.diff(bars)
    x, middles = (10**own if in_logs else own for own in (edges, (edges[1:] + edges[:-1]) / 2))
    ax.stairs(heights, x[::_POINTS_PER_BAR], fill=True, facecolor=_canvas.PALE)
    below = cdf(x) - zeros * (x[:, None] >= 0)
    parts = np.diff(below, axis=0) / np.diff(edges)[:, None]
    _curves(ax, middles, parts, named, colours)
    # A density may have a pole, so the bars that the model expects set the scale.
    tallest = max(heights.max(), parts.sum(axis=1).reshape(n_bars, -1).mean(axis=1).max())
    if tallest > 0:
        ax.set_ylim(0, 1.15 * tallest)
    _canvas.label(ax, y="density of log10" if in_logs else "density")
    return _canvas.sentences(*remarks)


def _counts(ax: Axes, column: Column, y: Floats, cdf: Cdf, named: Array, colours: Floats) -> str:
    low, high, remark = _span(y)
    width = np.ceil((high - low + 1) / _MAX_BARS)
    lasts = low - 1 + width * np.arange(np.ceil((high - low + 1) / width) + 1)
    middles = lasts[1:] - (width - 1) / 2
    ax.bar(middles, np.histogram(y, lasts + 0.5)[0] / len(y), 0.9 * width, color=[_canvas.PALE])
    _curves(ax, middles, np.diff(cdf(lasts), axis=0), named, colours, marker="o", markersize=3)
    _canvas.whole_ticks(ax.xaxis)
    _canvas.label(ax, y="probability" + (f" per {width:,.0f} values" if width > 1 else ""))
    return remark


def _symbols(ax: Axes, column: Column, y: Floats, cdf: Cdf, named: Array, colours: Floats) -> str:
    assert column.symbols is not None
    observed = np.bincount(y.astype(np.intp), minlength=len(column.symbols)) / len(y)
    codes, remark = np.arange(len(observed)), ""
    if len(codes) > _MAX_SYMBOLS:
        codes = np.argsort(-observed, kind="stable")[:_MAX_SYMBOLS]
        remark = f"The {_MAX_SYMBOLS} commonest of {len(observed):,} symbols"
    x, points = np.arange(len(codes)), codes.astype(np.float64)
    parts = cdf(points) - cdf(points - 1)
    ax.bar(x - 0.2, observed[codes], 0.4, color=[_canvas.PALE])
    for k, top in zip(named, parts[:, named].cumsum(axis=1).T, strict=True):
        ax.bar(x + 0.2, parts[:, k], 0.4, bottom=top - parts[:, k], color=[colours[k]])
    ax.hlines(parts.sum(axis=1), x, x + 0.4, colors=_canvas.ink(), linestyles="--", linewidth=1.1)
    ax.set_ylim(0, 1.08 * max(observed.max(), parts.sum(axis=1).max()))
    names = [column.symbols[code] for code in codes.tolist()]
    _canvas.name_ticks(ax.xaxis, x, names)
    if len(names) * max(len(str(name)) for name in names) > 60:
        ax.tick_params("x", labelrotation=90)
    _canvas.label(ax, y="probability")
    return remark
