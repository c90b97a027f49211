"""Transitions that keep the state or draw a new one, which cost O(K) per step."""

from typing import Any, NamedTuple

import numpy as np

from hmmfast._inference.batch import Array, Batch, is_list_of, real_array, with_one_layout
from hmmfast._inference.chain import MAX_SPARSE_STATES, Chain


class StayOrJump(NamedTuple):
    """Transitions with P(j given i) = [i = j] · stay_i + (1 − stay_i) · target_j.

    Both are probabilities, whatever `log` says. A jump may land on the state that it left.

    Parameters
    ----------
    stay : float, or array_like in the form of `log_emit`
        P(the state is kept), with a column per state. Any axis may have length 1, as in (1, K) or
        (T, 1). Row t leads from step t to t + 1.
    target : array_like of shape (K,)
        P(state after a jump).
    """

    stay: Any
    target: Any


StayOrJump.__module__ = "hmmfast"  # which is what pickles name


class JumpChain(Chain):
    """A chain with `StayOrJump` transitions. `values` is the target, and `moves` the stays."""

    has_jumps = True

    def __init__(self, start: Any, trans: StayOrJump, log: bool, batch: Batch) -> None:
        self._take_start(start, log, ("start", "trans"), MAX_SPARSE_STATES)
        target = real_array(trans.target, "target")
        self._require_row(target, "target")
        self.values, self.n_nonzero = self._checked(target, "target", False)[0], 3 * self.n_states
        self._batch, self._is_listed = batch, batch.form == "list" and is_list_of(trans.stay, 2)
        given = trans.stay if self._is_listed else [trans.stay]
        stays = [real_array(own, "stay") for own in given]
        self._shapes = [own.shape for own in stays]
        if self._is_listed and len(stays) != len(batch.lengths):
            raise ValueError(
                f"stay lists {len(stays)} sequences, but log_emit has {len(batch.lengths)}"
            )
        self._width = max((own.shape[-1] for own in stays if own.ndim), default=1)
        self.is_steady = not self._is_listed and (
            stays[0].ndim == 0 or stays[0].shape[:-1] in ((1,), (1, 1))
        )
        if self._is_listed:
            leads = batch.lengths[:, None].tolist()
            self.moves = with_one_layout([*map(self._spread, stays, leads)])
        elif self.is_steady:
            one_row = self._spread(stays[0], [1] * max(stays[0].ndim - 1, 1)).reshape(1, -1)
            self.moves = np.broadcast_to(one_row, (2, self._width))  # all its rows are that one
        elif batch.form == "list":
            raise ValueError("For a list, stay must be a scalar, of shape (1, K), or a list too")
        else:
            self.moves = self._spread(stays[0], list(batch.arrays[0].shape[:-1]))

    def _spread(self, stay: Array, lead: list[int]) -> Array:
        """A view with a row per step. A sequence's last row, which leads nowhere, may be absent."""
        may_lack_last = self._batch.form != "packed" or len(self._batch.lengths) == 1
        if may_lack_last and stay.ndim > 1 and 1 != stay.shape[-2] == lead[-1] - 1:
            lead = [*lead[:-1], lead[-1] - 1]
        wanted = (*lead, self.n_states)
        if stay.ndim and (
            stay.ndim != len(wanted)
            or any(own not in (1, full) for own, full in zip(stay.shape, wanted, strict=True))
        ):
            raise ValueError(
                f"stay has shape {stay.shape}, but must be a scalar or have shape {wanted}, in "
                "which any axis may have length 1"
            )
        return np.broadcast_to(stay, (*lead, self._width))

    def refuse_moves(self, batch: Batch) -> None:
        """Find the probability that the kernels refused, and raise."""
        assert self.moves is not None
        stays: Any = (
            [self.moves] if self.is_steady else batch.views(self.moves, range(len(batch.lengths)))
        )
        for sequence, rows in enumerate(stays):
            used = rows[: 1 if self.is_steady else max(batch.lengths[sequence] - 1, 0)]
            if found := Batch(used).locate(lambda block: ~((block >= 0) & (block <= 1))):
                place = "" if self.is_steady else f" in sequence {sequence}, step {found[1]}"
                raise ValueError(f"stay is {found[3]}{place}, but must be a probability")

    def new_move_counts(self) -> Array | list[Array]:
        """Zeros for the stays of every step."""
        if self._is_listed:
            return with_one_layout([np.zeros(rows.shape) for rows in self.moves])  # type: ignore[union-attr]
        if self.is_steady:
            zeros = self._batch.new_output((self._width,), np.float64, 0)
            zeros[...] = 0
            return zeros
        return np.zeros(self.moves.shape)  # type: ignore[union-attr]

    def counts(self, flat: Array, move_counts: Any) -> StayOrJump:
        """The expected stays, summed into the form in which they came, and the jumps."""
        each = move_counts if self._is_listed else [move_counts]
        stays = [*map(_summed_to, each, self._shapes)]
        return StayOrJump(stays if self._is_listed else stays[0], flat)


def _summed_to(counts: Array, shape: tuple[int, ...]) -> Any:
    if not shape:
        return float(counts.sum())
    padded = (1,) * (counts.ndim - len(shape)) + shape
    counts = counts.reshape((1,) * (len(shape) - counts.ndim) + counts.shape)
    axes = tuple(axis for axis, size in enumerate(padded) if size == 1)
    return counts.sum(axes).reshape(shape)
