"""pomegranate's DenseHMM in doubles, on a batch of equal lengths, with its checks off."""

import torch
from cases import Workload
from pomegranate.distributions import Categorical, Normal
from pomegranate.hmm import DenseHMM

from adapters import Job

EQUAL_LENGTHS = True
# With full inertia an M-step is computed and then weighed by zero, so each run starts alike.
OPTIONS = {"inertia": 1.0, "check_data": False}


def rough_ns(operation: str, work: Workload) -> float:
    per_pair = {"viterbi": 1.5, "em": 5}.get(operation, 0.1)
    python = 50_000 if len(work.lengths) == 1 else 50  # its loop over steps, which a batch shares
    return python + per_pair * work.n_states**2 + 10 * work.n_states


def build(work: Workload) -> DenseHMM:
    params = {name: torch.tensor(value) for name, value in work.params.items()}
    if work.estimator == "GaussianHMM":
        pairs = zip(params["means_"], params["covars_"], strict=True)
        states = [Normal(*pair, covariance_type="diag", **OPTIONS) for pair in pairs]
    else:  # given log-likelihoods, the states' own distributions go unused
        rows = params.get("emissionprob_", torch.ones(work.n_states, 1))
        states = [Categorical(row[None], **OPTIONS) for row in rows]
    ends = torch.ones(work.n_states)
    return DenseHMM(states, params["transmat_"], params["startprob_"], ends, **OPTIONS).double()


def prepare(operation: str, work: Workload) -> Job:
    model, batch = build(work), torch.tensor(work.stacked)

    @torch.inference_mode()
    def run() -> torch.Tensor:
        if operation == "em" and work.estimator:
            model.summarize(batch)
            counts = model._xw_sum.clone()
            model.from_summaries()
            return counts
        emissions = model._emission_matrix(batch) if work.estimator else batch
        if operation == "em":
            return model.forward_backward(emissions=emissions)[0].sum(dim=0)
        if operation == "viterbi":
            return model.viterbi(emissions=emissions)
        log_alpha = model.forward(emissions=emissions)
        if operation == "score":
            return log_alpha[:, -1].logsumexp(dim=1)
        # Far quicker than `predict_proba`, which also counts the transitions.
        return (log_alpha + model.backward(emissions=emissions)).softmax(dim=2)

    return Job(run, torch.Tensor.numpy)
