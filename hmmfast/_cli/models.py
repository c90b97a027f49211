"""The data, read once for all the models, and then as each of them takes it."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from hmmfast._cli.chunks import Chunk, LongSequence, has_gaps, whole_sequences
from hmmfast._cli.loading import Loaded
from hmmfast._cli.messages import CommandError, listed, say
from hmmfast._cli.readers.hints import folded
from hmmfast._cli.readers.known import Known, Reading
from hmmfast._cli.readers.source import open_source
from hmmfast._cli.readers.table import Table
from hmmfast._inference.batch import Array
from hmmfast._inference.errors import DataError
from hmmfast._model.alphabet import BASES, MISSING, UNKNOWN, Alphabet
from hmmfast._parts.domains import REAL


class Job:
    """The models of ``args.model`` and the data of ``args.data``."""

    def __init__(self, args: Namespace) -> None:
        self._loaded = [Loaded(path) for path in args.model]
        self.models = [own.model for own in self._loaded]
        self._require_alike([len(own.readings) for own in self._loaded])
        known, inputs = self._known()
        self.source = open_source(args, known)
        #: The observations, in the order in which they are read.
        places = [list(range(len(own.readings))) for own in self._loaded]
        if isinstance(self.source, Table):
            self.source.roles.choose(known.n_columns, symbols=known.alphabet is not None)
            if known.columns and (len(known.columns) > 1 or not args.columns):
                places = self._places(known)
        else:
            self._require_letters()
        by_place = [
            [own.readings[n] for n in np.argsort(order)]
            for own, order in zip(self._loaded, places, strict=True)
        ]
        self._require_alike([[type(reading) for reading in own] for own in by_place])
        self._readings = [*map(_shared, zip(*by_place, strict=True)), *inputs.values()]
        self._codes = [self._own_codes(own) for own in by_place]
        named = {name: n for n, name in enumerate(inputs, len(places[0]))}
        self._orders = [
            [named[key] if isinstance(key, str) else order[key] for key in own.order]
            for own, order in zip(self._loaded, places, strict=True)
        ]

    def _known(self) -> tuple[Known, dict[str, Reading]]:
        def first(name: str) -> Any:
            return next(filter(None, (getattr(own, name) for own in self._loaded)), None)

        inputs = {name: reading for own in self._loaded for name, reading in own.inputs.items()}
        readings = self._loaded[0].readings
        is_symbols = len(readings) == 1 and isinstance(readings[0], Alphabet)
        alphabet: Any = _shared([own.readings[0] for own in self._loaded]) if is_symbols else None
        columns, times = first("columns") or (), first("time_column") or ()
        return Known(
            columns, len(readings), alphabet, first("sequence_column"), times, [*inputs]
        ), inputs

    def _require_alike(self, traits: list[Any]) -> None:
        for own, trait in zip(self._loaded, traits, strict=True):
            if trait != traits[0]:
                cause = f"models other observations than {self._loaded[0].path}"
                raise CommandError(own.path, f"{cause}, so they can't be compared")

    def _places(self, known: Known) -> list[list[int]]:
        """A column that has one of the model's names is that feature, in whatever order given."""
        columns = [[*map(folded, own.columns or known.columns)] for own in self._loaded]
        self._require_alike([sorted(own) for own in columns])
        read = [*map(folded, self.source.columns)]
        read = read if sorted(read) == sorted(columns[0]) else columns[0]
        return [[*range(len(own))] if own == read else [*map(read.index, own)] for own in columns]

    def _require_letters(self) -> None:
        for own in self._loaded:
            if len(own.order) > 1 or not isinstance(alphabet := own.readings[0], Alphabet):
                cause = "holds letters, which only a categorical model of one column can emit"
                raise CommandError(self.source.path, cause)
            if own.lacks_alphabet:
                if len(alphabet.symbols) != len(BASES):
                    cause = 'needs an "alphabet" or "symbols" that gives the letter of each symbol'
                    raise CommandError(own.path, cause)
                say(f"{own.path} has no alphabet, so its symbols are taken to be {listed(BASES)}")
                own.readings = [Alphabet(BASES)]

    def _own_codes(self, readings: list[Reading]) -> dict[int, Array]:
        """For each column of other symbols than those read, the model's number of each of those."""
        codes = {}
        for n, (own, shared) in enumerate(zip(readings, self._readings, strict=False)):
            if isinstance(own, Alphabet) and isinstance(shared, Alphabet) and own is not shared:
                places = {symbol: code for code, symbol in enumerate(own.symbols)}
                codes[n] = np.array([places.get(s, UNKNOWN) for s in shared.symbols], shared.dtype)
        return {n: own for n, own in codes.items() if (own != np.arange(len(own))).any()}

    def sequences(self, work: str, *, labelled: bool = False) -> Iterator[Chunk | LongSequence]:
        """The data, and if they are `labelled`, their times."""
        if isinstance(self.source, Table):
            return whole_sequences(self.source.read(work, self._readings, labelled=labelled))
        assert isinstance(self._readings[0], Alphabet)
        return whole_sequences(self.source.read(work, self._readings[0]))

    def rows_for(self, n: int, rows: Array) -> tuple[Array, Array]:
        """The nth model's rows, and which have a symbol that it lacks: those are left missing."""
        model, order, strange = self.models[n], self._orders[n], [np.empty(0, np.intp)]
        if self._codes[n]:
            rows = rows.copy()
        for column, codes in self._codes[n].items():
            seen = np.flatnonzero(rows[:, column] >= 0)
            rows[seen, column] = own = codes[rows[seen, column].astype(np.intp)]
            strange.append(seen[own == UNKNOWN])
            rows[strange[-1], column] = np.nan if rows.dtype.kind == "f" else MISSING
        if order != list(range(rows.shape[1])):
            rows = rows[:, order]
        if hasattr(model, "_members"):
            if rows.dtype.kind != "f" and has_gaps(rows):
                rows = np.where(rows < 0, np.nan, rows)
        elif model.missing == "raise" and has_gaps(rows):
            model.missing = "marginalize"
        return rows, np.concatenate(strange)

    @contextmanager
    def blamed(self, item: Chunk | LongSequence) -> Iterator[None]:
        """Put the sequence's name to what a model finds wrong with it."""
        try:
            yield
        except DataError as error:
            if isinstance(item, LongSequence):  # whose steps are counted within a piece
                name, cause = item.name, error.cause.replace(f" at step {error.step}", "")
            else:
                name, cause = item.names[error.sequence].as_py(), error.cause
            raise CommandError(self.source.path, cause, f"sequence {name!r}") from None


def _shared(readings: Any) -> Reading:
    """What takes the cells that any of several models takes."""
    first: Reading = readings[0]
    if all(reading == first for reading in readings):
        return first
    if all(isinstance(reading, Alphabet) for reading in readings):
        return Alphabet([*dict.fromkeys(s for reading in readings for s in reading.symbols)])
    return REAL
