"""CTC's graph, as a left-to-right chain with shared emissions.

L targets make 2L + 1 states: each target, with a blank on either side. A state stays, moves on, or
skips the blank between two targets that differ.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hmmfast._inference import engine
from hmmfast._inference.batch import Array, Batch, real_array
from hmmfast._inference.chain import Chain
from hmmfast._inference.each import solve_each


def checked_targets(targets: Any, blank: Any, n_labels: int) -> NDArray[np.int64]:
    """Labels below `n_labels`, none of them the blank."""
    if not hasattr(blank, "__index__") or not 0 <= blank < n_labels:
        raise ValueError(f"blank must be one of the {n_labels} columns of log_probs, not {blank!r}")
    given = real_array(targets, "targets")
    if given.ndim != 1:
        raise ValueError(f"targets must be 1-D for one sequence, but have shape {given.shape}")
    is_wrong = ~((given >= 0) & (given < np.float64(n_labels))) | (given == np.float64(blank))
    if given.dtype.kind == "f":
        is_wrong |= given != np.floor(given)
    if is_wrong.any():
        raise ValueError(
            f"targets[{is_wrong.argmax()}] = {given[is_wrong.argmax()]}, but a target must be a "
            f"whole number from 0 to {n_labels - 1}, and not the blank, {blank}"
        )
    return given.astype(np.int64)


def alignment_chain(targets: NDArray[np.int64], blank: int) -> Chain:
    """The chain whose paths, each of weight 1, are the alignments to checked targets."""
    n_states = 2 * len(targets) + 1
    labels = np.full(n_states, blank, np.int64)
    labels[1::2] = targets
    can_advance = np.ones((n_states, 3), bool)  # by 0, 1 or 2 states
    can_advance[:-2, 2] = labels[2:] != labels[:-2]
    can_advance[-2:, 2] = can_advance[-1, 1] = False
    sources, advances = can_advance.nonzero()
    start = np.full(n_states, -np.inf)
    start[:2] = 0
    chain = Chain.of_entries(start, sources, sources + advances, np.zeros(len(sources)))
    chain.end, chain.emit_index = start[::-1].copy(), labels
    return chain


def _counts(values: Array, name: str, n_sequences: int, most: int) -> list[int]:
    if values.shape != (n_sequences,) or (values.size and values.dtype.kind not in "iu"):
        raise ValueError(f"{name} must hold an integer for each of the {n_sequences} sequences")
    if (is_wrong := (values < 0) | (values > np.float64(most))).any():
        n = is_wrong.argmax()
        raise ValueError(f"{name}[{n}] = {values[n]}, but must be from 0 to {most}")
    return list(values.tolist())


def alignment_losses(
    log_probs: Array,
    targets: Array,
    input_lengths: Array,
    target_lengths: Array,
    blank: int,
    probs: Array | None,
    n_threads: int,
) -> Array:
    """−log P(targets) for (T, N, V) frames. Zeros like them get P(label at frame given targets)."""
    n_frames, n_sequences, n_labels = log_probs.shape
    if targets.ndim != 1 and targets.shape[:-1] != (n_sequences,):
        raise ValueError(
            f"targets must be 1-D or have {n_sequences} rows, not shape {targets.shape}"
        )
    frames = _counts(input_lengths, "input_lengths", n_sequences, n_frames)
    sizes = _counts(target_lengths, "target_lengths", n_sequences, targets.shape[-1])
    if targets.ndim == 2:
        targets = targets[np.arange(targets.shape[1]) < target_lengths[:, None]]
    elif sum(sizes) != len(targets):
        raise ValueError(f"target_lengths add up to {sum(sizes)}, but there are {len(targets)}")
    labels, stops = checked_targets(targets, blank, n_labels), np.cumsum(sizes).tolist()

    def loss(n: int, threads: int) -> float:
        if not frames[n]:
            return np.inf if sizes[n] else 0.0
        chain = alignment_chain(labels[stops[n] - sizes[n] : stops[n]], blank)
        batch = Batch(log_probs[: frames[n], n], None, "log_probs")
        if probs is None:
            return -float(engine.score(chain, engine.given_for(chain), batch, threads)[0])
        return -float(engine.column_posteriors(chain, batch, probs[:, n], threads)[0])

    work = [steps * (2 * size + 1) for steps, size in zip(frames, sizes, strict=True)]
    return np.array(solve_each(loss, work, n_threads), np.float64)
