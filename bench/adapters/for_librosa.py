"""librosa's Viterbi. It wants probabilities, which it is given outside the timing."""

import librosa
import numpy as np
from cases import Workload

from adapters import Job

EQUAL_LENGTHS = True


def rough_ns(operation: str, work: Workload) -> float:
    return 200 + 2 * work.n_states**2


def prepare(operation: str, work: Workload) -> Job | None:
    if operation != "viterbi" or work.estimator:
        return None
    top = work.stacked.max(axis=2, keepdims=True)  # it refuses values above 1
    emit = np.exp(work.stacked - np.nan_to_num(top)).swapaxes(1, 2)
    return Job(lambda: librosa.sequence.viterbi(emit, work.trans, p_init=work.start))
