"""Kinds of transitions for `hmmfast.HMM`, beside one matrix for all steps."""

from hmmfast.transitions._durations import Durations
from hmmfast.transitions._logit import Logit
from hmmfast.transitions._rates import Rates

__all__ = ["Durations", "Logit", "Rates"]
