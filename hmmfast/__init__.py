"""Fast, exact hidden Markov models.

The functions here take emission log-likelihoods and load NumPy only. The estimators are in
`hmmfast.hmm`.
"""

from hmmfast._alias import install_as_hmmlearn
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
    viterbi,
)
from hmmfast._models import load, score_models
from hmmfast._runtime import __version__, show_config

__all__ = [
    "Backward",
    "BestPath",
    "BestPaths",
    "ExpectedCounts",
    "Forward",
    "StateProbs",
    "__version__",
    "backward",
    "best_paths",
    "expected_counts",
    "filtered",
    "forward",
    "install_as_hmmlearn",
    "load",
    "posteriors",
    "sample_paths",
    "score",
    "score_models",
    "show_config",
    "viterbi",
]
