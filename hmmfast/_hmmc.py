"""The seven functions of ``hmmlearn._hmmc``, each on one sequence.

`startprob` (K,) and `transmat` (K, K) are weights that need not be normalised. `frameprob` and
`log_frameprob` (T, K) hold P(o_t given state k) and its logarithm.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

from hmmfast._inference import engine
from hmmfast._inference.batch import Batch
from hmmfast._inference.chain import Chain
from hmmfast._markov import dense
from hmmfast._parameters import Floats, log


def weighted_chain(startprob: ArrayLike, transmat: Any) -> Chain:
    """A chain whose weights need not sum to one."""
    return Chain(log(startprob), log(dense(transmat)), log=True, names=("startprob", "transmat"))


def given_emissions(log_frameprob: Any, n_states: int) -> Batch:
    """A batch of log-likelihoods, checked to have a column a state."""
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
    predicted = np.vstack([startprob, filtered @ dense(transmat)])[:-1]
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
    arriving = np.multiply(frameprob, bwdlattice)[1:]
    counts: Floats = dense(transmat) * (np.asarray(fwdlattice)[:-1].T @ arriving)
    return counts


def compute_log_xi_sum(
    fwdlattice: ArrayLike, transmat: Any, bwdlattice: ArrayLike, log_frameprob: ArrayLike
) -> Floats:
    """The logarithms of the (K, K) expected transition counts, from the log lattices."""
    return log_transition_counts(fwdlattice, log(dense(transmat)), bwdlattice, log_frameprob)


def log_transition_counts(
    fwdlattice: ArrayLike, log_trans: Floats, bwdlattice: ArrayLike, log_frameprob: ArrayLike
) -> Floats:
    """`compute_log_xi_sum` for transitions given as log-weights."""
    # ξ[i, j] = trans[i, j] Σ_t exp(leaving[t, i] + arriving[t, j])
    log_alpha = np.asarray(fwdlattice)
    peaks = log_alpha[:-1].max(axis=1, keepdims=True)
    with np.errstate(all="ignore"):
        log_prob = np.logaddexp.reduce(log_alpha[-1])
        leaving = log_alpha[:-1] - peaks
        arriving = np.add(log_frameprob, bwdlattice)[1:] + (peaks - log_prob)
        shift = arriving.max(initial=0)
        sums = np.exp(leaving).T @ np.exp(arriving - shift)
        log_sums = np.log(sums) + shift
        # No factor exceeds one, so only a sum this small can have lost a term that matters.
        for i, j in np.argwhere((sums < 1e-280) & (log_trans > -np.inf) & (len(peaks) > 0)):
            log_sums[i, j] = special.logsumexp(leaving[:, i] + arriving[:, j])
    log_counts: Floats = log_trans + log_sums
    return log_counts
