"""Pseudo-residuals over time, against the normal distribution, and against their own past."""

from functools import cache
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike
from scipy.special import ndtr, ndtri

from hmmfast._inference.batch import Array
from hmmfast._model.inputs import Observations
from hmmfast._model.residuals import pseudo_residuals
from hmmfast._parts.arrays import Floats
from hmmfast.emissions import ZeroInflated
from hmmfast.plot import _canvas, _columns
from hmmfast.plot._timeline import Timeline, timeline

_Z = 1.96  # for 95%
#: An unusual seed, so that the draws are independent of any data that users simulate.
_SEED = 7_310_582_946
_MAX_LAGS = 30
_MAX_ARROWS = 300
_COLOUR = "#332288"  # not that of one of the first states
_GUIDE: dict[str, Any] = {"color": _canvas.GREY, "linewidth": 0.8, "zorder": 1}


def residuals(
    model: Any,
    X: Observations,
    lengths: ArrayLike | None = None,
    *,
    kind: str = "forecast",
    sequence: Any = None,
    time: Any = None,
    columns: Any = None,
    ax: Any = None,
) -> Any:
    """Draw the pseudo-residuals over time, their normal QQ plot and their autocorrelations.

    The residual of a count or a symbol is drawn at random, with a fixed seed, between its lower and
    its upper one. That makes it standard normal under the model, which a mid-residual is not.

    Parameters
    ----------
    model : estimator
    X, lengths, kind
        As for the model's `pseudo_residuals`.
    sequence, time, columns
        As for `states`, but all the sequences are drawn by default.
    ax : array of Axes or Figure, optional
        Three for each column, or a figure to make them in. By default, a new figure of pyplot's.

    Returns
    -------
    ndarray of Axes, of shape (3,), or (n_columns, 3) for several columns

    Raises
    ------
    ValueError
        If the emissions have densities but no distribution function.
    """
    batch = _columns.read(model, X, lengths)
    stack, problem = model._parts(batch), model._problem(batch)
    line = timeline(model, X, batch, sequence, time, needs_all=True)
    shown, remark = _columns.chosen(model, X, batch, columns)

    @cache
    def at(side: str) -> list[Floats]:
        try:
            return pseudo_residuals(stack, problem, batch, kind, side, model.n_threads)
        except NotImplementedError:
            raise ValueError(_columns.NO_DISTRIBUTION) from None

    found, rng = [], np.random.default_rng(_SEED)
    for column in shown:
        z = at("upper")[column.member][line.rows, column.place]
        if column.is_whole or isinstance(column.family, ZeroInflated):
            z = _between(at("lower")[column.member][line.rows, column.place], z, rng)
        found.append(z)

    axes = _canvas.panels(ax, (len(shown), 3), (13, 2.9), width_ratios=[2, 1, 1.2])
    remarks = [line.remark, remark]
    for (first, second, third), column, z in zip(axes, shown, found, strict=True):
        # An infinite residual is drawn as an arrow, just beyond the others.
        edge = 1.1 * max(np.abs(z[np.isfinite(z)]).max(initial=0), 3)
        if n_infinite := int(np.isinf(z).sum()):
            remarks.append(f"{n_infinite:,} infinite")
        _over_time(first, line, z, edge)
        _against_normal(second, z, edge)
        _autocorrelations(third, z, line.firsts, has_band=kind == "forecast")
        prefix = "randomised " if column.is_whole else ""
        name = f"{column.name}: {prefix}{kind} residuals"
        _canvas.label(first, title=_canvas.sentences(name, *remarks))
        remarks = []
    return _canvas.returned(axes)


def _between(lower: Floats, upper: Floats, rng: np.random.Generator) -> Floats:
    """Uniform in probability, which is taken in the nearer tail to keep its digits."""
    sign, share = np.where(lower > -upper, -1, 1), rng.random(len(lower))
    return np.asarray(sign * ndtri(share * ndtr(sign * upper) + (1 - share) * ndtr(sign * lower)))


def _points(ax: Axes, x: Floats, z: Floats, edge: float) -> None:
    is_finite, size = np.isfinite(z), np.clip(3000 / max(len(z), 1), 4, 16)
    ax.scatter(x[is_finite], z[is_finite], size, _COLOUR, linewidths=0)
    for sign, marker in (1, "^"), (-1, "v"):
        if (own := x[z == sign * np.inf]).size:
            ax.scatter(own, np.full(len(own), sign * edge), 30, "#d55e00", marker=marker)
    ax.set_ylim(-1.07 * edge, 1.07 * edge)


def _over_time(ax: Axes, line: Timeline, z: Floats, edge: float) -> None:
    rows = _canvas.thinned(ax, line.times.values, np.where(np.isinf(z), np.nan, z))
    rows = np.append(rows, _canvas.sampled(np.where(np.isinf(z), z, np.nan), _MAX_ARROWS))
    _points(ax, line.times.values[rows], z[rows], edge)
    for level in -_Z, 0, _Z:
        ax.axhline(level, linestyle="--" if level else "-", **_GUIDE)
    line.draw_axis(ax, is_named=True)
    _canvas.label(ax, y="residual")


def _against_normal(ax: Axes, z: Floats, edge: float) -> None:
    z = np.sort(z[z == z])
    expected = ndtri((np.arange(len(z)) + 0.5) / max(len(z), 1))
    if len(z) > _canvas.MOST_POINTS:  # evenly along the axis, which keeps the tails whole
        rows = np.unique(expected.searchsorted(np.linspace(expected[0], expected[-1], 1000)))
        z, expected = z[rows], expected[rows]
    _points(ax, expected, z, edge)
    ax.axline((0, 0), slope=1, **_GUIDE)
    _canvas.label(ax, x="normal quantile", y="residual", title="Normal QQ plot")


def _autocorrelations(ax: Axes, z: Floats, firsts: Array, *, has_band: bool) -> None:
    """Over the pairs of finite residuals that lie in one sequence."""
    _canvas.label(ax, x="lag (steps)", y="correlation", title="Autocorrelation")
    ax.axhline(0, **_GUIDE)
    is_finite = np.isfinite(z)
    if not is_finite.any() or not np.ptp(z[is_finite]):
        return
    z = np.where(is_finite, (z - z[is_finite].mean()) / z[is_finite].std(), 0)
    owners = firsts.searchsorted(np.arange(len(z)), side="right")
    found = []
    for lag in range(1, min(_MAX_LAGS, len(z) // 4) + 1):
        is_pair = is_finite[lag:] & is_finite[:-lag] & (owners[lag:] == owners[:-lag])
        if (n_pairs := np.count_nonzero(is_pair)) >= 10:
            found.append((lag, (z[lag:] * is_pair) @ z[:-lag] / n_pairs, _Z / n_pairs**0.5))
    if not found:
        return
    lags, values, band = np.transpose(found)
    ax.vlines(lags, 0, values, colors=_COLOUR, linewidth=2)
    if has_band:  # ordinary residuals are correlated even under the model
        x = (lags[:, None] + [-0.5, 0.5]).ravel()
        band = band.repeat(2)
        ax.fill_between(x, -band, band, facecolor=_canvas.PALE, linewidth=0, zorder=0)
    reach = 1.1 * max(np.abs(values).max(), 1.5 * band.max())
    ax.set_ylim(-reach, reach)
    _canvas.whole_ticks(ax.xaxis)
