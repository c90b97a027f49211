"""Hidden Markov models trained by variational Bayes, as in ``hmmlearn.vhmm``."""

from hmmfast._hmmlearn import as_estimators  # noqa: F401
from hmmfast._hmmlearn.categorical import VariationalCategoricalHMM
from hmmfast._hmmlearn.variational import VariationalBaseHMM
from hmmfast._hmmlearn.variational_gaussian import VariationalGaussianHMM

__all__ = ["VariationalBaseHMM", "VariationalCategoricalHMM", "VariationalGaussianHMM"]
