"""Part-of-speech tagging with a hidden Markov model."""

from hmmfast.tagging._counts import Counts
from hmmfast.tagging._tagger import Tagger

__all__ = ["Counts", "Tagger"]

Counts.__module__ = __name__  # which is what pickles name
