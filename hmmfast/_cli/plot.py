"""`decode --plot`: the first sequences, as `hmmfast.plot.states` draws them."""

import warnings
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

from hmmfast._cli.chunks import Chunk, joined
from hmmfast._cli.messages import CommandError
from hmmfast._cli.readers.cells import CellError
from hmmfast._cli.readers.times import Times
from hmmfast._inference.batch import Array, Batch
from hmmfast._model.replacing import replacing
from hmmfast.plot import _columns, _states
from hmmfast.plot._timeline import timeline

_MAX_SEQUENCES = 4
#: A longer sequence is thinned out as it streams by, to at least half as many rows.
_MAX_ROWS = 2**18


class _Trace:
    """Every `stride`-th row of a sequence. A further column has the rows' states."""

    def __init__(self) -> None:
        self.kept: list[Chunk] = []
        self.length, self.stride = 0, 1

    def add(self, piece: Chunk, states: Array) -> None:
        while self.length + len(states) > self.stride * _MAX_ROWS:
            self.stride *= 2
            if self.kept:
                self.kept = [_every(joined(self.kept), slice(0, None, 2))]
        own = slice(-self.length % self.stride, None, self.stride)
        piece = _every(piece, own)
        self.kept.append(replace(piece, rows=np.column_stack([piece.rows, states[own]])))
        self.length += len(states)


def _every(piece: Chunk, own: slice) -> Chunk:
    return replace(piece, rows=piece.rows[own], times=[cells[own] for cells in piece.times])


class Plot:
    """Collects what is drawn while the paths stream by."""

    def __init__(self, path: Path, model: Any, columns: list[str], times: Times | None) -> None:
        self._path, self._format = path, path.suffix[1:].lower()
        if self._format not in FigureCanvasBase.get_supported_filetypes():
            raise CommandError(path, "a plot must be a picture, such as .png, .svg or .pdf")
        self._model, self._names, self._times = model, columns, times
        self._traces: list[_Trace] = []
        self._n_sequences = 0

    def add(self, chunk: Chunk, states: Array) -> None:
        """Take in decoded sequences. The impossible ones have no states to draw."""
        stops = chunk.lengths.cumsum()
        drawn = np.flatnonzero((chunk.lengths > 0) & (states[stops - 1] >= 0))
        self._n_sequences += 0 if chunk.continues else len(drawn)
        for n in drawn[:_MAX_SEQUENCES]:
            if not chunk.continues and len(self._traces) < _MAX_SEQUENCES:
                self._traces.append(_Trace())
            elif not chunk.continues or self._n_sequences > _MAX_SEQUENCES:
                return
            own = states[stops[n] - chunk.lengths[n] : stops[n]]
            self._traces[-1].add(chunk.part(n, n + 1), own)

    def save(self) -> None:
        """Draw the figure and write it."""
        figure = Figure((12, 3), layout="constrained")
        parts: Any = figure.subfigures(max(len(self._traces), 1), squeeze=False)
        for part, trace in zip(parts.flat, self._traces, strict=False):
            self._draw(part, trace)
        figure.set_figheight(max(3.5, 0.7 * parts.size + 2 * len(figure.axes)))
        if self._n_sequences > _MAX_SEQUENCES:
            figure.suptitle(f"The first {_MAX_SEQUENCES} of {self._n_sequences:,} sequences")
        with warnings.catch_warnings(), replacing(self._path) as file:
            warnings.filterwarnings("ignore", "Glyph")  # a name in a script that the font lacks
            figure.savefig(file, format=self._format, dpi=130)

    def _draw(self, part: Any, trace: _Trace) -> None:
        model, chunk = self._model, joined(trace.kept)
        batch, states = Batch(chunk.rows[:, :-1]), chunk.rows[:, -1].astype(np.intp)
        line = timeline(model, batch, batch, None, np.arange(0, trace.length, trace.stride))
        axis = "time step"
        if self._times:
            with suppress(CellError, ValueError):  # a guessed time is checked only at the top
                line = timeline(model, batch, batch, None, self._times.clock.read(chunk.times[0]))
                axis = line.times.name.replace("time", self._times.names[0], 1)
        title = chunk.names[0].as_py() + f", one step in {trace.stride:,}" * (trace.stride > 1)
        line = line._replace(times=line.times._replace(name=axis), remark=title)
        shown, remark = _columns.chosen(model, batch, batch, None)
        if len(self._names) <= 1 or not isinstance(shown[0].key, str):
            names = self._names or ["letter"]
            shown = [own._replace(name=name) for own, name in zip(shown, names, strict=False)]
        _states.draw(_columns.check_model(model), states, line, shown, remark, part)
