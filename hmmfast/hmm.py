"""Hidden Markov models trained by Baum-Welch, as in ``hmmlearn.hmm``."""

from hmmfast._estimators.categorical import CategoricalHMM
from hmmfast._estimators.counts import MultinomialHMM, PoissonHMM
from hmmfast._estimators.gaussian import GaussianHMM
from hmmfast._estimators.mixture import GMMHMM
from hmmfast._estimators.point import BaseHMM
from hmmfast._families.covariance import COVARIANCE_TYPES

__all__ = [
    "COVARIANCE_TYPES",
    "GMMHMM",
    "BaseHMM",
    "CategoricalHMM",
    "GaussianHMM",
    "MultinomialHMM",
    "PoissonHMM",
]
