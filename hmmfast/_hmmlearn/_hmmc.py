"""The seven functions of ``hmmlearn._hmmc``, each on one sequence.

`startprob` (K,) and `transmat` (K, K) are weights that need not be normalised. `frameprob` and
`log_frameprob` (T, K) hold P(o_t given state k) and its logarithm.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hmmfast._inference import engine, lattice_counts
from hmmfast._inference.batch import Batch
from hmmfast._inference.chain import Chain, is_sparse, without_negative_rounding
from hmmfast._parts.arrays import Floats, log


def _weights(weights: Any) -> Floats:
    """As dense doubles. The bound on negative rounding depends on the dtype that they came in."""
    array = weights.toarray() if is_sparse(weights) else np.asarray(weights)
    return np.asarray(without_negative_rounding(array), np.float64)


def weighted_chain(startprob: ArrayLike, transmat: Any) -> Chain:
    """A chain whose weights need not sum to one."""
    return Chain(
        log(_weights(startprob)), log(_weights(transmat)), log=True, names=("startprob", "transmat")
    )


def given_emissions(log_frameprob: Any, n_states: int) -> Batch:
    """A batch of log-likelihoods, checked to have one column per state."""
    batch = Batch(log_frameprob, name="log_frameprob")
    if batch.n_features != n_states:
        raise ValueError(f"log_frameprob has {batch.n_features} columns for {n_states} states")
    return batch


def _run(
    recursion: Any, startprob: ArrayLike, transmat: Any, log_frameprob: ArrayLike
) -> tuple[float, Any]:
    chain = weighted_chain(startprob, transmat)
    batch = given_emissions(np.asarray(log_frameprob), chain.n_states)
    log_prob, result = recursion(chain, engine.GIVEN, batch)
    return float(log_prob[0]), result


def forward_log(
    startprob: ArrayLike, transmat: Any, log_frameprob: ArrayLike
) -> tuple[float, Floats]:
    """log P(o₁..o_T), and the (T, K) lattice log P(o₁..o_t, state_t)."""
    return _run(engine.forward, startprob, transmat, log_frameprob)


def backward_log(startprob: ArrayLike, transmat: Any, log_frameprob: ArrayLike) -> Floats:
    """The (T, K) lattice log P(o_t+1..o_T given state_t)."""
    lattice: Floats = _run(engine.backward, startprob, transmat, log_frameprob)[1]
    return lattice


def viterbi(
    startprob: ArrayLike, transmat: Any, log_frameprob: ArrayLike
) -> tuple[float, NDArray[np.intp]]:
    """The log-probability of the likeliest path, and its (T,) states."""
    return _run(engine.viterbi, startprob, transmat, log_frameprob)


def forward_scaling(
    startprob: ArrayLike, transmat: Any, frameprob: ArrayLike
) -> tuple[float, Floats, Floats]:
    """log P(o₁..o_T), (T, K) P(state_t given o₁..o_t), and (T,) 1 / P(o_t given the past)."""
    log_prob, filtered = _run(engine.filtered, startprob, transmat, log(frameprob))
    if log_prob == -np.inf:
        raise ValueError("frameprob gives the sequence probability zero; it may have underflowed")
    predicted = np.vstack([startprob, filtered @ _weights(transmat)])[:-1]
    return log_prob, filtered, 1 / (predicted * frameprob).sum(axis=1)


def backward_scaling(
    startprob: ArrayLike, transmat: Any, frameprob: ArrayLike, scaling: ArrayLike
) -> Floats:
    """The (T, K) lattice P(o_t+1..o_T given state_t) · Π scaling[t:]."""
    log_scaling = log(scaling)[:, None]
    return np.exp(backward_log(startprob, transmat, log(frameprob) + log_scaling) + log_scaling)


def compute_scaling_xi_sum(
    fwdlattice: ArrayLike, transmat: Any, bwdlattice: ArrayLike, frameprob: ArrayLike
) -> Floats:
    """The (K, K) expected transition counts, from the scaled lattices."""
    lattices = map(np.asarray, (fwdlattice, bwdlattice, frameprob))
    return _weights(transmat) * lattice_counts.scaled_sums(*lattices)


def compute_log_xi_sum(
    fwdlattice: ArrayLike, transmat: Any, bwdlattice: ArrayLike, log_frameprob: ArrayLike
) -> Floats:
    """The logarithms of the (K, K) expected transition counts, from the log lattices."""
    trans, lattices = _weights(transmat), map(np.asarray, (fwdlattice, bwdlattice, log_frameprob))
    logs = lattice_counts.log_sums(trans != 0, *lattices)
    used = (logs != -np.inf).ravel().nonzero()[0]  # few, in a short sequence
    logs.ravel()[used] += np.log(trans.take(used))
    return logs


def log_transition_counts(
    fwdlattice: ArrayLike, log_trans: Floats, bwdlattice: ArrayLike, log_frameprob: ArrayLike
) -> Floats:
    """`compute_log_xi_sum` for transitions given as log-weights."""
    lattices = map(np.asarray, (fwdlattice, bwdlattice, log_frameprob))
    return log_trans + lattice_counts.log_sums(log_trans != -np.inf, *lattices)
