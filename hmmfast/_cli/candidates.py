"""The emissions that could suit the data of a fit, and a model for each."""

from argparse import Namespace
from typing import Any, NamedTuple

import numpy as np

from hmmfast._cli.chunks import Chunk, gathered, has_gaps
from hmmfast._cli.families import CLASSIC, Choice
from hmmfast._cli.messages import CommandError, listed, say
from hmmfast._cli.readers.known import Known, Reading
from hmmfast._cli.readers.source import Source
from hmmfast._cli.readers.table import Table
from hmmfast._inference.batch import Array
from hmmfast._model.alphabet import MISSING, Alphabet
from hmmfast._model.hmm import HMM
from hmmfast._parts.domains import REAL

#: Whole numbers may be symbols if they take no more values than this.
_FEW_VALUES = 64
#: Whole numbers may be rounded measurements if a column has a larger mean than this.
_LARGE_MEAN = 30
_ROWS_PER_DIMENSION = 10
_CATEGORICAL, _GAUSSIAN, _POISSON = map(Choice, ("categorical", "gaussian", "poisson"))


class Part(NamedTuple):
    """A family and its columns."""

    choice: Choice
    columns: list[str]
    #: With the column of trials after them, if there is one.
    values: Array
    alphabet: Alphabet | None = None


class Candidate:
    """Emissions for all the columns, and the rows as their model takes them."""

    def __init__(self, parts: list[Part], args: Namespace) -> None:
        self._parts, self._args = parts, args
        self.label = "+".join(dict.fromkeys(str(part.choice) for part in parts))
        self._is_classic = len(parts) == 1 and self.label in CLASSIC
        values = [part.values for part in parts]
        self.rows = values[0] if len(values) == 1 else np.hstack(values)

    def model(self, n_states: int, n_rows: int) -> Any:
        """One to be trained on about so many rows."""
        args, first = self._args, self._parts[0]
        settings: dict[str, Any] = {"n_init": args.starts, "random_state": args.seed}
        if not self._is_classic:
            return HMM(n_states, dict(self._entry(own, n_rows) for own in self._parts), **settings)
        from hmmfast import hmm

        settings["missing"] = "marginalize" if has_gaps(self.rows) else "raise"
        if first.alphabet:
            return hmm.CategoricalHMM(n_states, n_features=len(first.alphabet.symbols), **settings)
        if self.label in ("gaussian", "gmm"):
            settings["covariance_type"] = self._covariance(first, n_rows)
        if self.label == "gmm":
            return hmm.GMMHMM(n_states, n_mix=args.mixtures, **settings)
        return getattr(hmm, f"{self.label.capitalize()}HMM")(n_states, **settings)

    def _entry(self, part: Part, n_rows: int) -> tuple[Any, Any]:
        size = len(part.columns)
        family = part.choice.family(size, self._covariance(part, n_rows), self._args.mixtures)
        if part.alphabet:
            family = family.with_symbols(part.alphabet.symbols)
        return part.columns[0] if size == 1 else tuple(part.columns), family

    def _covariance(self, part: Part, n_rows: int) -> str:
        args, size = self._args, len(part.columns)
        n_gaussians = args.states[-1] * (
            args.mixtures if "n_mix" in part.choice.kind.options else 1
        )
        is_enough = size > 1 and n_rows >= _ROWS_PER_DIMENSION * n_gaussians * size
        return args.covariance or ("full" if is_enough else "diag")

    def label_model(self, model: Any, known: Known) -> None:
        """Give it what its file is to remember."""
        model.time_column_ = list(known.time_column) or None
        if not self._is_classic:
            model.sequence_column = known.sequence_column
            return
        alphabet = self._parts[0].alphabet
        model.columns_, model.alphabet_ = list(known.columns) or None, alphabet and alphabet.symbols
        model.sequence_column_ = known.sequence_column


def trial_columns(emission: Any) -> list[str]:
    """Those that ``--emission`` names for binomial families."""
    choices = emission.values() if isinstance(emission, dict) else filter(None, [emission])
    return list(dict.fromkeys(own.trials for own in choices if isinstance(own.trials, str)))


