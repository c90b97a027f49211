"""The log-probability of a whole batch, and the error for a sequence that has none."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from hmmfast._estimators.known import Labels
from hmmfast._inference import engine
from hmmfast._inference.batch import Batch
from hmmfast._inference.chain import Chain
from hmmfast._inference.engine import Emitter
from hmmfast._markov import States
from hmmfast._parameters import Floats, log


def summed(log_probs: Floats) -> float:
    """Their sum, without the microsecond that NumPy takes to add up one number."""
    return log_probs.item() if len(log_probs) == 1 else float(log_probs.sum())


def possible_total(
    log_probs: Floats, chain: Chain, emitter: Emitter, batch: Batch, states: Labels | None = None
) -> float:
    """The sum of the sequences' log-probabilities, or the error for the first impossible one."""
    total = summed(log_probs)
    if total == -np.inf:
        sequence = int(log_probs.argmin())
        step = engine.first_impossible_step(chain, emitter, batch, sequence, states)
        unlabelled = engine.score(chain, emitter, Batch(batch.sequence(sequence)[: step + 1]))
        raise impossible(sequence, step, labelled=bool(unlabelled[0] > -np.inf))
    return total


def impossible(sequence: int, step: int, labelled: bool = False) -> ValueError:
    """The error for a sequence that has no states to give."""
    if labelled:
        return ValueError(
            f"Sequence {sequence} is impossible under the model with the given states: "
            f"no path that agrees with them can reach step {step} and emit its observation"
        )
    return ValueError(
        f"Sequence {sequence} is impossible under the model: "
        f"no state that can be reached at step {step} can emit its observation"
    )


def joint_log_prob(
    start: Floats, trans: Any, log_emit: Floats, lengths: NDArray[np.int64], states: States
) -> float:
    """log P(X, states) = Σ log start + Σ log trans + Σ log emission, along the paths."""
    lengths = lengths[lengths > 0]
    is_first = np.zeros(len(states), dtype=bool)
    is_first[np.cumsum(lengths) - lengths] = True
    moves = np.flatnonzero(~is_first)
    trans = sparse.csr_array(trans) if sparse.issparse(trans) else trans
    return float(
        log(start[states[is_first]]).sum()
        + log(trans[states[moves - 1], states[moves]]).sum()
        + np.take_along_axis(log_emit, states[:, None], axis=1).sum()
    )
