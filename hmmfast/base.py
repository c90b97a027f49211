"""The classes to derive a new kind of emission from, as in ``hmmlearn.base``."""

from hmmfast._em import ConvergenceMonitor
from hmmfast._estimators.inference import DECODER_ALGORITHMS
from hmmfast._estimators.point import BaseHMM
from hmmfast._estimators.training import AbstractHMM
from hmmfast._estimators.variational import VariationalBaseHMM

__all__ = ["DECODER_ALGORITHMS", "BaseHMM", "ConvergenceMonitor", "VariationalBaseHMM"]

# The private names that subclasses written for hmmlearn import.
_BaseHMM = BaseHMM
_AbstractHMM = AbstractHMM
