"""The comparison as pictures."""

from pathlib import Path

import numpy as np
from adapters import OURS, PEERS
from cases import OPERATIONS, SHAPES
from matplotlib import cycler
from matplotlib.colors import TABLEAU_COLORS, LogNorm
from matplotlib.figure import Figure
from report import BEST, Timing, speedups, text

COLOURS = {OURS: "black"} | {peer: f"C{index}" for index, peer in enumerate(PEERS)}


def time_against_states(timings: list[Timing]) -> Figure:
    rows = list(dict.fromkeys((t.cell.interface, t.cell.shape) for t in timings))
    figure = Figure(figsize=(13, 1 + 2.4 * len(rows)), layout="constrained")
    panels = figure.subplots(len(rows), len(OPERATIONS), sharex=True, sharey=True, squeeze=False)
    lines = {}
    for (row, column), axes in np.ndenumerate(panels):
        key = *rows[row], OPERATIONS[column]
        here = [t for t in timings if (t.cell.interface, t.cell.shape, t.cell.operation) == key]
        for name, colour in COLOURS.items():
            if points := sorted((t.cell.n_states, t.ns[name]) for t in here if name in t.ns):
                (lines[name],) = axes.loglog(*np.transpose(points), ".-", color=colour)
        axes.set_title(", ".join(key), fontsize="medium")
        axes.grid(alpha=0.3)
    ticks = [2, 4, 8, 16, 64, 256]
    panels[0, 0].set_xticks(ticks, map(str, ticks))
    figure.supxlabel("states")
    figure.supylabel("nanoseconds per step")
    figure.legend(lines.values(), lines.keys(), loc="outside upper center", ncols=len(lines))
    return figure


def speedup_by_cell(timings: list[Timing]) -> Figure:
    ratios = speedups(timings, BEST)
    states = sorted({cell.n_states for cell in ratios})
    rows = list(dict.fromkeys((cell.interface, cell.operation) for cell in ratios))
    figure = Figure(figsize=(12, 6), layout="constrained")
    for axes, shape in zip(figure.subplots(1, len(SHAPES), sharey=True), SHAPES, strict=True):
        values = np.array(
            [[ratios.get((i, shape, k, op), np.nan) for k in states] for i, op in rows]
        )
        axes.imshow(values, norm=LogNorm(1, 100), cmap="YlGn", alpha=0.7, aspect="auto")
        for row, column in np.argwhere(np.isfinite(values)):
            axes.text(column, row, text(values[row, column]), ha="center", va="center", size=8)
        axes.set_xticks(range(len(states)), map(str, states))
        axes.set_yticks(range(len(rows)), map(", ".join, rows))
        axes.set(title=shape, xlabel="states")
    figure.suptitle("How many times faster hmmfast is than the best other library")
    return figure


def growth(axis: str, curves: dict[str, dict[int, float]]) -> Figure:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    # A colour for each operation, and a kind of line for each shape of data.
    axes.set_prop_cycle(cycler(linestyle=["-", "--", ":"]) * cycler(color=list(TABLEAU_COLORS)[:4]))
    for name, curve in curves.items():
        axes.loglog(list(curve), list(curve.values()), marker=".", label=name)
    axes.set_xticks(list(curve), [f"{x:,}" for x in curve])
    axes.set_xticks([], minor=True)
    axes.set(xlabel=axis, ylabel="nanoseconds per step")
    figure.legend(loc="outside right center", fontsize="small")
    return figure


def save(folder: Path, timings: list[Timing], curves: dict[str, dict]) -> None:
    figures = {f"growth_with_{axis}": growth(axis, found) for axis, found in curves.items()}
    if timings:
        figures["time_against_states"] = time_against_states(timings)
    if speedups(timings, BEST):
        figures["speedup_by_cell"] = speedup_by_cell(timings)
    for name, figure in figures.items():
        figure.savefig(folder / f"{name}.png", dpi=110)
