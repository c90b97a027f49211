"""Fast, exact hidden Markov models.

The functions here take emission log-likelihoods and load NumPy only. The estimators are in
`hmmfast.hmm`.
"""

from hmmfast._alias import install_as_hmmlearn
from hmmfast._functions import (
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
    "posteriors",
    "sample_paths",
    "score",
    "show_config",
    "viterbi",
]
