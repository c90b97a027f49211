"""Speed-ups from timings, each beside its target, as Markdown."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from statistics import geometric_mean
from typing import NamedTuple

from adapters import DEFAULT, LOOP, OURS, SINGLE
from cases import Cell

BEST = "best library"
# Passes over the K × K matrix at each step. An add and a max count as one multiply-add.
PASSES = {"score": 1, "posteriors": 2, "viterbi": 1, "em": 3}
# At this share of the peak a cell has met its targets, whatever its ratios.
ENOUGH_OF_PEAK = 0.8


class Finding(NamedTuple):
    """A measured figure and its target, which is a floor unless `at_most`."""

    what: str
    measured: float
    target: float
    at_most: bool = False

    def row(self) -> list[object]:
        met = self.measured <= self.target if self.at_most else self.measured >= self.target
        bound = f"{'at most' if self.at_most else 'at least'} {self.target:g}"
        return [self.what, self.measured, bound, "met" if met else "MISSED"]


@dataclass
class Timing:
    cell: Cell
    ns: dict[str, float]  # per step, for each library that does this and agrees
    peak: float  # multiply-adds per second

    @property
    def share_of_peak(self) -> float:
        multiply_adds = PASSES[self.cell.operation] * self.cell.n_states**2
        return 1e9 * multiply_adds / self.ns[OURS] / self.peak

    def speedup(self, peer: str) -> float | None:
        names = self.ns.keys() - {OURS, LOOP, SINGLE} if peer == BEST else self.ns.keys() & {peer}
        return min(map(self.ns.__getitem__, names)) / self.ns[OURS] if names else None

    def row(self, names: list[str]) -> list[object]:
        speedups = map(self.speedup, (BEST, DEFAULT, LOOP))
        return [self.cell, *map(self.ns.get, names), *speedups, f"{self.share_of_peak:.0%}"]


def timing_header(names: list[str]) -> list[str]:
    return ["cell (ns per step)", *names, "× best", "× default", "× numba", "of peak"]


class Goal(NamedTuple):
    part: str
    holds: Callable[[Cell], bool]
    means: dict[str, float]
    floors: dict[str, float]


GOALS = [
    Goal(
        "whole grid",
        lambda cell: True,
        {BEST: 25, DEFAULT: 175, SINGLE: 1, "pylibhmm": 1},
        {BEST: 3, LOOP: 2, SINGLE: 1, "pylibhmm": 1},
    ),
    Goal(
        "batches, functions and symbols",
        lambda cell: cell.shape == "batch" and "gaussian" not in cell.interface,
        {BEST: 8, DEFAULT: 50},
        {BEST: 2},
    ),
    Goal(
        "batches, Gaussian",
        lambda cell: cell.shape == "batch" and "gaussian" in cell.interface,
        {BEST: 8, DEFAULT: 40},
        {BEST: 3},
    ),
    Goal("long sequences", lambda cell: cell.shape == "long", {BEST: 10, DEFAULT: 40}, {BEST: 3}),
]


def speedups(timings: Iterable[Timing], peer: str) -> dict[Cell, float]:
    return {timing.cell: ratio for timing in timings if (ratio := timing.speedup(peer))}


def worst(what: str, figures: dict[Cell, float], target: float) -> Iterator[Finding]:
    if figures:
        cell = min(figures, key=figures.__getitem__)
        short = sum(figure < target for figure in figures.values())
        yield Finding(
            f"{what}: worst is {cell}; {short} of {len(figures)} short", figures[cell], target
        )


def summary(timings: list[Timing]) -> Iterator[Finding]:
    for goal in GOALS:
        part = [timing for timing in timings if goal.holds(timing.cell)]
        for peer, target in goal.means.items():
            if ratios := speedups(part, peer):
                what = f"{goal.part}, × {peer}: geometric mean of {len(ratios)}"
                yield Finding(what, geometric_mean(ratios.values()), target)
        with_room = [timing for timing in part if timing.share_of_peak < ENOUGH_OF_PEAK]
        for peer, target in goal.floors.items():
            yield from worst(f"{goal.part}, × {peer}", speedups(with_room, peer), target)
    shares = {
        t.cell: t.share_of_peak
        for t in timings
        if (t.cell.operation, t.cell.shape) == ("score", "batch") and t.cell.n_states >= 64
    }
    yield from worst("batch scoring at K ≥ 64, share of peak", shares, ENOUGH_OF_PEAK)


def text(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
    return "" if value is None else str(value)


def line(row: Iterable[object], widths: Iterable[int]) -> str:
    first, *rest = zip(map(text, row), widths, strict=True)
    cells = [first[0].ljust(first[1]), *(value.rjust(width) for value, width in rest)]
    return f"| {' | '.join(cells)} |"


def table(header: list[str], rows: list[list[object]]) -> str:
    widths = [max(map(len, map(text, column))) for column in zip(header, *rows, strict=True)]
    return "\n".join(line(row, widths) for row in [header, ["-" * w for w in widths], *rows])


def findings_table(findings: Iterable[Finding]) -> str:
    return table(["measure", "measured", "target", "verdict"], [found.row() for found in findings])
