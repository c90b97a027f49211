"""What a caller knows about the training data: some of the states, and the sequences' weights."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hmmfast._inference import rows as _rows
from hmmfast._inference.batch import Batch, is_list_of, real_array
from hmmfast._parameters import Floats, require, shaped

Labels = NDArray[np.signedinteger[Any]]

#: Whole weights become as many copies of a sequence, if that makes no more rows than this.
_MOST_COPIED_ROWS = 10**6


class Known(NamedTuple):
    """A state a row, or −1; and a weight a sequence. None stands for all −1, and for all 1."""

    states: Labels | None = None
    weights: Floats | None = None

    @classmethod
    def checked(
        cls, batch: Batch, n_states: int, states: ArrayLike | None, weights: ArrayLike | None
    ) -> Self:
        """From the arguments of `fit`."""
        return cls(
            None if states is None else _checked_states(states, batch, n_states),
            None if weights is None else _checked_weights(weights, batch),
        )

    def require_fits(self, batch: Batch) -> None:
        """Refuse other data than those of `fit`, which a subclass may give to the E-step."""
        if (self.states is not None and len(self.states) != batch.n_rows) or (
            self.weights is not None and len(self.weights) != len(batch.lengths)
        ):
            raise ValueError("With states or sample_weight, the E-step must get the whole of X")

    def unweighted(self, batch: Batch) -> tuple[Batch, Labels | None]:
        """Views of each sequence, about as many as its weight, and their states."""
        if self.weights is None:
            return batch, self.states
        n_rows = self.weights @ batch.lengths
        exact = (self.weights % 1 == 0).all() and n_rows <= max(_MOST_COPIED_ROWS, batch.n_rows)
        copies = np.ceil(self.weights if exact else self.weights * (batch.n_rows / n_rows) - 1e-9)
        copies = np.maximum(copies, self.weights > 0) * (batch.lengths > 0)
        if (copies == 1).all():
            return batch, self.states
        order = np.arange(len(copies)).repeat(copies.astype(np.intp)).tolist()
        repeated = Batch(list(batch.views(batch.rows, order)))
        if self.states is None:
            return repeated, None
        return repeated, _rows.join(list(batch.views(self.states, order)))


def _checked_states(states: Any, batch: Batch, n_states: int) -> Labels | None:
    shape: tuple[int, ...] = getattr(states, "shape", ())
    if batch.form == "list" and shape[:-1] == batch.lengths.shape and shape[-1] >= batch.longest:
        # A row a sequence, padded as a 3-D X is.
        states = np.asarray(states)[np.arange(shape[1]) < batch.lengths[:, None]]
    elif batch.form == "list" and is_list_of(states, 1):
        parts = [np.ravel(real_array(part, "states")) for part in states]
        if len(parts) != len(batch.lengths):
            raise ValueError(f"states lists {len(parts)} sequences, but X {len(batch.lengths)}")
        for n, (part, length) in enumerate(zip(parts, batch.lengths.tolist(), strict=True)):
            if len(part) != length:
                raise ValueError(f"states has {len(part)} entries for sequence {n}, of {length}")
        states = _rows.join(parts)
    labels = real_array(states, "states")
    if labels.shape not in ((batch.n_rows,), (batch.n_rows, 1)):
        raise ValueError(
            f"states must have one entry for each of the {batch.n_rows} rows of X, "
            f"but has shape {labels.shape}"
        )
    labels = labels.reshape(-1)
    if labels.dtype.kind == "f" or int(labels.min()) < -1 or int(labels.max()) >= n_states:
        valid = (labels > -1.5) & (labels < np.float64(n_states)) & (labels == labels.round())
        require("states", labels, valid, f"integers from 0 to {n_states - 1}, or -1 if unknown")
    return labels.astype(np.min_scalar_type(-n_states - 1)) if labels.max() >= 0 else None


def _checked_weights(sample_weight: ArrayLike, batch: Batch) -> Floats:
    weights = shaped("sample_weight", sample_weight, n_sequences=len(batch.lengths))
    require("sample_weight", weights, weights >= 0, "nonnegative")
    require("sample_weight", weights, weights <= 1e100, "at most 1e100")
    if not weights @ batch.lengths > 1e-100:
        raise ValueError("sample_weight is zero for every row of X")
    return weights
