"""Fast, exact hidden Markov models.

The functions here take emission log-likelihoods and load NumPy only. The model is `HMM`, with the
families of `hmmfast.emissions`; hmmlearn's classes are in `hmmfast.hmm`.
"""

import importlib
from typing import TYPE_CHECKING, Any

from hmmfast import _old_pickles, ctc
from hmmfast._hmmlearn.alias import install_as_hmmlearn
from hmmfast._inference.errors import DataError
from hmmfast._inference.functions import (
    Backward,
    BestPath,
    BestPaths,
    ExpectedCounts,
    Forward,
    StateProbs,
    backward,
    best_paths,
    expected_counts,
    filtered,
    forward,
    posteriors,
    sample_paths,
    score,
    score_steps,
    viterbi,
)
from hmmfast._inference.jumps import StayOrJump
from hmmfast._loading import load
from hmmfast._runtime import __version__, show_config

if TYPE_CHECKING:
    from hmmfast import plot as plot
    from hmmfast._model.fitting import fit_each
    from hmmfast._model.forecast import Forecast
    from hmmfast._model.hmm import HMM
    from hmmfast._model.monitor import ConvergenceMonitor
    from hmmfast._model.scoring import score_models
    from hmmfast._model.stream import Stream
    from hmmfast._model.summary import Summary

#: The names that are imported on first use, by their module in `_model`.
_LAZY = {
    "ConvergenceMonitor": "monitor",
    "Forecast": "forecast",
    "HMM": "hmm",
    "Stream": "stream",
    "Summary": "summary",
    "fit_each": "fitting",
    "score_models": "scoring",
}


def __getattr__(name: str) -> Any:
    if name == "plot":  # not in `__all__` or `dir`, whose readers may lack Matplotlib
        return importlib.import_module("hmmfast.plot")
    if name not in _LAZY:
        raise AttributeError(f"module 'hmmfast' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"hmmfast._model.{_LAZY[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY})


_old_pickles.install()

__all__ = [
    "HMM",
    "Backward",
    "BestPath",
    "BestPaths",
    "ConvergenceMonitor",
    "DataError",
    "ExpectedCounts",
    "Forecast",
    "Forward",
    "StateProbs",
    "StayOrJump",
    "Stream",
    "Summary",
    "__version__",
    "backward",
    "best_paths",
    "ctc",
    "expected_counts",
    "filtered",
    "fit_each",
    "forward",
    "install_as_hmmlearn",
    "load",
    "posteriors",
    "sample_paths",
    "score",
    "score_models",
    "score_steps",
    "show_config",
    "viterbi",
]
