"""hmmlearn's default, in the log domain. Given log-likelihoods, its bare compiled functions."""

from collections.abc import Callable
from typing import Any

import hmmlearn.hmm
import hmmlearn.vhmm
import numpy as np
from cases import Workload
from hmmlearn import _hmmc

from adapters import Job
from adapters.estimator import estimator_job

EQUAL_LENGTHS = False


def rough_ns(operation: str, work: Workload) -> float:
    per_pair = {"score": 7, "posteriors": 14, "viterbi": 1.5, "em": 25}[operation]
    return 400 + per_pair * work.n_states**2 + 5 * work.n_states * work.X.shape[1]


def over_sequences(operation: str, work: Workload, one: Callable[..., Any]) -> Job:
    start, trans, sequences = work.start, work.trans, work.sequences
    join = np.concatenate if operation in ("posteriors", "viterbi") else sum
    return Job(lambda: [one(operation, start, trans, part) for part in sequences], join)


def one_sequence(operation: str, start: np.ndarray, trans: np.ndarray, log_emit: np.ndarray) -> Any:
    if operation == "viterbi":
        return _hmmc.viterbi(start, trans, log_emit)[1]
    log_prob, log_alpha = _hmmc.forward_log(start, trans, log_emit)
    if operation == "score":
        return log_prob
    log_beta = _hmmc.backward_log(start, trans, log_emit)
    probs = np.exp(log_alpha + log_beta - log_prob)
    if operation == "posteriors":
        return probs
    return np.exp(_hmmc.compute_log_xi_sum(log_alpha, trans, log_beta, log_emit))


def prepare(operation: str, work: Workload) -> Job:
    if work.estimator:
        return estimator_job(hmmlearn, operation, work)
    return over_sequences(operation, work, one_sequence)
