"""How the states follow each other, in the picture that suits each kind of transitions."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from hmmfast._inference.chain import is_sparse
from hmmfast._model import design
from hmmfast._model.inputs import Observations
from hmmfast._parts.arrays import Floats
from hmmfast._parts.logits import probabilities
from hmmfast.plot import _canvas, _columns
from hmmfast.transitions import Durations, Logit, Rates
from hmmfast.transitions._hazards import MAX_STAY
from hmmfast.transitions._rates import move_probs

_POINTS = 101
_MAX_ANNOTATED, _MAX_CELLS = 12, 256
_DASHES = "-", (0, (4, 1.5)), (0, (1, 1)), (0, (5, 1, 1, 1))


def transitions(
    model: Any, X: Observations = None, lengths: ArrayLike | None = None, *, ax: Any = None
) -> Any:
    """Draw the transitions.

    For `Logit`, a panel per input has each move's probability over that input's range, with the
    others at their mean. `Rates` gives the moves' probabilities against the time between two rows,
    `Durations` the distribution of each state's stays, and any other model its matrix.

    Parameters
    ----------
    model : estimator
    X, lengths : optional
        As for the model's `predict`. Only `Logit` and `Rates` need them, for the range of the axis.
    ax : Axes, array of Axes or Figure, optional
        One for each panel, or a figure to make them in. By default, a new figure of pyplot's.

    Returns
    -------
    Axes, or an array of them for several inputs
    """
    _columns.check_model(model)
    chain = model._parts().chain if getattr(model, "_kind", None) else None
    if isinstance(chain, Durations):
        return _stays(chain, ax)
    if chain is None or not chain.input_columns() or chain.n_states == 1:
        return _matrix(model._checked_chain().in_probabilities().matrix(), ax)
    if X is None:
        raise ValueError(f"The transitions depend on {list(chain.input_columns())}, so pass X")
    batch = _columns.read(model, X, lengths)
    rows = design.floats(model._problem(batch)[2])[:, chain.columns]
    if isinstance(chain, Rates):
        return _against_gaps(chain, rows[rows > 0], ax)
    return _against_inputs(chain, rows[rows[:, 0] >= 0, 1:], ax)


def _against_inputs(chain: Logit, values: Floats, ax: Any) -> Any:
    if not len(values):
        raise ValueError(f"X has no row with values of {list(chain.input_columns())}")
    coef, names, means = chain.trans[0], chain.input_columns(), values.mean(axis=0)
    axes = _canvas.panels(ax, (len(names), 1), (8, 3.6 if len(names) == 1 else 2.6))
    for n, (panel, name) in enumerate(zip(axes.flat, names, strict=True)):
        rows = np.tile(means, (_POINTS, 1))
        rows[:, n] = x = np.linspace(values[:, n].min(), values[:, n].max(), _POINTS)
        probs = probabilities(coef[..., 0] + np.einsum("ijf,tf->tij", coef[..., 1:], rows))
        _moves(panel, x, probs, values[:, n])
        title = "With the other inputs at their mean" if len(names) > 1 else ""
        _canvas.label(panel, x=name, y="probability per step", title=title)
    return _canvas.returned(axes)


def _against_gaps(chain: Rates, gaps: Floats, ax: Any) -> Any:
    if not len(gaps):
        raise ValueError(f"No time passes within any sequence in column {chain.given_time!r}")
    x = np.linspace(0, gaps.max(), _POINTS)
    probs = move_probs(x[:, None, None] * chain.exported()[chain.key][0])
    panel = _canvas.panels(ax, (1, 1), (8, 3.6)).item()
    _moves(panel, x, np.where(probs > 1e-14, probs, 0), gaps)
    _canvas.label(panel, x=f"gap in {chain.given_time}", y="probability after the gap")
    return panel


def _moves(ax: Axes, x: Floats, probs: Floats, observed: Floats) -> None:
    """The (n, K, K) probabilities of changing state, over a tick for each observed x."""
    n_states = probs.shape[1]
    peaks = (probs.max(axis=0) * (1 - np.eye(n_states))).ravel()
    moves = [divmod(int(n), n_states) for n in _canvas.foremost(peaks) if peaks[n] > 0]
    colours, lines = _canvas.colours(n_states), []
    for n, (i, j) in enumerate(moves):
        dashes = _DASHES[sum(source == i for source, _ in moves[:n]) % len(_DASHES)]
        marker = "o" if x[0] == x[-1] else ""
        lines += ax.plot(x, probs[:, i, j], color=colours[i], linestyle=dashes, marker=marker)
    rug = LineCollection(
        [[(at, 0), (at, 0.025)] for at in np.unique(observed[_canvas.sampled(observed, 1000)])],
        colors=_canvas.GREY,
        linewidths=0.5,
        transform=ax.get_xaxis_transform(),
    )
    ax.add_collection(rug, autolim=False)
    top = min(1.1 * peaks.max(), 1.02) or 1
    ax.set_ylim(-0.04 * top, top)
    n_moves = np.count_nonzero(peaks)
    title = f"The {len(moves)} likeliest of {n_moves:,}" if len(moves) < n_moves else None
    if moves:
        _canvas.legend(ax, lines, [f"State {i} → {j}" for i, j in moves], title)


def _stays(chain: Durations, ax: Any) -> Any:
    means = chain.mean_stays()[0]
    named, colours = _canvas.foremost(means), _canvas.colours(chain.n_states)
    draws = np.arange(MAX_STAY, dtype=np.float64)
    with np.errstate(all="ignore"):
        probs = np.nan_to_num(np.exp(chain._family().log_density(draws[:, None, None])[..., 0]))
    longest = max(int((probs.cumsum(axis=0) < 0.995).sum(axis=0).max()) + 1, 5)
    panel, lines = _canvas.panels(ax, (1, 1), (9, 3.6)).item(), []
    for k in named:
        style = {"color": colours[k], "marker": "o" if longest <= 80 else "", "markersize": 4}
        lines += panel.plot(draws[:longest] + 1, probs[:longest, k], **style)
    panel.set_ylim(bottom=0)
    _canvas.whole_ticks(panel.xaxis)
    _canvas.label(panel, x="length of a stay (steps)", y="probability")
    texts = [f"State {k}: mean {_canvas.figure_of(means[k])} steps" for k in named]
    title = f"The {len(named)} longest of {len(means):,}" if len(named) < len(means) else None
    _canvas.legend(panel, lines, texts, title)
    return panel


def _matrix(matrix: Any, ax: Any) -> Any:
    n_states = matrix.shape[0]
    size = -(-n_states // _MAX_CELLS)  # the states that share a cell
    if is_sparse(matrix):
        entries, cells = matrix.tocoo(), np.zeros((-(-n_states // size),) * 2)
        np.maximum.at(cells, (entries.row // size, entries.col // size), entries.data)
    else:
        firsts = np.arange(0, n_states, size)
        cells = np.maximum.reduceat(np.maximum.reduceat(matrix, firsts, 0), firsts, 1)
    side = np.clip(2 + 0.5 * n_states, 3.5, 6.5)
    panel = _canvas.panels(ax, (1, 1), (side + 0.7, side - 0.3)).item()
    end, is_annotated = size * len(cells) - 0.5, n_states <= _MAX_ANNOTATED
    top = 1 if is_annotated else cells.max()
    image = panel.imshow(
        cells, "Blues", vmin=0, vmax=top, extent=(-0.5, end, end, -0.5), origin="upper"
    )
    for axis in panel.xaxis, panel.yaxis:
        axis.set_major_locator(
            MaxNLocator(_MAX_ANNOTATED if is_annotated else 6, integer=True, min_n_ticks=1)
        )
    panel.grid(False)
    title = "Transition probabilities"
    if size > 1:
        title += f": the largest of each {size} × {size}"
    _canvas.label(panel, x="to state", y="from state", title=title)
    if not is_annotated:
        panel.figure.colorbar(image, ax=panel, shrink=0.8)
        return panel
    style = {"ha": "center", "va": "center", "fontsize": "medium" if n_states <= 7 else "x-small"}
    for (i, j), p in np.ndenumerate(cells):
        text = f"{p:.0f}" if p in (0, 1) else f"{p:.3f}"
        text = {"0.000": f"{p:.0e}", "1.000": ">0.999"}.get(text, text)
        panel.text(j, i, text, color="white" if p > 0.55 else "black", **style)
    return panel
