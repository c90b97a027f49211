"""Hidden Markov models trained by variational Bayes, as in ``hmmlearn.vhmm``."""

from hmmfast._estimators.categorical import VariationalCategoricalHMM
from hmmfast._estimators.variational import VariationalBaseHMM
from hmmfast._estimators.variational_gaussian import VariationalGaussianHMM

__all__ = ["VariationalBaseHMM", "VariationalCategoricalHMM", "VariationalGaussianHMM"]
