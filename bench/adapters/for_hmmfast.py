"""hmmfast, through its public interface."""

from operator import itemgetter

from cases import Workload

import hmmfast
import hmmfast.hmm
import hmmfast.vhmm
from adapters import Job
from adapters.estimator import estimator_job

FUNCTIONS = {
    "score": (hmmfast.score, lambda log_prob: log_prob),
    "posteriors": (hmmfast.posteriors, itemgetter(1)),
    "viterbi": (hmmfast.viterbi, itemgetter(1)),
    "em": (hmmfast.expected_counts, itemgetter(2)),
}


def prepare(operation: str, work: Workload, n_threads: int | None = None) -> Job:
    if work.estimator:
        return estimator_job(hmmfast, operation, work, n_threads=n_threads)
    function, answer = FUNCTIONS[operation]
    arguments = work.start, work.trans, work.X, work.lengths if len(work.lengths) > 1 else None
    return Job(lambda: function(*arguments, n_threads=n_threads), answer)
