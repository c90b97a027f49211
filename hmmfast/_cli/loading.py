"""A model file, and what its model reads from the data."""

from pathlib import Path
from typing import Any

from hmmfast._cli.messages import CommandError
from hmmfast._cli.readers.known import TIMES, Reading
from hmmfast._loading import load_for_inference
from hmmfast._model.alphabet import Alphabet
from hmmfast._model.methods import Methods
from hmmfast._parts.domains import REAL


class Loaded:
    """An `HMM`, or one of the classes of `hmm` and `vhmm`."""

    def __init__(self, path: Path) -> None:
        self.path, self.model = path, load_for_inference(path)
        if not isinstance(self.model, Methods):
            raise CommandError(path, "is a tagger; use it with hmmfast tag")
        #: The names of the observations, if the model knows them, and how each is read.
        self.columns: list[str] = []
        self.readings: list[Reading] = []
        self.inputs: dict[str, Reading] = {}
        #: Each column of the model's rows: an observation's number, or an input's name.
        self.order: list[int | str] = []
        #: Whether its symbols are known only by their numbers.
        self.lacks_alphabet = False
        self.time_column = list(getattr(self.model, "time_column_", ()))
        if hasattr(self.model, "_members"):
            self._take_members(self.model)
        else:
            self._take_estimator(self.model)

    def _take_estimator(self, model: Any) -> None:
        self.sequence_column = getattr(model, "sequence_column_", None)
        self.columns = getattr(model, "columns_", [])
        checked = model._checked()
        self._observe(checked.family, checked.n_columns, getattr(model, "alphabet_", None))

    def _take_members(self, model: Any) -> None:
        self.sequence_column = None if (name := model.sequence_column) is None else str(name)
        for member, family in zip(model._members(), model._families(), strict=True):
            self.columns += map(str, member.columns or ())
            self._observe(family, member.n_columns, getattr(family, "symbols", None))
            self._take_inputs(family.input_columns(), REAL)
        has_times = model._parts().chain.reads_times
        self._take_inputs(model._chain_inputs(), TIMES if has_times else REAL)
        if has_times:
            self.time_column = [str(model._chain_inputs()[-1])]

    def _observe(self, family: Any, n_columns: int, symbols: Any) -> None:
        reading = family.support
        if family.takes_symbols:
            self.lacks_alphabet = not symbols
            reading = Alphabet([*map(str, symbols or range(family.n_symbols))])
        self.order += range(len(self.readings), len(self.readings) + n_columns)
        self.readings += [reading] * n_columns

    def _take_inputs(self, names: tuple[Any, ...], reading: Reading) -> None:
        self.order += map(str, names)
        self.inputs |= dict.fromkeys(map(str, names), reading)
