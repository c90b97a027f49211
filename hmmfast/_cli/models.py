"""Model files, and the data as those models take them."""

from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from hmmfast._cli.chunks import Chunk, LongSequence, whole_sequences
from hmmfast._cli.loading import load
from hmmfast._cli.messages import CommandError, listed, say
from hmmfast._cli.readers.fasta import Records
from hmmfast._cli.readers.known import Known
from hmmfast._cli.readers.layout import folded
from hmmfast._cli.readers.source import open_source
from hmmfast._hmmlearn.categorical import BaseCategoricalHMM
from hmmfast._inference.batch import Array
from hmmfast._model.alphabet import BASES, MISSING, Alphabet
from hmmfast.hmm import CategoricalHMM, MultinomialHMM, PoissonHMM
from hmmfast.tagging import Tagger


class Job:
    """The models of ``args.model`` and the data of ``args.data``, read once for them all."""

    def __init__(self, args: Namespace) -> None:
        self._paths: list[Path] = args.model
        self.models = [_estimator(path) for path in self._paths]
        kinds = [(isinstance(m, BaseCategoricalHMM), m._checked().n_columns) for m in self.models]
        self._require_alike(kinds)
        is_categorical, n_columns = kinds[0]
        columns = [getattr(model, "columns_", None) for model in self.models]
        known = next(filter(None, columns), None)
        alphabet = getattr(self.models[0], "alphabet_", None)
        self.source = open_source(
            args, Known(known or (), n_columns, Alphabet(alphabet) if alphabet else None)
        )
        self._orders: list[list[int] | None] = [None] * len(columns)
        if not isinstance(self.source, Records):
            self.source.choose_columns(n_columns, symbols=is_categorical)
            if known and (len(known) > 1 or not args.columns):
                self._align_columns([list(map(folded, own or known)) for own in columns])
        self.alphabet = self._share_alphabet() if is_categorical else None

    def _require_alike(self, traits: list[Any]) -> None:
        for path, own in zip(self._paths, traits, strict=True):
            if own != traits[0]:
                cause = (
                    f"models other observations than {self._paths[0]}, so they can't be compared"
                )
                raise CommandError(path, cause)

    def _align_columns(self, columns: list[list[str]]) -> None:
        """A column that has one of the model's names is that feature, in whatever order given."""
        self._require_alike([sorted(own) for own in columns])
        read = list(map(folded, self.source.columns))
        read = read if sorted(read) == sorted(columns[0]) else columns[0]
        self._orders = [None if own == read else list(map(read.index, own)) for own in columns]

    def _share_alphabet(self) -> Alphabet:
        """Give all the models every symbol: those that one lacks, it never emits."""
        own = [self._symbols(*pair) for pair in zip(self._paths, self.models, strict=True)]
        shared = list(dict.fromkeys(symbol for symbols in own for symbol in symbols))
        places = {symbol: n for n, symbol in enumerate(shared)}
        for n, (model, symbols) in enumerate(zip(self.models, own, strict=True)):
            if symbols != shared:
                self.models[n] = wider = CategoricalHMM(model.n_components)
                wider.startprob_, wider.transmat_ = model.startprob_, model.transmat_
                wider.emissionprob_ = np.zeros((model.n_components, len(shared)))
                wider.emissionprob_[:, [places[s] for s in symbols]] = model.emissionprob_
        return Alphabet(shared)

    def _symbols(self, path: Path, model: Any) -> list[str]:
        if symbols := getattr(model, "alphabet_", None):
            return list(symbols)
        n_symbols = model.emissionprob_.shape[1]
        if not isinstance(self.source, Records):
            return list(map(str, range(n_symbols)))
        if n_symbols != len(BASES):
            raise CommandError(path, 'needs an "alphabet" that gives the letter of each symbol')
        say(f"{path} has no alphabet, so its symbols are taken to be {listed(BASES)}")
        return list(BASES)

    def sequences(self, work: str) -> Iterator[Chunk | LongSequence]:
        """The data."""
        counts = any(isinstance(model, PoissonHMM | MultinomialHMM) for model in self.models)
        return whole_sequences(self.source.read(work, self.alphabet, counts=counts))

    def rows_for(self, n: int, rows: Array) -> Array:
        """Ready the nth model for the rows, and return them in its order of columns."""
        if self.models[n].missing == "raise" and has_gaps(rows):
            self.models[n].missing = "marginalize"
        return rows if (order := self._orders[n]) is None else rows[:, order]


def has_gaps(rows: Array) -> bool:
    """Whether a reader's rows have an observation missing."""
    return not rows.min(initial=0) > (-np.inf if rows.dtype.kind == "f" else MISSING)


def _estimator(path: Path) -> Any:
    model = load(path)
    if isinstance(model, Tagger):
        raise CommandError(path, "is a tagger; use it with hmmfast tag")
    return model
