"""hmmlearn with `implementation="scaling"`, which leaves its Viterbi as it is."""

from typing import Any

import hmmlearn
import numpy as np
from cases import Workload
from hmmlearn import _hmmc

from adapters import Job
from adapters.estimator import estimator_job
from adapters.for_hmmlearn import over_sequences

EQUAL_LENGTHS = False


def rough_ns(operation: str, work: Workload) -> float:
    per_pair = {"score": 1, "posteriors": 2}.get(operation, 3)
    return 150 + per_pair * work.n_states**2 + 5 * work.n_states * work.X.shape[1]


def one_sequence(operation: str, start: np.ndarray, trans: np.ndarray, log_emit: np.ndarray) -> Any:
    emit = np.exp(log_emit)
    log_prob, alpha, scales = _hmmc.forward_scaling(start, trans, emit)
    if operation == "score":
        return log_prob
    beta = _hmmc.backward_scaling(start, trans, emit, scales)
    probs = alpha * beta / scales[:, None]
    if operation == "posteriors":
        return probs
    return _hmmc.compute_scaling_xi_sum(alpha, trans, beta, emit)


def prepare(operation: str, work: Workload) -> Job | None:
    if operation == "viterbi":
        return None
    if work.estimator:
        return estimator_job(hmmlearn, operation, work, implementation="scaling")
    return over_sequences(operation, work, one_sequence)
