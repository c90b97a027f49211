"""The picture of `decode --plot`: the first sequences, over a band of colour for each state."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from hmmfast._cli.chunks import Chunk
from hmmfast._cli.messages import CommandError
from hmmfast._inference.batch import Array
from hmmfast._model.alphabet import Alphabet
from hmmfast._model.json_file import replacing

_PANELS, _LINES, _LEGEND, _POINTS = 4, 6, 20, 4000
_LINE_COLOURS = "black", "#1b5e9e", "#b3261e", "#2e7d32", "#7b1fa2", "#8d6e00"
_SYMBOL_POINTS = 200
_FAINT = 0.35


class _Trace:
    """A sequence's lines and states, summed over bins of steps that widen as it grows."""

    def __init__(self, name: str) -> None:
        self.name, self.length, self.bin = name, 0, 1
        self.sums: Array | None = None

    def add(self, columns: list[Array]) -> None:
        stop = self.length + len(columns[0])
        if self.sums is None:
            self.sums = np.zeros((len(columns), _POINTS))
        while stop > self.bin * _POINTS:
            halved = self.sums[:, ::2] + self.sums[:, 1::2]
            self.sums, self.bin = np.hstack([halved, 0 * halved]), 2 * self.bin
        bins = np.arange(self.length, stop) // self.bin
        self.sums += [np.bincount(bins, column, _POINTS) for column in columns]
        self.length = stop


class Plot:
    """Collects what is drawn while the paths stream by."""

    def __init__(
        self, path: Path, columns: list[str], alphabet: Alphabet | None, n_states: int
    ) -> None:
        self._path, self._format = path, path.suffix[1:].lower()
        if self._format not in FigureCanvasBase.get_supported_filetypes():
            raise CommandError(path, "a plot must be a picture, such as .png, .svg or .pdf")
        self._is_symbols = alphabet is not None
        self._labels = alphabet.symbols if alphabet else columns
        # DNA is known by its share of G and C.
        self._strong = [n for n, label in enumerate(self._labels) if label in ("G", "C")]
        self._is_dna = self._is_symbols and len(self._labels) == 4 and len(self._strong) == 2
        self._lines = ["G + C"] if self._is_dna else self._labels[:_LINES]
        palette = colormaps["tab10" if n_states <= 10 else "tab20"]
        tints = 1 - _FAINT * (1 - palette(np.arange(n_states) % palette.N)[:, :3])
        self._colours = np.vstack([tints, np.ones(3)])  # state −1 is white
        self._traces: list[_Trace] = []
        self._n_sequences = 0

    def add(self, chunk: Chunk, path: Array) -> None:
        """Take in decoded sequences."""
        stops, filled = chunk.lengths.cumsum(), np.flatnonzero(chunk.lengths)
        self._n_sequences += len(filled) - chunk.continues
        for n in filled[:_PANELS]:
            if not chunk.continues and len(self._traces) < _PANELS:
                self._traces.append(_Trace(chunk.names[n].as_py()))
            elif not chunk.continues or self._n_sequences > _PANELS:
                return
            steps = slice(stops[n] - chunk.lengths[n], stops[n])
            self._traces[-1].add(self._summands(chunk.rows[steps], path[steps]))

    def _summands(self, rows: Array, path: Array) -> list[Array]:
        """The colour's three channels, each line's values, and where each line is observed."""
        if self._is_symbols:
            groups = [self._strong] if self._is_dna else [[n] for n in range(len(self._lines))]
            values = [np.isin(rows[:, 0], group) for group in groups]
            observed = [rows[:, 0] >= 0] * len(groups)
        else:
            values = list(np.nan_to_num(rows[:, :_LINES].T))
            observed = list(~np.isnan(rows[:, :_LINES].T))
        return [*self._colours[path].T, *values, *observed]

    def save(self) -> None:
        """Draw the figure and write it."""
        with rc_context({"text.parse_math": False}), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")  # a name in a script that the font lacks
            n_panels = max(1, len(self._traces))
            figure = Figure((12, 1.2 + 2.2 * n_panels), layout="constrained")
            panels = figure.subplots(n_panels, squeeze=False)[:, 0]
            for panel, trace in zip(panels, self._traces, strict=False):
                self._draw(panel, trace)
            panels[-1].set_xlabel("step")
            if self._n_sequences > _PANELS:
                figure.suptitle(f"The first {_PANELS} of {self._n_sequences:,} sequences")
            tints = self._colours[:-1][:_LEGEND]
            handles = [Patch(color=tint, label=f"state {k}") for k, tint in enumerate(tints)]
            labels = [str(handle.get_label()) for handle in handles] + self._lines
            figure.legend([*handles, *panels[0].lines], labels, loc="outside right upper")
            with replacing(self._path) as file:
                figure.savefig(file, format=self._format, dpi=130)

    def _draw(self, panel: Any, trace: _Trace) -> None:
        assert trace.sums is not None
        edges = np.append(np.arange(0, trace.length, trace.bin), trace.length)
        sums = trace.sums[:, : len(edges) - 1]
        colours = (sums[:3] / np.diff(edges)).T.clip(0, 1)
        # A symbol's share shows only over many steps.
        merged = max(1, len(colours) // _SYMBOL_POINTS) if self._is_symbols else 1
        firsts = np.arange(0, len(colours) - merged // 2, merged)
        totals, counts = np.split(np.add.reduceat(sums[3:], firsts, axis=1), 2)
        middles = (edges[firsts] + np.append(edges[firsts[1:]], trace.length)) / 2
        with np.errstate(invalid="ignore"):
            for line, colour in zip(totals / counts, _LINE_COLOURS, strict=False):
                panel.plot(middles, line, color=colour, linewidth=0.7)
        extent = 0, trace.length, *panel.get_ylim()
        panel.imshow(colours[None], aspect="auto", extent=extent, interpolation="auto", zorder=0)
        panel.set_title(trace.name, loc="left")
        if (n_steps := merged * trace.bin) > 1:
            panel.set_ylabel(f"{'share' if self._is_symbols else 'mean'} of {n_steps:,} steps")
