"""`hmmfast info`: what a model holds, or how this installation runs."""

from argparse import Namespace
from collections.abc import Sequence
from typing import Any

import numpy as np

import hmmfast
from hmmfast._cli.loading import load
from hmmfast._cli.messages import counted, listed
from hmmfast.tagging import Tagger

_MOST_ROWS, _MOST_COLUMNS = 20, 12


def run(args: Namespace) -> None:
    """Print the description."""
    if args.model is None:
        hmmfast.show_config()
        return
    model = load(args.model)
    if isinstance(model, Tagger):
        words, tags, contexts = model.counts_
        print(f"Tagger with {counted(len(tags), 'tag')}: {', '.join(tags)}")
        print(f"trained on {counted(contexts[:, -1].sum(), 'word')}, {len(words):,} distinct")
    else:
        _describe(model)


def _describe(model: Any) -> None:
    kind = getattr(model, "covariance_type", None)
    covariance = f" and {kind} covariances" if kind else ""
    print(f"{type(model).__name__} with {counted(model.n_components, 'state')}{covariance}")
    columns, alphabet = (getattr(model, name, None) for name in ("columns_", "alphabet_"))
    for title, names in ("columns", columns), ("alphabet", alphabet):
        if names:
            print(f"{title}: {listed(names)}")
    with np.errstate(divide="ignore"):
        stays = 1 / (1 - model.transmat_.diagonal())
    _table("chain", np.column_stack([model.startprob_, stays]), ["start", "mean stay"])
    _table("transitions to", model.transmat_, None)
    if hasattr(model, "emissionprob_"):
        _table("emissions", model.emissionprob_, alphabet or columns)
    elif hasattr(model, "lambdas_"):
        _table("rates", model.lambdas_, columns)
    elif hasattr(model, "weights_"):
        _table("mixture weights", model.weights_, None)
        for component in range(min(model.n_mix, _MOST_COLUMNS)):
            _table(f"means {component}", model.means_[:, component], columns)
    else:
        _table("means", model.means_, columns)
        _table("deviations", np.sqrt(np.diagonal(model.covars_, axis1=1, axis2=2)), columns)


def _table(title: str, matrix: Any, names: Sequence[str] | None) -> None:
    """The top left corner of a matrix that has one row per state."""
    corner = (matrix.tocsr() if hasattr(matrix, "tocsr") else matrix)[:_MOST_ROWS, :_MOST_COLUMNS]
    values = corner.toarray() if hasattr(corner, "toarray") else corner
    rows = [[title, *(names or list(map(str, range(_MOST_COLUMNS))))[: values.shape[1]]]]
    rows += [[f"state {k}", *(f"{value:.5g}" for value in row)] for k, row in enumerate(values)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    print()
    for label, *cells in rows:
        print(label.ljust(15), *map(str.rjust, cells, widths[1:]), sep="  ")
    if values.shape != matrix.shape:
        print(f"(the first {values.shape[0]} × {values.shape[1]} of {matrix.shape[0]} × "
              f"{matrix.shape[1]})")  # fmt: skip
