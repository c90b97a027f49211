"""`hmmfast fit`: choose a family and a number of states, and save the best model."""

import itertools
import logging
import warnings
from argparse import Namespace
from typing import Any, NamedTuple

import numpy as np

from hmmfast import hmm
from hmmfast._cli.chunks import gathered
from hmmfast._cli.messages import CommandError, counted, listed, progress, say
from hmmfast._cli.models import has_gaps
from hmmfast._cli.readers.fasta import Records
from hmmfast._cli.readers.known import Known
from hmmfast._cli.readers.source import Source, open_source
from hmmfast._cli.writers import check_output
from hmmfast._inference.batch import Array
from hmmfast._model.alphabet import MISSING, Alphabet

#: Whole numbers may be symbols if they take no more values than this.
_FEW_VALUES = 64
#: Whole numbers may be rounded measurements if a column has a larger mean than this.
_LARGE_MEAN = 30
_ROWS_PER_DIMENSION = 10


class _Data(NamedTuple):
    """The observations as one family takes them."""

    emission: str
    rows: Array
    lengths: Array
    alphabet: Alphabet | None = None


class _Fit(NamedTuple):
    bic: float
    log_prob: float
    emission: str
    model: Any
    is_collapsed: bool


def run(args: Namespace) -> None:
    """Fit every candidate, print the table, and save the best."""
    check_output(args.output, [args.data])
    source = open_source(args, Known())
    candidates = _candidates(source, args.emission)
    rows, lengths = candidates[0].rows, candidates[0].lengths
    if args.states[-1] > len(rows):
        cause = f"{counted(len(rows), 'step')} can't train {counted(args.states[-1], 'state')}"
        raise CommandError(args.data, cause)
    size = f"{counted(len(lengths), 'sequence')}, {counted(len(rows), 'step')}"
    what = listed(source.columns or getattr(candidates[0].alphabet, "symbols", []))
    say(f"{size} of {what}: {' or '.join(data.emission for data in candidates)} emissions")
    logging.getLogger("hmmfast").addHandler(logging.NullHandler())  # the remarks say it
    fits = []
    # A fit reports nothing until it ends, so the bar can't wait to see whether it will be long.
    with progress(None, len(candidates) * len(args.states), " models", delay=0) as bar:
        for data, n_states in itertools.product(candidates, args.states):
            bar.set_description(_title(data, n_states))
            fits.append(_fit(data, n_states, args))
            bar.update()
    # A collapse inflates the likelihood without limit, so such a BIC can't be compared.
    best = min(fits, key=lambda fit: (fit.is_collapsed, fit.bic))
    if not isinstance(source, Records):
        best.model.columns_ = source.columns_to_remember
    best.model.save(args.output)
    print(f"{'emission':<12}{'states':>7}{'log-likelihood':>18}{'BIC':>18}")
    for fit in fits:
        figures = f"{fit.model.n_components:>7}{fit.log_prob:>18.3f}{fit.bic:>18.3f}"
        remarks = ["not converged"] * (not fit.model.converged_)
        remarks += ["collapsed"] * fit.is_collapsed
        remarks += ["too few data"] * (fit.model._count_parameters() > rows.size)
        remarks += ["saved"] * (fit is best)
        print(f"{fit.emission:<12}{figures}  {', '.join(remarks)}".rstrip())


def _candidates(source: Source, emission: str | None) -> list[_Data]:
    """The data for each family that could suit them."""
    if not isinstance(source, Records):
        source.choose_columns(symbols=emission == "categorical")
    if emission is None and (isinstance(source, Records) or source.holds_text()):
        emission = "categorical"
    alphabet = source.alphabet() if emission == "categorical" else None
    if alphabet and not alphabet.symbols:
        raise CommandError(source.path, "has no observations")
    counts = emission in ("poisson", "multinomial")
    rows, lengths = gathered(source.read("reading", alphabet, counts=counts))
    if alphabet is None and (is_empty := np.isnan(rows).all(axis=0)).any():
        raise CommandError(source.path, f"column {source.columns[is_empty.argmax()]!r} is empty")
    if emission is not None:
        return [_Data(emission, rows, lengths, alphabet)]
    if (rows > np.floor(rows)).any():
        return [_Data("gaussian", rows, lengths)]
    # Whole numbers could be symbols, counts or measurements. BIC decides among those possible.
    candidates = []
    if rows.shape[1] == 1 and len(values := np.unique(rows[~np.isnan(rows)])) <= _FEW_VALUES:
        symbols = np.where(np.isnan(rows), MISSING, values.searchsorted(rows)).astype(np.int8)
        alphabet = Alphabet([str(int(value)) for value in values])
        candidates.append(_Data("categorical", symbols, lengths, alphabet))
    is_negative = (rows < 0).any()
    if not is_negative:
        candidates.append(_Data("poisson", rows, lengths))
    # A Gaussian on a few values would win by collapsing onto one of them.
    if not candidates or (np.nanmean(rows, axis=0).max() > _LARGE_MEAN and not _is_coarse(rows)):
        candidates.append(_Data("gaussian", rows, lengths))
    return candidates


def _is_coarse(rows: Array) -> bool:
    """Whether one value fills a tenth of some column."""
    return any(np.unique(c, return_counts=True)[1].max() > len(c) / 10 for c in rows.T)


def _title(data: _Data, n_states: int) -> str:
    return f"{data.emission}, {counted(n_states, 'state')}"


def _fit(data: _Data, n_states: int, args: Namespace) -> _Fit:
    model = _new_model(data, n_states, args)
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            model.fit(data.rows, data.lengths)
        except ValueError as error:
            raise CommandError(args.data, f"can't fit {_title(data, n_states)}: {error}") from None
    is_collapsed = any(
        each.category is RuntimeWarning and "collapsed" in str(each.message) for each in caught
    )
    if data.alphabet:
        model.alphabet_ = data.alphabet.symbols
    figures = model.bic(data.rows, data.lengths), model.score(data.rows, data.lengths)
    return _Fit(*figures, data.emission, model, is_collapsed)


def _new_model(data: _Data, n_states: int, args: Namespace) -> Any:
    n_rows, n_columns = data.rows.shape
    settings: dict[str, Any] = {
        "n_components": n_states,
        "n_init": args.starts,
        "random_state": args.seed,
        "missing": "marginalize" if has_gaps(data.rows) else "raise",
    }
    if data.alphabet:
        n_symbols = len(data.alphabet.symbols)
        return hmm.CategoricalHMM(n_features=n_symbols, **settings)
    if data.emission == "poisson":
        return hmm.PoissonHMM(**settings)
    if data.emission == "multinomial":
        return hmm.MultinomialHMM(**settings)
    n_gaussians = args.states[-1] * (args.mixtures if data.emission == "gmm" else 1)
    is_enough = n_columns > 1 and n_rows >= _ROWS_PER_DIMENSION * n_gaussians * n_columns
    settings["covariance_type"] = args.covariance or ("full" if is_enough else "diag")
    if data.emission == "gmm":
        return hmm.GMMHMM(n_mix=args.mixtures, **settings)
    return hmm.GaussianHMM(**settings)
