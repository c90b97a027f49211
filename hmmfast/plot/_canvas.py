"""What the pictures share: their panels, colours, legends and text."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps, rcParams
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.figure import FigureBase
from matplotlib.ticker import MaxNLocator

from hmmfast._inference.batch import Array
from hmmfast._model.summary import printable
from hmmfast._parts.arrays import Floats

#: The most states or moves that a legend names.
MOST_NAMED = 12
#: The most points that are drawn one by one.
MOST_POINTS = 3000
THINNED = f"A sample of {MOST_POINTS:,} points, with the range of all in grey"
_STRETCHES = 400
GREY, PALE = "0.5", (0.5, 0.5, 0.5, 0.3)
#: For text that users wrote, in which `$` and `_` mean nothing.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
#: Okabe and Ito's, and then three of Tol's: both sets are made for colour-blind readers.
_COLOURS = "0072b2 d55e00 009e73 cc79a7 e69f00 56b4e9 332288 882255 999933"


def colours(n_states: int) -> Floats:
    """(K, 4). Many states get a ramp of lightness, in which each one's neighbours lie far off."""
    if n_states <= len(codes := _COLOURS.split()):
        return np.asarray(to_rgba_array([f"#{code}" for code in codes[:n_states]]))
    places = (np.arange(n_states) * 0.382 % 1).argsort().argsort() / (n_states - 1)
    return np.asarray(colormaps["viridis"](0.95 * places))


def ink() -> Any:
    """Black, or what the style has in its place."""
    return rcParams["text.color"]


def panels(ax: Any, shape: tuple[int, int], size: tuple[float, float], **layout: Any) -> Array:
    """Axes in this shape: those given, or new ones. `size` is a row's in inches."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.figure(figsize=(size[0], 0.7 + size[1] * shape[0]), layout="constrained")
    if isinstance(ax, FigureBase):
        return np.asarray(ax.subplots(*shape, squeeze=False, **layout))
    given = np.ravel(np.array(ax, object))
    if not all(isinstance(own, Axes) for own in given):
        raise TypeError(f"ax must be Matplotlib axes or a figure, not {ax!r:.60}")
    if len(given) != shape[0] * shape[1]:
        raise ValueError(
            f"This picture has {shape[0]} × {shape[1]} panels, but ax has {len(given)} axes; pass "
            "one for each panel, or a figure, or choose fewer columns"
        )
    return given.reshape(shape)


def returned(axes: Array) -> Any:
    """As `pyplot.subplots` gives them."""
    return axes.item() if axes.size == 1 else axes.squeeze()


def label(ax: Axes, *, x: object = None, y: object = None, title: str = "") -> None:
    """Name the axes, and put a remark above them."""
    if x is not None:
        ax.set_xlabel(printable(x), **LITERAL)
    if y is not None:
        ax.set_ylabel(printable(y), **LITERAL)
    if title:
        ax.set_title(printable(title, 160), loc="left", fontsize="medium", **LITERAL)


def sentences(*remarks: str) -> str:
    """Those that are not empty, as one title."""
    return ". ".join(filter(None, remarks))


def name_ticks(axis: Any, places: Any, names: Sequence[Any]) -> None:
    """Put symbols along an axis."""
    axis.set_ticks(places, [printable(name, 20) for name in names], **LITERAL)


def whole_ticks(axis: Any) -> None:
    """Put ticks at whole numbers only."""
    axis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))


def foremost(weights: Floats) -> Array:
    """The entries that a legend names, in their own order."""
    return np.sort(np.argsort(-weights, kind="stable")[:MOST_NAMED])


def commonest(named: Array, n_states: int) -> str | None:
    """The title of a legend that leaves some states out."""
    return f"The {len(named)} commonest of {n_states:,}" if len(named) < n_states else None


def legend(ax: Axes, handles: list[Any], texts: list[str], title: str | None = None) -> None:
    """Beside the panel, if the figure will make room for it there."""
    figure: Any = ax.figure
    place: dict[str, Any] = {"loc": "best"}
    if figure.figure.get_layout_engine() is not None:
        place = {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False}
    shown = [printable(text, 100) for text in texts]
    size = "small" if len(texts) <= 9 else "x-small"
    box = ax.legend(
        handles, shown, title=title, fontsize=size, title_fontsize=size, alignment="left", **place
    )
    for text in box.get_texts():
        text.set(**LITERAL)


def figure_of(value: float) -> str:
    """Three digits, or all those before the point."""
    return f"{value:,.0f}" if 999 < abs(value) < 1e9 else f"{value:.3g}"


def percent(share: float) -> str:
    """Never 0% for what has happened, or 100% for what has not always."""
    return "<1%" if 0 < share < 0.005 else ">99%" if 0.995 <= share < 1 - 1e-9 else f"{share:.0%}"


def thinned(ax: Axes, x: Floats, y: Floats) -> Array:
    """The rows to draw as points. Of many they are a sample, and this draws the range of all."""
    if len(y) <= MOST_POINTS:
        return np.flatnonzero(y == y)
    firsts = np.linspace(0, len(y), _STRETCHES, endpoint=False).astype(np.intp)
    least, most = (extreme.reduceat(y, firsts).repeat(2) for extreme in (np.fmin, np.fmax))
    ends = x[np.append(firsts, -1)].repeat(2)[1:-1]
    ax.fill_between(ends, least, most, facecolor=PALE, linewidth=0, zorder=0.5)
    return sampled(y, MOST_POINTS)


def sampled(values: Floats, most: int) -> Array:
    """A sample of the rows that have a value. Every n-th one could fall in step with a season."""
    rows = np.flatnonzero(values == values)
    if len(rows) <= most:
        return rows
    return np.sort(np.random.default_rng(0).choice(rows, most, replace=False))
