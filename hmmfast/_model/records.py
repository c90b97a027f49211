"""Decoding for batch jobs, in which one impossible sequence must not stop the others."""

from typing import Any

import numpy as np

from hmmfast._inference import rows as _rows
from hmmfast._inference.batch import Array, Batch


def states(batch: Batch, model: Any) -> Array:
    """Each row's state by the model's `predict`, or −1 if its sequence is impossible."""
    try:
        return np.asarray(model.predict(batch) if batch.n_rows else (), np.int64)
    except ValueError:
        possible = model.score_sequences(batch) > -np.inf
        if possible.all():
            raise
    found = np.full(batch.n_rows, -1)
    if (kept := possible.repeat(batch.lengths)).any():
        found[kept] = model.predict(Batch(_rows.joined(batch)[kept], batch.lengths[possible]))
    return found
