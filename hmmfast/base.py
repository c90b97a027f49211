"""The classes to derive a new kind of emission from, as in ``hmmlearn.base``."""

from hmmfast._hmmlearn import as_estimators  # noqa: F401
from hmmfast._hmmlearn.abstract import AbstractHMM as AbstractHMM
from hmmfast._hmmlearn.base import BaseHMM
from hmmfast._hmmlearn.defaults import DefaultFloat as DefaultFloat
from hmmfast._hmmlearn.defaults import DefaultInt as DefaultInt
from hmmfast._hmmlearn.variational import VariationalBaseHMM
from hmmfast._model.methods import ALGORITHMS as DECODER_ALGORITHMS
from hmmfast._model.monitor import ConvergenceMonitor

__all__ = ["DECODER_ALGORITHMS", "BaseHMM", "ConvergenceMonitor", "VariationalBaseHMM"]

# The private names that subclasses written for hmmlearn import.
_BaseHMM = BaseHMM
_AbstractHMM = AbstractHMM
