"""Hidden Markov models trained by Baum-Welch, as in ``hmmlearn.hmm``."""

from hmmfast._hmmlearn import as_estimators  # noqa: F401
from hmmfast._hmmlearn.base import BaseHMM
from hmmfast._hmmlearn.categorical import CategoricalHMM
from hmmfast._hmmlearn.counts import MultinomialHMM, PoissonHMM
from hmmfast._hmmlearn.gaussian import GaussianHMM
from hmmfast._hmmlearn.mixture import GMMHMM
from hmmfast.emissions._covariance import COVARIANCE_TYPES

__all__ = [
    "COVARIANCE_TYPES",
    "GMMHMM",
    "BaseHMM",
    "CategoricalHMM",
    "GaussianHMM",
    "MultinomialHMM",
    "PoissonHMM",
]
