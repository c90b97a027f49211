"""Drawing a sequence from a model."""

from typing import Any

import numpy as np

from hmmfast._inference import engine
from hmmfast._inference.batch import Batch
from hmmfast._inference.chain import Chain
from hmmfast._model import design
from hmmfast._model.stack import Stack
from hmmfast._parts.walk import States, Walk, cumulative


def _path(
    stack: Stack, chain: Chain, blank: Batch, first: int | None, rng: np.random.Generator
) -> tuple[States, int]:
    """A path through the states of the kernels' emissions, and how many of those there are."""
    part, rows = stack.chain, design.designed(stack, blank)
    if part.is_plain:
        if first is None:
            first = int(cumulative(chain.start).searchsorted(rng.random(), side="right"))
        walk = Walk(chain.matrix(), int(first), blank.n_rows)
        uniforms = rng.random(blank.n_rows - 1).tolist()
        return np.fromiter(walk.states(uniforms), np.intp, blank.n_rows), part.n_states
    if first is not None:
        part = part.replace(start=np.eye(1, part.n_states, first), is_stationary=False)
    unfolded, emitter, _ = Stack(part, stack.emissions).problem(rows, 1)
    unfolded.n_reported = emitter.n_states
    return engine.sample_paths(unfolded, emitter, rows, 1, rng, 1)[1][0][0], emitter.n_states


def draw(
    stack: Stack, chain: Chain, blank: Batch, first: int | None, rng: np.random.Generator
) -> tuple[States, list[Any]]:
    """The states at rows that have only their inputs, and each family's (T, D) observations."""
    (path, n_states), raw = _path(stack, chain, blank, first, rng), design.floats(blank)
    rows = [
        family.draw_rows(raw[:, own], path // (n_states // family.n_kernel_states), rng)
        for family, own in zip(stack.emissions, design.raw_columns(stack), strict=False)
    ]
    for family, own in zip(stack.emissions, rows, strict=True):
        if family.lags and own.dtype.kind == "f" and not np.isfinite(own).all():
            raise ValueError(f"The sample of {family!r:.100} has grown too large for a float")
    return path // (n_states // chain.n_states), rows