def read(source: Source, args: Namespace) -> tuple[Chunk, list[Candidate]]:
    """All the sequences, and the candidates for them."""
    if isinstance(source, Table):
        data, choices, readings = _read_table(source, args.emission)
    elif args.emission not in (None, _CATEGORICAL):
        raise CommandError(source.path, "holds letters, which only a categorical model can emit")
    else:
        choices, readings = [_CATEGORICAL], [letters := source.alphabet()]
        data = gathered(source.read("reading", letters))
    names, inputs = source.columns or ["letter"], trial_columns(args.emission)
    rows, groups = data.rows, dict[Any, list[int]]()
    for n, (name, choice) in enumerate(zip(names, choices, strict=True)):
        if not (rows[:, n] > (-np.inf if rows.dtype.kind == "f" else MISSING)).any():
            cause = f"column {name!r} is empty" if source.columns else "has no observations"
            raise CommandError(source.path, cause)
        choice = _suited(choice, rows[:, n], name, len(names) > 1)
        is_joint = choice is None or (
            not isinstance(args.emission, dict) and (choice.takes_vectors or choice == _POISSON)
        )
        groups.setdefault((choice, None if is_joint else n), []).append(n)
    options = []
    for (choice, _), own in groups.items():
        columns, reading = [names[n] for n in own], readings[own[0]]
        if choice and isinstance(choice.trials, str):
            own = [*own, len(names) + inputs.index(choice.trials)]
        values = rows if own == list(range(rows.shape[1])) else rows[:, own]
        alphabet = reading if isinstance(reading, Alphabet) else None
        part = Part(choice or _GAUSSIAN, columns, values, alphabet)
        options.append([part] if choice else _plausible(part, is_alone=len(names) == 1))
    n_candidates = max(map(len, options))
    parts = ([own[n % len(own)] for own in options] for n in range(n_candidates))
    return data, [Candidate(own, args) for own in parts]


def _read_table(table: Table, emission: Any) -> tuple[Chunk, list[Choice | None], list[Reading]]:
    table.roles.choose(symbols=emission == _CATEGORICAL)
    choices: list[Choice | None] = [emission] * len(table.columns)
    if isinstance(emission, dict):
        named = {table.roles.find(name): choice for name, choice in emission.items()}
        if others := [n for n in named if n not in table.roles.observed]:
            cause = f"--emission names {listed(table.roles.names(others))}, but --columns doesn't"
            raise CommandError(table.path, cause)
        choices = [named.get(n) for n in table.roles.observed]
    if None in choices:
        pairs = zip(choices, table.holds_text(), strict=True)
        choices = [choice or (_CATEGORICAL if is_text else None) for choice, is_text in pairs]
    readings = [
        table.alphabet(n) if choice == _CATEGORICAL else _support(choice)
        for n, choice in enumerate(choices)
    ]
    inputs = [REAL] * len(table.roles.inputs)
    return gathered(table.read("reading", readings + inputs)), choices, readings


def _support(choice: Choice | None) -> Reading:
    """With zero, which `_suited` makes room for."""
    if choice is None:
        return REAL
    support: Reading = (
        choice._replace(is_inflated=choice.family().support.least > 0).family().support
    )
    return support


def _suited(
    choice: Choice | None, values: Array, name: str, is_one_of_several: bool
) -> Choice | None:
    """The family that a column's zeros call for."""
    if (
        choice is None
        and is_one_of_several
        and {*np.unique(values[values == values])[:3]} == {0, 1}
    ):
        return Choice("bernoulli")
    if choice and choice.family().support.least > 0 and (values == 0).any():
        say(f"{name!r} has zeros, so its {choice} is zero-inflated")
        return choice._replace(is_inflated=True)
    return choice


def _plausible(part: Part, *, is_alone: bool) -> list[Part]:
    """Whole numbers could be symbols, counts or measurements. BIC decides among those possible."""
    rows = part.values
    if (rows > np.floor(rows)).any():
        return [part]
    parts = []
    if is_alone and len(values := np.unique(rows[~np.isnan(rows)])) <= _FEW_VALUES:
        symbols = np.where(np.isnan(rows), MISSING, values.searchsorted(rows)).astype(np.int8)
        alphabet = Alphabet([str(int(value)) for value in values])
        parts.append(Part(_CATEGORICAL, part.columns, symbols, alphabet))
        if alphabet.symbols == ["0", "1"]:
            return parts
    if not (rows < 0).any():
        parts.append(part._replace(choice=_POISSON))
    # A Gaussian on a few values would win by collapsing onto one of them.
    if not parts or (np.nanmean(rows, axis=0).max() > _LARGE_MEAN and not _is_coarse(rows)):
        parts.append(part)
    return parts


def _is_coarse(rows: Array) -> bool:
    """Whether one value fills a tenth of some column."""
    return any(np.unique(c, return_counts=True)[1].max() > len(c) / 10 for c in rows.T)
