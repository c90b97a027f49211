"""`hmmfast info`: what a model holds, or how this installation runs."""

from argparse import Namespace
from typing import Any

import numpy as np

import hmmfast
from hmmfast._cli.messages import counted, listed
from hmmfast._loading import load_for_inference
from hmmfast._model.methods import Methods
from hmmfast._model.summary import printable
from hmmfast.emissions import Categorical, MultivariateNormal
from hmmfast.transitions import Durations


def run(args: Namespace) -> None:
    """Print the description."""
    if args.model is None:
        hmmfast.show_config()
    elif isinstance(model := load_for_inference(args.model), Methods):
        _describe(model)
    else:
        words, tags, contexts = model.counts_
        print(f"Tagger with {counted(len(tags), 'tag')}: {', '.join(tags)}")
        print(f"trained on {counted(contexts[:, -1].sum(), 'word')}, {len(words):,} distinct")


def _describe(model: Any) -> None:
    print(f"{type(model).__name__} with {counted(model._checked_chain().n_states, 'state')}")
    sequences = getattr(model, "sequence_column_", getattr(model, "sequence_column", None))
    lists = {
        "columns": getattr(model, "columns_", ()),
        "alphabet": getattr(model, "alphabet_", ()),
        "sequence column": [] if sequences is None else [sequences],
        "time column": getattr(model, "time_column_", ()),
        "mean stays, in steps": [f"{stay:.4g}" for stay in _mean_stays(model)],
    }
    for title, items in lists.items():
        if items:
            print(f"{title}: {listed(map(printable, items))}")
    if hasattr(model, "summary"):
        summary = model.summary()
    else:
        summary = _point_estimates(model).summary()
        summary.notes = ["These are the point estimates of a variational model's posterior"]
    print(f"\n{summary}")


def _mean_stays(model: Any) -> Any:
    """None are given where they depend on inputs."""
    if (kind := getattr(model, "_kind", None)) is not None:
        return model._parts().chain.mean_stays()[0] if isinstance(kind, Durations) else ()
    with np.errstate(divide="ignore"):
        return 1 / (1 - model._checked_chain().in_probabilities().matrix().diagonal())


def _point_estimates(model: Any) -> Any:
    family: Categorical | MultivariateNormal
    if hasattr(model, "emissionprob_"):
        family = Categorical(model.emissionprob_, symbols=getattr(model, "alphabet_", None))
    else:
        family = MultivariateNormal(model.means_, model.covars_)
    columns = tuple(getattr(model, "columns_", ()))
    emissions = {columns: family} if columns else family
    return hmmfast.HMM(model.n_components, emissions, model.transmat_, start=model.startprob_)
