"""pylibhmm, whose calculators take one sequence at a time, and no given log-likelihoods.

It has no forward pass by itself, so its score includes the backward one.
"""

from typing import Any

import numpy as np
import pylibhmm
from cases import Workload

from adapters import Job

EQUAL_LENGTHS = False


def rough_ns(operation: str, work: Workload) -> float:
    return 100 + (4 if operation == "em" else 2) * work.n_states**2 + 30 * work.n_states


def distribution(work: Workload, state: int) -> Any:
    if work.estimator == "CategoricalHMM":
        probs = work.params["emissionprob_"][state]
        discrete = pylibhmm.Discrete(len(probs))
        for symbol, prob in enumerate(probs):
            discrete.set_probability(symbol, prob)
        return discrete
    means, variances = (work.params[name][state] for name in ("means_", "covars_"))
    if len(means) == 1:
        return pylibhmm.Gaussian(means[0], np.sqrt(variances[0]))
    gaussian = pylibhmm.DiagonalGaussian(len(means))
    gaussian.set_parameters(means, variances)
    return gaussian


def build(work: Workload) -> Any:
    model = (pylibhmm.HmmMV if work.X.shape[1] > 1 else pylibhmm.Hmm)(work.n_states)
    model.set_pi(work.start)
    model.set_trans(work.trans)
    for state in range(work.n_states):
        model.set_distribution(state, distribution(work, state))
    return model


def prepare(operation: str, work: Workload) -> Job | None:
    if work.estimator not in ("CategoricalHMM", "GaussianHMM"):
        return None
    model, prefix = build(work), "MV" if work.X.shape[1] > 1 else ""
    sequences = [np.array(x if prefix else x[:, 0], np.float64) for x in work.sequences]
    both_ways, viterbi, trainer = (
        getattr(pylibhmm, prefix + name)
        for name in ("ForwardBackwardCalculator", "ViterbiCalculator", "BaumWelchTrainer")
    )

    def posteriors(x: np.ndarray) -> np.ndarray:
        found = both_ways(model, x)
        logs = found.get_log_forward_variables() + found.get_log_backward_variables()
        return np.exp(logs - found.log_probability)

    def iterate() -> np.ndarray:
        trainer(fresh := build(work), sequences).train()
        return fresh.get_trans()

    if operation == "em":
        return Job(iterate)
    each = {
        "score": lambda x: [both_ways(model, x).log_probability],
        "posteriors": posteriors,
        "viterbi": lambda x: viterbi(model, x).decode(),
    }[operation]
    return Job(lambda: [*map(each, sequences)], np.concatenate)
