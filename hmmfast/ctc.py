"""Connectionist temporal classification (CTC), for forced alignment."""

from typing import Any, NamedTuple

import numpy as np

from hmmfast._inference import engine
from hmmfast._inference.alignment import alignment_chain, checked_targets
from hmmfast._inference.batch import Batch, is_list_of, real_array
from hmmfast._inference.each import solve_each

__all__ = ["Alignment", "align"]


class Alignment(NamedTuple):
    """The result of `align`."""

    log_prob: Any
    labels: Any


def align(
    log_probs: Any, targets: Any, blank: int = 0, *, n_threads: int | None = None
) -> Alignment:
    """Find the likeliest labelling of the frames that collapses to the targets.

    Parameters
    ----------
    log_probs : array_like of shape (T, V), or a list of them for a batch
        log P(label given frame).
    targets : array_like of int, shape (L,), or a list of them for a batch
        The labels, without blanks.
    blank : int, default 0
        The column of the blank.
    n_threads : int, optional
        By default, the cores that the process may use. No result depends on it.

    Returns
    -------
    log_prob : float, or ndarray of shape (N,) for a batch
        The sum of `log_probs` along the alignment, and ``-inf`` if there is none.
    labels : ndarray of shape (T,), or a list of them for a batch
        The label of each frame, and -1 if there is no alignment.
    """
    if is_list_of(log_probs, 2) or getattr(log_probs, "ndim", 2) == 3:
        targets = [*targets] if np.iterable(targets) else []
        if len(targets) != len(log_probs):
            raise ValueError(
                f"targets lists {len(targets)} sequences, but log_probs has {len(log_probs)}"
            )
        found = solve_each(
            lambda n, threads: align(log_probs[n], targets[n], blank, n_threads=threads),
            [
                len(rows) * (2 * np.size(own) + 1)
                for rows, own in zip(log_probs, targets, strict=True)
            ],
            n_threads,
        )
        return Alignment(np.array([own.log_prob for own in found]), [own.labels for own in found])
    batch = Batch(real_array(log_probs, "log_probs"), None, "log_probs")
    chain = alignment_chain(checked_targets(targets, blank, batch.n_features), blank)
    if not batch.n_rows:
        return Alignment(0.0 if chain.n_states == 1 else -np.inf, np.empty(0, np.int64))
    log_prob, path = engine.viterbi(chain, engine.given_for(chain), batch, n_threads)
    assert chain.emit_index is not None
    return Alignment(log_prob.item(), chain.emit_index[path] if path[0] >= 0 else path)
