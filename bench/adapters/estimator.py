"""The calls that hmmlearn's estimators and hmmfast's have in common."""

from types import ModuleType
from typing import Any

from cases import Workload

from adapters import Job


def estimator_job(library: ModuleType, operation: str, work: Workload, **options: Any) -> Job:
    model = work.load_params(work.new_model(library, n_iter=1, init_params="", **options))
    if operation == "em":
        return Job(lambda: work.load_params(model).fit(work.X, work.lengths).transmat_)
    methods = {"score": model.score, "posteriors": model.predict_proba, "viterbi": model.predict}
    method = methods[operation]
    return Job(lambda: method(work.X, work.lengths))
