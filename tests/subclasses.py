"""Subclasses as users write them. The frozen pickles name this module."""

import numpy as np

from hmmfast import base, hmm


class ExponentialHMM(base.BaseHMM):
    """The manual's example."""

    def _init(self, X, lengths=None):
        super()._init(X, lengths)
        self.scales_ = np.quantile(X, np.linspace(0.2, 0.8, self.n_components))

    def _compute_log_likelihood(self, X):
        return -X / self.scales_ - np.log(self.scales_)

    def _initialize_sufficient_statistics(self):
        return super()._initialize_sufficient_statistics() | {"post": 0, "obs": 0}

    def _accumulate_sufficient_statistics(self, stats, X, lattice, posteriors, *lattices):
        super()._accumulate_sufficient_statistics(stats, X, lattice, posteriors, *lattices)
        stats["post"] += posteriors.sum(axis=0)
        stats["obs"] += X[:, 0] @ posteriors

    def _do_mstep(self, stats):
        super()._do_mstep(stats)
        self.scales_ = stats["obs"] / stats["post"]


class TemperedHMM(hmm.GaussianHMM):
    def _compute_log_likelihood(self, X):
        return super()._compute_log_likelihood(X) / 2
